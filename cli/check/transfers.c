/* Put, get and accumulate in each shape. Both ends work out the bytes that they should then have.
 */
#include <string.h>

#include "steps.h"
#include "util/clock.h"
#include "watchdog.h"

enum { MOST_RUNS = 1024, GLOBAL_GAP = 16, LOCAL_GAP = 32, SCALE = 3 };

/* Runs of one length, in planes of rows. Every shape of a trial is told this way. */
struct transfer {
    enum operation operation;
    unsigned shape;
    enum dowel_type type;
    size_t element;
    bool scaled;
    size_t run;
    size_t local_start;
    size_t global_start;
    struct dowel_dim dims[2];
    size_t nruns;
    struct dowel_span spans[MOST_RUNS + 1];
    size_t local_end; /* With the margin. */
    size_t global_end;
};

static const struct {
    size_t size;
    union {
        int32_t int32;
        int64_t int64;
        float floats[2];
        double doubles[2];
    } scale;
} types[] = {
    [DOWEL_INT32] = {4, {.int32 = SCALE}},
    [DOWEL_INT64] = {8, {.int64 = SCALE}},
    [DOWEL_FLOAT] = {4, {.floats = {SCALE}}},
    [DOWEL_DOUBLE] = {8, {.doubles = {SCALE}}},
    [DOWEL_COMPLEX_FLOAT] = {8, {.floats = {SCALE}}},
    [DOWEL_COMPLEX_DOUBLE] = {16, {.doubles = {SCALE}}},
};

static void choose_runs(struct transfer *t, size_t len, uint64_t choice)
{
    static const size_t runs[] = {8, 40, 4096, 4104, SIZE_MAX};
    size_t count = 1;

    t->run = dw_round_up(len, t->element);
    if (!(t->shape & (CONTIGUOUS | VIEW))) {
        t->run = dw_min(runs[choice % DW_COUNT(runs)], (len + 1) / 2);
        t->run = dw_round_up(dw_max(t->run, (len + MOST_RUNS - 1) / MOST_RUNS), t->element);
        count = (len + t->run - 1) / t->run;
    }

    const size_t planes = count > 1 ? 2 : 1;
    const size_t rows = (count + planes - 1) / planes;

    t->dims[0] = (struct dowel_dim){rows, t->run + LOCAL_GAP, t->run + GLOBAL_GAP};
    t->dims[1] = (struct dowel_dim){planes, rows * t->dims[0].local_stride + LOCAL_GAP,
                                    rows * t->dims[0].global_stride + GLOBAL_GAP};
    t->nruns = planes * rows;
}

/* The same on every rank. */
static void plan(const struct checker *checker, struct transfer *t)
{
    const uint64_t choice = data_word(checker, 0, PART_DATA, t->shape);
    const bool adds = t->operation == ACCUMULATE;

    t->type = adds ? (enum dowel_type)(1 + (choice & 0xff) % (DW_COUNT(types) - 1)) : DOWEL_INT64;
    t->element = adds ? types[t->type].size : 1;
    t->scaled = choice >> 8 & 1;
    t->local_start = MARGIN + (choice >> 16 & 7) * t->element;
    t->global_start = MARGIN + (choice >> 24 & 7) * t->element;
    choose_runs(t, checker->len, choice >> 32);
    t->local_end = t->local_start + t->dims[1].count * t->dims[1].local_stride + MARGIN;
    t->global_end = t->global_start + t->dims[1].count * t->dims[1].global_stride + MARGIN;
    /* Backwards, so that scattered runs do not look strided. */
    for (size_t i = 0; i < t->nruns; i++) {
        const size_t plane = i % t->dims[1].count, row = i / t->dims[1].count;

        t->spans[t->nruns - 1 - i] = (struct dowel_span){
            t->global_start + plane * t->dims[1].global_stride + row * t->dims[0].global_stride,
            checker->buffer + t->local_start + plane * t->dims[1].local_stride +
                row * t->dims[0].local_stride,
            t->run};
    }
}

