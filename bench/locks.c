/* What a lock costs among many ranks, and an update or a view among many views.
 *
 * Usage: dowel run -n RANKS locks    One rank measures the second, and more ranks the first.
 */
#include <dowel/dowel.h>

#include <stdio.h>
#include <unistd.h>

#include "measure.h"

enum { VIEWS = 1000, PART = 64 << 10, WIDE_ROUNDS = 5 };

static void fetch_add(void *gmem, uint64_t n, unsigned round)
{
    int64_t before;

    (void)round;
    for (uint64_t i = 0; i < n; i++)
        must(dowel_fetch_add(gmem, 0, 1, &before));
}

static void add_under_lock(struct dowel_gmem *gmem, size_t len)
{
    struct dowel_view *view;

    must(dowel_obtain(gmem, 0, len, DOWEL_READWRITE, &view));
    ++*(int64_t *)dowel_view_data(view);
    must(dowel_release(view));
}

static void update(void *gmem, uint64_t n, unsigned round)
{
    (void)round;
    for (uint64_t i = 0; i < n; i++)
        add_under_lock(gmem, 8);
}

/* They lie in the same chunk as the word that changes. */
static void beside_views(struct dowel_team *world)
{
    static const struct {
        size_t count;
        const char *name;
    } crowds[] = {{0, "no view"}, {1, "1 view"}, {VIEWS, "1,000 views"}};
    static struct dowel_view *views[VIEWS];
    struct dowel_gmem *gmem;
    size_t held = 0;
    char name[80];

    must(dowel_gmem_create(world, PART, NULL, &gmem));

    const struct contender operations[] = {{"fetch-add", fetch_add, gmem},
                                           {"lock to unlock", update, gmem}};

    for (size_t i = 0; i < sizeof(crowds) / sizeof(crowds[0]); i++) {
        for (; held < crowds[i].count; held++)
            must(dowel_obtain(gmem, 8 + 16 * held, 8, DOWEL_READWRITE, &views[held]));
        for (const struct contender *op = operations; op < operations + 2; op++) {
            snprintf(name, sizeof(name), "%s beside %s", op->name, crowds[i].name);
            if (selected(name))
                figure(name, time_alone(&(struct row){.name = name}, op), "ns");
        }
    }
    while (held)
        must(dowel_release(views[--held]));
}

/* Rank 0 holds the lock until the others have set out for it, so that they all wait in line. */
static void wide_lock(struct dowel_team *world)
{
    const int rank = dowel_team_rank(world);
    const int nranks = dowel_team_size(world);
    const size_t total = 64 * (size_t)nranks;
    double times[WIDE_ROUNDS];
    struct dowel_gmem *gmem;
    char name[80];

    snprintf(name, sizeof(name), "CPU of a rank to wait for and use a lock on all parts, %d ranks",
             nranks);
    if (!selected(name))
        return;
    must(dowel_gmem_create(world, 64, NULL, &gmem));
    for (int round = 0; round < WIDE_ROUNDS; round++) {
        struct dowel_view *first = NULL;

        if (rank == 0)
            must(dowel_obtain(gmem, 0, total, DOWEL_READWRITE, &first));
        must(dowel_barrier(world));
        times[round] = -cpu_ns();
        if (first) {
            usleep(1000 * (useconds_t)nranks);
            must(dowel_release(first));
        }
        add_under_lock(gmem, total);
        times[round] += cpu_ns();
        must(dowel_sync(gmem));
    }
    must(dowel_allreduce(world, times, times, WIDE_ROUNDS, DOWEL_DOUBLE, DOWEL_SUM));
    if (rank == 0) {
        check_result(*(const int64_t *)dowel_gmem_local(gmem) == (int64_t)WIDE_ROUNDS * nranks,
                     name, "Dowel");
        figure(name, median(times, WIDE_ROUNDS) / nranks / 1e3, "µs");
    }
}

int main(void)
{
    struct dowel_team *world;

    must(dowel_init(NULL, &world));
    if (dowel_team_size(world) == 1)
        beside_views(world);
    else
        wide_lock(world);
    must(dowel_finalize(world));
    return 0;
}
