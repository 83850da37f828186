#include "gmem/part/words.h"

#include "gmem/part/change.h"
#include "lock/guard.h"

enum { AHEAD = 16, WORDS_PER_GUARD = 512 };

DW_INLINE void prefetch(const struct dw_part *part, const struct dw_word_run *runs, size_t index,
                        size_t count)
{
    if (index < count)
        __builtin_prefetch(part->data + dw_word_at(&runs[index]), 1);
}

void dw_words_put(const struct dw_part *part, const struct dw_word_run *runs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        prefetch(part, runs, i + AHEAD, count);
        dw_release_fence();
        memcpy(part->data + dw_word_at(&runs[i]), &runs[i].data, 8);
    }
}

/* An atomic instruction waits for the misses before it, so each latch is taken only once. They are
 * only tried, and so need no order. */
static size_t add_some(const struct dw_node *node, const struct dw_part *part,
                       const struct dw_word_run *runs, size_t count, const struct dw_sum *sum)
{
    const bool real = sum->type == DOWEL_DOUBLE;
    const size_t size = dw_type_size(sum->type);
    const uint32_t action = dw_sum_action(sum);
    uint64_t held = 0;
    uint64_t quiet = 0; /* Held since the part had no view, and so good for all their chunks. */
    size_t free = 0;

    _Static_assert(DW_MAX_STRIPES <= 64, "a bit for each stripe");
    for (; free < count; free++) {
        const uint64_t at = dw_word_at(&runs[free]);
        const uint64_t bit = (uint64_t)1 << (at / DW_CHUNK & part->stripe_mask);

        if (quiet & bit)
            continue;

        struct dw_latch *const stripe = dw_part_stripe(part, at / DW_CHUNK);

        if (!(held & bit) && !dw_latch_try(node, stripe))
            break;
        held |= bit;
        if (dw_stripe_covers(stripe, part->start + at, size))
            continue;
        if (!dw_table_quiet(dw_part_table(part)))
            break;
        quiet |= bit;
    }
    for (size_t i = 0; i < free; i++) {
        void *const word = part->data + dw_word_at(&runs[i]);
        double term;

        prefetch(part, runs, i + AHEAD, count);
        memcpy(&term, &runs[i].data, sizeof(term));
        if (action)
            dw_change_apply(word, (struct dw_change){action, (uint32_t)size, sum->operands.expected,
                                                     dw_integer_load(&runs[i].data, size)});
        else if (real)
            *(double *)word += term;
        else
            *(uint64_t *)word += runs[i].data;
    }
    for (; held; held &= held - 1)
        dw_latch_drop(dw_part_stripe(part, (uint64_t)__builtin_ctzll(held)));
    return free;
}

size_t dw_words_add(const struct dw_node *node, const struct dw_part *part,
                    const struct dw_word_run *runs, size_t count, const struct dw_sum *sum)
{
    size_t done = 0;

    for (size_t added = 1; added && done < count; done += added)
        added = add_some(node, part, runs + done, dw_min(count - done, WORDS_PER_GUARD), sum);
    return done;
}
