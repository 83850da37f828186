/* Random operations from several ranks and threads, against a plain array. */
#include <dowel/signal.h>

#include <errno.h>

#include "support/job.h"
#include "support/plain.h"

enum { THREADS = 3, MOST_RANKS = 4, MOST_SPANS = 4, OUTSTANDING = 6 };

#define MOST_PART (3 * MIB)
#define MOST_RUN (80 * KIB)
/* Enough for RMA and for the background, and a few of them use up an owner's credit. */
#define MOST_CALL (512 * KIB)

/* Views that each rank's main thread keeps taking, on bytes where the workers write. A copy is
 * written back unchanged, which could still erase a put, so beside copies nobody puts. */
enum holding { NO_VIEWS, DIRECT_VIEWS, COPIED_VIEWS };

static const struct phase {
    size_t most_part; /* Small parts make most requests collide, and span owners. */
    int steps;
    enum dowel_type type; /* All workers add it everywhere; or 0, and each has a private range. */
    enum holding holding;
} phases[] = {
    {200 * KIB, 1500, 0, NO_VIEWS},
    {200 * KIB, 1500, DOWEL_INT64, NO_VIEWS},
    {200 * KIB, 1500, DOWEL_DOUBLE, NO_VIEWS},
    {400, 1500, 0, NO_VIEWS},
    {400, 1500, DOWEL_INT64, NO_VIEWS},
    {400, 1500, DOWEL_COMPLEX_DOUBLE, NO_VIEWS},
    {2 * KIB, 400, 0, DIRECT_VIEWS},
    {2 * KIB, 400, 0, COPIED_VIEWS},
    {MOST_PART, 200, 0, DIRECT_VIEWS},
    {MOST_PART, 100, 0, COPIED_VIEWS},
};

static uint64_t seed;
static char *model;           /* Shared by all ranks... */
static _Atomic int *finished; /* ...as is this count of workers, for each phase. */
static struct dowel_gmem *gmem;
static const struct phase *phase;
static bool borrows;

enum action { PUT, GET, ACCUMULATE, ATOMIC, VIEW, ACTIONS };

/* A few equal runs, evenly spaced, so that each of the three shapes can name them. */
struct plan {
    enum action action;
    enum dowel_type type;
    enum { CONTIGUOUS, STRIDED, SCATTERED } shape;
    struct dowel_dim dim;
    struct dowel_span spans[MOST_SPANS];
    struct dowel_request request;
    struct dowel_request *nonblocking; /* Until it is known to be complete. */
    _Alignas(16) char buf[MOST_CALL];
};

struct range {
    uint64_t lo;
    uint64_t hi;
};

struct worker {
    uint64_t random;
    struct range range;  /* That it works in. */
    struct range recent; /* Around a run of its last call. */
    struct plan plans[OUTSTANDING];
};

static size_t pick(struct worker *w, size_t bound)
{
    return random_below(&w->random, bound);
}

static size_t bytes_of(const struct plan *plan)
{
    return plan->dim.count * plan->spans->len;
}

static void make_plan(struct worker *w, struct range in, size_t unit, bool is_long,
                      struct plan *plan)
{
    static const size_t bounds[] = {16, 32, 600, 600, 5000, MOST_RUN};

    plan->shape = pick(w, 3);
    plan->request.id = 0;

    const size_t count = plan->shape == CONTIGUOUS ? 1 : 1 + pick(w, MOST_SPANS);
    const size_t room = (in.hi - in.lo) / unit / count;
    const size_t longest = MOST_CALL / count / unit;
    const size_t wanted = is_long ? longest - pick(w, longest * 7 / 8)
                                  : pick(w, bounds[pick(w, COUNT(bounds))] / unit + 1);
    const size_t units = wanted < room ? wanted : room;
    const size_t stride = (units + pick(w, room - units + 1)) * unit;
    const size_t slack = in.hi - in.lo - (count - 1) * stride - units * unit;
    const uint64_t first = in.lo + pick(w, slack / unit + 1) * unit;

    plan->dim = (struct dowel_dim){count, units * unit, stride};
    for (size_t i = 0; i < count; i++)
        plan->spans[i] =
            (struct dowel_span){first + i * stride, plan->buf + i * units * unit, units * unit};
}

/* Nothing has changed a get's bytes in the model since its call. */
static void conclude(struct plan *plan)
{
    for (const struct dowel_span *s = plan->spans; s < plan->spans + plan->dim.count; s++)
        EXPECT(plan->action != GET || memcmp(model + s->offset, s->buf, s->len) == 0);
    plan->nonblocking = NULL;
}

