/* A release offers its bytes to the waiters that they unblock, oldest first. So no entry is ever
 * DW_WAITING with nothing in its way, and a release need search only the gap that it leaves. */
#include "lock/line.h"

#include <inttypes.h>

#include "util/error.h"

int dw_section_enter(struct dw_section *section, const struct dw_claim *claim)
{
    struct dw_job *const job = claim->locks->team->job;
    int result = 0;

    section->claim = claim;
    section->node = &job->node;
    section->cells = &job->cells;
    section->inside = true;
    section->offers = 0;
    section->to_wake_count = 0;
    for (const struct dw_part *part = claim->first; part <= claim->last; part++) {
        const int err = part->size ? dw_latch_take(section->node, &dw_part_table(part)->latch) : 0;

        if (err)
            result = err;
    }
    section->failed = result != 0;
    return result;
}

/* A latch names only the rank. One that is lost may be another thread's, stopped with this one. */
static bool has_latch(const struct dw_section *section, const struct dw_part *part)
{
    if (!part->size)
        return false;

    const struct dw_latch *const latch = &dw_part_table(part)->latch;

    return !section->failed || (dw_latch_is_ours(section->node, latch) && !dw_latch_is_lost(latch));
}

const struct dw_part *dw_section_next(const struct dw_section *section, const struct dw_part *part)
{
    for (part = part ? part + 1 : section->claim->first; part <= section->claim->last; part++)
        if (has_latch(section, part))
            return part;
    return NULL;
}

/* An offer is provisional while its claim still waits in another table. If that is so when all of a
 * release's offers are made, the offer goes to the next in line, and the claim sleeps on. The table
 * that it misses last will wake it. */
static void settle_offers(struct dw_section *section)
{
    for (uint32_t name; (name = section->offers);) {
        section->offers = 0;
        while (name) {
            struct dw_waiter *const waiter = dw_cell(section->node, name);
            const struct dw_claimant *const claimant = dw_cell(section->node, waiter->claimant);

            name = waiter->next_offer;
            if (atomic_load_explicit(&claimant->missing, memory_order_relaxed))
                dw_line_move(section, section->claim->first + waiter->part_index, &waiter->entry,
                             DW_IDLE);
        }
    }
}

void dw_section_leave(struct dw_section *section)
{
    if (!section->inside)
        return;
    settle_offers(section);
    /* The first goes last, or the next claim on the same parts would wait for each in turn. */
    for (const struct dw_part *part = section->claim->last + 1; part-- > section->claim->first;)
        if (has_latch(section, part))
            dw_latch_drop(&dw_part_table(part)->latch);
    section->inside = false;
    /* A cell may have been freed by now. A needless wake-up does its next user no harm. */
    while (section->to_wake_count)
        dw_event_signal(&section->to_wake[--section->to_wake_count]->event);
}

struct dw_entry *dw_line_entry(const struct dw_section *section, const struct dw_part *part)
{
    const struct dw_claim *const claim = section->claim;

    /* A thread's entries never overlap each other, so at most one matches. */
    return dw_tree_find(
        dw_section_trees(section, part),
        &(struct dw_entry){.lo = claim->lo, .thread = claim->thread, .origin = claim->origin});
}

static void notify(const struct dw_section *section, const struct dw_entry *entry)
{
    const struct dowel_team *const team = section->claim->locks->team;
    const int peer = team->members[entry->origin].job_rank;

    if (entry->flags & DW_KEPT)
        dw_net_notify(team->net, peer);
    else
        dw_net_notify_topic(team->net, peer, entry->thread);
}

void dw_line_make_due(const struct dw_section *section, const struct dw_part *part,
                      struct dw_entry *turn)
{
    struct dw_range_table *const table = dw_part_table(part);

    if (turn->flags & DW_DUE)
        return;
    turn->flags |= DW_DUE;
    dw_waiter_of(turn)->next_due = table->due;
    table->due = dw_cell_number(section->node, turn);
    notify(section, turn);
}

#define FOR_EACH_WATCHER(entry, trees, range)                                           \
    for (struct dw_entry * (entry) = dw_tree_next_watcher(trees, range, NULL); (entry); \
         (entry) = dw_tree_next_watcher(trees, range, entry))

static void announce_grant(const struct dw_section *section, struct dw_trees trees,
                           struct dw_range granted)
{
    FOR_EACH_WATCHER (entry, trees, granted) {
        if (!(entry->flags & DW_WATCHES))
            continue;
        dw_tree_remove(trees, entry);
        entry->flags &= (uint8_t)~DW_WATCHES;
        dw_tree_insert(trees, entry);
        notify(section, entry);
    }
}

void dw_line_watch(const struct dw_section *section, const struct dw_part *part,
                   struct dw_entry *entry)
{
    dw_tree_remove(dw_section_trees(section, part), entry);
    entry->flags |= DW_WATCHES;
    dw_tree_insert(dw_section_trees(section, part), entry);
}

