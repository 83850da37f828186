/* ARMCI's calls and GA_Sync on two ranks, and a program in the style of a Fock build on any number.
 * One object is linked with each runtime. It prints its own times, which `./dev bench` pairs up.
 *
 * Usage: mpiexec -n RANKS armci RUNTIME calls | fock LABEL
 */
#include <armci.h>
#include <ga.h>
#include <macdecls.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"

enum { MIB = 1 << 20, RUNS = 1024, SLOTS = 16 };
enum { BLOCK = 30, BLOCKS = 24, ORDER = BLOCK * BLOCKS, BUILDS = 3 };

static const char *runtime;
static int rank;
static void *bases[2];
static char *buffer;

#define CONTENDER(name, ...)                                                \
    static void name(void *ctx, uint64_t n, unsigned round)                 \
    {                                                                       \
        const int len = *(const int *)ctx;                                  \
        char *const far = (char *)bases[1] + (size_t)(round % SLOTS) * MIB; \
        char *const near = buffer + (size_t)(round % SLOTS) * MIB;          \
        int count[] = {len, RUNS};                                          \
        int tight = len;                                                    \
        int loose = 2 * len;                                                \
        double one = 1;                                                     \
        char plus[] = "+";                                                  \
        void *made[2];                                                      \
        (void)far, (void)near, (void)count, (void)tight, (void)loose;       \
        (void)one, (void)plus, (void)made;                                  \
        for (uint64_t i = 0; i < n; i++) {                                  \
            __VA_ARGS__;                                                    \
        }                                                                   \
    }

/* clang-format off */
CONTENDER(get, ARMCI_Get(far, near, len, 1))
CONTENDER(put, ARMCI_Put(near, far, len, 1); ARMCI_Fence(1))
CONTENDER(copy, escape(memcpy((char *)bases[0] + (near - buffer), near, (size_t)len)))
CONTENDER(fetch_add, ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, near, far, 0, 1))
CONTENDER(add, ARMCI_Acc(ARMCI_ACC_DBL, &one, near, far, len, 1))
CONTENDER(get_strided, ARMCI_GetS(far, &loose, near, &tight, count, 1, 1))
CONTENDER(add_strided, ARMCI_AccS(ARMCI_ACC_DBL, &one, near, &tight, far, &loose, count, 1, 1))
CONTENDER(sync_all, GA_Sync())
CONTENDER(sum, armci_msg_dgop((void *)near, 1, plus))
CONTENDER(allocate, ARMCI_Malloc(made, len); ARMCI_Free(made[rank]))
/* clang-format on */

static struct operation {
    const char *name;
    double target;
    void (*run)(void *ctx, uint64_t n, unsigned round);
    int len;
    int collective;
} operations[] = {
    {"get, 8 B", 5, get, 8, 0},
    {"fetch-add", 5, fetch_add, 8, 0},
    {"accumulate, 8 B", 4, add, 8, 0},
    {"strided get, 1024 × 256 B", 5, get_strided, 256, 0},
    {"strided accumulate, 1024 × 256 B", 8, add_strided, 256, 0},
    {"strided accumulate, 1024 × 8 B", 10, add_strided, 8, 0},
    {"put and fence, 1 MiB", 0, put, MIB, 0},
    {"GA_Sync", 2, sync_all, 0, 1},
    {"armci_msg_dgop, one element", 2, sum, 0, 1},
    {"ARMCI_Malloc plus ARMCI_Free, 64 KiB", 10, allocate, 64 << 10, 1},
};

static double largest(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static void print_time(const struct row *row, const char *who, double ns)
{
    if (rank == 0)
        printf("time\t%s\t%g\t%s\t%.1f\n", row->name, row->target, who, ns);
}

static void time_put_against_a_copy(void)
{
    const struct row row = {"put and fence, 1 MiB, against a plain copy", 0.95, NULL, 0};
    int len = MIB;
    const struct contender contenders[] = {{"Dowel", put, &len}, {"plain C", copy, &len}};

    for (size_t i = 0; i < 2; i++)
        print_time(&row, contenders[i].name, time_alone(&row, &contenders[i]));
}

static void time_calls(void)
{
    buffer = aligned_alloc(4096, (size_t)SLOTS * MIB);
    if (GA_Nnodes() != 2 || !buffer || ARMCI_Malloc(bases, (armci_size_t)SLOTS * MIB))
        exit(2);
    memset(buffer, 0, (size_t)SLOTS * MIB);
    memset(bases[rank], 0, (size_t)SLOTS * MIB);
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++) {
        struct operation *const op = &operations[i];
        const struct row row = {op->name, op->target, op->collective ? largest : NULL, rank};

        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0 || op->collective)
            print_time(&row, runtime,
                       time_alone(&row, &(struct contender){runtime, op->run, &op->len}));
    }
    if (rank == 0 && strcmp(runtime, "Dowel") == 0)
        time_put_against_a_copy();
    ARMCI_Free(bases[rank]);
}

/* As integrals do, the work varies a hundredfold from block to block: about 0.2 ms on average. */
static void contract(const double *density, double *fock, long task)
{
    const long passes = (task * 2654435761L >> 8) % 10 ? 50 + task % 7 * 30 : 5000;

    memset(fock, 0, sizeof(double[BLOCK * BLOCK]));
    for (long pass = 0; pass < passes; pass++) {
        for (size_t i = 0; i < (size_t)BLOCK * BLOCK; i++)
            fock[i] += density[i];
        escape(fock);
    }
}

static void build_fock(int density, int fock, int counter)
{
    double in[BLOCK * BLOCK];
    double out[BLOCK * BLOCK];
    double one = 1;
    int width = BLOCK;
    int zero = 0;

    GA_Zero(fock);
    GA_Zero(counter);
    for (long task; (task = NGA_Read_inc(counter, &zero, 1)) < 4L * BLOCKS * BLOCKS;) {
        const int i = (int)(task % BLOCKS) * BLOCK;
        const int j = (int)(task / BLOCKS % BLOCKS) * BLOCK;

        NGA_Get(density, (int[]){i, j}, (int[]){i + BLOCK - 1, j + BLOCK - 1}, in, &width);
        contract(in, out, task);
        NGA_Acc(fock, (int[]){j, i}, (int[]){j + BLOCK - 1, i + BLOCK - 1}, out, &width, &one);
    }
    GA_Sync();
}

static void time_fock(const char *label)
{
    char name[] = "array";
    const int density = NGA_Create(C_DBL, 2, (int[]){ORDER, ORDER}, name, NULL);
    const int fock = GA_Duplicate(density, name);
    const int counter = NGA_Create(C_LONG, 1, (int[]){1}, name, NULL);
    double times[BUILDS];
    double one = 1;

    GA_Fill(density, &one);
    for (size_t i = 0; i < BUILDS; i++) {
        const double start = now_ns();

        build_fock(density, fock, counter);
        times[i] = now_ns() - start;
    }
    print_time(&(struct row){.name = label}, runtime, median(times, BUILDS));

    const double checksum = GA_Ddot(fock, density);

    if (rank == 0)
        printf("checksum\t%s\t%.0f\n", label, checksum);
}

int main(int argc, char **argv)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc < 3) {
        fprintf(stderr, "Usage: mpiexec -n RANKS armci RUNTIME calls | fock LABEL\n");
        exit(2);
    }
    runtime = argv[1];
    bind_to_cpu(rank);
    GA_Initialize();
    if (!MA_init(C_DBL, MIB, MIB))
        exit(2);
    if (argc == 4)
        time_fock(argv[3]);
    else
        time_calls();
    GA_Terminate();
    return MPI_Finalize();
}