static void flush(struct worker *w)
{
    OK(dowel_flush(gmem));
    for (struct plan *plan = w->plans; plan < w->plans + OUTSTANDING; plan++)
        if (plan->nonblocking)
            conclude(plan);
}

static void test(struct plan *plan)
{
    const int err = dowel_test(gmem, plan->request);

    if (err != -EAGAIN) {
        OK(err);
        conclude(plan);
    }
}

/* By any of the three means. */
static void complete(struct worker *w, struct plan *plan)
{
    for (size_t tries = pick(w, 3); plan->nonblocking && tries; tries--)
        test(plan);
    if (plan->nonblocking && pick(w, 8) == 0)
        flush(w);
    if (plan->nonblocking) {
        OK(dowel_wait(gmem, plan->request));
        conclude(plan);
    }
}

static struct plan *free_plan(struct worker *w)
{
    struct plan *plan = &w->plans[pick(w, OUTSTANDING)];

    if (plan->nonblocking)
        test(plan);
    for (size_t i = 0; plan->nonblocking && i < OUTSTANDING; i++)
        if (!w->plans[i].nonblocking)
            plan = &w->plans[i];
    complete(w, plan);
    return plan;
}

/* Whether the result depends on which of the two comes first. */
static bool conflict(const struct plan *a, const struct plan *b)
{
    if (a->action == b->action &&
        (a->action == GET || (a->action == ACCUMULATE && a->type == b->type)))
        return false;
    for (const struct dowel_span *s = a->spans; s < a->spans + a->dim.count; s++)
        for (const struct dowel_span *t = b->spans; t < b->spans + b->dim.count; t++)
            if (s->offset < t->offset + t->len && t->offset < s->offset + s->len)
                return true;
    return false;
}

static void do_put(const struct plan *p)
{
    const struct dowel_span *const s = p->spans;

    if (p->shape == SCATTERED)
        OK(dowel_put_scattered(gmem, DOWEL_GLOBAL, s, p->dim.count, p->nonblocking));
    else if (p->shape == STRIDED)
        OK(dowel_put_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &p->dim, 1,
                             p->nonblocking));
    else if (p->nonblocking)
        OK(dowel_put_at(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, p->nonblocking));
    else
        OK(dowel_put(gmem, s->offset, s->buf, s->len));
}

