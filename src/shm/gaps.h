/* The free ranges of a heap, merged. A call takes time in the logarithm of their number. Starts
 * zeroed, with none. */
#ifndef DW_SHM_GAPS_H
#define DW_SHM_GAPS_H

#include <stdbool.h>
#include <stddef.h>

#include "util/interval_tree.h"

/* Bytes of a rank's heap. Blocks are multiples of DW_LINE, and may be empty. */
struct dw_block {
    uint64_t at;
    uint64_t len;
};

struct dw_gaps {
    struct dw_interval_tree by_range;
    struct dw_interval_tree by_length;
    struct dw_gap *spares;
    size_t capacity; /* The gaps and the spares. */
};

/* Have room for so many gaps, since adding one cannot fail. Spares beyond that are freed. */
int dw_gaps_reserve(struct dw_gaps *gaps, size_t count);
void dw_gaps_destroy(struct dw_gaps *gaps);

/* The lowest gap of at least len bytes, which is not 0; or an empty block. */
struct dw_block dw_gaps_first_fit(const struct dw_gaps *gaps, uint64_t len);

/* The lowest gap that ends after `at`; or an empty block. */
struct dw_block dw_gaps_next(const struct dw_gaps *gaps, uint64_t at);

/* Take the first bytes of a gap. */
void dw_gaps_take(struct dw_gaps *gaps, struct dw_block taken);

/* Returns the gap that the freed bytes became part of. */
struct dw_block dw_gaps_add(struct dw_gaps *gaps, struct dw_block freed);

#endif
