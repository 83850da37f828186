/* A release offers its bytes to the waiters that they unblock, oldest first, and rings their bells.
 * A waiter then looks at all of its tables at once. It accepts if nothing is in its way anywhere,
 * and otherwise hands its offers on, keeping its place in each list. */
#include "gmem/range_lock.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/wait.h"
#include "gmem/thread.h"

/* Views leave these cells to turns, so that an accumulate does not fail half done. */
enum { CELLS_KEPT_FOR_TURNS = 4096 };

/* A bell is rung with release and read with acquire, which hands over the bytes. */
enum bell_state { QUIET, ASLEEP, RUNG };

/* One visit to a claim's tables. */
struct visit {
    const struct dw_claim *claim;
    const struct dw_node *node;
    struct dw_cells *cells;
    bool inside;
    /* Sleepers to wake once the latches are dropped, since they need them first of all. */
    _Atomic uint32_t *sleepers[8];
    size_t nsleepers;
};

static struct visit visit_for(const struct dw_claim *claim)
{
    struct dw_job *const job = claim->gmem->team->job;

    return (struct visit){.claim = claim, .node = &job->node, .cells = &job->cells};
}

/* Steps *part through the claim's parts, from NULL. Returns the tables whose latch this rank has,
 * which leaves out those that a dead rank holds. */
static struct dw_table *next_table(const struct visit *visit, const struct dw_part **part)
{
    for (*part = *part ? *part + 1 : visit->claim->first; *part <= visit->claim->last; ++*part) {
        if (!(*part)->size)
            continue;

        struct dw_table *const table = dw_part_table(*part);

        if (atomic_load_explicit(&table->latch.holder, memory_order_relaxed) ==
            (uint32_t)visit->node->rank + 1)
            return table;
    }
    return NULL;
}

/* Takes every latch that it can, even if it fails: the claim must still leave those tables. */
static int enter(struct visit *visit)
{
    int result = 0;

    visit->inside = true;

    for (const struct dw_part *part = visit->claim->first; part <= visit->claim->last; part++) {
        const int err = part->size ? dw_latch_take(visit->node, &dw_part_table(part)->latch) : 0;

        if (err)
            result = err;
    }
    return result;
}

static void leave(struct visit *visit)
{
    const struct dw_part *part = NULL;

    for (struct dw_table *table; visit->inside && (table = next_table(visit, &part));)
        dw_latch_drop(&table->latch);
    visit->inside = false;
    /* A bell may have been freed by now. Its next user takes a needless wake-up in its stride. */
    while (visit->nsleepers)
        dw_futex_wake(visit->sleepers[--visit->nsleepers]);
}

static struct dw_entry *follow(const struct visit *visit, struct dw_table *table,
                               const _Atomic uint32_t *link)
{
    const uint32_t name = atomic_load_explicit(link, memory_order_relaxed);

    if (name == DW_SPARE_ENTRY)
        return &table->spare;
    return name ? dw_cell(visit->node, name) : NULL;
}

#define FOR_EACH_ENTRY(entry, visit, table)                                         \
    for (struct dw_entry * (entry) = follow(visit, table, &(table)->head); (entry); \
         (entry) = follow(visit, table, &(entry)->next))

static bool overlaps(const struct dw_entry *entry, uint64_t lo, uint64_t hi)
{
    return entry->lo < hi && lo < entry->hi;
}

static bool same_thread(const struct visit *visit, const struct dw_entry *entry)
{
    return entry->origin == visit->claim->origin && entry->thread == visit->claim->thread;
}

/* A thread's entries never overlap each other, so at most one matches. */
static bool is_claim(const struct visit *visit, const struct dw_entry *entry)
{
    return same_thread(visit, entry) && entry->lo == visit->claim->lo;
}

static struct dw_entry *entry_of_claim(const struct visit *visit, struct dw_table *table)
{
    FOR_EACH_ENTRY (entry, visit, table)
        if (is_claim(visit, entry))
            return entry;
    return NULL;
}

