/* A seeded sequence of calls, and a digest of all that each rank has read and ends up with. One
 * object is linked with each runtime. In each round a rank works in a slice of its own on every
 * owner, and all add whole numbers to a common one, so the result does not depend on timing. */
#include <armci.h>

#include "check.h"

enum { ARRAYS = 3, SLICE = 8192, ROUNDS = 24, STEPS = 40, UNIT = 16, MOST_PIECES = 6 };

static uint64_t state;
static uint64_t digest;
static char *bases[ARRAYS][MOST_RANKS];
static _Alignas(UNIT) char buffer[SLICE];
static int type; /* Of this round's elements. */

static int pick(int bound)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int)((state >> 33) % (uint64_t)bound);
}

static void absorb(const void *bytes, size_t len)
{
    for (size_t i = 0; i < len; i++)
        digest = (digest ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
}

/* Small, positive and whole, so that sums are exact in any order. */
static void fill(void *place, int bytes)
{
    for (int i = 0; i < bytes / 4 && type == ARMCI_ACC_INT; i++)
        ((int *)place)[i] = 1 + pick(9);
    for (int i = 0; i < bytes / 8 && type == ARMCI_ACC_LNG; i++)
        ((long *)place)[i] = 1 + pick(9);
    for (int i = 0; i < bytes / 4 && (type == ARMCI_ACC_FLT || type == ARMCI_ACC_CPL); i++)
        ((float *)place)[i] = (float)(1 + pick(9));
    for (int i = 0; i < bytes / 8 && (type == ARMCI_ACC_DBL || type == ARMCI_ACC_DCP); i++)
        ((double *)place)[i] = 1 + pick(9);
}

enum action { GET, PUT, ADD };

struct call {
    enum action action;
    int proc;
    char *remote;
    void *scale;
    armci_hdl_t *handle; /* NULL blocks. */
};

static void contiguous(const struct call *c)
{
    const int bytes = UNIT * (1 + pick(SLICE / UNIT / 2));
    char *const remote = c->remote + (size_t)UNIT * pick(SLICE / UNIT / 2);

    if (c->action == GET)
        CHECK(!(c->handle ? ARMCI_NbGet(remote, buffer, bytes, c->proc, c->handle)
                          : ARMCI_Get(remote, buffer, bytes, c->proc)));
    else if (c->action == PUT)
        CHECK(!(c->handle ? ARMCI_NbPut(buffer, remote, bytes, c->proc, c->handle)
                          : ARMCI_Put(buffer, remote, bytes, c->proc)));
    else
        CHECK(!(c->handle ? ARMCI_NbAcc(type, c->scale, buffer, remote, bytes, c->proc, c->handle)
                          : ARMCI_Acc(type, c->scale, buffer, remote, bytes, c->proc)));
}

static void strided(const struct call *c)
{
    const int levels = pick(4);
    int count[4] = {UNIT * (1 + pick(3))};
    int near[3];
    int far[3];

    for (int i = 0; i < levels; i++) {
        count[i + 1] = 1 + pick(3);
        near[i] = i ? near[i - 1] * (count[i] + pick(2)) : count[0] + UNIT * pick(2);
        far[i] = i ? far[i - 1] * (count[i] + pick(2)) : count[0] + UNIT * pick(3);
    }
    if (c->action == GET)
        CHECK(!(c->handle
                    ? ARMCI_NbGetS(c->remote, far, buffer, near, count, levels, c->proc, c->handle)
                    : ARMCI_GetS(c->remote, far, buffer, near, count, levels, c->proc)));
    else if (c->action == PUT)
        CHECK(!(c->handle
                    ? ARMCI_NbPutS(buffer, near, c->remote, far, count, levels, c->proc, c->handle)
                    : ARMCI_PutS(buffer, near, c->remote, far, count, levels, c->proc)));
    else if (c->handle)
        CHECK(!ARMCI_NbAccS(type, c->scale, buffer, near, c->remote, far, count, levels, c->proc,
                            c->handle));
    else
        CHECK(!ARMCI_AccS(type, c->scale, buffer, near, c->remote, far, count, levels, c->proc));
}

static void vector(const struct call *c)
{
    void *near[2][MOST_PIECES];
    void *far[2][MOST_PIECES];
    armci_giov_t v[2];

    for (size_t i = 0; i < 2; i++) {
        v[i] =
            (armci_giov_t){c->action == GET ? far[i] : near[i], c->action == GET ? near[i] : far[i],
                           UNIT * (1 + pick(4)), 1 + pick(MOST_PIECES)};
        for (size_t j = 0; j < MOST_PIECES; j++) {
            near[i][j] = buffer + (i * MOST_PIECES + j) * 128;
            far[i][j] = c->remote + (2 * (MOST_PIECES - j) + i) * 256 + (size_t)UNIT * pick(8);
        }
    }
    if (c->action == GET)
        CHECK(!(c->handle ? ARMCI_NbGetV(v, 2, c->proc, c->handle) : ARMCI_GetV(v, 2, c->proc)));
    else if (c->action == PUT)
        CHECK(!(c->handle ? ARMCI_NbPutV(v, 2, c->proc, c->handle) : ARMCI_PutV(v, 2, c->proc)));
    else
        CHECK(!(c->handle ? ARMCI_NbAccV(type, c->scale, v, 2, c->proc, c->handle)
                          : ARMCI_AccV(type, c->scale, v, 2, c->proc)));
}

static void single_value(const struct call *c)
{
    const int swaps = pick(2);

    if (type == ARMCI_ACC_INT)
        ARMCI_Rmw(swaps ? ARMCI_SWAP : ARMCI_FETCH_AND_ADD, buffer, c->remote, pick(9), c->proc);
    else if (type == ARMCI_ACC_LNG)
        ARMCI_Rmw(swaps ? ARMCI_SWAP_LONG : ARMCI_FETCH_AND_ADD_LONG, buffer, c->remote, pick(9),
                  c->proc);
    else if (type == ARMCI_ACC_FLT || type == ARMCI_ACC_CPL)
        ARMCI_PutValueFloat(ARMCI_GetValueFloat(c->remote + 4, c->proc) + 1, c->remote, c->proc);
    else
        ARMCI_PutValueDouble(ARMCI_GetValueDouble(c->remote + 8, c->proc) + 1, c->remote, c->proc);
}

static void step(int round)
{
    static void (*const shapes[])(const struct call *) = {contiguous, strided, vector,
                                                          single_value};
    _Alignas(UNIT) char scale[UNIT];
    armci_hdl_t handle;
    struct call c = {.scale = scale};
    const int shape = pick(4);

    c.action = pick(3);
    c.proc = pick(nproc);
    c.handle = shape < 3 && pick(2) ? &handle : NULL;

    const int slice = c.action == ADD && shape < 3 && pick(2) ? nproc : (me + round) % nproc;

    c.remote = bases[pick(ARRAYS)][c.proc] + (size_t)slice * SLICE;
    fill(scale, sizeof(scale));
    fill(buffer, sizeof(buffer));
    ARMCI_INIT_HANDLE(&handle);
    shapes[shape](&c);
    if (c.handle)
        ARMCI_Wait(&handle);
    ARMCI_Fence(c.proc);
    absorb(buffer, sizeof(buffer));
}

static void reductions(void)
{
    static char *const ops[] = {"+", "*", "min", "max", "absmin", "absmax", "or"};

    for (size_t i = 0; i < sizeof(ops) / sizeof(ops[0]); i++) {
        long wide[] = {pick(9) - 4, pick(9) + 1};
        int narrow[] = {pick(9) - 4, pick(9) + 1};
        double real[] = {pick(9) - 4.5, pick(9) + 1};

        armci_msg_lgop(wide, 2, ops[i]);
        armci_msg_igop(narrow, 2, ops[i]);
        if (ops[i][0] != 'o')
            armci_msg_dgop(real, 2, ops[i]);
        absorb(wide, sizeof(wide));
        absorb(narrow, sizeof(narrow));
        absorb(real, sizeof(real));
    }
}

int main(int argc, char **argv)
{
    uint64_t all[MOST_RANKS];

    start_mpi();
    CHECK(argc == 2 && ARMCI_Init() == 0);
    state = strtoull(argv[1], NULL, 10) * MOST_RANKS + (uint64_t)me;

    const int bytes = (nproc + 1) * SLICE;

    for (int round = 0; round < ROUNDS; round++) {
        type = round % 6;
        for (int i = 0; i < ARRAYS; i++) {
            CHECK(ARMCI_Malloc((void **)bases[i], bytes) == 0);
            ARMCI_Access_begin(bases[i][me]);
            fill(bases[i][me], bytes);
            ARMCI_Access_end(bases[i][me]);
        }
        ARMCI_Barrier();
        for (int i = 0; i < STEPS; i++)
            step(round);
        ARMCI_Barrier();
        for (int i = 0; i < ARRAYS; i++) {
            absorb(bases[i][me], (size_t)bytes);
            CHECK(ARMCI_Free(bases[i][me]) == 0);
        }
        reductions();
    }
    MPI_Gather(&digest, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    for (int rank = 0; me == 0 && rank < nproc; rank++)
        printf("digest %d: %016llx\n", rank, (unsigned long long)all[rank]);
    ARMCI_Finalize();
    return pass();
}
