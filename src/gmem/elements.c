#include "gmem/elements.h"

#include <inttypes.h>

#include "base/error.h"
#include "gmem/remote_lock.h"

int dw_elements_check(const struct dowel_gmem *gmem, uint64_t offset, uint64_t len,
                      enum dowel_type type)
{
    const size_t size = dw_type_size(type);
    const size_t align = dw_type_align(type);
    const uint64_t end = offset + len;

    if (len & (size - 1))
        return dw_fail(-EINVAL,
                       "%" PRIu64 " bytes at offset %" PRIu64 " are not whole elements of "
                       "%zu bytes",
                       len, offset, size);

    for (uint64_t at = offset, piece; at < end; at += piece) {
        const struct dw_part *const part = dw_part_at(gmem, at);

        piece = dw_min(end - at, dw_part_left(part, at));
        if ((at - part->start) & (align - 1))
            return dw_fail(-EINVAL,
                           "offset %" PRIu64 " is %" PRIu64 " bytes into rank %d's part, "
                           "and elements must be aligned to %zu from there",
                           at, at - part->start, dw_part_rank(gmem, part), align);
        if (piece & (size - 1))
            return dw_fail(-EINVAL,
                           "the %zu-byte element at offset %" PRIu64 " straddles the end "
                           "of rank %d's part, at %" PRIu64,
                           size, at + dw_round_down(piece, size), dw_part_rank(gmem, part),
                           at + piece);
        if (part->data && dw_table_quiet(dw_part_table(part)))
            continue;

        const struct dw_claim turn = dw_claim_turn(gmem, part, at, piece);
        const int err =
            part->data ? dw_range_check_own(&turn) : dw_remote_check_own(gmem, at, piece);

        if (err)
            return err;
    }
    return 0;
}