static bool in_the_way(const struct visit *visit, struct dw_table *table,
                       const struct dw_entry *waiter)
{
    FOR_EACH_ENTRY (entry, visit, table)
        if (entry != waiter && entry->state >= DW_OFFERED &&
            overlaps(entry, waiter->lo, waiter->hi))
            return true;
    return false;
}

static void ring(struct visit *visit, uint32_t cell)
{
    _Atomic uint32_t *const bell = dw_cell(visit->node, cell);

    /* Release: hands over the bytes. Pairs with await_bell(). */
    if (atomic_exchange_explicit(bell, RUNG, memory_order_release) != ASLEEP)
        return;
    if (visit->nsleepers < DW_COUNT(visit->sleepers))
        visit->sleepers[visit->nsleepers++] = bell;
    else
        dw_futex_wake(bell);
}

static void poke(const struct visit *visit, int rank)
{
    const struct dowel_team *const team = visit->claim->gmem->team;

    dw_net_poke(team->job->net, team->members[rank].job_rank, visit->claim->inside);
}

static void offer(struct visit *visit, struct dw_table *table, uint64_t lo, uint64_t hi)
{
    FOR_EACH_ENTRY (entry, visit, table) {
        if (entry->state == DW_WAITING && overlaps(entry, lo, hi) &&
            !in_the_way(visit, table, entry)) {
            dw_entry_set(entry, DW_OFFERED);
            if (entry->bell)
                ring(visit, entry->bell);
            else
                poke(visit, entry->origin);
        }
    }
}

static void remove_entry(struct visit *visit, struct dw_table *table, struct dw_entry *gone)
{
    _Atomic uint32_t *link = &table->head;

    FOR_EACH_ENTRY (entry, visit, table) {
        if (entry == gone)
            break;
        link = &entry->next;
    }

    const uint32_t name = atomic_load_explicit(link, memory_order_relaxed);

    /* Release: if this empties the list, it pairs with dw_table_quiet(). */
    atomic_store_explicit(link, atomic_load_explicit(&gone->next, memory_order_relaxed),
                          memory_order_release);
    if (gone->state >= DW_OFFERED)
        offer(visit, table, gone->lo, gone->hi);
    dw_entry_set(gone, DW_UNUSED);
    if (name != DW_SPARE_ENTRY && gone->rank == visit->node->rank)
        dw_cell_free(visit->cells, name);
}

static void withdraw(struct visit *visit)
{
    const struct dw_part *part = NULL;

    for (struct dw_table *table; (table = next_table(visit, &part));) {
        struct dw_entry *const entry = entry_of_claim(visit, table);

        if (entry)
            remove_entry(visit, table, entry);
    }
}

static int alloc_cell(const struct visit *visit, uint32_t *cell)
{
    return dw_cell_alloc(visit->cells, visit->claim->is_view ? CELLS_KEPT_FOR_TURNS : 0, cell);
}

static int append(const struct visit *visit, struct dw_table *table)
{
    const struct dw_claim *const claim = visit->claim;
    _Atomic uint32_t *link = &table->head;
    struct dw_entry *added = &table->spare;
    uint32_t name = DW_SPARE_ENTRY;

    if (added->state != DW_UNUSED) {
        const int err = alloc_cell(visit, &name);

        if (err)
            return err;
        added = dw_cell(visit->node, name);
    }
    *added = (struct dw_entry){.lo = claim->lo,
                               .hi = claim->hi,
                               .thread = claim->thread,
                               .rank = visit->node->rank,
                               .origin = claim->origin,
                               .state = DW_IDLE,
                               .is_view = claim->is_view};
    FOR_EACH_ENTRY (entry, visit, table)
        link = &entry->next;
    atomic_store_explicit(link, name, memory_order_relaxed);
    return 0;
}

