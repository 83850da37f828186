/* ARMCI's calls and GA_Sync on two ranks, and a program in the style of a Fock build on any number.
 * One object is linked with each runtime. It prints its own times, which `./dev bench` pairs up.
 *
 * Usage: mpiexec -n RANKS armci RUNTIME calls | streams | fock LABEL
 */
#include <armci.h>
#include <ga.h>
#include <macdecls.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "measure.h"
#include "scatter.h"

enum { MIB = 1 << 20, RUNS = 1024, SLOTS = 16, PART = SLOTS * MIB, STREAM_CALLS = 256 };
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
    void (*run)(void *ctx, uint64_t n, unsigned round);
    int len;
    int collective;
} operations[] = {
    {"get, 8 B", get, 8, 0},
    {"fetch-add", fetch_add, 8, 0},
    {"accumulate, 8 B", add, 8, 0},
    {"strided get, 1024 × 256 B", get_strided, 256, 0},
    {"strided accumulate, 1024 × 256 B", add_strided, 256, 0},
    {"strided accumulate, 1024 × 8 B", add_strided, 8, 0},
    {"put and fence, 1 MiB", put, MIB, 0},
    {"GA_Sync", sync_all, 0, 1},
    {"armci_msg_dgop, one element", sum, 0, 1},
    {"ARMCI_Malloc plus ARMCI_Free, 64 KiB", allocate, 64 << 10, 1},
};

static double largest(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static void print_time(const struct row *row, const char *who, double ns)
{
    if (rank == 0)
        printf("time\t%s\t%s\t%.1f\n", row->name, who, ns);
}

static void time_put_against_a_copy(void)
{
    const struct row row = {"put and fence, 1 MiB, against a plain copy", NULL, 0, 0};
    int len = MIB;
    const struct contender contenders[] = {{"Dowel", put, &len}, {"plain C", copy, &len}};

    for (size_t i = 0; i < 2 && selected(row.name); i++)
        print_time(&row, contenders[i].name, time_alone(&row, &contenders[i]));
}

static void allocate_parts(void)
{
    buffer = allocate_zeroed(PART);
    if (GA_Nnodes() != 2 || ARMCI_Malloc(bases, PART))
        exit(2);
    memset(bases[rank], 0, PART);
}

static void time_calls(void)
{
    allocate_parts();
    for (size_t i = 0; i < sizeof(operations) / sizeof(operations[0]); i++) {
        struct operation *const op = &operations[i];
        const struct row row = {op->name, op->collective ? largest : NULL, rank, 0};

        MPI_Barrier(MPI_COMM_WORLD);
        if (selected(op->name) && (rank == 0 || op->collective))
            print_time(&row, runtime,
                       time_alone(&row, &(struct contender){runtime, op->run, &op->len}));
    }
    if (rank == 0 && strcmp(runtime, "Dowel") == 0)
        time_put_against_a_copy();
    ARMCI_Free(bases[rank]);
}

static const struct stream {
    const char *name;
    bool adds;
    int len; /* Of a run. */
    int runs;
} streams[] = {
    {"two hosts: 256 puts of 72 B", false, 72, 1},
    {"two hosts: 256 accumulates of 72 B", true, 72, 1},
    {"two hosts: 256 puts of 2 KiB", false, 2 << 10, 1},
    {"two hosts: 256 accumulates of 2 KiB", true, 2 << 10, 1},
    {"two hosts: 256 strided puts of 16 × 128 B", false, 128, 16},
    {"two hosts: 256 strided accumulates of 16 × 128 B", true, 128, 16},
    {"two hosts: 256 puts of 32 KiB", false, 32 << 10, 1},
    {"two hosts: 256 accumulates of 32 KiB", true, 32 << 10, 1},
};

static struct scatter places;

static void transfer(const struct stream *stream, char *near, char *far)
{
    int count[] = {stream->len, stream->runs};
    int tight = stream->len;
    int loose = 2 * stream->len;
    double one = 1;

    if (stream->runs > 1 && stream->adds)
        ARMCI_AccS(ARMCI_ACC_DBL, &one, near, &tight, far, &loose, count, 1, 1);
    else if (stream->runs > 1)
        ARMCI_PutS(near, &tight, far, &loose, count, 1, 1);
    else if (stream->adds)
        ARMCI_Acc(ARMCI_ACC_DBL, &one, near, far, stream->len, 1);
    else
        ARMCI_Put(near, far, stream->len, 1);
}

static void run_stream(void *ctx, uint64_t n, unsigned round)
{
    (void)round;
    for (uint64_t done = 0; done < n; done++) {
        for (size_t i = 0; i < places.count; i++)
            transfer(ctx, buffer + i * places.runs * places.len,
                     (char *)bases[1] + places.offsets[i]);
        ARMCI_Fence(1);
    }
}

/* Twice over zeros, which tells an accumulate from a put. */
static void check_stream(struct stream *stream)
{
    ARMCI_Access_begin(bases[rank]);
    memset(bases[rank], 0, PART);
    ARMCI_Access_end(bases[rank]);
    ARMCI_Barrier();
    if (rank == 0)
        run_stream(stream, 2, 0);
    ARMCI_Barrier();
    ARMCI_Access_begin(bases[rank]);
    check_result(rank == 0 || scatter_part_holds(&places, bases[1], stream->adds ? 2 : 1),
                 stream->name, runtime);
    ARMCI_Access_end(bases[rank]);
    ARMCI_Barrier();
}

/* The owner waits in the runtime's own barrier. */
static void time_streams(void)
{
    allocate_parts();
    for (size_t i = 0; i < sizeof(streams) / sizeof(streams[0]); i++) {
        struct stream stream = streams[i];
        const struct row row = {.name = stream.name};

        if (!selected(row.name))
            continue;
        places = scatter_create(STREAM_CALLS, (size_t)stream.len, (size_t)stream.runs, PART);
        scatter_fill_buffer(&places, buffer);
        check_stream(&stream);
        if (rank == 0)
            print_time(&row, runtime,
                       time_alone(&row, &(struct contender){runtime, run_stream, &stream}));
        ARMCI_Barrier();
        scatter_destroy(&places);
    }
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
        fprintf(stderr, "Usage: mpiexec -n RANKS armci RUNTIME calls | streams | fock LABEL\n");
        exit(2);
    }
    runtime = argv[1];
    bind_to_cpu(rank);
    GA_Initialize();
    if (!MA_init(C_DBL, MIB, MIB))
        exit(2);
    if (strcmp(argv[2], "calls") == 0)
        time_calls();
    else if (strcmp(argv[2], "streams") == 0)
        time_streams();
    else if (argc == 4 && selected(argv[3]))
        time_fock(argv[3]);
    GA_Terminate();
    return MPI_Finalize();
}
