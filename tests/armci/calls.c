/* What the random sequence leaves out. With an argument, it makes that mistake instead. */
#include <armcix.h>
#include <pthread.h>

#include "check.h"

static int next;
static int profiled_fences;

void ARMCI_AllFence(void)
{
    profiled_fences++;
    PARMCI_AllFence();
}

static void allocations(void)
{
    enum { MANY = 600 };
    static void *all[MANY][MOST_RANKS];
    void *bases[MOST_RANKS];

    CHECK(ARMCI_Malloc(bases, 0) == 0 && !bases[next] && ARMCI_Free(NULL) == 0);
    CHECK(ARMCI_Malloc(bases, me ? 8 : (armci_size_t)1 << 45) != 0 && !bases[me]);
    /* In turn, each rank has nothing. */
    for (int i = 0; i < MANY; i++)
        CHECK(ARMCI_Malloc(all[i], nproc > 1 && i % nproc == me ? 0 : 8 + i % 7 * 64) == 0);
    for (int step = 2; step >= 1; step--) {
        for (int i = 0; i < MANY; i += 3 - step)
            if (all[i][next])
                ARMCI_PutValueInt(i * step, all[i][next], next);
        ARMCI_Barrier();
        for (int i = 0; i < MANY; i += 3 - step)
            CHECK(!all[i][me] || *(int *)all[i][me] == i * step);
        for (int i = step - 1; i < MANY; i += 2)
            CHECK(ARMCI_Free(all[i][me]) == 0);
    }
}

static void groups(void)
{
    int ranks[MOST_RANKS];
    int count = 0;
    int rank;
    void *bases[MOST_RANKS];
    ARMCI_Group made;
    ARMCI_Group half;

    for (int proc = nproc - 1; proc >= 0; proc -= 2)
        ranks[count++] = proc;
    ARMCI_Group_create(count, ranks, &made);

    ARMCI_Group group = made;

    memset(&made, 0xff, sizeof(made));
    if ((nproc - 1 - me) % 2) {
        CHECK(group.comm == MPI_COMM_NULL && ARMCI_Group_rank(&group, &rank) && rank == -1);
    } else {
        long sum = me;

        MPI_Comm_rank(group.comm, &rank);
        CHECK(rank == group.rank && ARMCI_Absolute_id(&group, rank) == me && group.size == count);
        armci_msg_group_bcast_scope(SCOPE_ALL, &sum, sizeof(sum), nproc - 1, &group);
        armci_msg_group_lgop(&sum, 1, "+", &group);
        CHECK(sum == (long)count * (nproc - 1));
        CHECK(ARMCI_Malloc_group(bases, 8, &group) == 0);
        ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &sum, bases[0], 1, nproc - 1);
        armci_msg_group_barrier(&group);
        CHECK(ARMCI_GetValueLong(bases[0], nproc - 1) == count);
        CHECK(ARMCI_Free_group(bases[rank], &group) == 0);

        ARMCI_Group_set_default(&group);
        ARMCI_Group_create(1, (int[]){0}, &half);
        CHECK(half.size == (rank == 0));
        ARMCI_Group_free(&half);
    }
    ARMCI_Group_free(&group);
    ARMCI_Group_get_default(&group);
    ARMCIX_Group_split(&group, me % 2, -me, &half);
    CHECK(half.size == (nproc + 1 - me % 2) / 2 &&
          ARMCI_Absolute_id(&half, half.size - 1) == me % 2);
    ARMCI_Group_free(&half);
}

