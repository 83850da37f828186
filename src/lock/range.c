/* Claims whose parts are all on this node. One that must wait gets in line in each of its tables,
 * and is woken when it has had an offer from all that it waited for. It then looks at them all at
 * once. It accepts if nothing is in its way anywhere, and otherwise hands its offers on, keeping
 * its place in each line. */
#include "lock/line.h"
#include "util/error.h"
#include "util/thread.h"

/* Handing a lock over moves several cache lines, and takes as long as dozens of uncontended uses.
 * So a view that would be first in line stays away this long, a few times, before it joins. */
#define BACKOFF_NS 400

enum { BACKOFFS = 4 };

static bool in_the_way(const struct dw_section *section, const struct dw_part *part)
{
    const struct dw_entry *const entry =
        dw_tree_granted_in(dw_section_trees(section, part), dw_section_range(section));

    /* If it is the claim's own offer, no other entry has any of its bytes. */
    return entry &&
           (entry->origin != section->claim->origin || entry->thread != section->claim->thread);
}

static bool is_free(const struct dw_section *section)
{
    DW_FOR_EACH_TABLE (part, section)
        if (in_the_way(section, part))
            return false;
    return true;
}

static int join(struct dw_section *section, uint64_t ticket)
{
    DW_FOR_EACH_TABLE (part, section) {
        const int err = dw_line_join(section, part, ticket);

        if (err) {
            dw_line_withdraw(section);
            return err;
        }
    }
    return 0;
}

/* An idle entry gets no offers, or two claims stuck elsewhere would pass one back and forth. */
static void stand_back(struct dw_section *section, uint32_t cell)
{
    struct dw_claimant *const claimant = dw_cell(section->node, cell);
    uint32_t missing = 0;

    DW_FOR_EACH_TABLE (part, section) {
        struct dw_entry *const entry = dw_line_entry(section, part);
        const bool waits = in_the_way(section, part);

        missing += waits;
        dw_waiter_of(entry)->claimant = cell;
        dw_line_move(section, part, entry, waits ? DW_WAITING : DW_IDLE);
    }
    atomic_store_explicit(&claimant->missing, missing, memory_order_relaxed);
}

static bool has_all_offers(const struct dw_claimant *claimant)
{
    return !atomic_load_explicit(&claimant->missing, memory_order_acquire);
}

/* One table at a time, so that many sleepers who look for deaths hold up nobody. */
static int look_for_deaths(const struct dw_claim *claim)
{
    struct dw_claim share = *claim;
    int err = 0;

    for (share.first = claim->first; !err && share.first <= claim->last; share.first++) {
        share.last = share.first;
        if (share.first->size)
            err = dw_range_check_alive(&share);
    }
    return err;
}

static int await_offers(const struct dw_claim *claim, struct dw_claimant *claimant,
                        struct dw_spin *spin)
{
    const struct dowel_team *const team = claim->locks->team;
    uint64_t next_look = 0;
    int err = 0;

    while (!has_all_offers(claimant) && dw_spin(spin))
        continue;
    while (!err && !has_all_offers(claimant)) {
        const uint32_t key = dw_event_prepare(&claimant->event);

        if (!next_look)
            next_look = dw_now() + DW_NAP;
        if (has_all_offers(claimant))
            break;
        if (dw_team_sleep(team, &claimant->event.count, key) && has_all_offers(claimant))
            dw_wakeup_overdue(&claimant->event.count, key);
        /* An idle hook makes the sleeps short. */
        if (!has_all_offers(claimant) && dw_now() >= next_look) {
            err = look_for_deaths(claim);
            next_look = 0;
        }
    }
    return err;
}

static bool any_found_dead(const struct dw_section *section)
{
    return atomic_load_explicit(&section->node->control->dead, memory_order_relaxed);
}

/* Called inside the tables, in line. Fails inside them too. */
static int wait_in_line(struct dw_section *section, uint32_t claimant)
{
    const struct dw_claim *const claim = section->claim;
    struct dw_spin spin = {.crowded = section->node->crowded};
    struct dw_entry *const only =
        claim->first == claim->last ? dw_line_entry(section, claim->first) : NULL;

    claim->locks->waits++;
    do {
        stand_back(section, claimant);
        dw_section_leave(section);

        int err = await_offers(claim, dw_cell(section->node, claimant), &spin);

        /* An offer of the whole claim needs no second look, which would delay the next in line. */
        if (!err && only) {
            dw_entry_set(only, DW_HELD);
            return 0;
        }

        const int late = dw_section_enter(section, claim);

        if (err || (err = late) ||
            (any_found_dead(section) && (err = dw_line_remove_dead(section))))
            return err;
    } while (!is_free(section));
    DW_FOR_EACH_TABLE (part, section)
        dw_line_move(section, part, dw_line_entry(section, part), DW_HELD);
    return 0;
}

