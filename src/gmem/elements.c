#include "gmem/elements.h"

#include <inttypes.h>

#include "gmem/part/part.h"
#include "util/error.h"

int dw_elements_check(struct dowel_gmem *gmem, uint64_t offset, uint64_t len, enum dowel_type type)
{
    const size_t size = dw_type_size(type);
    const size_t align = dw_type_align(type);
    const uint64_t end = offset + len;
    int result = 0;

    if (len & (size - 1))
        return dw_fail(-EINVAL,
                       "%" PRIu64 " bytes at offset %" PRIu64 " are not whole elements of "
                       "%zu bytes",
                       len, offset, size);

    for (uint64_t at = offset, piece; at < end; at += piece) {
        const struct dw_part *const part = dw_part_at(gmem, at);

        piece = dw_min(end - at, dw_part_left(part, at));
        if (dw_part_misalignment(gmem, part) & (align - 1))
            return dw_fail(-EINVAL,
                           "offset %" PRIu64 " is in rank %d's part, whose address is no multiple "
                           "of %zu, as these elements need; attach it from one that is",
                           at, part->rank, align);
        if ((at - part->start) & (align - 1))
            return dw_fail(-EINVAL,
                           "offset %" PRIu64 " is %" PRIu64 " bytes into rank %d's part, "
                           "and elements must be aligned to %zu from there",
                           at, at - part->start, part->rank, align);
        if (piece & (size - 1))
            return dw_fail(-EINVAL,
                           "the %zu-byte element at offset %" PRIu64 " straddles the end "
                           "of rank %d's part, at %" PRIu64,
                           size, at + dw_round_down(piece, size), part->rank, at + piece);

        const int views =
            dw_ops_of(gmem, part)->check_views(gmem, part, (struct dw_range){at, at + piece});

        if (views < 0)
            return views;
        result |= views;
    }
    return result;
}
