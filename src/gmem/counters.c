#include "gmem/counters.h"

#include <stdlib.h>

#include "os/fork.h"
#include "util/alloc.h"
#include "util/error.h"

/* Up to this many live memories never displace each other. */
enum { SLOTS = 256 };

/* Like the record of its thread, it is never freed. */
struct table {
    struct dw_counter_slot slots[SLOTS];
    struct table *next;
};

/* All are sequentially consistent. The list only grows, and the counts are only a guide. */
static struct table *_Atomic tables;
static _Atomic uint32_t memories_at[SLOTS];

/* Each guards one slot of every table, and the displaced counts of that slot's memories. */
static pthread_mutex_t locks[SLOTS];

/* A child has none of its parent's memories. */
DW_IN_FORKED_CHILD(forget_parent)
{
    tables = NULL;
    memset(locks, 0, sizeof(locks));
}

static struct dw_counters *displaced_of(const struct dowel_gmem *gmem)
{
    return &gmem->home_counters[1];
}

static bool add_table(void)
{
    struct table *const table = dw_alloc_lines(sizeof(*table));

    if (!table)
        return false;
    table->next = tables;
    while (!atomic_compare_exchange_weak(&tables, &table->next, table))
        continue;
    dw_self->counters = table->slots;
    return true;
}

/* With the slot's lock. */
static void reassign(struct dw_counter_slot *slot, const struct dowel_gmem *gmem)
{
    const struct dowel_gmem *const old = atomic_load_explicit(&slot->gmem, memory_order_relaxed);

    for (size_t i = 0; old && i < DW_COUNTERS; i++) {
        _Atomic uint64_t *const count = &slot->counters.counts[i];

        dw_counter_add(displaced_of(old), i, atomic_load_explicit(count, memory_order_relaxed));
        atomic_store_explicit(count, 0, memory_order_relaxed);
    }
    atomic_store_explicit(&slot->gmem, gmem, memory_order_relaxed);
}

int dw_thread_enrol_slowly(const struct dowel_gmem *gmem)
{
    const int err = dw_node_check_process(gmem->node);

    if (err)
        return err;
    if (gmem->torn)
        return dw_fail(
            gmem->torn,
            "the team broke in the middle of a resize of \"%s\", which can now only be destroyed",
            gmem->name);
    if (!dw_thread_register() || (dw_self != gmem->home && !dw_self->counters && !add_table()))
        return dw_fail_alloc("this thread's counters");
    if (!dw_counters_of(gmem)) {
        pthread_mutex_lock(&locks[gmem->counters_index]);
        reassign(&dw_self->counters[gmem->counters_index], gmem);
        pthread_mutex_unlock(&locks[gmem->counters_index]);
    }
    return 0;
}

int dw_counters_open(struct dowel_gmem *gmem)
{
    size_t best = 0;

    if (forget_parent_register() == 0 && dw_thread_register())
        gmem->home_counters = dw_alloc_lines(2 * sizeof(*gmem->home_counters));
    if (!gmem->home_counters)
        return dw_fail_alloc("counters");
    for (size_t i = 1; i < SLOTS && memories_at[best]; i++)
        if (memories_at[i] < memories_at[best])
            best = i;
    memories_at[best]++;
    gmem->counters_index = best;
    gmem->counters_offset = best * sizeof(struct dw_counter_slot);
    gmem->home = dw_self;
    return 0;
}

static void leave_all_slots(const struct dowel_gmem *gmem)
{
    const size_t index = gmem->counters_index;

    pthread_mutex_lock(&locks[index]);
    for (struct table *table = tables; table; table = table->next)
        if (table->slots[index].gmem == gmem)
            reassign(&table->slots[index], NULL);
    pthread_mutex_unlock(&locks[index]);
}

void dw_counters_refuse(struct dowel_gmem *gmem, int err)
{
    gmem->torn = err;
    gmem->home = NULL;
    leave_all_slots(gmem);
}

void dw_counters_close(const struct dowel_gmem *gmem)
{
    leave_all_slots(gmem);
    memories_at[gmem->counters_index]--;
    free(gmem->home_counters);
}

static void add_counters(const struct dw_counters *counters, uint64_t sums[DW_COUNTERS])
{
    for (size_t i = 0; i < DW_COUNTERS; i++)
        sums[i] += atomic_load_explicit(&counters->counts[i], memory_order_relaxed);
}

void dw_counters_sum(const struct dowel_gmem *gmem, uint64_t sums[DW_COUNTERS])
{
    const size_t index = gmem->counters_index;

    memset(sums, 0, DW_COUNTERS * sizeof(*sums));
    pthread_mutex_lock(&locks[index]);
    for (const struct table *table = tables; table; table = table->next)
        if (table->slots[index].gmem == gmem)
            add_counters(&table->slots[index].counters, sums);
    add_counters(displaced_of(gmem), sums);
    pthread_mutex_unlock(&locks[index]);
    add_counters(gmem->home_counters, sums);
    sums[DW_RELEASES] += atomic_load(&gmem->uncounted_releases);
}

void dw_traffic_add(struct dw_traffic *traffic, const uint64_t *calls_and_bytes, uint64_t words)
{
    traffic->calls += calls_and_bytes[0] + words;
    traffic->bytes += calls_and_bytes[1] + 8 * words;
}

void dw_counters_retire(const struct dowel_gmem *gmem)
{
    struct dw_job *const job = gmem->team->job;
    uint64_t counts[DW_COUNTERS];

    if (!job->stats.wanted)
        return;
    dw_counters_sum(gmem, counts);
    for (size_t i = 0; i < 3; i++) {
        const size_t calls[] = {DW_GETS, DW_PUTS, DW_ACCUMULATES};
        const size_t words[] = {DW_WORD_GETS, DW_WORD_PUTS, DW_WORD_ACCUMULATES};
        struct dw_traffic traffic = {0};

        dw_traffic_add(&traffic, &counts[calls[i]], counts[words[i]]);
        dw_stats_add(&job->stats, (enum dw_stat)(DW_STAT_GET + i), 0, traffic.calls, traffic.bytes);
    }
    dw_stats_add(&job->stats, DW_STAT_ATOMIC, 0, counts[DW_ATOMICS] + counts[DW_SIGNALS_SENT], 0);
    dw_stats_add(&job->stats, DW_STAT_VIEW, 0, counts[DW_OBTAINS], 0);
}
