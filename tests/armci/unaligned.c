/* Accumulates and ARMCI_Rmw() on elements that are not aligned. */
#include <armci.h>

#include "check.h"

enum { BYTES = 256, RUN = 32, LONG_RUN = 5 << 19 };

static char *bases[MOST_RANKS];
static int next;

static void fill(char *place, size_t bytes, int type, int seed)
{
    for (size_t at = 0; at < bytes; at += 8) {
        const double real = 1.0 / (double)(at + 3) + seed;
        const float reals[] = {(float)real, (float)(real / 7)};

        if (type == ARMCI_ACC_FLT || type == ARMCI_ACC_CPL)
            memcpy(place + at, reals, 8);
        else
            memcpy(place + at, &real, 8); /* As integers, their products wrap. */
    }
}

/* Two runs, the second of which starts `stride` bytes on. */
static void add_runs(int shape, int type, char *scale, char *src, char *dst, int stride)
{
    void *sources[] = {src, src + RUN};
    void *targets[] = {dst, dst + stride};
    armci_giov_t vector = {sources, targets, RUN, 2};
    armci_hdl_t handle;

    ARMCI_INIT_HANDLE(&handle);
    for (int i = 0; i < 2 && shape == 0; i++)
        ARMCI_Acc(type, scale, sources[i], targets[i], RUN, next);
    for (int i = 0; i < 2 && shape == 1; i++)
        ARMCI_NbAcc(type, scale, sources[i], targets[i], RUN, next, &handle);
    if (shape == 2)
        ARMCI_AccS(type, scale, src, (int[]){RUN}, dst, &stride, (int[]){RUN, 2}, 1, next);
    if (shape == 3)
        ARMCI_NbAccS(type, scale, src, (int[]){RUN}, dst, &stride, (int[]){RUN, 2}, 1, next,
                     &handle);
    if (shape == 4)
        ARMCI_AccV(type, scale, &vector, 1, next);
    if (shape == 5)
        ARMCI_NbAccV(type, scale, &vector, 1, next, &handle);
    ARMCI_Wait(&handle);
}

/* Gives the two runs, after checking that no other byte has changed. */
static void sum_at(int shape, int type, char *scale, int start, int stride, char *runs)
{
    char src[2 * RUN + 1];
    char before[BYTES];
    char after[BYTES];

    memset(before, 0x11, sizeof(before));
    fill(before + start, RUN, type, 1);
    fill(before + start + stride, RUN, type, 2);
    fill(src + 1, sizeof(src) - 1, type, 3);
    ARMCI_Put(before, bases[next], BYTES, next);
    ARMCI_Fence(next);
    add_runs(shape, type, scale, src + 1, bases[next] + start, stride);
    ARMCI_Fence(next);
    ARMCI_Get(bases[next], after, BYTES, next);
    for (int at = start; at <= start + stride; at += stride, runs += RUN) {
        CHECK(memcmp(after + at, before + at, RUN) != 0);
        memcpy(runs, after + at, RUN);
        memcpy(after + at, before + at, RUN);
    }
    CHECK(memcmp(after, before, BYTES) == 0);
}

static void the_bits_are_those_of_an_aligned_sum(int type, int scaled)
{
    static const int places[][2] = {{1, 64}, {4, 48}, {0, 35}, {6, 42}};
    union {
        int int32;
        long int64;
        float reals32[2];
        double reals64[2];
        char bytes[16];
    } scale = {.bytes = {0}};
    char wanted[2 * RUN];
    char got[2 * RUN];

    if (scaled)
        fill(scale.bytes, sizeof(scale), type, 5);
    else if (type == ARMCI_ACC_INT || type == ARMCI_ACC_LNG)
        scale.int64 = 1;
    else if (type == ARMCI_ACC_FLT || type == ARMCI_ACC_CPL)
        scale.reals32[0] = 1;
    else
        scale.reals64[0] = 1;
    sum_at(0, type, scale.bytes, 0, 64, wanted);
    for (int shape = 0; shape < 6; shape++) {
        for (size_t i = 0; i < sizeof(places) / sizeof(places[0]); i++) {
            sum_at(shape, type, scale.bytes, places[i][0], places[i][1], got);
            CHECK(memcmp(got, wanted, sizeof(got)) == 0);
        }
    }
}