static void do_get(const struct plan *p)
{
    const struct dowel_span *const s = p->spans;

    if (p->shape == SCATTERED)
        OK(dowel_get_scattered(gmem, DOWEL_GLOBAL, s, p->dim.count, p->nonblocking));
    else if (p->shape == STRIDED)
        OK(dowel_get_strided(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, &p->dim, 1,
                             p->nonblocking));
    else if (p->nonblocking)
        OK(dowel_get_at(gmem, DOWEL_GLOBAL, s->offset, s->buf, s->len, p->nonblocking));
    else
        OK(dowel_get(gmem, s->offset, s->buf, s->len));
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
    const unsigned writes = pick(w, 3) ? DOWEL_WRITEONLY : 0;
    const bool reads = !writes || phase->holding == COPIED_VIEWS || pick(w, 2);
    const unsigned mode = writes | (reads ? DOWEL_READONLY : 0);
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

/* A signal is ordered only by a fence or a flush. */
static void private_signal(struct worker *w, uint64_t at)
{
    const bool adds = pick(w, 2);
    const struct dowel_change change = {adds ? DOWEL_ATOMIC_ADD : DOWEL_ATOMIC_SWAP, 8,
                                        (int64_t)random_next(&w->random), 0};

    plain_change(model + at, &change);
    OK(dowel_signal(gmem, at, adds ? DOWEL_SIGNAL_ADD : DOWEL_SIGNAL_SET, change.value));
    OK(pick(w, 2) ? dowel_fence(gmem) : dowel_flush_rank(gmem, dowel_gmem_owner(gmem, at)));
}

static void private_change(struct worker *w, uint64_t at)
{
    struct dowel_change change = {1 + pick(w, DOWEL_ATOMIC_XOR), pick(w, 2) ? 4 : 8,
                                  (int64_t)random_next(&w->random), 0};
    const bool fetches = pick(w, 3) == 0;
    struct dowel_request request = {0};
    int64_t before = 0;
    int64_t wanted = 0;

    at += pick(w, 8 / change.width) * change.width;
    memcpy(&wanted, model + at, change.width);
    change.expected = wanted ^ (int64_t)pick(w, 2);
    plain_change(model + at, &change);
    OK(dowel_atomic(gmem, DOWEL_GLOBAL, at, &change, fetches ? &before : NULL,
                    pick(w, 3) ? NULL : &request));
    OK(dowel_wait(gmem, request));
    EXPECT(!fetches || before == wanted);
}

static void private_transfer(struct worker *w, struct plan *plan)
{
    const uint64_t factor = random_next(&w->random);
    const void *const scale = pick(w, 2) ? &factor : NULL;

    for (const struct dowel_span *s = plan->spans; s < plan->spans + plan->dim.count; s++) {
        if (plan->action == PUT)
            memcpy(model + s->offset, s->buf, s->len);
        else if (plan->action == ACCUMULATE)
            plain_add(model + s->offset, s->buf, s->len / plain_size(plan->type), plan->type,
                      scale);
    }
    if (plan->action == PUT)
        do_put(plan);
    else if (plan->action == GET)
        do_get(plan);
    else
        do_accumulate(plan, plan->type, scale);
    if (plan->action != GET && !(borrows && plan->nonblocking))
        memset(plan->buf, 0xee, bytes_of(plan));
    if (!plan->nonblocking)
        conclude(plan);
}

/* Half of all calls return to the last one's bytes, where an owner may still keep an accumulate. */
static void plan_privately(struct worker *w, struct plan *plan, bool is_long)
{
    const size_t unit = plan->action == ACCUMULATE ? plain_size(plan->type)
                        : plan->action == ATOMIC   ? 8
                                                   : 1;

    make_plan(w, !is_long && pick(w, 2) ? w->recent : w->range, unit, is_long, plan);
    plain_fill(plan->buf, (bytes_of(plan) + 7) / 8, DOWEL_INT64, &w->random);

    const struct dowel_span *const run = &plan->spans[pick(w, plan->dim.count)];
    const uint64_t lo = run->offset / 8 * 8;
    const uint64_t hi = (run->offset + run->len + 7) / 8 * 8;

    w->recent = (struct range){lo - (lo > w->range.lo ? 8 : 0), hi + (hi < w->range.hi ? 8 : 0)};
    for (struct plan *other = w->plans; other < w->plans + OUTSTANDING; other++)
        if (other->nonblocking && conflict(plan, other))
            complete(w, other);
}

/* Any operation, in a range that no other worker touches. Only a non-blocking call that it
 * conflicts with is completed first: it must see the blocking ones without a flush. */
static void private_step(struct worker *w)
{
    const bool may_be_long = phase->most_part == MOST_PART;
    const bool floods = may_be_long && pick(w, 24) == 0;

    for (int i = 0; i < (floods ? OUTSTANDING : 1); i++) {
        struct plan *const plan = free_plan(w);
        const size_t action = floods ? ACTIONS : pick(w, ACTIONS + 1);

        plan->action = action == ACTIONS || (action == PUT && phase->holding == COPIED_VIEWS)
                           ? ACCUMULATE
                           : action;
        plan->type = floods || pick(w, 2) ? DOWEL_INT64 : DOWEL_INT32;
        plan_privately(w, plan, floods || (may_be_long && pick(w, 6) == 0));
        if (plan->action == ATOMIC && plan->spans->len) {
            const size_t call = pick(w, 4);

            (call == 0   ? private_atomic
             : call == 1 ? private_signal
                         : private_change)(w, plan->spans->offset);
        } else if (plan->action >= ATOMIC) {
            private_view(w, plan->spans);
        } else {
            plan->nonblocking = pick(w, 6) < (floods ? 5 : 2) ? &plan->request : NULL;
            private_transfer(w, plan);
        }
    }
}

static void add_by_atomics(struct worker *w, uint64_t at, int64_t term)
{
    int64_t seen = 0;
    const struct dowel_change change = {DOWEL_ATOMIC_ADD, 8, term, 0};
    const size_t call = pick(w, 4);

    if (call) {
        OK(call == 1   ? dowel_fetch_add(gmem, at, term, NULL)
           : call == 2 ? dowel_atomic(gmem, DOWEL_GLOBAL, at, &change, NULL, NULL)
                       : dowel_signal(gmem, at, DOWEL_SIGNAL_ADD, term));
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
    struct plan *const plan = free_plan(w);

    plan->action = ACCUMULATE;
    make_plan(w, w->range, plain_size(phase->type), false, plan);
    for (size_t at = 0; at < bytes_of(plan); at += 8)
        memcpy(plan->buf + at, phase->type == DOWEL_INT64 ? (const void *)&term : &real, 8);
    if (action == 0) {
        struct dowel_view *const view = obtain(gmem, plan->spans->offset, plan->spans->len,
                                               DOWEL_READWRITE | pick(w, 2) * DOWEL_DIRECT);

        plain_add(dowel_view_data(view), plan->buf, plan->spans->len / plain_size(phase->type),
                  phase->type, NULL);
        OK(dowel_release(view));
        plan->dim.count = 1;
    } else if (action == 1 && phase->type == DOWEL_INT64 && plan->spans->len) {
        add_by_atomics(w, plan->spans->offset, term);
        plan->dim.count = 1;
        plan->spans->len = 8;
    } else {
        plan->nonblocking = pick(w, 3) ? NULL : &plan->request;
        do_accumulate(plan, phase->type, NULL);
    }

    for (const struct dowel_span *s = plan->spans; s < plan->spans + plan->dim.count; s++)
        for (size_t at = 0; at < s->len; at += 8)
            atomic_fetch_add_explicit((_Atomic int64_t *)(model + s->offset + at), term,
                                      memory_order_relaxed);
}

static void *work(void *arg)
{
    struct worker *const w = arg;

    for (int i = 0; i < affordable(phase->steps); i++)
        (phase->type ? contended_step : private_step)(w);
    /* The rest are left to the sync. */
    for (struct plan *plan = w->plans; plan < w->plans + OUTSTANDING; plan++) {
        if (plan->action == GET)
            complete(w, plan);
        plan->nonblocking = NULL;
    }
    finished[phase - phases]++;
    return NULL;
}

/* Only the views' timing is left to chance, and no result depends on it. */
static void hold_views(uint64_t random)
{
    /* TSan would report a write-back beside a get, though it changes no byte. */
    const bool direct = phase->holding == DIRECT_VIEWS || UNDER_TSAN;
    const useconds_t longest = phase->most_part == MOST_PART ? 20000 : 1000;

    while (finished[phase - phases] < nranks * THREADS) {
        const uint64_t start = direct ? dowel_gmem_offset(gmem, rank) : 0;
        const uint64_t size = direct ? dowel_gmem_size(gmem, rank) : total_of(gmem);
        const uint64_t len = size - random_below(&random, size);
        struct dowel_view *const view = obtain(gmem, start + random_below(&random, size - len + 1),
                                               len, DOWEL_READWRITE | (direct ? DOWEL_DIRECT : 0));

        usleep(random_below(&random, longest));
        OK(dowel_release(view));
        usleep(random_below(&random, direct ? longest / 4 : longest * nranks));
    }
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

static struct dowel_gmem *create_part(size_t size)
{
    return create_with(size,
                       &(struct dowel_gmem_opts){.size = sizeof(struct dowel_gmem_opts),
                                                 .flags = borrows ? DOWEL_GMEM_BORROW_SOURCES : 0});
}

static void resize(size_t size)
{
    OK(attaches ? dowel_gmem_destroy(gmem) : dowel_gmem_resize(gmem, size));
    if (attaches)
        gmem = create_part(size);
}

static void run_phase(uint64_t *random)
{
    static struct worker workers[THREADS];
    /* TSan takes a lock that passes between two threads by way of another process for a race. */
    const bool in_turn = UNDER_TSAN && nranks > 1;
    const size_t least = phase->most_part == MOST_PART ? MOST_PART / 2 : 16;
    const size_t size = least + random_below(random, (phase->most_part - least) / 16 + 1) * 16;
    pthread_t threads[THREADS];

    resize(rank == 2 ? 0 : size);
    memset(model + dowel_gmem_offset(gmem, rank), 0, dowel_gmem_size(gmem, rank));
    if (rank == 0)
        finished[phase - phases] = 0;
    OK(dowel_barrier(world));
    for (int i = 0; i < THREADS; i++) {
        const uint64_t words = total_of(gmem) / 8;
        const uint64_t slices = phase->type ? 1 : (uint64_t)nranks * THREADS;
        const uint64_t slice = (uint64_t)(i * nranks + rank) % slices;

        workers[i].random = random_next(random);
        workers[i].recent = workers[i].range =
            (struct range){words * slice / slices * 8, words * (slice + 1) / slices * 8};
        if (in_turn)
            work(&workers[i]);
        else
            threads[i] = start_thread(work, &workers[i]);
    }
    if (phase->holding)
        hold_views(random_next(random));
    for (int i = 0; !in_turn && i < THREADS; i++)
        join_thread(threads[i]);
    OK(dowel_sync(gmem));
    compare_own_part(phase->type);
}

static void run_phases(void)
{
    uint64_t random = seed * 1000 + (uint64_t)(nranks * 10 + rank);

    borrows = (seed + (uint64_t)rank) % 2;
    gmem = create_part(0);
    for (phase = phases; phase < phases + COUNT(phases); phase++)
        run_phase(&random);
}

static void random_operations_match_a_plain_array(void **state)
{
    (void)state;
    model = shared_alloc(MOST_RANKS * MOST_PART);
    finished = shared_alloc(COUNT(phases) * sizeof(*finished));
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