void dw_line_move(struct dw_section *section, const struct dw_part *part, struct dw_entry *entry,
                  enum dw_entry_state state)
{
    const struct dw_trees trees = dw_section_trees(section, part);
    const enum dw_entry_state was = entry->state;

    if (was == state)
        return;
    if (was >= DW_OFFERED && state >= DW_OFFERED) {
        dw_entry_set(entry, state);
    } else {
        dw_tree_remove(trees, entry);
        entry->flags &= (uint8_t)~DW_WATCHES;
        dw_entry_set(entry, state);
        if (state != DW_UNUSED)
            dw_tree_insert(trees, entry);
    }
    if (state == DW_OFFERED || state == DW_HELD)
        announce_grant(section, trees, dw_entry_range(entry));
    else if (was >= DW_OFFERED && state < DW_OFFERED)
        dw_line_offer(section, part, dw_entry_range(entry));
}

/* Unless the offer is provisional, its claimant may accept it and go on before this returns. */
static void make_offer(struct dw_section *section, const struct dw_part *part,
                       struct dw_entry *entry)
{
    struct dw_waiter *const waiter = dw_waiter_of(entry);

    dw_line_move(section, part, entry, DW_OFFERED);
    if (entry->flags & DW_KEPT) {
        dw_line_make_due(section, part, entry);
        return;
    }
    if (!waiter->claimant) {
        notify(section, entry);
        return;
    }

    struct dw_claimant *const claimant = dw_cell(section->node, waiter->claimant);

    if (atomic_fetch_sub_explicit(&claimant->missing, 1, memory_order_release) > 1) {
        waiter->next_offer = section->offers;
        waiter->part_index = (uint32_t)(part - section->claim->first);
        section->offers = dw_cell_number(section->node, waiter);
    } else if (section->to_wake_count < DW_COUNT(section->to_wake)) {
        section->to_wake[section->to_wake_count++] = claimant;
    } else {
        dw_event_signal(&claimant->event);
    }
}

void dw_line_offer(struct dw_section *section, const struct dw_part *part, struct dw_range freed)
{
    const struct dw_trees trees = dw_section_trees(section, part);

    for (uint64_t at = freed.lo; at < freed.hi && trees.table->waiting;) {
        struct dw_range gap;
        const struct dw_entry *const next = dw_tree_granted_after(trees, at, &gap.lo);

        gap.hi = next ? next->lo : UINT64_MAX;

        struct dw_entry *const oldest = at < gap.hi ? dw_tree_oldest_within(trees, gap) : NULL;

        if (oldest)
            make_offer(section, part, oldest);
        else
            at = next ? next->hi : UINT64_MAX;
    }
    /* A kept turn stands for many updates, of which some may be free even if it is not. */
    FOR_EACH_WATCHER (entry, trees, freed) {
        if (!(entry->flags & DW_KEPT))
            continue;

        const struct dw_entry *const blocker = dw_tree_granted_in(trees, dw_entry_range(entry));

        if (entry->flags & DW_DEATH_KNOWN || !blocker ||
            !dw_range_covers(dw_entry_range(blocker), dw_entry_range(entry)))
            dw_line_make_due(section, part, entry);
    }
}

uint64_t dw_line_ticket(const struct dw_section *section)
{
    return atomic_fetch_add_explicit(&section->node->control->tickets, 1, memory_order_relaxed) + 1;
}

/* An update that joined such a turn would overtake this view. */
static void close_kept_turns(struct dw_trees trees, struct dw_range view, bool may_be_granted)
{
    FOR_EACH_WATCHER (entry, trees, view)
        entry->flags |= DW_CLOSED;
    if (may_be_granted)
        DW_FOR_EACH_GRANTED (entry, trees, view)
            entry->flags |= DW_CLOSED;
}

/* Whether a claim counts against this process's limit. */
static bool is_own(const struct dw_section *section, const struct dw_entry *entry)
{
    return entry->origin == section->claim->locks->team->rank && !(entry->flags & DW_KEPT);
}

int dw_line_join(const struct dw_section *section, const struct dw_part *part, uint64_t ticket)
{
    const struct dw_claim *const claim = section->claim;
    const struct dw_trees trees = dw_section_trees(section, part);
    const struct dw_entry model = {.lo = claim->lo,
                                   .hi = claim->hi,
                                   .thread = claim->thread,
                                   .origin = claim->origin,
                                   .rank = (uint16_t)section->node->rank,
                                   .state = ticket ? DW_IDLE : DW_HELD,
                                   .flags = claim->is_view                        ? DW_VIEW
                                            : claim->thread >= DW_FIRST_KEPT_TURN ? DW_KEPT
                                                                                  : 0};
    struct dw_entry *entry = &trees.table->spare;

    if (ticket || entry->state != DW_UNUSED) {
        uint32_t name;
        const int err = dw_cell_alloc(section->cells, DW_ENTRY_CELL,
                                      claim->is_view && is_own(section, &model), &name);

        if (err)
            return err;
        entry = dw_cell(section->node, name);
        *dw_waiter_of(entry) = (struct dw_waiter){.ticket = ticket};
    }
    *entry = model;
    if (claim->is_view && claim->locks->team->net)
        close_kept_turns(trees, dw_section_range(section), ticket);
    dw_tree_insert(trees, entry);
    if (!ticket)
        announce_grant(section, trees, dw_section_range(section));
    return 0;
}

