/* An owner's loops for scattered words in a mapped part, whose cost is its cache and TLB misses. */
#ifndef DW_GMEM_PART_WORDS_H
#define DW_GMEM_PART_WORDS_H

#include "gmem/part/runs.h"

void dw_words_put(const struct dw_part *part, const struct dw_word_run *runs, size_t count);

/* Add doubles or 64-bit integers, unscaled, or apply atomics. Returns how many it has, before it
 * met a view or a latch. */
size_t dw_words_add(const struct dw_node *node, const struct dw_part *part,
                    const struct dw_word_run *runs, size_t count, const struct dw_sum *sum);

#endif