int dw_range_refuse_own(struct dw_range wanted, struct dw_range view)
{
    return dw_fail(-EDEADLK,
                   "%" PRIu64 " bytes at offset %" PRIu64 " overlap this thread's own read-write "
                   "view of %" PRIu64 " bytes at offset %" PRIu64 "; release that first",
                   wanted.hi - wanted.lo, wanted.lo, view.hi - view.lo, view.lo);
}

static int find_own_view(struct visit *visit)
{
    const struct dw_claim *const claim = visit->claim;
    const struct dw_part *part = NULL;

    for (struct dw_table *table; (table = next_table(visit, &part));)
        FOR_EACH_ENTRY (entry, visit, table)
            if (same_thread(visit, entry) && overlaps(entry, claim->lo, claim->hi))
                return dw_range_refuse_own((struct dw_range){claim->lo, claim->hi},
                                           (struct dw_range){entry->lo, entry->hi});
    return 0;
}

static int find_view(const struct visit *visit, struct dw_range *blocked)
{
    const struct dw_claim *const turn = visit->claim;
    struct dw_table *const table = dw_part_table(turn->first);
    const struct dw_entry *lowest = NULL;

    FOR_EACH_ENTRY (entry, visit, table)
        if (entry->is_view && entry->state >= DW_OFFERED && overlaps(entry, turn->lo, turn->hi) &&
            (!lowest || entry->lo < lowest->lo))
            lowest = entry;
    if (!lowest)
        return 0;
    *blocked = (struct dw_range){dw_max(lowest->lo, turn->lo), dw_min(lowest->hi, turn->hi)};
    return -EAGAIN;
}

/* The rank whose death has orphaned an entry, or -1. Another node's claim needs its owner too. */
static int dead_behind(const struct visit *visit, const struct dw_entry *entry)
{
    const struct dowel_team *const team = visit->claim->gmem->team;

    if (!dw_team_alive(team, entry->origin))
        return entry->origin;
    for (int seat = 0; team->members[entry->origin].seat < 0 && seat < team->nseats; seat++)
        if (team->seats[seat].node_rank == entry->rank &&
            (entry->disowned || !dw_node_alive(visit->node, entry->rank) ||
             !dw_net_alive(team->job->net, visit->node->job_ranks[entry->rank])))
            return team->seats[seat].rank;
    return -1;
}

/* Its state can be trusted from here on, since a dead rank accepts nothing. */
static struct dw_entry *dead_in_the_way(const struct visit *visit, struct dw_table *table)
{
    FOR_EACH_ENTRY (entry, visit, table)
        if (entry->state >= DW_OFFERED && overlaps(entry, visit->claim->lo, visit->claim->hi) &&
            dead_behind(visit, entry) >= 0)
            return entry;
    return NULL;
}

/* A rank that died waiting has changed nothing, and is passed over. So is one that died with a
 * turn, whose stripe tells if it had begun. A view may be half written back, so its lock stands. */
static int bury_the_dead(struct visit *visit)
{
    const struct dw_part *part = NULL;

    for (struct dw_table *table; (table = next_table(visit, &part));) {
        for (struct dw_entry *entry; (entry = dead_in_the_way(visit, table));) {
            if (entry->is_view && entry->state >= DW_HELD)
                return dw_fail(-ECONNRESET,
                               "rank %d died holding the lock on %" PRIu64
                               " bytes at offset %" PRIu64,
                               dead_behind(visit, entry), entry->hi - entry->lo, entry->lo);
            remove_entry(visit, table, entry);
        }
    }
    return 0;
}

static bool accept_if_free(const struct visit *visit)
{
    const struct dw_part *part = NULL;

    for (struct dw_table *table; (table = next_table(visit, &part));)
        if (in_the_way(visit, table, entry_of_claim(visit, table)))
            return false;
    part = NULL;
    for (struct dw_table *table; (table = next_table(visit, &part));)
        dw_entry_set(entry_of_claim(visit, table), DW_HELD);
    return true;
}