static void mutexes(void)
{
    void *bases[MOST_RANKS];
    ARMCI_Group world;

    CHECK(ARMCI_Malloc(bases, 8) == 0 && ARMCI_Create_mutexes(me == nproc - 1 ? 3 : 0) == 0);
    for (int i = 0; i < 50; i++) {
        ARMCI_Lock(2, nproc - 1);
        ARMCI_PutValueLong(ARMCI_GetValueLong(bases[0], 0) + 1, bases[0], 0);
        ARMCI_Unlock(2, nproc - 1);
    }
    ARMCI_Barrier();
    CHECK(ARMCI_GetValueLong(bases[0], 0) == 50L * nproc && ARMCI_Destroy_mutexes() == 0);

    ARMCI_Group_get_world(&world);

    armcix_mutex_hdl_t set = ARMCIX_Create_mutexes_hdl(1, &world);
    const int busy = ARMCIX_Trylock_hdl(set, 0, 0);
    int holders = !busy;

    armci_msg_igop(&holders, 1, "+");
    CHECK(holders == 1);
    if (!busy)
        ARMCIX_Unlock_hdl(set, 0, 0);
    CHECK(ARMCIX_Destroy_mutexes_hdl(set) == 0 && ARMCI_Free(bases[me]) == 0);
}

static void handles_and_flags(void)
{
    enum { WORDS = 4096 };
    static long words[WORDS];
    void *first[MOST_RANKS];
    void *second[MOST_RANKS];
    armci_hdl_t handle;
    long got[2] = {0};

    CHECK(ARMCI_Malloc(first, sizeof(words) + 8) == 0 && ARMCI_Malloc(second, 8) == 0);
    *(long *)second[me] = 70 + me;
    words[WORDS - 1] = 50 + next;
    ARMCI_Put_flag(words, first[next], sizeof(words), (int *)((long *)first[next] + WORDS), 1,
                   next);
    while (!ARMCI_GetValueInt((long *)first[me] + WORDS, me))
        continue;
    CHECK(((long *)first[me])[WORDS - 1] == 50 + me);
    ARMCI_Barrier();

    /* Never initialised, and used for two allocations. */
    memset(&handle, 0x5a, sizeof(handle));
    ARMCI_NbGet((long *)first[next] + WORDS - 1, &got[0], 8, next, &handle);
    ARMCI_NbGet(second[next], &got[1], 8, next, &handle);
    CHECK(ARMCI_Wait(&handle) == 0 && got[0] == 50 + next && got[1] == 70 + next);
    ARMCI_NbGet(second[next], &got[0], 8, next, &handle);
    while (ARMCI_Test(&handle))
        continue;
    CHECK(got[0] == 70 + next);
    ARMCI_NbGet(second[next], &got[0], 8, next, &handle);
    CHECK(ARMCI_Free(second[me]) == 0 && ARMCI_Wait(&handle) == 0 && ARMCI_Free(first[me]) == 0);
}

static void unusual_strides(void)
{
    enum { LEVELS = 10, BYTES = 1 << LEVELS };
    unsigned char bytes[BYTES];
    unsigned char packed[BYTES];
    int rising[LEVELS];
    int falling[LEVELS];
    int count[LEVELS + 1] = {1};
    void *bases[MOST_RANKS];

    CHECK(ARMCI_Malloc(bases, BYTES) == 0);
    for (int i = 0; i < LEVELS; i++) {
        rising[i] = 1 << i;
        falling[i] = -rising[i];
        count[i + 1] = 2;
    }
    for (int i = 0; i < BYTES; i++)
        bytes[i] = (unsigned char)(i % 251);
    ARMCI_PutS(bytes, rising, bases[next], rising, count, LEVELS, next);
    ARMCI_GetS((char *)bases[next] + BYTES - 1, falling, bytes, rising, count, LEVELS, next);
    armci_write_strided(bytes + BYTES - 1, LEVELS, falling, count, (char *)packed);
    for (int i = 0; i < BYTES; i++)
        CHECK(bytes[BYTES - 1 - i] == i % 251 && packed[i] == i % 251);
    CHECK(ARMCI_Free(bases[me]) == 0);
}

