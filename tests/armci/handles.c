/* What a handle waits for: first with operations that are as late as they may be, then for real. */
#include <armci.h>

#include "check.h"
#include "spy.h"

enum { MANY = 20000, RING = 8192 };

static long *first[MOST_RANKS];
static long *second[MOST_RANKS];
static long got[MANY];
static armci_hdl_t handles[MANY];
static int next;

static void allocate(long **bases)
{
    CHECK(ARMCI_Malloc((void **)bases, sizeof(got)) == 0);
    for (long i = 0; i < MANY; i++)
        bases[me][i] = i + 1;
    ARMCI_Barrier();
}

static void get(int i, armci_hdl_t *handle)
{
    got[i] = 0;
    ARMCI_NbGet((i % 2 ? second : first)[next] + i, &got[i], 8, next, handle);
}

static void a_wait_is_for_its_own_operation(void)
{
    const long flushes = spy.flushes;

    /* The handles are not initialised. */
    memset(handles, 0xff, sizeof(handles));
    for (int i = 0; i < 5000; i++) {
        ARMCI_Acc(ARMCI_ACC_LNG, &(long){1}, &(long){0}, first[next] + MANY - 1, 8, next);
        get(i, &handles[i]);
    }
    for (int i = 4999; i >= 0; i--) {
        CHECK(ARMCI_Wait(&handles[i]) == 0 && got[i] == i + 1);
        CHECK(!spy.defers || spy.deferred == i);
    }
    CHECK(spy.flushes == flushes);
}

static void a_handle_may_be_copied_and_reused(void)
{
    const long flushes = spy.flushes;
    armci_hdl_t handle;

    ARMCI_INIT_HANDLE(&handle);
    get(0, &handle);

    armci_hdl_t copy = handle;
    armci_hdl_t stale = handle;

    get(1, &handle);
    get(2, &handle);
    get(3, &handles[0]);
    CHECK(ARMCI_Wait(&copy) == 0 && got[0] == 1);
    CHECK(!spy.defers || (spy.deferred == 3 && ARMCI_Test(&handle) == 1));
    CHECK(ARMCI_Wait(&handle) == 0 && got[1] == 2 && got[2] == 3 && ARMCI_Test(&stale) == 0);
    CHECK(spy.deferred == spy.defers && spy.flushes == flushes);
    ARMCI_WaitAll();
    CHECK(got[3] == 4 && ARMCI_Test(&handles[0]) == 0);
}

static void more_than_the_ring_holds(int shared)
{
    for (int i = 0; i < MANY; i++)
        get(i, &handles[shared ? 0 : i]);
    CHECK(spy.deferred <= RING);
    for (int i = 0; i < MANY; i++)
        CHECK(ARMCI_Wait(&handles[shared ? 0 : i]) == 0 && got[i] == i + 1);
}

static void rubbish_is_complete(void)
{
    const long asked = spy.flushes + spy.waits;

    for (int i = 0; i < 1000; i++) {
        armci_hdl_t handle = {i * 64, i % 3 - 1};

        CHECK(ARMCI_Wait(&handle) == 0);
    }
    CHECK(spy.flushes + spy.waits == asked);
}

static void a_handle_outlives_its_allocation(void)
{
    get(1, &handles[0]);
    get(0, &handles[0]);
    CHECK(ARMCI_Free(second[me]) == 0);
    allocate(second);
    get(3, &handles[0]);
    CHECK(ARMCI_Wait(&handles[0]) == 0 && got[0] == 1 && got[1] == 2 && got[3] == 4);
}

static void values_and_null_handles(void)
{
    ARMCI_Barrier();
    for (int i = 0; i < 100; i++)
        ARMCI_NbPutValueLong(-i, first[next] + i, next, i % 2 ? &handles[0] : NULL);
    ARMCI_Wait(&handles[0]);
    ARMCI_Barrier();
    for (int i = 0; i < 100; i++) {
        CHECK(first[me][i] == -i);
        first[me][i] = i + 1;
    }
    ARMCI_Barrier();
    get(0, NULL);
    CHECK(ARMCI_WaitProc(next) == 0 && got[0] == 1);
    get(1, NULL);
    CHECK(ARMCI_Wait(NULL) == 0 && got[1] == 2);
}

static void a_flag_fences_only_what_it_could_overtake(void)
{
    long *const flag = second[next] + MANY - 1;
    const long flushes = spy.flushes;
    long word = MANY;

    ARMCI_Put_flag(&word, first[next] + MANY - 1, 8, (int *)flag, MANY, next);
    CHECK(spy.flushes == flushes);
    ARMCI_NbPut(&word, first[next] + MANY - 1, 8, next, NULL);
    ARMCI_Put_flag(&word, flag, 0, (int *)flag, MANY, next);
    CHECK(spy.deferred == 0);
    ARMCI_Barrier();
}

int main(void)
{
    start_mpi();
    next = (me + 1) % nproc;
    for (spy.defers = 1; spy.defers >= 0; spy.defers--) {
        CHECK(ARMCI_Init() == 0 && ARMCI_Wait(&handles[1]) == 0);
        allocate(first);
        allocate(second);
        a_flag_fences_only_what_it_could_overtake();
        a_wait_is_for_its_own_operation();
        a_handle_may_be_copied_and_reused();
        rubbish_is_complete();
        more_than_the_ring_holds(0);
        more_than_the_ring_holds(1);
        a_handle_outlives_its_allocation();
        values_and_null_handles();
        get(5, &handles[1]);
        CHECK(ARMCI_Finalize() == 0 && got[5] == 6);
    }
    return pass();
}
