/* What a claim does inside its tables, whether it sleeps on a cell (range.c) or is notified
 * (steps.c). */
#ifndef DW_LOCK_LINE_H
#define DW_LOCK_LINE_H

#include "lock/range.h"
#include "lock/tree.h"

/* A cell on which a claim's thread sleeps. */
struct dw_claimant {
    struct dw_event_count event;
    /* The tables in which the claim is DW_WAITING. An offer lowers it with release, and the thread
     * reads it with acquire, which hands over the bytes. */
    _Atomic uint32_t missing;
};

/* A critical section over a claim's tables, from taking their latches to dropping them. */
struct dw_section {
    const struct dw_claim *claim;
    const struct dw_node *node;
    struct dw_cells *cells;
    bool inside;
    bool failed;     /* To take some latch. */
    uint32_t offers; /* A list of those that are provisional. */
    /* Those to wake once the latches are dropped, since they need the latches first of all. */
    struct dw_claimant *to_wake[8];
    size_t to_wake_count;
};

static inline struct dw_trees dw_section_trees(const struct dw_section *section,
                                               const struct dw_part *part)
{
    return (struct dw_trees){section->node, dw_part_table(part)};
}

static inline struct dw_range dw_section_range(const struct dw_section *section)
{
    return (struct dw_range){section->claim->lo, section->claim->hi};
}

/* Takes every latch that it can, even if it fails: the claim must still leave those tables. */
int dw_section_enter(struct dw_section *section, const struct dw_claim *claim);
/* Does nothing a second time. */
void dw_section_leave(struct dw_section *section);

/* The claim's next part, from NULL, whose latch this rank has. A dead rank holds the others. */
const struct dw_part *dw_section_next(const struct dw_section *section, const struct dw_part *part);

#define DW_FOR_EACH_TABLE(part, section)                                        \
    for (const struct dw_part *(part) = dw_section_next(section, NULL); (part); \
         (part) = dw_section_next(section, part))

/* The claim's entry, or NULL. */
struct dw_entry *dw_line_entry(const struct dw_section *section, const struct dw_part *part);

/* The next place in the order of all claims on this node. */
uint64_t dw_line_ticket(const struct dw_section *section);

/* Give the claim an entry. With no ticket it is DW_HELD, for good; otherwise it is DW_IDLE. */
int dw_line_join(const struct dw_section *section, const struct dw_part *part, uint64_t ticket);

/* Change an entry's state. A grant that it gives up goes to those who wait. */
void dw_line_move(struct dw_section *section, const struct dw_part *part, struct dw_entry *entry,
                  enum dw_entry_state state);

/* Have a waiting view's thread notified of the next grant on its bytes. */
void dw_line_watch(const struct dw_section *section, const struct dw_part *part,
                   struct dw_entry *entry);

/* Offer bytes that have come free to those whom they unblock. */
void dw_line_offer(struct dw_section *section, const struct dw_part *part, struct dw_range freed);

/* Put a kept turn in its table's list of those to review, and tell its owner. */
void dw_line_make_due(const struct dw_section *section, const struct dw_part *part,
                      struct dw_entry *turn);

/* Take the claim out of its tables. */
void dw_line_withdraw(struct dw_section *section);

/* -EDEADLK if a view of the claim's thread is in its way. */
int dw_line_check_own(struct dw_section *section);

/* Pass over dead ranks that are in the claim's way; or -ECONNRESET, if one held a view. */
int dw_line_remove_dead(struct dw_section *section);

#endif
