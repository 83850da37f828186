/* Thousands of allocations that come and go in any order, while another thread looks one up. */
#include <armci.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "check.h"

enum { COUNT = 1500 };

static void *bases[COUNT][MOST_RANKS];
static int words[COUNT]; /* On rank 0; the others have none of every third allocation. */
static _Atomic int finished;

static long *last_word(int index)
{
    return (long *)bases[index][0] + words[index] - 1;
}

static void allocate(int index, int count)
{
    words[index] = count;
    CHECK(ARMCI_Malloc(bases[index], me && index % 3 == 0 ? 0 : count * (long)sizeof(long)) == 0);
    if (me == 0)
        *last_word(index) = index;
}

static void expect_found(int index)
{
    long found = -1;

    ARMCI_Get(last_word(index), &found, sizeof(found), 0);
    CHECK(found == index);
}

static void *look_up(void *unused)
{
    for (; !finished; sched_yield())
        expect_found(COUNT / 2);
    return unused;
}

/* Free every so many of a stretch, and make longer ones, which cover the starts of the old. */
static void replace(int first, int end, int step, int count)
{
    for (int i = first; i < end; i += step)
        if (i != COUNT / 2)
            ARMCI_Free(bases[i][me]);
    for (int i = first; i < end; i += step)
        if (i != COUNT / 2)
            allocate(i, count + i % 5 * 8);
    ARMCI_Barrier();
    for (int i = 0; i < COUNT; i++)
        expect_found(i);
    ARMCI_Barrier();
}

int main(void)
{
    pthread_t reader;
    int provided;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &nproc);
    CHECK(nproc <= MOST_RANKS && provided == MPI_THREAD_MULTIPLE);
    ARMCI_Init_thread(provided);
    for (int i = 0; i < COUNT; i++)
        allocate(i, 8);
    ARMCI_Barrier();
    CHECK(pthread_create(&reader, NULL, look_up, NULL) == 0);
    replace(0, COUNT, 2, 1);
    replace(200, 900, 1, 50);
    replace(0, COUNT, 1, 1);
    finished = 1;
    pthread_join(reader, NULL);
    ARMCI_Finalize();
    return pass();
}
