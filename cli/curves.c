#include "curves.h"

#include <dowel/dowel.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "options.h"
#include "team/team.h"

enum { ROUNDS = 15, QUICK_ROUNDS = 3 };

#define ROUND (4 * DW_MS)

const char *const curve_names[CURVES] = {"get",       "put",        "accumulate",
                                         "allreduce", "plain_copy", "plain_add"};
const char *const point_names[POINTS] = {"fetch_add", "barrier", "cache_line_and_back"};

struct rig {
    struct dowel_team *world;
    struct dowel_gmem *gmem;
    uint64_t offset; /* Of the last rank's part. */
    char *from;
    char *to;
    size_t rounds;
};

/* what is a curve, or CURVES plus a point. */
DW_INLINE int act(const struct rig *rig, int what, size_t len)
{
    int err;

    switch (what) {
    case GET:
        return dowel_get(rig->gmem, rig->offset, rig->to, len);
    case PUT:
        err = dowel_put(rig->gmem, rig->offset, rig->from, len);
        return err ? err : dowel_flush(rig->gmem);
    case ACCUMULATE:
        err = dowel_accumulate(rig->gmem, rig->offset, rig->from, len / 8, DOWEL_DOUBLE);
        return err ? err : dowel_flush(rig->gmem);
    case ALLREDUCE:
        return dowel_allreduce(rig->world, rig->from, rig->to, len / 8, DOWEL_DOUBLE, DOWEL_SUM);
    case PLAIN_COPY:
        memcpy(rig->to, rig->from, len);
        __asm__ volatile("" : : : "memory");
        return 0;
    case PLAIN_ADD:
        rig->world->kernels->add[DOWEL_DOUBLE](rig->to, rig->from, len, NULL);
        return 0;
    case CURVES + FETCH_ADD:
        return dowel_fetch_add(rig->gmem, rig->offset, 0, NULL);
    default:
        return dowel_barrier(rig->world);
    }
}

static int time_round(const struct rig *rig, int what, size_t len, uint64_t count, uint64_t *ns)
{
    const uint64_t began = dw_now();
    int err = 0;

    for (uint64_t i = 0; !err && i < count; i++)
        err = act(rig, what, len);
    *ns = dw_now() - began;
    if (!err && (what == ALLREDUCE || what == CURVES + BARRIER))
        err = dowel_broadcast(rig->world, ns, sizeof(*ns), 0); /* So that all count alike. */
    return err;
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int time_median(const struct rig *rig, int what, size_t len, double *ns)
{
    uint64_t times[ROUNDS];
    uint64_t count = 1;
    /* The first call may open a connection, or fault pages in. */
    int err = time_round(rig, what, len, 1, times);

    while (!err && !(err = time_round(rig, what, len, count, times)) && times[0] < ROUND / 2)
        count *= 2;
    for (size_t i = 1; !err && i < rig->rounds; i++)
        err = time_round(rig, what, len, count, &times[i]);
    if (err)
        return err;
    qsort(times, rig->rounds, sizeof(*times), by_value);

    const uint64_t median = times[rig->rounds / 2];

    *ns = (double)median / (double)count;
    return 0;
}

static int measure_one(const struct rig *rig, int what, size_t len, double *ns)
{
    const bool all = what == ALLREDUCE || what == CURVES + BARRIER;
    const int err = all || dowel_team_rank(rig->world) == 0 ? time_median(rig, what, len, ns) : 0;

    return err ? err : dowel_barrier(rig->world);
}

static int measure_all(const struct rig *rig, struct results *results)
{
    const bool leads = dowel_team_rank(rig->world) == 0;
    const bool watched = leads && isatty(STDERR_FILENO);
    int err = 0;

    for (size_t i = 0; !err && i < results->nsizes; i++) {
        if (watched)
            fprintf(stderr, "\r\033[Kmeasuring %s (%zu of %zu)",
                    format_size(results->sizes[i]).text, i + 1, results->nsizes);
        for (int curve = 0; !err && curve < CURVES; curve++)
            err = measure_one(rig, curve, results->sizes[i], &results->ns[curve][i]);
    }
    for (int point = 0; !err && point < LINE_AND_BACK; point++)
        err = measure_one(rig, CURVES + point, 8, &results->point_ns[point]);
    if (!err && leads)
        results->point_ns[LINE_AND_BACK] = measure_line_and_back();
    if (watched)
        fputs("\r\033[K", stderr);
    return err;
}

int measure_curves(struct dowel_team *world, bool quick, struct results *results)
{
    const int last = dowel_team_size(world) - 1;
    const size_t most = dw_round_up(results->sizes[results->nsizes - 1], 4 * DW_KIB);
    struct rig rig = {.world = world, .rounds = quick ? QUICK_ROUNDS : ROUNDS};
    struct dowel_gmem *buffers;
    /* As global memory, buffers too large for the machine are refused on every rank. */
    int err = dowel_gmem_create(world, 2 * most, NULL, &buffers);

    if (!err)
        err = dowel_gmem_create(world, dowel_team_rank(world) == last ? most : 0, NULL, &rig.gmem);
    if (err)
        return err;
    rig.from = dowel_gmem_local(buffers);
    rig.to = rig.from + most;
    results->nranks = last + 1;
    results->path =
        world->members[last].seat < 0 ? dw_net_provider(world->job->net) : "shared memory";
    return measure_all(&rig, results);
}
