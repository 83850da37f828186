/* Operations on one process take effect in order, with no fence, while it polls its own memory. */
#include <armci.h>
#include <sched.h>

#include "check.h"

enum { MOST = 1 << 17, ROUNDS = 72 };

static long words[MOST];
static void *data[MOST_RANKS];
static void *flags[MOST_RANKS];

static void send(int round, int count, int to)
{
    const int bytes = count * (int)sizeof(long);
    const int way = round % 6;
    long one = 1;

    /* Each round adds to, or replaces, what the one before has left. */
    for (int i = 0; i < count; i++)
        words[i] = way == 1 || way == 5 ? 1 : round;
    if (way == 0)
        ARMCI_Put(words, data[to], bytes, to);
    if (way == 1 || way == 5)
        ARMCI_Acc(ARMCI_ACC_LNG, &one, words, data[to], bytes, to);
    if (way == 2)
        ARMCI_PutS(words, (int[]){8}, data[to], (int[]){8}, (int[]){8, count}, 1, to);
    if (way == 3)
        ARMCI_Put_flag(words, data[to], bytes, flags[to], round + 1, to);
    /* A flag also follows what is not blocking. */
    if (way == 4) {
        ARMCI_NbPut(words, data[to], bytes, to, NULL);
        ARMCI_Put_flag(words, data[to], 0, flags[to], round + 1, to);
    }
    memset(words, 0xff, (size_t)bytes);
    if (way < 3)
        ARMCI_PutValueInt(round + 1, flags[to], to);
    if (way == 5)
        ARMCI_Rmw(ARMCI_SWAP, &(int){round + 1}, flags[to], 0, to);
}

static void a_flag_follows_its_data(void)
{
    static const int counts[] = {1, 9, 512, 4096, 20000, MOST};

    for (int round = 0; round < ROUNDS; round++) {
        const int count = counts[round / 6 % 6];

        send(round, count, (me + (nproc + 1) / 2) % nproc);
        while (__atomic_load_n((int *)flags[me], __ATOMIC_ACQUIRE) != round + 1)
            sched_yield();
        for (int i = count - 1; i >= 0; i--)
            CHECK(((long *)data[me])[i] == round);
        ARMCI_Barrier();
    }
}

static void a_get_follows_writes(void)
{
    const int to = (me + (nproc + 1) / 2) % nproc;
    long *const last = (long *)data[to] + MOST - 1;
    long one = 1;

    for (long round = 0; round < 10; round++) {
        words[MOST - 1] = round;
        ARMCI_Put(words, data[to], sizeof(words), to);
        ARMCI_Acc(ARMCI_ACC_LNG, &one, &one, last, sizeof(one), to);
        CHECK(ARMCI_GetValueLong(last, to) == round + 1);
        ARMCI_Acc(ARMCI_ACC_LNG, &one, words, data[to], sizeof(words), to);
        ARMCI_PutValueLong(-round, last, to);
        CHECK(ARMCI_GetValueLong(last, to) == -round);
    }
}

int main(void)
{
    start_mpi();
    CHECK(ARMCI_Init() == 0 && ARMCI_Malloc(data, sizeof(words)) == 0);
    CHECK(ARMCI_Malloc(flags, sizeof(int)) == 0);
    a_flag_follows_its_data();
    a_get_follows_writes();
    CHECK(ARMCI_Finalize() == 0);
    return pass();
}