/* An idle entry gets no offers, or two claims stuck elsewhere would pass one back and forth. */
static void stand_back(struct visit *visit, uint32_t bell)
{
    const struct dw_part *part = NULL;

    atomic_store_explicit((_Atomic uint32_t *)dw_cell(visit->node, bell), QUIET,
                          memory_order_relaxed);
    for (struct dw_table *table; (table = next_table(visit, &part));) {
        struct dw_entry *const entry = entry_of_claim(visit, table);
        const bool offered = entry->state == DW_OFFERED;

        entry->bell = bell;
        dw_entry_set(entry, in_the_way(visit, table, entry) ? DW_WAITING : DW_IDLE);
        if (offered)
            offer(visit, table, entry->lo, entry->hi);
    }
}

/* Returns false if a nap passed with no ring. */
static bool await_bell(const struct dw_job *job, uint32_t cell, struct dw_spin *spin)
{
    _Atomic uint32_t *const bell = dw_cell(&job->node, cell);
    uint32_t quiet = QUIET;

    while (atomic_load_explicit(bell, memory_order_relaxed) == QUIET && dw_spin(spin))
        continue;
    if (atomic_load_explicit(bell, memory_order_relaxed) == QUIET &&
        atomic_compare_exchange_strong(bell, &quiet, ASLEEP))
        dw_job_sleep(job, bell, ASLEEP);
    return atomic_load_explicit(bell, memory_order_acquire) == RUNG;
}

/* Called inside the tables. Fails inside them too. */
static int wait_in_line(struct visit *visit, uint32_t *bell)
{
    struct dw_spin spin = {.crowded = visit->node->crowded};
    const struct dw_part *const first = visit->claim->first;
    struct dw_entry *const only =
        first == visit->claim->last ? entry_of_claim(visit, dw_part_table(first)) : NULL;
    bool rung = true;
    int err = alloc_cell(visit, bell);

    dw_count(dw_tally_of(visit->claim->gmem), DW_LOCK_WAITS);
    while (!err) {
        if (!rung || atomic_load_explicit(&visit->node->control->dead, memory_order_relaxed))
            err = bury_the_dead(visit);
        if (err || accept_if_free(visit))
            break;
        stand_back(visit, *bell);
        leave(visit);
        rung = await_bell(visit->claim->gmem->team->job, *bell, &spin);
        /* An offer of the whole claim needs no second look, which would delay the next in line. */
        if (rung && only) {
            dw_entry_set(only, DW_HELD);
            break;
        }
        err = enter(visit);
    }
    return err;
}

/* A dead rank's offer would else stay in the way for good. */
static int decline(struct visit *visit)
{
    const int err = bury_the_dead(visit);

    return err || accept_if_free(visit) ? err : -EAGAIN;
}

static int join_and_wait(struct visit *visit)
{
    const struct dw_part *part = NULL;
    uint32_t bell = 0;
    int err = find_own_view(visit);

    if (err)
        return err;
    for (struct dw_table *table; !err && (table = next_table(visit, &part));)
        err = append(visit, table);
    if (!err && !accept_if_free(visit))
        err = visit->claim->impatient ? decline(visit) : wait_in_line(visit, &bell);
    if (err)
        withdraw(visit);
    if (bell)
        dw_cell_free(visit->cells, bell);
    return err;
}

static int inside_tables(const struct dw_claim *claim, int (*action)(struct visit *visit))
{
    struct visit visit = visit_for(claim);
    int err = enter(&visit);

    if (!err)
        err = action(&visit);
    leave(&visit);
    return err;
}

struct dw_claim dw_claim_turn(const struct dowel_gmem *gmem, const struct dw_part *part,
                              uint64_t offset, uint64_t len)
{
    return (struct dw_claim){.gmem = gmem,
                             .first = part,
                             .last = part,
                             .lo = offset,
                             .hi = offset + len,
                             .thread = dw_self->serial,
                             .origin = gmem->team->rank};
}

int dw_range_acquire(const struct dw_claim *claim)
{
    return inside_tables(claim, join_and_wait);
}

int dw_range_release(const struct dw_claim *claim)
{
    struct visit visit = visit_for(claim);
    const int err = enter(&visit);

    withdraw(&visit);
    leave(&visit);
    return err;
}