static void remove_entry(struct dw_section *section, const struct dw_part *part,
                         struct dw_entry *gone)
{
    const struct dw_trees trees = dw_section_trees(section, part);
    const uint32_t name = dw_tree_name(trees, gone);

    if (gone->flags & DW_DUE) {
        uint32_t *link = &trees.table->due;

        while (*link != name)
            link = &dw_waiter_of(dw_tree_entry(trees, *link))->next_due;
        *link = dw_waiter_of(gone)->next_due;
    }
    dw_line_move(section, part, gone, DW_UNUSED);
    if (name != DW_SPARE_ENTRY && gone->rank == section->node->rank)
        dw_cell_free(section->cells, DW_ENTRY_CELL, gone->flags & DW_VIEW && is_own(section, gone),
                     name);
}

void dw_line_withdraw(struct dw_section *section)
{
    DW_FOR_EACH_TABLE (part, section) {
        struct dw_entry *const entry = dw_line_entry(section, part);

        if (entry)
            remove_entry(section, part, entry);
    }
}

int dw_range_refuse_own(struct dw_range wanted, struct dw_range view)
{
    return dw_fail(-EDEADLK,
                   "%" PRIu64 " bytes at offset %" PRIu64 " overlap this thread's own read-write "
                   "view of %" PRIu64 " bytes at offset %" PRIu64 "; release that first",
                   wanted.hi - wanted.lo, wanted.lo, view.hi - view.lo, view.lo);
}

int dw_line_check_own(struct dw_section *section)
{
    const struct dw_range wanted = dw_section_range(section);

    DW_FOR_EACH_TABLE (part, section)
        DW_FOR_EACH_GRANTED (entry, dw_section_trees(section, part), wanted)
            if (entry->origin == section->claim->origin && entry->thread == section->claim->thread)
                return dw_range_refuse_own(wanted, dw_entry_range(entry));
    return 0;
}

/* The rank whose death has orphaned an entry, or -1. Another node's claim needs its owner too. */
static int dead_behind(const struct dw_section *section, const struct dw_part *part,
                       const struct dw_entry *entry)
{
    const struct dowel_team *const team = section->claim->locks->team;
    const struct dw_member *const origin = &team->members[entry->origin];
    /* In an attached memory, a rank of this node has the owner make its entries too. */
    const bool made_by_origin =
        origin->local_rank >= 0 && team->locals[origin->local_rank].node_rank == entry->rank;

    /* An owner looks only once when the network loses a rank, so that look must not be late. */
    if (made_by_origin && team->net && !dw_net_alive(team->net, origin->job_rank))
        return dw_node_alive(section->node, entry->rank) ? -1 : entry->origin;
    if (made_by_origin)
        return dw_node_found_dead(section->node, entry->rank) ? entry->origin : -1;
    if (!dw_net_alive(team->net, origin->job_rank))
        return entry->origin;
    if (entry->flags & DW_DISOWNED || dw_node_found_dead(section->node, entry->rank) ||
        dw_net_dead(team->net, section->node->job_ranks[entry->rank]))
        return part->rank;
    return -1;
}

/* Its state can be trusted from here on, since a dead rank accepts nothing. */
static struct dw_entry *dead_in_the_way(const struct dw_section *section,
                                        const struct dw_part *part, int *rank)
{
    const struct dw_range wanted = dw_section_range(section);

    DW_FOR_EACH_GRANTED (entry, dw_section_trees(section, part), wanted)
        if ((*rank = dead_behind(section, part, entry)) >= 0)
            return entry;
    return NULL;
}

/* A rank that died waiting has changed nothing, and is passed over. So is one that died with a
 * turn, whose stripe tells if it had begun. A view may be half written back, so its lock stands. */
int dw_line_remove_dead(struct dw_section *section)
{
    int rank;

    DW_FOR_EACH_TABLE (part, section) {
        for (struct dw_entry *entry; (entry = dead_in_the_way(section, part, &rank));) {
            if (entry->flags & DW_VIEW && entry->state >= DW_HELD)
                return dw_fail(-ECONNRESET,
                               "rank %d died holding the lock on %" PRIu64
                               " bytes at offset %" PRIu64,
                               rank, entry->hi - entry->lo, entry->lo);
            remove_entry(section, part, entry);
            settle_offers(section);
        }
    }
    return 0;
}
