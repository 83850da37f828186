#include "gmem/thread.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"

static struct dw_thread stranger;
DW_THREAD_LOCAL struct dw_thread *dw_self = &stranger;

static struct {
    /* Guards the rest, and each thread's tallies, capacity and vacant against other threads. */
    pthread_mutex_t lock;
    struct dw_thread *threads;
    uint64_t serials;
    /* Tally indices: `issued` exist, of which `nfree` are in the stack, which has room for all. */
    size_t issued;
    size_t *free;
    size_t nfree;
    size_t free_capacity;
} registry = {.lock = PTHREAD_MUTEX_INITIALIZER};

static pthread_key_t exit_key;
static bool have_key;
static bool have_handlers;

static void lock_registry(void)
{
    pthread_mutex_lock(&registry.lock);
}

static void unlock_registry(void)
{
    pthread_mutex_unlock(&registry.lock);
}

static void on_thread_exit(void *thread)
{
    lock_registry();
    ((struct dw_thread *)thread)->vacant = true;
    unlock_registry();
    dw_self = &stranger;
}

/* Sends the child's next operation down the slow path, which refuses its parent's memory. */
static void in_forked_child(void)
{
    unlock_registry();
    dw_self = &stranger;
}

/* With the lock. What fails is tried again by the next call. */
static bool set_up(void)
{
    have_key = have_key || pthread_key_create(&exit_key, on_thread_exit) == 0;
    have_handlers =
        have_handlers || pthread_atfork(lock_registry, unlock_registry, in_forked_child) == 0;
    return have_key && have_handlers;
}

/* So that no fork finds the lock taken before its handlers are in place. */
__attribute__((constructor)) static void set_up_at_load(void)
{
    lock_registry();
    set_up();
    unlock_registry();
}

static int adopt_state(void)
{
    struct dw_thread *thread = registry.threads;

    while (thread && !thread->vacant)
        thread = thread->next;
    if (!thread) {
        thread = dw_alloc_lines(sizeof(*thread));
        if (!thread)
            return -ENOMEM;
        thread->next = registry.threads;
        registry.threads = thread;
    }
    thread->vacant = pthread_setspecific(exit_key, thread) != 0;
    if (thread->vacant)
        return -ENOMEM;
    thread->serial = ++registry.serials;
    dw_self = thread;
    return 0;
}

static int grow_tallies(struct dw_thread *thread)
{
    const size_t capacity = 2 * registry.issued + 8;
    struct dw_tally *const tallies = dw_alloc_lines(capacity * sizeof(*tallies));

    if (!tallies)
        return -ENOMEM;
    if (thread->tallies)
        memcpy(tallies, thread->tallies, thread->capacity * sizeof(*tallies));
    free(thread->tallies);
    thread->tallies = tallies;
    thread->capacity = capacity;
    return 0;
}

int dw_thread_enrol_slowly(const struct dowel_gmem *gmem)
{
    int err = dw_node_check_process(gmem->node);

    if (err)
        return err;
    lock_registry();
    if (dw_self == &stranger)
        err = adopt_state();
    if (!err && !dw_tally_of(gmem))
        err = grow_tallies(dw_self);
    unlock_registry();
    return err ? dw_fail_alloc("this thread's counters") : 0;
}

static int issue_index(size_t *index)
{
    if (registry.nfree) {
        *index = registry.free[--registry.nfree];
        return 0;
    }
    if (registry.issued == registry.free_capacity) {
        const size_t capacity = 2 * registry.issued + 8;
        size_t *const stack = reallocarray(registry.free, capacity, sizeof(*stack));

        if (!stack)
            return -ENOMEM;
        registry.free = stack;
        registry.free_capacity = capacity;
    }
    *index = registry.issued++;
    return 0;
}

int dw_tallies_open(struct dowel_gmem *gmem)
{
    lock_registry();

    int err = set_up() ? 0 : -ENOMEM;

    if (!err && dw_self == &stranger)
        err = adopt_state();
    if (!err)
        gmem->home_tally = dw_alloc_lines(sizeof(*gmem->home_tally));
    if (!err)
        err = gmem->home_tally ? issue_index(&gmem->tally_index) : -ENOMEM;
    unlock_registry();
    if (err) {
        free(gmem->home_tally);
        return dw_fail_alloc("counters");
    }
    gmem->home = dw_self;
    return 0;
}

void dw_tallies_close(const struct dowel_gmem *gmem)
{
    lock_registry();
    for (struct dw_thread *thread = registry.threads; thread; thread = thread->next)
        if (gmem->tally_index < thread->capacity)
            memset(&thread->tallies[gmem->tally_index], 0, sizeof(struct dw_tally));
    registry.free[registry.nfree++] = gmem->tally_index;
    unlock_registry();
    free(gmem->home_tally);
}

static void add_tally(const struct dw_tally *tally, uint64_t sums[DW_COUNTERS])
{
    for (size_t i = 0; i < DW_COUNTERS; i++)
        sums[i] += atomic_load_explicit(&tally->counts[i], memory_order_relaxed);
}

void dw_tallies_sum(const struct dowel_gmem *gmem, uint64_t sums[DW_COUNTERS])
{
    memset(sums, 0, DW_COUNTERS * sizeof(*sums));
    lock_registry();
    for (const struct dw_thread *thread = registry.threads; thread; thread = thread->next)
        if (gmem->tally_index < thread->capacity)
            add_tally(&thread->tallies[gmem->tally_index], sums);
    unlock_registry();
    add_tally(gmem->home_tally, sums);
    sums[DW_RELEASES] += atomic_load(&gmem->untallied_releases);
}

void dw_traffic_add(struct dw_traffic *traffic, const uint64_t *calls_and_bytes, uint64_t words)
{
    traffic->calls += calls_and_bytes[0] + words;
    traffic->bytes += calls_and_bytes[1] + 8 * words;
}

void dw_tallies_bequeath(const struct dowel_gmem *gmem)
{
    struct dw_job *const job = gmem->team->job;
    uint64_t counts[DW_COUNTERS];

    if (!job->stats.wanted)
        return;
    dw_tallies_sum(gmem, counts);
    pthread_mutex_lock(&job->lock);
    dw_traffic_add(&job->stats.gets, &counts[DW_GETS], counts[DW_WORD_GETS]);
    dw_traffic_add(&job->stats.puts, &counts[DW_PUTS], counts[DW_WORD_PUTS]);
    dw_traffic_add(&job->stats.accumulates, &counts[DW_ACCUMULATES], counts[DW_WORD_ACCUMULATES]);
    job->stats.atomics += counts[DW_ATOMICS];
    job->stats.views += counts[DW_OBTAINS];
    pthread_mutex_unlock(&job->lock);
}
