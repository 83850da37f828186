/* Any shape, cut by owner and handed to its parts. */
#ifndef DW_GMEM_SPLIT_H
#define DW_GMEM_SPLIT_H

#include "gmem/counters.h"
#include "gmem/part/remote.h"

/* The calling thread is enrolled. Set the sum afterwards, for an accumulate. */
DW_INLINE void dw_transfer_begin(struct dw_transfer *t, struct dowel_gmem *gmem,
                                 enum dw_gmem_verb kind, bool blocking)
{
    /* In pieces, since a compiler clears anything longer with an instruction that is slow to start.
     */
    memset(t, 0, offsetof(struct dw_transfer, awaited));
    memset(&t->awaited, 0, offsetof(struct dw_request, backlog));
    memset(&t->adder, 0, offsetof(struct dw_adder, guard.view));
    t->adder.lo = t->adder.len = 0;
    t->gmem = t->adder.gmem = gmem;
    t->kind = kind;
    t->thread = dw_self->serial;
    t->stamp = (struct dw_stamp){t->thread, dw_self->signal_time};
    t->blocking = blocking;
    t->posts = blocking && kind != DW_GET;
}

/* A blocking put, or with a type an accumulate, that its part can do in a few instructions. Nothing
 * has been checked but the type. False changes nothing. */
DW_INLINE bool dw_write_quickly(struct dowel_gmem *gmem, int rank, uint64_t offset, const void *src,
                                uint64_t len, enum dowel_type type)
{
    const struct dw_part *const part = dw_part_of_any_kind(gmem, rank, &offset, len);
    struct dw_counters *const counters = part && src ? dw_counters_of(gmem) : NULL;

    if (!counters || !dw_ops_of(gmem, part)->write_quickly ||
        (type && (offset - part->start) & (dw_type_align(type) - 1)) ||
        !dw_ops_of(gmem, part)->write_quickly(gmem, part, offset, src, len, type))
        return false;
    dw_count_transfer(counters, type ? DW_ACCUMULATES : DW_PUTS, len);
    return true;
}

/* For a word that the inline path has turned down. */
DW_INLINE int dw_write_word(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                            enum dowel_type type, dw_word_fn *otherwise)
{
    if (!gmem || offset >= gmem->total || (!type && dw_unlikely(gmem->imported)))
        return otherwise(gmem, offset, src, type);

    const struct dw_part *const part = dw_entry_guess(gmem, offset);
    const uint64_t at = offset - part->start;

    if (at >= dw_round_down(part->size, 8) || at % 8 || part->peer < 0)
        return otherwise(gmem, offset, src, type);
    return dw_pack_write_word(gmem, offset, src, part, type, otherwise);
}

/* The shape has been checked. */
int dw_transfer_shape(struct dw_transfer *t, const struct dw_shape *given);

/* One valid run, which may span parts. */
int dw_transfer_run(struct dw_transfer *t, uint64_t offset, char *buf, uint64_t len);

/* End the call, whose result so far is err. request may be NULL. */
int dw_transfer_end(struct dw_transfer *t, int err, struct dowel_request *request);

/* All three, for a blocking get or put of a valid range. thread is as in struct dw_transfer. */
int dw_transfer_range(struct dowel_gmem *gmem, enum dw_gmem_verb kind, uint64_t thread,
                      uint64_t offset, char *buf, uint64_t len);

/* overlap.c. Whether the order in which a checked get's runs land may matter. */
bool dw_get_needs_order(const struct dowel_gmem *gmem, const struct dw_shape *shape);

/* Whether a share was opened in its owner's process, and a checked shape's buffers may lie in the
 * bytes that it names. */
bool dw_shape_aliases_share(const struct dowel_gmem *gmem, const struct dw_shape *shape);

#endif