static bool reaches_beyond(const struct dw_part *part, const struct dw_entry *entry)
{
    return entry->lo < part->start || entry->hi > part->start + part->size;
}

static enum dw_sight sight_of(const struct visit *visit, const struct dw_entry *own)
{
    const struct dw_part *const part = visit->claim->first;
    struct dw_table *const table = dw_part_table(part);
    enum dw_sight worst = DW_GRANTED;

    FOR_EACH_ENTRY (entry, visit, table) {
        const uint8_t state = entry->state;
        const enum dw_sight sight = state == DW_LEAVING ? DW_BEHIND_LEAVING
                                    : state == DW_OFFERED && reaches_beyond(part, entry)
                                        ? DW_BEHIND_TENTATIVE
                                        : DW_BEHIND_FIRM;

        if (entry != own && state >= DW_OFFERED && overlaps(entry, own->lo, own->hi) &&
            sight > worst)
            worst = sight;
    }
    return worst;
}

static int look_again(struct visit *visit)
{
    struct dw_table *const table = dw_part_table(visit->claim->first);
    struct dw_entry *const entry = entry_of_claim(visit, table);

    if (!entry)
        return dw_fail(-ECONNRESET, "this rank was taken for dead, and lost its place in line");

    const int err = in_the_way(visit, table, entry) ? bury_the_dead(visit) : 0;
    const enum dw_sight sight = sight_of(visit, entry);

    if (err)
        withdraw(visit);
    else
        dw_entry_set(entry, sight != DW_GRANTED                          ? DW_WAITING
                            : reaches_beyond(visit->claim->first, entry) ? DW_OFFERED
                                                                         : DW_HELD);
    return err ? err : (int)sight;
}

static int join_and_look(struct visit *visit)
{
    int err = find_own_view(visit);

    if (!err)
        err = append(visit, dw_part_table(visit->claim->first));
    return err ? err : look_again(visit);
}

int dw_range_look(const struct dw_claim *claim, bool first_look)
{
    return inside_tables(claim, first_look ? join_and_look : look_again);
}

int dw_range_change(const struct dw_claim *claim, enum dw_entry_state state)
{
    struct dw_table *const table = dw_part_table(claim->first);
    struct visit visit = visit_for(claim);
    int err = enter(&visit);
    struct dw_entry *const entry = err ? NULL : entry_of_claim(&visit, table);

    if (entry && entry->hi == claim->hi && (entry->state >= DW_OFFERED || state == DW_IDLE)) {
        const bool offered = entry->state >= DW_OFFERED;

        dw_entry_set(entry, state);
        if (offered && state == DW_IDLE)
            offer(&visit, table, entry->lo, entry->hi);
    } else if (!err) {
        err = dw_fail(-ECONNRESET, "this rank was taken for dead, and lost its lock");
    }
    leave(&visit);
    return err;
}

static int disown(struct visit *visit)
{
    struct dw_table *const table = dw_part_table(visit->claim->first);

    FOR_EACH_ENTRY (entry, visit, table)
        entry->disowned = visit->claim->gmem->team->members[entry->origin].seat < 0;
    return 0;
}

void dw_range_disown(const struct dowel_gmem *gmem)
{
    const struct dw_part *const part = &gmem->parts[gmem->team->rank];
    const struct dw_claim whole = {.gmem = gmem, .first = part, .last = part};

    if (part->size)
        inside_tables(&whole, disown);
}

int dw_range_check_free(const struct dw_claim *turn, struct dw_range *blocked)
{
    struct visit visit = visit_for(turn);
    int err = enter(&visit);

    if (!err)
        err = find_view(&visit, blocked);
    leave(&visit);
    return err;
}

int dw_range_check_own(const struct dw_claim *turn)
{
    return inside_tables(turn, find_own_view);
}

int dw_range_check_alive(const struct dw_claim *turn)
{
    return inside_tables(turn, bury_the_dead);
}