static void messages(void)
{
    struct {
        double key;
        int rank;
    } record = {me % 2 ? -me : me, me};
    int truths[] = {me + 2, me == 0 ? 4 : 0};
    void *addresses[MOST_RANKS];
    int len;

    armci_msg_sel(&record, sizeof(record), "max", ARMCI_DOUBLE, me != 2);
    CHECK(record.rank == (nproc > 4 ? (nproc - 1) / 2 * 2 : 0));
    armci_msg_igop(&truths[0], 1, "&&");
    armci_msg_igop(&truths[1], 1, "||");
    CHECK(truths[0] == 1 && truths[1] == 1);
    addresses[me] = (char *)NULL + me;
    armci_exchange_address(addresses, nproc);
    CHECK((uintptr_t)addresses[next] == (uintptr_t)next);
    if (me == 1)
        armci_msg_snd(5, "four", 4, 0);
    if (me == 0 && nproc > 1)
        CHECK(armci_msg_rcvany(5, &record, sizeof(record), &len) == 1 && len == 4);
}

/* The receiver cannot go on until the sender calls MPI, and the sender waits for it in ARMCI. */
static void a_send_moves_during(int polling)
{
    enum { BYTES = 8 << 20 };
    static char bytes[2 * BYTES];
    void *bases[MOST_RANKS];
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype gappy;

    /* With gaps, it cannot be fetched by the receiver alone. */
    MPI_Type_vector(BYTES / 64, 64, 128, MPI_BYTE, &gappy);
    MPI_Type_commit(&gappy);
    CHECK(ARMCI_Malloc(bases, 8) == 0);
    if (me == 0 && nproc > 1)
        MPI_Isend(bytes, 1, gappy, 1, 0, MPI_COMM_WORLD, &request);
    if (me == 1) {
        MPI_Recv(bytes, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        ARMCI_PutValueInt(1, bases[0], 0);
    }
    while (polling && me == 0 && nproc > 1 && !ARMCI_GetValueInt(bases[0], 0))
        continue;
    ARMCI_Barrier();
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): the request may be the null one
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Type_free(&gappy);
    CHECK(ARMCI_Free(bases[me]) == 0);
}

static void make_mistake(const char *name)
{
    void *bases[MOST_RANKS];
    long words[3];

    CHECK(ARMCI_Malloc(bases, 16) == 0);
    /* The job ends all the same. */
    if (me == 0 && strcmp(name, "address") == 0)
        pthread_cancel(pthread_self());
    if (me == 0 && strcmp(name, "address") == 0)
        ARMCI_Get((void *)0x1000, words, 8, next);
    if (me == 0 && strcmp(name, "length") == 0)
        ARMCI_Put(words, bases[next], 24, next);
    if (me == 0 && strcmp(name, "rank") == 0)
        ARMCI_Put(words, bases[0], 8, nproc);
    if (strcmp(name, "free") == 0) {
        void *const earlier = bases[me];

        CHECK(ARMCI_Malloc(bases, 16) == 0);
        ARMCI_Free(me ? earlier : bases[me]);
    }
    ARMCI_Barrier();
}

int main(int argc, char **argv)
{
    start_mpi();
    next = (me + 1) % nproc;
    CHECK(!ARMCI_Initialized() && ARMCI_Init() == 0 && ARMCI_Init() == 0);
    if (argc > 1)
        make_mistake(argv[1]);
    allocations();
    CHECK(ARMCI_Finalize() == 0 && ARMCI_Initialized());
    groups();
    mutexes();
    CHECK(ARMCI_Finalize() == 0 && !ARMCI_Initialized());

    MPI_Comm reversed;

    MPI_Comm_split(MPI_COMM_WORLD, 0, -me, &reversed);
    CHECK(ARMCI_Init_mpi_comm(reversed) == 1 && armci_msg_me() == nproc - 1 - me);
    CHECK(ARMCI_Finalize() == 0 && ARMCI_Init_args(&argc, &argv) == 0);
    handles_and_flags();
    unusual_strides();
    messages();
    a_send_moves_during(0);
    a_send_moves_during(1);
    ARMCI_AllFence();
    CHECK(profiled_fences == 1 && ARMCI_Finalize() == 0);
    return pass();
}
