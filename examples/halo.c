/* A halo exchange on a ring. In each step, every cell becomes the sum of its two neighbours.
 *
 * A rank puts its edge cells into its neighbours' halos, and signals them. It then waits for their
 * signals. No step needs a flush or a barrier.
 *
 * Usage: dowel run -n RANKS halo
 */
#include <dowel/dowel.h>

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

enum { CELLS = 100, STEPS = 50 };
enum side { LEFT, RIGHT };

/* A rank's part. A neighbour may be one step ahead, so odd and even steps have their own halos. */
struct inbox {
    int64_t step[2];     /* By side: the last step whose halo has arrived. */
    uint64_t halo[2][2]; /* By side, and by the step's parity. */
};

static void check(int err)
{
    if (err) {
        fprintf(stderr, "halo: %s\n", dowel_last_error());
        exit(1);
    }
}

static uint64_t step_offset(const struct dowel_gmem *gmem, int rank, enum side side)
{
    return dowel_gmem_offset(gmem, rank) + offsetof(struct inbox, step) + side * sizeof(int64_t);
}

static void send_edge(struct dowel_gmem *gmem, int rank, enum side side, int64_t step,
                      uint64_t cell)
{
    const uint64_t halo =
        offsetof(struct inbox, halo) + (2 * (uint64_t)side + (uint64_t)step % 2) * sizeof(cell);

    check(dowel_put(gmem, dowel_gmem_offset(gmem, rank) + halo, &cell, sizeof(cell)));
    check(dowel_signal(gmem, step_offset(gmem, rank, side), DOWEL_SIGNAL_SET, step));
}

static uint64_t receive_halo(struct dowel_gmem *gmem, int rank, enum side side, int64_t step)
{
    const struct inbox *const inbox = dowel_gmem_local(gmem);

    /* It fails, and does not hang, if a rank has died. */
    check(dowel_wait_until(gmem, step_offset(gmem, rank, side), DOWEL_GE, step, -1, NULL));
    return inbox->halo[side][step % 2];
}

/* Sums wrap around. */
static void advance(uint64_t *cells, size_t count, uint64_t left, uint64_t right)
{
    for (size_t i = 0; i < count; i++) {
        const uint64_t old = cells[i];

        cells[i] = left + (i + 1 < count ? cells[i + 1] : right);
        left = old;
    }
}

static void start(uint64_t *cells, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++)
        cells[i] = (first + i) * (first + i) + 1;
}

/* Against the whole ring, computed by this rank alone. */
static int64_t count_wrong(const uint64_t *cells, size_t first, size_t total)
{
    uint64_t *const ring = calloc(total, sizeof(*ring));
    int64_t wrong = 0;

    if (!ring)
        return CELLS;
    start(ring, 0, total);
    for (int step = 1; step <= STEPS; step++)
        advance(ring, total, ring[total - 1], ring[0]);
    for (size_t i = 0; i < CELLS; i++)
        wrong += cells[i] != ring[first + i];
    free(ring);
    return wrong;
}

int main(void)
{
    struct dowel_team *world;
    struct dowel_gmem *gmem;
    uint64_t cells[CELLS];

    check(dowel_init(NULL, &world));
    check(dowel_gmem_create(world, sizeof(struct inbox), NULL, &gmem));

    const int rank = dowel_team_rank(world);
    const int size = dowel_team_size(world);

    start(cells, (size_t)rank * CELLS, CELLS);
    for (int64_t step = 1; step <= STEPS; step++) {
        send_edge(gmem, (rank + size - 1) % size, RIGHT, step, cells[0]);
        send_edge(gmem, (rank + 1) % size, LEFT, step, cells[CELLS - 1]);

        const uint64_t left = receive_halo(gmem, rank, LEFT, step);
        const uint64_t right = receive_halo(gmem, rank, RIGHT, step);

        advance(cells, CELLS, left, right);
    }

    int64_t wrong = count_wrong(cells, (size_t)rank * CELLS, (size_t)size * CELLS);

    check(dowel_allreduce(world, &wrong, &wrong, 1, DOWEL_INT64, DOWEL_SUM));
    if (rank == 0)
        printf("%d steps on %d ranks: %" PRId64 " wrong cells\n", STEPS, size, wrong);
    check(dowel_finalize(world));
    return wrong != 0;
}