/* What a put or an accumulate does to one run, in plain C. */
static void apply(const struct transfer *t, void *to, const void *from)
{
    const uint32_t scale = t->scaled ? SCALE : 1;

    if (t->operation != ACCUMULATE)
        memcpy(to, from, t->run);
    else if (t->type == DOWEL_INT32)
        for (size_t i = 0; i < t->run / 4; i++)
            ((uint32_t *)to)[i] += scale * ((const uint32_t *)from)[i];
    else if (t->type == DOWEL_INT64)
        for (size_t i = 0; i < t->run / 8; i++)
            ((uint64_t *)to)[i] += scale * ((const uint64_t *)from)[i];
    else if (t->type == DOWEL_FLOAT || t->type == DOWEL_COMPLEX_FLOAT)
        for (size_t i = 0; i < t->run / 4; i++)
            ((float *)to)[i] += (float)scale * ((const float *)from)[i];
    else
        for (size_t i = 0; i < t->run / 8; i++)
            ((double *)to)[i] += scale * ((const double *)from)[i];
}

static int through_view(const struct checker *checker, const struct transfer *t)
{
    static const unsigned modes[] = {
        [PUT] = DOWEL_WRITEONLY, [GET] = DOWEL_READONLY, [ACCUMULATE] = DOWEL_READWRITE};
    const uint64_t offset = dowel_gmem_offset(checker->gmem, checker->target) + t->spans->offset;
    struct dowel_view *view;
    const int err = dowel_obtain(checker->gmem, offset, t->run, modes[t->operation], &view);

    if (err)
        return err;
    if (t->operation == GET)
        apply(t, t->spans->buf, dowel_view_data(view));
    else
        apply(t, dowel_view_data(view), t->spans->buf);
    return dowel_release(view);
}

/* span is the one run of a contiguous call. */
static int issue(const struct checker *checker, const struct transfer *t,
                 const struct dowel_span *span, struct dowel_request *request)
{
    struct dowel_gmem *const gmem = checker->gmem;
    const int rank = checker->target;
    const void *const scale = t->scaled ? &types[t->type].scale : NULL;
    const size_t count = t->run / t->element;
    char *const start = checker->buffer + t->local_start;

    if (t->shape == VIEW)
        return through_view(checker, t);
    if (t->shape == STRIDED && t->operation == ACCUMULATE)
        return dowel_accumulate_strided(gmem, rank, t->global_start, start, count, t->dims, 2,
                                        t->type, scale, request);
    if (t->shape == STRIDED && t->operation == PUT)
        return dowel_put_strided(gmem, rank, t->global_start, start, t->run, t->dims, 2, request);
    if (t->shape == STRIDED)
        return dowel_get_strided(gmem, rank, t->global_start, start, t->run, t->dims, 2, request);
    if (t->shape == SCATTERED && t->operation == ACCUMULATE)
        return dowel_accumulate_scattered(gmem, rank, t->spans, t->nruns, t->type, scale, request);
    if (t->shape == SCATTERED)
        return (t->operation == PUT ? dowel_put_scattered
                                    : dowel_get_scattered)(gmem, rank, t->spans, t->nruns, request);
    if (t->operation == ACCUMULATE)
        return dowel_accumulate_at(gmem, rank, span->offset, span->buf, count, t->type, scale,
                                   request);
    if (t->operation == PUT)
        return dowel_put_at(gmem, rank, span->offset, span->buf, t->run, request);
    return dowel_get_at(gmem, rank, span->offset, span->buf, t->run, request);
}

static int complete(const struct checker *checker, const struct transfer *t,
                    struct dowel_request request)
{
    if (t->shape == STREAM)
        return dowel_flush(checker->gmem);

    const int err = dowel_test(checker->gmem, request);

    return err == -EAGAIN ? dowel_wait(checker->gmem, request) : err;
}

