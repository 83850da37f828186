/* C = A B, with the rows of each matrix spread over the ranks.
 *
 * A task multiplies one block of A by one of B. Ranks take tasks from a shared counter, so a slow
 * rank simply takes fewer, and accumulate the products, so two may work on one block of C at once.
 *
 * Usage: dowel run -n RANKS matmul [ORDER]
 */
#include <dowel/dowel.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BLOCK = 64, DEFAULT_ORDER = 1024, LARGEST_ORDER = 65536 };

/* Offsets in the counters. */
enum { NEXT_TASK = 0, WRONG_ELEMENTS = 8, COUNTER_BYTES = 16 };

struct problem {
    int64_t order;
    int64_t blocks;    /* Along one side. */
    int64_t first_row; /* This rank owns the rows from here to end_row. */
    int64_t end_row;
    struct dowel_gmem *a, *b, *c, *counters;
};

static void check(int err)
{
    if (err) {
        fprintf(stderr, "matmul: %s\n", dowel_last_error());
        exit(1);
    }
}

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* With A(i,k) = i + k and B(k,j) = k - j, every element of C is an integer known in advance. */
static double expected(int64_t order, int64_t i, int64_t j)
{
    const int64_t sum_k = order * (order - 1) / 2;
    const int64_t sum_k_squared = order * (order - 1) * (2 * order - 1) / 6;

    return (double)((i - j) * sum_k - i * j * order + sum_k_squared);
}

static void set_up(struct dowel_team *world, struct problem *p)
{
    const int rank = dowel_team_rank(world);

    p->blocks = p->order / BLOCK;
    p->first_row = p->order * rank / dowel_team_size(world);
    p->end_row = p->order * (rank + 1) / dowel_team_size(world);

    const size_t bytes = (size_t)((p->end_row - p->first_row) * p->order) * sizeof(double);

    check(dowel_gmem_create(world, bytes, NULL, &p->a));
    check(dowel_gmem_create(world, bytes, NULL, &p->b));
    check(dowel_gmem_create(world, bytes, NULL, &p->c));
    check(dowel_gmem_create(world, rank == 0 ? COUNTER_BYTES : 0, NULL, &p->counters));

    double *a = dowel_gmem_local(p->a);
    double *b = dowel_gmem_local(p->b);

    for (int64_t i = p->first_row; i < p->end_row; i++) {
        for (int64_t j = 0; j < p->order; j++) {
            *a++ = (double)(i + j);
            *b++ = (double)(i - j);
        }
    }
    check(dowel_barrier(world));
}

static uint64_t block_offset(const struct problem *p, int64_t row, int64_t column)
{
    return (uint64_t)((row * p->order + column) * BLOCK) * sizeof(double);
}

static void run_task(const struct problem *p, int64_t row, int64_t column, int64_t inner)
{
    static double a[BLOCK][BLOCK];
    static double b[BLOCK][BLOCK];
    static double c[BLOCK][BLOCK];
    const struct dowel_dim rows = {.count = BLOCK,
                                   .local_stride = sizeof(a[0]),
                                   .global_stride = (uint64_t)p->order * sizeof(double)};

    check(dowel_get_strided(p->a, DOWEL_GLOBAL, block_offset(p, row, inner), a, sizeof(a[0]), &rows,
                            1, NULL));
    check(dowel_get_strided(p->b, DOWEL_GLOBAL, block_offset(p, inner, column), b, sizeof(b[0]),
                            &rows, 1, NULL));
    memset(c, 0, sizeof(c));
    for (int i = 0; i < BLOCK; i++)
        for (int k = 0; k < BLOCK; k++)
            for (int j = 0; j < BLOCK; j++)
                c[i][j] += a[i][k] * b[k][j];
    check(dowel_accumulate_strided(p->c, DOWEL_GLOBAL, block_offset(p, row, column), c, BLOCK,
                                   &rows, 1, DOWEL_DOUBLE, NULL, NULL));
}

/* Returns the number of tasks that this rank took. */
static int64_t multiply(const struct problem *p)
{
    const int64_t blocks = p->blocks;

    for (int64_t taken = 0;; taken++) {
        int64_t task;

        check(dowel_fetch_add(p->counters, NEXT_TASK, 1, &task));
        if (task >= blocks * blocks * blocks) {
            check(dowel_sync(p->c));
            return taken;
        }
        run_task(p, task / blocks % blocks, task % blocks, task / blocks / blocks);
    }
}

/* Each rank checks its own rows. Returns the wrong elements on all ranks together. */
static int64_t count_wrong(const struct problem *p)
{
    const double *c = dowel_gmem_local(p->c);
    int64_t wrong = 0;

    for (int64_t i = p->first_row; i < p->end_row; i++)
        for (int64_t j = 0; j < p->order; j++)
            wrong += *c++ != expected(p->order, i, j);
    check(dowel_fetch_add(p->counters, WRONG_ELEMENTS, wrong, NULL));
    check(dowel_sync(p->counters));
    check(dowel_get(p->counters, WRONG_ELEMENTS, &wrong, sizeof(wrong)));
    return wrong;
}

int main(int argc, char **argv)
{
    char *rest = NULL;
    struct problem p = {.order = argc > 1 ? strtoll(argv[1], &rest, 10) : DEFAULT_ORDER};
    struct dowel_team *world;

    if (argc > 2 || (rest && *rest) || p.order < BLOCK || p.order > LARGEST_ORDER ||
        p.order % BLOCK) {
        fprintf(stderr, "Usage: matmul [ORDER], a multiple of %d up to %d\n", BLOCK, LARGEST_ORDER);
        return 2;
    }
    check(dowel_init(NULL, &world));
    set_up(world, &p);

    const double start = seconds();
    const int64_t taken = multiply(&p);
    const double elapsed = seconds() - start;

    printf("rank %d took %" PRId64 " tasks\n", dowel_team_rank(world), taken);
    fflush(stdout);

    const int64_t wrong = count_wrong(&p);

    if (dowel_team_rank(world) == 0)
        printf("order %" PRId64 " on %d ranks: %.3f s, %.1f GFLOP/s, %" PRId64 " wrong elements\n",
               p.order, dowel_team_size(world), elapsed,
               2e-9 * (double)(p.order * p.order * p.order) / elapsed, wrong);
    check(dowel_finalize(world)); /* Also destroys the four memories. */
    return wrong != 0;
}
