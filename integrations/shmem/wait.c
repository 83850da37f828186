/* Waiting for, and testing, words of this PE's memory. */
#include "segment.h"
#include "stall.h"

enum quorum { ALL, ANY, SOME };

struct condition {
    const void *words;
    size_t count;
    size_t width;
    bool is_signed;
    const int *status; /* Unless NULL, a word whose entry is not 0 is left out. */
    int cmp;
    const void *values;
    bool vector; /* Each word has its own value. */
    enum quorum quorum;
    size_t *indices;

    size_t next;   /* ALL: the first word not yet seen to hold. ANY: where to begin. */
    size_t result; /* ANY: an index. SOME: a count. */
    uint64_t seen; /* The word that was read last. */
};

/* Widened so that it compares as an unsigned number does. */
DWS_INLINE uint64_t load(const struct condition *c, const void *array, size_t i)
{
    uint64_t value;

    if (c->width == 8)
        value = __atomic_load_n((const uint64_t *)array + i, __ATOMIC_ACQUIRE);
    else if (c->width == 4)
        value = __atomic_load_n((const uint32_t *)array + i, __ATOMIC_ACQUIRE);
    else
        value = __atomic_load_n((const uint16_t *)array + i, __ATOMIC_ACQUIRE);
    return value ^ (uint64_t)c->is_signed << (c->width * 8 - 1);
}

DWS_INLINE bool holds(struct condition *c, size_t i)
{
    const uint64_t value = load(c, c->values, c->vector ? i : 0);
    const uint64_t word = load(c, c->words, i);

    c->seen = word;
    switch (c->cmp) {
    case SHMEM_CMP_EQ:
        return word == value;
    case SHMEM_CMP_NE:
        return word != value;
    case SHMEM_CMP_LT:
        return word < value;
    case SHMEM_CMP_LE:
        return word <= value;
    case SHMEM_CMP_GT:
        return word > value;
    default:
        return word >= value;
    }
}

static bool left_out(const struct condition *c, size_t i)
{
    return c->status && c->status[i];
}

static bool all_hold(struct condition *c)
{
    while (c->next < c->count && (left_out(c, c->next) || holds(c, c->next)))
        c->next++;
    c->result = c->next == c->count;
    return c->result;
}

/* This and the next also end a wait for no words at all. */
static bool any_holds(struct condition *c)
{
    bool empty = true;

    for (size_t n = 0, i = c->next; n < c->count; n++, i = i + 1 < c->count ? i + 1 : 0) {
        if (left_out(c, i))
            continue;
        empty = false;
        if (holds(c, i)) {
            c->result = i;
            return true;
        }
    }
    c->result = SIZE_MAX;
    return empty;
}

static bool some_hold(struct condition *c)
{
    bool empty = true;

    for (size_t i = 0; i < c->count; i++) {
        if (left_out(c, i))
            continue;
        empty = false;
        if (holds(c, i))
            c->indices[c->result++] = i;
    }
    return empty || c->result;
}

static int is_met(void *ctx)
{
    struct condition *const c = ctx;

    return c->quorum == ALL ? all_hold(c) : c->quorum == ANY ? any_holds(c) : some_hold(c);
}

/* Each word that holds must be reported in the end, so a search begins after the last find. Where
 * calls on other arrays come between, that could repeat for ever, so it begins at random. */
static DWS_THREAD_LOCAL struct {
    const void *words;
    size_t found;
    uint64_t random;
} last_any;

static size_t starting_point(const struct condition *c)
{
    if (last_any.words == c->words)
        return (last_any.found + 1) % c->count;
    last_any.random = last_any.random * 6364136223846793005U + 1;
    return (last_any.random >> 24) % c->count;
}

/* A wait for words leaves nothing half done, and may have no other end, so it can be cancelled. */
static void allow_cancel(const char *call, void *ctx)
{
    (void)call, (void)ctx;
    pthread_testcancel();
}

static void look_again(struct condition *c, bool waits, const char *call)
{
    if (waits) {
        dws_wait_for(call, is_met, allow_cancel, c);
        return;
    }

    const int err = dowel_wait_for(dws.world, is_met, c, 0);

    if (err != -ETIMEDOUT)
        dws_check(call, err);
}