/* The word is a part's first, in the margin. It grows by one, in either way. */
static int send_signal(const struct checker *checker)
{
    const uint64_t offset = dowel_gmem_offset(checker->gmem, checker->target);
    const uint64_t first = data_word(checker, checker->target, PART_DATA, 0);

    return checker->serial % 2
               ? dowel_signal(checker->gmem, offset, DOWEL_SIGNAL_ADD, 1)
               : dowel_signal(checker->gmem, offset, DOWEL_SIGNAL_SET, (int64_t)(first + 1));
}

/* A lost signal leaves time for the other steps. */
static void await_signal(struct checker *checker)
{
    const uint64_t first = data_word(checker, checker->rank, PART_DATA, 0), next = first + 1;
    const uint64_t left = checker->deadline - dw_min(checker->deadline, dw_now());

    succeeded(checker,
              dowel_wait_until(checker->gmem, dowel_gmem_offset(checker->gmem, checker->rank),
                               DOWEL_NE, (int64_t)first,
                               (int64_t)(dw_max(left / 2, 5 * DW_SECOND) / DW_MS), NULL));
    memcpy(checker->expected, &next, sizeof(next));
}

/* A source is overwritten as soon as the manual allows it. */
static void transfer(struct checker *checker, const struct transfer *t, unsigned flags)
{
    struct dowel_request request = {0};
    const size_t calls = t->shape == STREAM ? t->nruns : 1;
    int err = 0;

    for (size_t i = 0; !err && i < calls; i++)
        err = issue(checker, t, &t->spans[i], flags & NONBLOCKING ? &request : NULL);
    if (t->operation != GET && !(flags & BORROWED))
        memset(checker->buffer, 0, t->local_end);
    succeeded(checker, err);
    if (flags & SIGNALED)
        succeeded(checker, send_signal(checker));
    if (!err && flags & NONBLOCKING)
        succeeded(checker, complete(checker, t, request));
    if (t->operation != GET && flags & BORROWED)
        memset(checker->buffer, 0, t->local_end);
}

static void verify_get(struct checker *checker, const struct transfer *t)
{
    fill(checker, checker->target, PART_DATA, t->type, checker->scratch, t->global_end);
    for (const struct dowel_span *span = t->spans; span < t->spans + t->nruns; span++)
        apply(t, checker->expected + ((char *)span->buf - checker->buffer),
              checker->scratch + span->offset);
    verify(checker, "the buffer with data", checker->target, checker->buffer, t->local_end);
}

static void verify_part(struct checker *checker, const struct transfer *t)
{
    fill(checker, checker->origin, BUFFER_DATA, t->type, checker->scratch, t->local_end);
    for (const struct dowel_span *span = t->spans; span < t->spans + t->nruns; span++)
        apply(t, checker->expected + span->offset,
              checker->scratch + ((char *)span->buf - checker->buffer));
    verify(checker, "the part with data", checker->origin, checker->part, t->global_end);
}

static void try_shape(struct checker *checker, const struct step *step, unsigned shape)
{
    struct transfer t = {.operation = step->operation, .shape = shape};
    const bool gets = step->operation == GET;

    plan(checker, &t);
    fill(checker, checker->rank, PART_DATA, t.type, checker->part, t.global_end);
    fill(checker, checker->rank, BUFFER_DATA, t.type, checker->buffer, t.local_end);
    memcpy(checker->expected, gets ? checker->buffer : checker->part,
           gets ? t.local_end : t.global_end);
    meet(checker);
    watchdog_set_target(checker->target);
    transfer(checker, &t, step->flags);
    watchdog_set_target(NO_TARGET);
    if (gets)
        verify_get(checker, &t);
    if (step->flags & SIGNALED) {
        await_signal(checker);
        verify_part(checker, &t);
    }
    meet(checker);
    if (!gets && !(step->flags & SIGNALED))
        verify_part(checker, &t);
}

void try_transfer(struct checker *checker, const struct step *step)
{
    for (unsigned shape = 1; shape & SHAPES; shape <<= 1)
        if (step->flags & shape)
            try_shape(checker, step, shape);
}