static int join_and_wait(struct dw_section *section)
{
    uint32_t claimant;
    int err = dw_cell_alloc(section->cells, DW_CLAIMANT_CELL, false, &claimant);

    if (err)
        return err;
    err = join(section, dw_line_ticket(section));
    if (!err && (err = wait_in_line(section, claimant)))
        dw_line_withdraw(section);
    /* A table that a dead rank holds still names the cell, but nobody will read it. */
    dw_cell_free(section->cells, DW_CLAIMANT_CELL, false, claimant);
    return err;
}

static bool should_back_off(const struct dw_section *section)
{
    const struct dw_claim *const claim = section->claim;

    return claim->is_view && claim->first == claim->last && !section->node->crowded &&
           !dw_part_table(claim->first)->waiting;
}

/* Called inside the tables, and fails inside them. */
static int acquire(struct dw_section *section)
{
    const struct dw_claim *const claim = section->claim;
    const struct dw_range wanted = dw_section_range(section);
    bool any = false;

    DW_FOR_EACH_TABLE (part, section)
        any = any || dw_tree_granted_in(dw_section_trees(section, part), wanted);
    if (!any)
        return join(section, 0);

    int err = dw_line_check_own(section);

    /* A dead rank's offer would else stay in the way of impatient claims for good. */
    if (!err && (claim->impatient || any_found_dead(section)))
        err = dw_line_remove_dead(section);
    for (int tries = 0; !err && !is_free(section); tries++) {
        if (claim->impatient)
            return -EAGAIN;
        if (tries == BACKOFFS || !should_back_off(section))
            return join_and_wait(section);
        dw_section_leave(section);
        for (const uint64_t until = dw_now() + BACKOFF_NS; dw_now() < until;)
            dw_pause();
        err = dw_section_enter(section, claim);
    }
    return err ? err : join(section, 0);
}

static int inside_tables(const struct dw_claim *claim, int (*action)(struct dw_section *section))
{
    struct dw_section section;
    int err = dw_section_enter(&section, claim);

    if (!err)
        err = action(&section);
    dw_section_leave(&section);
    return err;
}

struct dw_claim dw_claim_turn(struct dw_locks *locks, const struct dw_part *part, uint64_t offset,
                              uint64_t len)
{
    return (struct dw_claim){.locks = locks,
                             .first = part,
                             .last = part,
                             .lo = offset,
                             .hi = offset + len,
                             .thread = dw_self->serial,
                             .origin = locks->team->rank};
}

int dw_range_acquire(const struct dw_claim *claim)
{
    return inside_tables(claim, acquire);
}

int dw_range_release(const struct dw_claim *claim)
{
    struct dw_section section;
    const int err = dw_section_enter(&section, claim);

    dw_line_withdraw(&section);
    dw_section_leave(&section);
    return err;
}

static int find_view(const struct dw_section *section, struct dw_range *found)
{
    const struct dw_trees trees = dw_section_trees(section, section->claim->first);
    const struct dw_range wanted = dw_section_range(section);
    const struct dw_entry *const next = dw_tree_granted_after(trees, wanted.lo, &found->lo);

    found->hi = next ? next->lo : UINT64_MAX;
    if (found->hi >= wanted.hi)
        return 0;
    DW_FOR_EACH_GRANTED (entry, trees, wanted) {
        if (entry->flags & DW_VIEW) {
            *found = dw_entry_range(entry);
            return -EAGAIN;
        }
    }
    found->hi = wanted.hi;
    return 0;
}

int dw_range_check_free(const struct dw_claim *turn, struct dw_range *found)
{
    struct dw_section section;
    int err = dw_section_enter(&section, turn);

    if (!err)
        err = find_view(&section, found);
    dw_section_leave(&section);
    return err;
}

int dw_range_check_own(const struct dw_claim *turn)
{
    return inside_tables(turn, dw_line_check_own);
}

int dw_range_check_alive(const struct dw_claim *turn)
{
    return inside_tables(turn, dw_line_remove_dead);
}
