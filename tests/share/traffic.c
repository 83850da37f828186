#include "traffic.h"

#include <errno.h>

#include "support/plain.h"

/* A list may be longer than one system call takes. */
enum { LANES = 4, MOST_RUNS = 1400, NOISE = 64 * 1024 + 8, UNTOUCHED = 0xa5, MARGIN = 16 };

enum action { GET, PUT, ACCUMULATE };
enum shape { CONTIGUOUS, STRIDED, SCATTERED };

/* A part of the slice, with at most one call under way. */
struct lane {
    uint64_t start;
    size_t len;
    enum action action;
    enum shape shape;
    enum dowel_type type;
    struct dowel_dim dims[2];
    struct dowel_span runs[MOST_RUNS]; /* In any shape. Their buffers ascend. */
    size_t count;
    struct dowel_request request;
    bool pending;
    char *buf;
};

struct traffic {
    struct dowel_gmem *gmem;
    char *model;
    bool borrows;
    uint64_t random;
    struct lane lanes[LANES];
    struct lane whole; /* All of them together. */
    char noise[NOISE];
};

static size_t pick(struct traffic *t, size_t bound)
{
    return random_below(&t->random, bound);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* For len bytes; often at an edge. */
static uint64_t pick_place(struct traffic *t, const struct lane *lane, size_t len, size_t unit)
{
    const size_t last = (lane->len - len) / unit;
    const size_t where = pick(t, 8);

    return lane->start + unit * (where == 0 ? 0 : where == 1 ? last : pick(t, last + 1));
}

static void plan_strided(struct traffic *t, struct lane *lane, size_t len, size_t unit)
{
    const size_t outer = 1 + pick(t, least(lane->count, 3));
    const size_t inner = lane->count / outer;
    const size_t stride = len + pick(t, (lane->len / lane->count - len) / unit + 1) * unit;
    const size_t local = len + pick(t, 2) * pick(t, MARGIN);

    lane->count = inner * outer;
    lane->dims[0] = (struct dowel_dim){inner, local, stride * outer};
    lane->dims[1] = (struct dowel_dim){outer, local * inner, stride};

    const uint64_t first = pick_place(t, lane, (lane->count - 1) * stride + len, unit);

    for (size_t i = 0; i < lane->count; i++)
        lane->runs[i] = (struct dowel_span){first + (i % inner * outer + i / inner) * stride,
                                            lane->buf + MARGIN + i * local, len};
}

/* Runs may overlap in global memory, and be empty. */
static void plan_list(struct traffic *t, struct lane *lane, size_t most, size_t unit)
{
    const bool equal = lane->count == 1 || pick(t, 2);
    char *buf = lane->buf + MARGIN;

    for (size_t i = 0; i < lane->count; i++) {
        const size_t len = equal ? most : pick(t, most / unit + 1) * unit;

        buf += pick(t, 2) * pick(t, MARGIN);
        lane->runs[i] = (struct dowel_span){pick_place(t, lane, len, unit), buf, len};
        buf += len;
    }
}

static void plan(struct traffic *t, struct lane *lane)
{
    static const size_t counts[] = {3, 3, 8, 8, 80, MOST_RUNS};
    static const size_t lengths[] = {16, 16, 64, 600, 600, 5000, 5000, 40000, SIZE_MAX};

    lane->action = pick(t, 3);
    lane->shape = pick(t, 3);
    lane->type = pick(t, 2) ? DOWEL_INT32 : DOWEL_INT64;
    lane->count = lane->shape == CONTIGUOUS ? 1 : 1 + pick(t, counts[pick(t, COUNT(counts))]);

    const size_t unit = lane->action == ACCUMULATE ? plain_size(lane->type) : 1;
    const size_t room = lane->len / lane->count / unit;
    const size_t units = lane == &t->whole
                             ? room - pick(t, room / 4)
                             : 1 + pick(t, least(lengths[pick(t, COUNT(lengths))] / unit, room));

    (lane->shape == STRIDED ? plan_strided : plan_list)(t, lane, units * unit, unit);
}

static size_t bytes_used(const struct lane *lane)
{
    const struct dowel_span *const last = &lane->runs[lane->count - 1];

    return (size_t)((char *)last->buf - lane->buf) + last->len + MARGIN;
}

static void fill_buffer(struct traffic *t, struct lane *lane)
{
    const size_t used = bytes_used(lane);

    if (lane->action == GET)
        memset(lane->buf, UNTOUCHED, used);
    for (size_t done = 0, len; lane->action != GET && done < used; done += len) {
        const size_t from = pick(t, NOISE / 2);

        len = least(used - done, NOISE - from);
        memcpy(lane->buf + done, t->noise + from, len);
    }
}

static void conclude(const struct traffic *t, struct lane *lane)
{
    const char *gap = lane->buf;

    lane->pending = false;
    if (lane->action != GET || !t->model)
        return;
    for (const struct dowel_span *run = lane->runs; run < lane->runs + lane->count; run++) {
        expect_filled(gap, (size_t)((char *)run->buf - gap), UNTOUCHED);
        if (memcmp(run->buf, t->model + run->offset, run->len) != 0)
            rank_fail(__FILE__, __LINE__, "run %td of %zu in shape %d is wrong: %zu bytes at %llu",
                      run - lane->runs, lane->count, lane->shape, run->len,
                      (unsigned long long)run->offset);
        gap = (char *)run->buf + run->len;
    }
    expect_filled(gap, MARGIN, UNTOUCHED);
}

static int complete(struct traffic *t, struct lane *lane)
{
    if (!lane->pending)
        return 0;

    int err = pick(t, 2) ? dowel_test(t->gmem, lane->request) : -EAGAIN;

    if (err == -EAGAIN && pick(t, 8) == 0 && (err = dowel_flush(t->gmem)) == 0)
        err = dowel_test(t->gmem, lane->request);
    else if (err == -EAGAIN)
        err = dowel_wait(t->gmem, lane->request);
    if (!err)
        conclude(t, lane);
    return err;
}

static int complete_all(struct traffic *t)
{
    int err = complete(t, &t->whole);

    for (int i = 0; !err && i < LANES; i++)
        err = complete(t, &t->lanes[i]);
    return err;
}

static int call(struct dowel_gmem *gmem, const struct lane *lane, const void *scale,
                struct dowel_request *request)
{
    const struct dowel_span *const run = lane->runs;
    const int to = request ? 0 : DOWEL_GLOBAL;
    const size_t elements = run->len / plain_size(lane->type);

    if (lane->action == ACCUMULATE)
        return lane->shape == SCATTERED ? dowel_accumulate_scattered(gmem, to, run, lane->count,
                                                                     lane->type, scale, request)
               : lane->shape == STRIDED
                   ? dowel_accumulate_strided(gmem, to, run->offset, run->buf, elements, lane->dims,
                                              2, lane->type, scale, request)
               : scale || request
                   ? dowel_accumulate_at(gmem, to, run->offset, run->buf, elements, lane->type,
                                         scale, request)
                   : dowel_accumulate(gmem, run->offset, run->buf, elements, lane->type);
    if (lane->shape == SCATTERED)
        return (lane->action == GET ? dowel_get_scattered
                                    : dowel_put_scattered)(gmem, to, run, lane->count, request);
    if (lane->action == GET)
        return lane->shape == STRIDED ? dowel_get_strided(gmem, to, run->offset, run->buf, run->len,
                                                          lane->dims, 2, request)
               : request ? dowel_get_at(gmem, to, run->offset, run->buf, run->len, request)
                         : dowel_get(gmem, run->offset, run->buf, run->len);
    return lane->shape == STRIDED ? dowel_put_strided(gmem, to, run->offset, run->buf, run->len,
                                                      lane->dims, 2, request)
           : request              ? dowel_put_at(gmem, to, run->offset, run->buf, run->len, request)
                                  : dowel_put(gmem, run->offset, run->buf, run->len);
}

static int transfer(struct traffic *t, struct lane *lane)
{
    const uint64_t factor = random_next(&t->random);
    const void *const scale = pick(t, 2) ? &factor : NULL;
    const bool blocks = pick(t, 2);

    plan(t, lane);
    fill_buffer(t, lane);
    for (const struct dowel_span *run = lane->runs; t->model && run < lane->runs + lane->count;
         run++) {
        if (lane->action == PUT)
            memcpy(t->model + run->offset, run->buf, run->len);
        else if (lane->action == ACCUMULATE)
            plain_add(t->model + run->offset, run->buf, run->len / plain_size(lane->type),
                      lane->type, scale);
    }

    const int err = call(t->gmem, lane, scale, blocks ? NULL : &lane->request);

    if (err)
        return err;
    if (lane->action != GET && (blocks || !t->borrows))
        memset(lane->buf, 0xee, bytes_used(lane));
    lane->pending = true;
    if (blocks)
        conclude(t, lane);
    return 0;
}

/* By the call of its own, where it has one. */
static int fetch(struct dowel_gmem *gmem, uint64_t at, const struct dowel_change *c, void *before)
{
    const int32_t value = (int32_t)c->value;

    if (c->op == DOWEL_ATOMIC_ADD)
        return c->width == 8 ? dowel_fetch_add(gmem, at, c->value, before)
                             : dowel_fetch_add32(gmem, at, value, before);
    if (c->op == DOWEL_ATOMIC_SWAP)
        return c->width == 8 ? dowel_swap(gmem, at, c->value, before)
                             : dowel_swap32(gmem, at, value, before);
    if (c->op == DOWEL_ATOMIC_COMPARE_SWAP)
        return c->width == 8 ? dowel_compare_swap(gmem, at, c->expected, c->value, before)
                             : dowel_compare_swap32(gmem, at, (int32_t)c->expected, value, before);
    return dowel_atomic(gmem, 0, at, c, before, NULL);
}

static int change_integer(struct traffic *t, const struct lane *lane)
{
    struct dowel_change change = {1 + pick(t, DOWEL_ATOMIC_XOR), pick(t, 2) ? 4 : 8,
                                  (int64_t)random_next(&t->random), 0};
    const uint64_t at = pick_place(t, lane, change.width, change.width);
    const size_t how = pick(t, 3);
    struct dowel_request request = {0};
    int64_t wanted = 0;
    int64_t before = 0;

    if (t->model) {
        memcpy(&wanted, t->model + at, change.width);
        change.expected = wanted ^ (int64_t)pick(t, 2);
        plain_change(t->model + at, &change);
    }
    if (how == 0)
        return dowel_atomic(t->gmem, 0, at, &change, NULL, NULL);

    int err = how == 1 ? fetch(t->gmem, at, &change, &before)
                       : dowel_atomic(t->gmem, 0, at, &change, &before, &request);

    if (!err)
        err = dowel_wait(t->gmem, request);
    EXPECT(err || !t->model || before == wanted);
    return err;
}

/* Only a fence or a flush orders it before later calls. */
static int send_signal(struct traffic *t, const struct lane *lane)
{
    const bool adds = pick(t, 2);
    const struct dowel_change change = {adds ? DOWEL_ATOMIC_ADD : DOWEL_ATOMIC_SWAP, 8,
                                        (int64_t)random_next(&t->random), 0};
    const uint64_t at = pick_place(t, lane, 8, 8);
    const int err =
        dowel_signal(t->gmem, at, adds ? DOWEL_SIGNAL_ADD : DOWEL_SIGNAL_SET, change.value);

    if (t->model)
        plain_change(t->model + at, &change);
    return err ? err : pick(t, 2) ? dowel_fence(t->gmem) : dowel_flush_rank(t->gmem, 0);
}

int traffic_step(struct traffic *t)
{
    const size_t what = pick(t, 48);
    struct lane *const lane = what == 0 ? &t->whole : &t->lanes[pick(t, LANES)];
    int err = what == 0 ? complete_all(t) : complete(t, &t->whole);

    if (!err)
        err = complete(t, lane);
    return err         ? err
           : what < 36 ? transfer(t, lane)
           : what < 45 ? change_integer(t, lane)
                       : send_signal(t, lane);
}

int traffic_finish(struct traffic *t)
{
    const int err = complete_all(t);

    return err ? err : dowel_flush(t->gmem);
}

static void start_lane(struct lane *lane, uint64_t start, size_t len)
{
    lane->start = start;
    lane->len = len;
    lane->buf = malloc(len + (size_t)(MOST_RUNS + 2) * MARGIN);
    EXPECT(lane->buf);
}

struct traffic *traffic_create(struct dowel_gmem *gmem, char *model, uint64_t start, size_t len,
                               bool borrows, uint64_t random)
{
    struct traffic *const t = calloc(1, sizeof(*t));
    const size_t each = len / LANES / 8 * 8;

    EXPECT(t);
    t->gmem = gmem;
    t->model = model;
    t->borrows = borrows;
    t->random = random;
    plain_fill(t->noise, NOISE / 8, DOWEL_INT64, &t->random);
    start_lane(&t->whole, start, len);
    for (size_t i = 0; i < LANES; i++)
        start_lane(&t->lanes[i], start + i * each, i + 1 < LANES ? each : len - i * each);
    return t;
}

void traffic_destroy(struct traffic *t)
{
    for (int i = 0; i < LANES; i++)
        free(t->lanes[i].buf);
    free(t->whole.buf);
    free(t);
}