DWS_NOINLINE static size_t examine(struct condition *c, bool waits, const char *call)
{
    if (c->count)
        dws_locate(call, c->words, dws_bytes(c->count, c->width), dws.pe);
    else
        dws_require_job(call);
    if (c->cmp < SHMEM_CMP_EQ || c->cmp > SHMEM_CMP_GE)
        dws_die(call, "the comparison is %d, which is none of SHMEM_CMP_*", c->cmp);
    if (c->quorum == ANY && c->count)
        c->next = starting_point(c);
    if (!is_met(c))
        look_again(c, waits, call);
    if (c->quorum == ANY && c->result != SIZE_MAX) {
        last_any.words = c->words;
        last_any.found = c->result;
    }
    return c->result;
}

/* What a wrapper knows of its call, in a form that fits a register. */
struct form {
    uint8_t width;
    bool is_signed;
    bool vector;
    bool waits;
    uint8_t quorum;
};

DWS_NOINLINE static size_t examine_many(const void *words, size_t count, size_t *indices,
                                        const int *status, int cmp, const void *values,
                                        struct form form, const char *call)
{
    struct condition c = {.words = words,
                          .count = count,
                          .width = form.width,
                          .is_signed = form.is_signed,
                          .status = status,
                          .cmp = cmp,
                          .values = values,
                          .vector = form.vector,
                          .quorum = (enum quorum)form.quorum,
                          .indices = indices};

    return examine(&c, form.waits, call);
}

DWS_DEFINE(uint64_t, shmem_signal_wait_until, uint64_t *sig_addr, int cmp, uint64_t cmp_value)
{
    struct condition c = {
        .words = sig_addr, .count = 1, .width = sizeof(uint64_t), .cmp = cmp, .values = &cmp_value};

    examine(&c, true, DWS_CALL);
    return c.seen;
}

DWS_DEFINE(uint64_t, shmem_signal_fetch, const uint64_t *sig_addr)
{
    dws_locate(DWS_CALL, sig_addr, sizeof(*sig_addr), dws.pe);
    return __atomic_load_n(sig_addr, __ATOMIC_ACQUIRE);
}

/* clang-format off */
#define FORM(T, VECTOR, WAITS, QUORUM) ((struct form){sizeof(T), (T)-1 < (T)1, VECTOR, WAITS, QUORUM})
#define ONE(T, CMP, WAITS) \
    examine_many(ivar, 1, NULL, NULL, CMP, &value, FORM(T, false, WAITS, ALL), DWS_CALL)
#define MANY(T, INDICES, VALUES, VECTOR, WAITS, QUORUM) \
    examine_many(ivars, nelems, INDICES, status, cmp, VALUES, FORM(T, VECTOR, WAITS, QUORUM), DWS_CALL)

/* With one value or a vector of them: V is the names' ending, and P the last parameter. */
#define FAMILY(T, N, V, P, VALUES, VECTOR) \
    DWS_DEFINE(void, shmem##N##_wait_until_all##V, T *ivars, size_t nelems, const int *status, \
               int cmp, P) \
    { MANY(T, NULL, VALUES, VECTOR, true, ALL); } \
    DWS_DEFINE(int, shmem##N##_test_all##V, T *ivars, size_t nelems, const int *status, int cmp, P) \
    { return (int)MANY(T, NULL, VALUES, VECTOR, false, ALL); } \
    ANY_AND_SOME(T, N##_wait_until, V, P, VALUES, VECTOR, true) \
    ANY_AND_SOME(T, N##_test, V, P, VALUES, VECTOR, false)
#define ANY_AND_SOME(T, N, V, P, VALUES, VECTOR, WAITS) \
    DWS_DEFINE(size_t, shmem##N##_any##V, T *ivars, size_t nelems, const int *status, int cmp, P) \
    { return MANY(T, NULL, VALUES, VECTOR, WAITS, ANY); } \
    DWS_DEFINE(size_t, shmem##N##_some##V, T *ivars, size_t nelems, size_t *indices, \
               const int *status, int cmp, P) \
    { return MANY(T, indices, VALUES, VECTOR, WAITS, SOME); }
#define SINGLE(T, N) \
    DWS_DEFINE(void, shmem##N##_wait_until, T *ivar, int cmp, T value) { ONE(T, cmp, true); } \
    DWS_DEFINE(void, shmem##N##_wait, T *ivar, T value) { ONE(T, SHMEM_CMP_NE, true); }
#define TYPED(T, N, A) \
    SINGLE(T, N) \
    DWS_DEFINE(int, shmem##N##_test, T *ivar, int cmp, T value) { return (int)ONE(T, cmp, false); } \
    FAMILY(T, N, , T value, &value, false) \
    FAMILY(T, N, _vector, T *values, values, true)

SHMEMI_WAIT(TYPED, _)
SINGLE(long, )
/* clang-format on */
