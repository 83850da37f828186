#include "curves.h"

#include <dowel/dowel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "job/job.h"
#include "options.h"
#include "util/error.h"

enum { ROUNDS = 15, QUICK_ROUNDS = 3 };
enum { FIRST_STREAM = CURVES + POINTS, STREAM_WORDS = 1 << 17 };

#define ROUND (4 * DW_MS)

const char *const curve_names[CURVES] = {"get",       "put",        "accumulate",
                                         "allreduce", "plain_copy", "plain_add"};
const char *const point_names[POINTS] = {"fetch_add", "barrier", "cache_line_and_back"};

struct context {
    struct dowel_team *world;
    struct dowel_gmem *gmem;
    uint64_t offset; /* Of the last rank's part. */
    char *from;
    char *to;
    size_t rounds;
};

/* An odd step visits no word twice, and this one leaves none next to the one before. */
static int run_stream(const struct context *ctx, enum curve curve)
{
    struct dowel_request request;
    int err = 0;

    for (size_t i = 0; !err && i < STREAM_CALLS; i++) {
        const uint64_t offset = ctx->offset + 8 * (i * 81007 % STREAM_WORDS);

        if (curve == GET)
            err = dowel_get_at(ctx->gmem, DOWEL_GLOBAL, offset, ctx->to + 8 * i, 8, &request);
        else if (curve == PUT)
            err = dowel_put(ctx->gmem, offset, ctx->from + 8 * i, 8);
        else
            err = dowel_accumulate(ctx->gmem, offset, ctx->from + 8 * i, 1, DOWEL_DOUBLE);
    }
    return err ? err : dowel_flush(ctx->gmem);
}

/* what is a curve, CURVES plus a point, or FIRST_STREAM plus a curve. */
DW_INLINE int run_once(const struct context *ctx, int what, size_t len)
{
    int err;

    switch (what) {
    case GET:
        return dowel_get(ctx->gmem, ctx->offset, ctx->to, len);
    case PUT:
        err = dowel_put(ctx->gmem, ctx->offset, ctx->from, len);
        return err ? err : dowel_flush(ctx->gmem);
    case ACCUMULATE:
        err = dowel_accumulate(ctx->gmem, ctx->offset, ctx->from, len / 8, DOWEL_DOUBLE);
        return err ? err : dowel_flush(ctx->gmem);
    case ALLREDUCE:
        return dowel_allreduce(ctx->world, ctx->from, ctx->to, len / 8, DOWEL_DOUBLE, DOWEL_SUM);
    case PLAIN_COPY:
        memcpy(ctx->to, ctx->from, len);
        __asm__ volatile("" : : : "memory");
        return 0;
    case PLAIN_ADD:
        ctx->world->kernels->add[DOWEL_DOUBLE](ctx->to, ctx->from, len, NULL);
        return 0;
    case CURVES + FETCH_ADD:
        return dowel_fetch_add(ctx->gmem, ctx->offset, 0, NULL);
    case CURVES + BARRIER:
        return dowel_barrier(ctx->world);
    default:
        return run_stream(ctx, (enum curve)(what - FIRST_STREAM));
    }
}

static int time_round(const struct context *ctx, int what, size_t len, uint64_t count, uint64_t *ns)
{
    const uint64_t began = dw_now();
    int err = 0;

    for (uint64_t i = 0; !err && i < count; i++)
        err = run_once(ctx, what, len);
    *ns = dw_now() - began;
    if (!err && (what == ALLREDUCE || what == CURVES + BARRIER))
        err = dowel_broadcast(ctx->world, ns, sizeof(*ns), 0); /* So that all count alike. */
    return err;
}

static int by_value(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static int time_median(const struct context *ctx, int what, size_t len, double *ns)
{
    uint64_t times[ROUNDS];
    uint64_t count = 1;
    /* The first call may open a connection, or fault pages in. */
    int err = time_round(ctx, what, len, 1, times);

    while (!err && !(err = time_round(ctx, what, len, count, times)) && times[0] < ROUND / 2)
        count *= 2;
    for (size_t i = 1; !err && i < ctx->rounds; i++)
        err = time_round(ctx, what, len, count, &times[i]);
    if (err)
        return err;
    qsort(times, ctx->rounds, sizeof(*times), by_value);

    const uint64_t median = times[ctx->rounds / 2];

    *ns = (double)median / (double)count;
    return 0;
}

static int measure_one(const struct context *ctx, int what, size_t len, double *ns)
{
    const bool all = what == ALLREDUCE || what == CURVES + BARRIER;
    const int err = all || dowel_team_rank(ctx->world) == 0 ? time_median(ctx, what, len, ns) : 0;

    return err ? err : dowel_barrier(ctx->world);
}

static int measure_all(const struct context *ctx, struct results *results)
{
    const bool leads = dowel_team_rank(ctx->world) == 0;
    const bool watched = leads && isatty(STDERR_FILENO);
    int err = 0;

    for (size_t i = 0; !err && i < results->nsizes; i++) {
        if (watched)
            fprintf(stderr, "\r\033[Kmeasuring %s (%zu of %zu)",
                    format_size(results->sizes[i]).text, i + 1, results->nsizes);
        for (int curve = 0; !err && curve < CURVES; curve++)
            err = measure_one(ctx, curve, results->sizes[i], &results->ns[curve][i]);
    }
    for (int point = 0; !err && point < LINE_AND_BACK; point++)
        err = measure_one(ctx, CURVES + point, 8, &results->point_ns[point]);
    for (int curve = 0; !err && curve < STREAMS; curve++) {
        double ns = 0;

        err = measure_one(ctx, FIRST_STREAM + curve, 8, &ns);
        if (!err && leads)
            results->message_rate[curve] = STREAM_CALLS * 1e9 / ns;
    }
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
    const size_t part = dw_max(most, (size_t)8 * STREAM_WORDS);
    struct context ctx = {.world = world, .rounds = quick ? QUICK_ROUNDS : ROUNDS};
    struct dowel_gmem *buffers;
    /* As global memory, buffers too large for the machine are refused on every rank. */
    int err = dowel_gmem_create(world, 2 * most, NULL, &buffers);

    if (!err)
        err = dowel_gmem_create(world, dowel_team_rank(world) == last ? part : 0, NULL, &ctx.gmem);
    if (err)
        return err;
    ctx.from = dowel_gmem_local(buffers);
    ctx.to = ctx.from + most;
    results->nranks = last + 1;
    results->path =
        world->members[last].local_rank < 0 ? dw_net_provider(world->job->net) : "shared memory";
    return measure_all(&ctx, results);
}