/* The long at 4 is the ints at 4 and 8, and none of these sums carries from one to the other. */
static void updates_of_the_same_bytes_are_atomic(void)
{
    const int rounds = nproc > 1 ? 400 : 10;
    long both = (1L << 32) + 1;
    long one = 1;
    long before;
    int ints[4];

    memset(bases[me], 0, BYTES);
    ARMCI_Barrier();
    for (int i = 0; i < rounds; i++) {
        ARMCI_Acc(ARMCI_ACC_LNG, &one, &both, bases[0] + 4, 8, 0);
        ARMCI_Acc(ARMCI_ACC_INT, &(int){1}, (int[]){1, 1, 1, 1}, bases[0], 16, 0);
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD, ints, bases[0] + 8, 1, 0);
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &before, bases[0] + 4, 2, 0);
        CHECK((int)before >= 4 * i + 2 && before >> 32 >= 3 * i + 3);
    }
    ARMCI_Barrier();
    ARMCI_Get(bases[0], ints, sizeof(ints), 0);
    CHECK(ints[0] == rounds * nproc && ints[1] == 4 * ints[0] && ints[2] == 3 * ints[0]);
    CHECK(ints[3] == ints[0]);
    ARMCI_Barrier();
}

static void swaps_and_negative_addends(void)
{
    long wide = -5;
    int narrow = 7;

    ARMCI_Rmw(ARMCI_SWAP_LONG, &wide, bases[next] + 33, 0, next);
    ARMCI_Rmw(ARMCI_SWAP, &narrow, bases[next] + 41, 0, next);
    CHECK(wide == 0 && narrow == 0);
    ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &wide, bases[next] + 33, -1, next);
    ARMCI_Rmw(ARMCI_FETCH_AND_ADD, &narrow, bases[next] + 41, -9, next);
    CHECK(wide == -5 && ARMCI_GetValueLong(bases[next] + 33, next) == -6);
    CHECK(narrow == 7 && ARMCI_GetValueInt(bases[next] + 41, next) == -2);
    ARMCI_Barrier();
}

/* From another rank, and then from the next lower element of its own range. */
static void a_long_run(void)
{
    enum { COUNT = LONG_RUN / sizeof(int) };
    static int ints[COUNT];

    memset(bases[me], 0, LONG_RUN + 1);
    for (int i = 0; i < COUNT; i++)
        ints[i] = i;
    ARMCI_Barrier();
    ARMCI_Acc(ARMCI_ACC_INT, &(int){1}, ints, bases[next] + 1, LONG_RUN, next);
    ARMCI_Barrier();
    ARMCI_Acc(ARMCI_ACC_INT, &(int){1}, bases[me] + 1, bases[me] + 5, LONG_RUN - 4, me);
    memcpy(ints, bases[me] + 1, LONG_RUN);
    for (int i = 1; i < COUNT; i++)
        CHECK(ints[i] == 2 * i - 1);
}

int main(void)
{
    start_mpi();
    next = (me + 1) % nproc;
    CHECK(ARMCI_Init() == 0 && ARMCI_Malloc((void **)bases, LONG_RUN + 1) == 0);
    for (int type = ARMCI_ACC_INT; type <= ARMCI_ACC_DCP; type++)
        for (int scaled = 0; scaled < 2; scaled++)
            the_bits_are_those_of_an_aligned_sum(type, scaled);
    ARMCI_Barrier();
    updates_of_the_same_bytes_are_atomic();
    swaps_and_negative_addends();
    a_long_run();
    CHECK(ARMCI_Finalize() == 0);
    return pass();
}
