/* Random operations from several ranks and threads, against a plain array. */
#include "support/job.h"
#include "support/plain.h"

enum { THREADS = 3, MOST_RANKS = 4, PHASES = 6, STEPS = 1500, MOST_SPANS = 4 };

#define MOST_PART (200 * KIB)
#define MOST_RUN (80 * KIB)

static uint64_t seed;
static char *model; /* Shared by all ranks. */
static struct dowel_gmem *gmem;

struct worker {
    uint64_t random;
    uint64_t lo; /* The range that it works in. */
    uint64_t hi;
    enum dowel_type type;
    _Alignas(16) char buf[MOST_SPANS * MOST_RUN];
};

/* A few equal runs, evenly spaced, so that each of the three shapes can name them. */
struct plan {
    enum { CONTIGUOUS, STRIDED, SCATTERED } shape;
    struct dowel_dim dim;
    struct dowel_span spans[MOST_SPANS];
    struct dowel_request request;
    struct dowel_request *nonblocking;
};

static size_t pick(struct worker *w, size_t bound)
{
    return random_below(&w->random, bound);
}

static void make_plan(struct worker *w, size_t unit, struct plan *plan)
{
    static const size_t bounds[] = {16, 32, 600, 600, 5000, MOST_RUN};

    plan->shape = pick(w, 3);
    plan->nonblocking = pick(w, 3) ? NULL : &plan->request;
    plan->request.id = 0;

    const size_t count = plan->shape == CONTIGUOUS ? 1 : 1 + pick(w, MOST_SPANS);
    const size_t room = (w->hi - w->lo) / unit / count;
    const size_t wanted = pick(w, bounds[pick(w, COUNT(bounds))] / unit + 1);
    const size_t units = wanted < room ? wanted : room;
    const size_t stride = (units + pick(w, room - units + 1)) * unit;
    const size_t slack = w->hi - w->lo - (count - 1) * stride - units * unit;
    const uint64_t first = w->lo + pick(w, slack / unit + 1) * unit;

    plan->dim = (struct dowel_dim){count, units * unit, stride};
    for (size_t i = 0; i < count; i++)
        plan->spans[i] =
            (struct dowel_span){first + i * stride, w->buf + i * units * unit, units * unit};
}

static void do_put(const struct plan *p)
{
    const struct dowel_span *const s = p->spans;

    if (p->shape == SCATTERED)
        OK(dowel_put_scattered(gmem, DOWEL_GLOBAL, s, p->dim.count, p->nonblocking));
    else if (p->shape == STRIDED)
        OK(dowel_put_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &p->dim, 1,
                             p->nonblocking));
    else
        OK(dowel_put(gmem, s->offset, s->buf, s->len));
    OK(dowel_wait(gmem, p->request));
}

static void do_get(const struct plan *p)
{
    const struct dowel_span *const s = p->spans;

    if (p->shape == SCATTERED)
        OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, s, p->dim.count, p->nonblocking));
    else if (p->shape == STRIDED)
        OK(dowel_get_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &p->dim, 1,
                             p->nonblocking));
    else
        OK(dowel_get(gmem, s->offset, s->buf, s->len));
    OK(dowel_wait(gmem, p->request));
}

static void do_accumulate(const struct plan *p, enum dowel_type type, const void *scale)
{
    const struct dowel_span *const s = p->spans;
    const size_t count = s->len / plain_size(type);

    if (p->shape == SCATTERED)
        OK(dowel_accumulate_scattered(gmem, DOWEL_GLOBAL, s, p->dim.count, type, scale,
                                      p->nonblocking));
    else if (p->shape == STRIDED)
        OK(dowel_accumulate_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, count, &p->dim, 1, type,
                                    scale, p->nonblocking));
    else if (scale || p->nonblocking)
        OK(dowel_accumulate_at(gmem, DOWEL_GLOBAL, s->offset, s->buf, count, type, scale,
                               p->nonblocking));
    else
        OK(dowel_accumulate(gmem, s->offset, s->buf, count, type));
}

static void private_view(struct worker *w, const struct dowel_span *span)
{
    const unsigned mode = 1 + pick(w, 3);
    struct dowel_view *const view =
        obtain(gmem, span->offset, span->len, mode | pick(w, 2) * DOWEL_DIRECT);

    if (mode & DOWEL_READONLY)
        EXPECT(memcmp(dowel_view_data(view), model + span->offset, span->len) == 0);
    if (mode & DOWEL_WRITEONLY) {
        memcpy(dowel_view_data(view), span->buf, span->len);
        memcpy(model + span->offset, span->buf, span->len);
    }
    OK(dowel_release(view));
}

static void private_atomic(struct worker *w, uint64_t at)
{
    int64_t *const word = (void *)(model + at);
    const int64_t value = (int64_t)random_next(&w->random);
    const int64_t expected = pick(w, 2) ? *word : value;
    int64_t before;

    OK(dowel_compare_swap(gmem, at, expected, value, &before));
    EXPECT_EQ(before, *word);
    if (before == expected)
        *word = value;
}

