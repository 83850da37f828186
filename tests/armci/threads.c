/* Threads transfer beside each other, and beside fences, allocations and frees. */
#include <armci.h>
#include <pthread.h>

#include "check.h"
#include "spy.h"

/* More threads than the layer has separate states for. */
enum { ARRAYS = 5, CROWD = 70, WORKERS = 3, EXTRAS = 20 };

static long *arrays[ARRAYS][MOST_RANKS];
static int next;
static _Atomic int stop;
static pthread_barrier_t together;

static struct worker {
    pthread_t thread;
    int index;
    long rounds;
    long got;
    armci_hdl_t handle;
} workers[CROWD];

static void start(int count, void *(*work)(void *))
{
    for (int i = 0; i < count; i++) {
        workers[i] = (struct worker){.index = i};
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
}

static void join(int count)
{
    for (int i = 0; i < count; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
}

static void *count_up(void *arg)
{
    struct worker *const w = arg;

    do {
        w->rounds++;
        for (int i = 0; i < ARRAYS; i++) {
            long *const word = arrays[i][next] + w->index;

            ARMCI_NbAcc(ARMCI_ACC_LNG, &(long){1}, &w->rounds, word, 8, next, &w->handle);
            ARMCI_Wait(&w->handle);
            ARMCI_Fence(next);
            ARMCI_NbGet(word, &w->got, 8, next, &w->handle);
            ARMCI_Wait(&w->handle);
            CHECK(w->got == w->rounds * (w->rounds + 1) / 2);
        }
    } while (!stop && w->rounds < 100000);
    return NULL;
}

static void transfers_go_on_while_allocations_come_and_go(void)
{
    void *extras[EXTRAS][MOST_RANKS];

    start(WORKERS, count_up);
    for (int i = 0; i < EXTRAS; i++)
        CHECK(ARMCI_Malloc(extras[i], 64 << i % 12) == 0);
    for (int i = 0; i < EXTRAS; i++)
        CHECK(ARMCI_Free(extras[i * 7 % EXTRAS][me]) == 0);
    stop = 1;
    join(WORKERS);
    ARMCI_Barrier();
}

static void *put_and_leave(void *arg)
{
    struct worker *const w = arg;

    ARMCI_PutValueLong(-w->index, arrays[w->index % ARRAYS][next] + w->index, next);
    pthread_barrier_wait(&together);
    ARMCI_NbGet(arrays[0][next] + CROWD, &w->got, 8, next, &w->handle);
    return NULL;
}

static void one_thread_completes_what_others_began(void)
{
    const long flushes = spy.flushes;

    pthread_barrier_init(&together, NULL, CROWD);
    start(CROWD, put_and_leave);
    join(CROWD);
    pthread_barrier_destroy(&together);
    for (int i = 0; i < CROWD; i++)
        CHECK(ARMCI_Wait(&workers[i].handle) == 0 && workers[i].got == 99);
    ARMCI_Barrier();
    CHECK(spy.flushes >= flushes + ARRAYS);
    for (int i = 0; i < CROWD; i++)
        CHECK(arrays[i % ARRAYS][me][i] == -i);
    ARMCI_Barrier();
}

static void *transfer(void *arg)
{
    struct worker *const w = arg;

    for (int i = 0; i < ARRAYS; i++) {
        ARMCI_PutValueLong(7, arrays[i][next], next);
        ARMCI_NbGet(arrays[i][next] + CROWD, &w->got, 8, next, &w->handle);
        CHECK(ARMCI_Wait(&w->handle) == 0 && w->got == 99);
    }
    return NULL;
}

static void transfer_on_another_thread(void)
{
    spy.before_flush = NULL;
    start(1, transfer);
    join(1);
}

static void a_fence_holds_up_no_transfer(void)
{
    ARMCI_PutValueLong(1, arrays[0][next] + 1, next);
    spy.before_flush = transfer_on_another_thread;
    ARMCI_AllFence();
    CHECK(!spy.before_flush);
    ARMCI_Barrier();
    for (int i = 0; i < ARRAYS; i++)
        CHECK(arrays[i][me][0] == 7);
}

int main(void)
{
    start_mpi();
    next = (me + 1) % nproc;
    CHECK(ARMCI_Init_thread(MPI_THREAD_MULTIPLE) == 0);
    for (int i = 0; i < ARRAYS; i++) {
        CHECK(ARMCI_Malloc((void **)arrays[i], (CROWD + 1) * sizeof(long)) == 0);
        arrays[i][me][CROWD] = 99;
    }
    ARMCI_Barrier();
    transfers_go_on_while_allocations_come_and_go();
    one_thread_completes_what_others_began();
    a_fence_holds_up_no_transfer();
    CHECK(ARMCI_Finalize() == 0);
    return pass();
}
