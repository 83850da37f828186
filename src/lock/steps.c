/* Claims that take one step at a time in one part, and are notified in place of being woken: views
 * across nodes, and the turns of the updates that an owner keeps. */
#include "lock/line.h"
#include "util/error.h"

/* The spare entry is never one of these, and has no room to wait. */
static struct dw_entry *entry_of(const struct dw_section *section)
{
    struct dw_entry *const entry = dw_line_entry(section, section->claim->first);

    return entry == &dw_part_table(section->claim->first)->spare ? NULL : entry;
}

static bool reaches_beyond(const struct dw_part *part, const struct dw_entry *entry)
{
    return !dw_range_covers(dw_part_range(part), dw_entry_range(entry));
}

static enum dw_lock_state state_of(const struct dw_section *section, const struct dw_entry *own)
{
    const struct dw_part *const part = section->claim->first;
    const struct dw_range wanted = dw_entry_range(own);
    enum dw_lock_state worst = DW_GRANTED;

    if (own->state >= DW_OFFERED)
        return DW_GRANTED;
    DW_FOR_EACH_GRANTED (entry, dw_section_trees(section, part), wanted) {
        const uint8_t state = entry->state;

        if (state == DW_OFFERED && reaches_beyond(part, entry))
            worst = DW_BEHIND_TENTATIVE;
        else if (state != DW_LEAVING)
            return DW_BEHIND_FIRM;
        else if (worst == DW_GRANTED)
            worst = DW_BEHIND_LEAVING;
    }
    return worst;
}

static int query(struct dw_section *section, unsigned how)
{
    const struct dw_part *const part = section->claim->first;
    struct dw_entry *const entry = entry_of(section);

    if (!entry)
        return dw_fail(-ECONNRESET, "this rank was taken for dead, and lost its place in line");
    if (how & DW_QUERY_IDLES) {
        dw_line_move(section, part, entry, DW_IDLE);
        return DW_BEHIND_FIRM;
    }
    if (entry->flags & DW_KEPT && dw_net_any_dead(section->claim->locks->team->net))
        entry->flags |= DW_DEATH_KNOWN;

    const int err = entry->state < DW_OFFERED ? dw_line_remove_dead(section) : 0;

    if (err) {
        dw_line_withdraw(section);
        return err;
    }

    const enum dw_lock_state state = state_of(section, entry);

    dw_line_move(section, part, entry,
                 state != DW_GRANTED           ? DW_WAITING
                 : reaches_beyond(part, entry) ? DW_OFFERED
                                               : DW_HELD);
    if (how & DW_QUERY_WATCHES && state != DW_GRANTED && state != DW_BEHIND_FIRM)
        dw_line_watch(section, part, entry);
    return (int)state;
}

static int join(struct dw_section *section)
{
    const struct dw_claim *const claim = section->claim;
    int err = dw_line_check_own(section);

    /* No thread asks while it waits, but a peer's message might say so. */
    if (!err && dw_line_entry(section, claim->first))
        err = dw_range_refuse_own(dw_section_range(section), dw_section_range(section));
    if (!err)
        err = dw_line_join(section, claim->first, dw_line_ticket(section));
    /* The view may have gone before the turn was there to hear of it. */
    if (!err && !claim->is_view)
        dw_line_make_due(section, claim->first, dw_line_entry(section, claim->first));
    return err;
}

int dw_range_query(const struct dw_claim *claim, unsigned how)
{
    struct dw_section section;
    int result = dw_section_enter(&section, claim);

    if (!result && how & DW_QUERY_JOINS)
        result = join(&section);
    if (!result)
        result = query(&section, how);
    dw_section_leave(&section);
    return result;
}

int dw_range_change(const struct dw_claim *claim, enum dw_entry_state state)
{
    struct dw_section section;
    int err = dw_section_enter(&section, claim);
    struct dw_entry *const entry = err ? NULL : entry_of(&section);

    if (entry && entry->hi == claim->hi && (state == DW_IDLE || entry->state >= DW_OFFERED))
        dw_line_move(&section, claim->first, entry, state);
    else if (!err)
        err = dw_fail(-ECONNRESET, "this rank was taken for dead, and lost its lock");
    dw_section_leave(&section);
    return err;
}

int dw_range_next_due(struct dw_locks *locks, const struct dw_part *part, uint64_t *number)
{
    const struct dw_claim whole = {.locks = locks, .first = part, .last = part};
    struct dw_range_table *const table = dw_part_table(part);
    struct dw_section section;
    const int err = dw_section_enter(&section, &whole);

    *number = 0;
    if (!err && table->due) {
        struct dw_waiter *const turn = dw_cell(section.node, table->due);

        table->due = turn->next_due;
        turn->entry.flags &= (uint8_t)~DW_DUE;
        *number = turn->entry.thread;
    }
    dw_section_leave(&section);
    return err;
}

bool dw_range_is_last(const struct dw_claim *turn)
{
    struct dw_section section;
    const struct dw_entry *const entry =
        dw_section_enter(&section, turn) ? NULL : entry_of(&section);
    const bool is_last = entry && !(entry->flags & DW_CLOSED);

    dw_section_leave(&section);
    return is_last;
}

void dw_range_narrow(struct dw_claim *turn, struct dw_range range)
{
    struct dw_section section;
    struct dw_entry *const entry = dw_section_enter(&section, turn) ? NULL : entry_of(&section);

    if (entry) {
        const struct dw_trees trees = dw_section_trees(&section, turn->first);

        dw_tree_remove(trees, entry);
        entry->lo = range.lo;
        entry->hi = range.hi;
        dw_tree_insert(trees, entry);
        /* It may have been offered meanwhile, and have kept others from the rest. */
        dw_line_offer(&section, turn->first, dw_section_range(&section));
        turn->lo = range.lo;
        turn->hi = range.hi;
    }
    dw_section_leave(&section);
}

static bool is_from_afar(const struct dw_entry *entry, const void *team)
{
    return ((const struct dowel_team *)team)->members[entry->origin].local_rank < 0;
}

void dw_range_disown(struct dw_locks *locks, const struct dw_part *part)
{
    const struct dw_claim whole = {.locks = locks, .first = part, .last = part};
    struct dw_section section;

    if (!dw_section_enter(&section, &whole) && part->size)
        dw_tree_flag_all(dw_section_trees(&section, part), DW_DISOWNED, is_from_afar, locks->team);
    dw_section_leave(&section);
}