/* Any operation, in a range that no other worker touches, checked at once. */
static void private_step(struct worker *w)
{
    const enum dowel_type type = pick(w, 2) ? DOWEL_INT32 : DOWEL_INT64;
    const size_t action = pick(w, 5);
    const uint64_t factor = random_next(&w->random);
    const void *const scale = pick(w, 2) ? &factor : NULL;
    struct plan plan;

    make_plan(w, action == 2 ? plain_size(type) : action == 3 ? 8 : 1, &plan);
    plain_fill(w->buf, (plan.dim.count * plan.spans->len + 7) / 8, DOWEL_INT64, &w->random);
    if (action == 0) {
        do_put(&plan);
    } else if (action == 1) {
        do_get(&plan);
    } else if (action == 2) {
        do_accumulate(&plan, type, scale);
        OK(dowel_wait(gmem, plan.request));
    } else if (action == 3 && plan.spans->len) {
        private_atomic(w, plan.spans->offset);
    } else {
        private_view(w, plan.spans);
    }

    for (const struct dowel_span *s = plan.spans; s < plan.spans + plan.dim.count; s++) {
        if (action == 0)
            memcpy(model + s->offset, s->buf, s->len);
        else if (action == 1)
            EXPECT(memcmp(model + s->offset, s->buf, s->len) == 0);
        else if (action == 2)
            plain_add(model + s->offset, s->buf, s->len / plain_size(type), type, scale);
    }
}

static void add_by_atomics(struct worker *w, uint64_t at, int64_t term)
{
    int64_t seen = 0;

    if (pick(w, 2)) {
        OK(dowel_fetch_add(gmem, at, term, NULL));
        return;
    }
    for (int64_t guess = -1; guess != seen;) {
        guess = seen;
        OK(dowel_compare_swap(gmem, at, guess, guess + term, &seen));
    }
}

/* Additions of small whole numbers, by every means, where all the other workers add too. Their sum
 * is the same in any order, in doubles as well. The model keeps it in integers. */
static void contended_step(struct worker *w)
{
    const int64_t term = 1 + (int64_t)pick(w, 9);
    const double real = (double)term;
    const size_t action = pick(w, 4);
    struct plan plan;

    make_plan(w, plain_size(w->type), &plan);
    for (size_t at = 0; at < plan.dim.count * plan.spans->len; at += 8)
        memcpy(w->buf + at, w->type == DOWEL_INT64 ? (const void *)&term : &real, 8);
    if (action == 0) {
        struct dowel_view *const view = obtain(gmem, plan.spans->offset, plan.spans->len,
                                               DOWEL_READWRITE | pick(w, 2) * DOWEL_DIRECT);

        plain_add(dowel_view_data(view), w->buf, plan.spans->len / plain_size(w->type), w->type,
                  NULL);
        OK(dowel_release(view));
        plan.dim.count = 1;
    } else if (action == 1 && w->type == DOWEL_INT64 && plan.spans->len) {
        add_by_atomics(w, plan.spans->offset, term);
        plan.dim.count = 1;
        plan.spans->len = 8;
    } else {
        do_accumulate(&plan, w->type, NULL);
        if (pick(w, 2))
            OK(dowel_wait(gmem, plan.request));
    }

    for (const struct dowel_span *s = plan.spans; s < plan.spans + plan.dim.count; s++)
        for (size_t at = 0; at < s->len; at += 8)
            atomic_fetch_add_explicit((_Atomic int64_t *)(model + s->offset + at), term,
                                      memory_order_relaxed);
}

static void *work(void *arg)
{
    struct worker *const w = arg;

    for (int i = 0; i < affordable(STEPS); i++)
        (w->type ? contended_step : private_step)(w);
    return NULL;
}

static void compare_own_part(enum dowel_type type)
{
    const char *const local = dowel_gmem_local(gmem);
    const char *const wanted = model + dowel_gmem_offset(gmem, rank);

    for (size_t at = 0; at < dowel_gmem_size(gmem, rank); at += 8) {
        if (type >= DOWEL_DOUBLE)
            EXPECT(*(const double *)(local + at) == (double)*(const int64_t *)(wanted + at));
        else
            EXPECT_EQ(*(const int64_t *)(local + at), *(const int64_t *)(wanted + at));
    }
}

static void run_phases(void)
{
    /* 0 is a phase of private ranges. */
    static const enum dowel_type types[PHASES] = {0, DOWEL_INT64, DOWEL_DOUBLE,
                                                  0, DOWEL_INT64, DOWEL_COMPLEX_DOUBLE};
    static struct worker workers[THREADS];
    uint64_t random = seed * 1000 + (uint64_t)(nranks * 10 + rank);

    /* TSan takes a lock that passes between two threads by way of another process for a race. */
    const bool in_turn = UNDER_TSAN && nranks > 1;

    gmem = create(0);
    for (int phase = 0; phase < PHASES; phase++) {
        /* Small parts make most requests collide, and span owners. */
        const size_t most = phase < PHASES / 2 ? MOST_PART : 400;
        pthread_t threads[THREADS];

        OK(dowel_gmem_resize(gmem, rank == 2 ? 0 : (1 + random_below(&random, most / 16)) * 16));
        memset(model + dowel_gmem_offset(gmem, rank), 0, dowel_gmem_size(gmem, rank));
        OK(dowel_barrier(world));
        for (int i = 0; i < THREADS; i++) {
            const uint64_t words = total_of(gmem) / 8;
            const uint64_t slices = types[phase] ? 1 : (uint64_t)nranks * THREADS;
            const uint64_t slice = (uint64_t)(i * nranks + rank) % slices;

            workers[i].random = random_next(&random);
            workers[i].lo = words * slice / slices * 8;
            workers[i].hi = words * (slice + 1) / slices * 8;
            workers[i].type = types[phase];
            if (in_turn)
                work(&workers[i]);
            else
                threads[i] = start_thread(work, &workers[i]);
        }
        for (int i = 0; !in_turn && i < THREADS; i++)
            join_thread(threads[i]);
        OK(dowel_sync(gmem));
        compare_own_part(types[phase]);
    }
}

static void random_operations_match_a_plain_array(void **state)
{
    (void)state;
    model = shared_alloc(MOST_RANKS * MOST_PART);
    for (int count = 1; count <= MOST_RANKS; count++)
        run_job(count, run_phases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_operations_match_a_plain_array),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
