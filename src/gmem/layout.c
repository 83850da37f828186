/* Offsets, sizes and owners. */
#include <inttypes.h>

#include "gmem/part/bytes.h"
#include "util/error.h"

const struct dw_part *dw_part_search(const struct dowel_gmem *gmem, uint64_t offset)
{
    const struct dw_part *part = gmem->locks.parts.by_rank;
    const struct dw_part *const guess = dw_entry_guess(gmem, offset);

    /* The guess among this node's parts fails if they are spaced unevenly. */
    if (offset - guess->start < guess->size)
        return dw_part_follow(&gmem->locks.parts, guess);
    /* The last part that starts at or before offset, which skips the empty ones. */
    for (size_t count = (size_t)gmem->team->size; count > 1; count -= count / 2)
        part += part[count / 2].start <= offset ? count / 2 : 0;
    return dw_part_follow(&gmem->locks.parts, part);
}

bool dw_gmem_aliases(const struct dowel_gmem *gmem, uint64_t offset, const void *buf, uint64_t len)
{
    for (uint64_t done = 0, piece; done < len; done += piece) {
        const struct dw_part *const part = dw_part_at(gmem, offset + done);

        piece = dw_min(len - done, dw_part_left(part, offset + done));
        if (!part->data)
            continue;

        const uintptr_t address = (uintptr_t)dw_part_bytes(gmem, part, offset + done);

        if (address - (uintptr_t)buf < len || (uintptr_t)buf - address < piece)
            return true;
    }
    return false;
}

static int check_rank(const struct dowel_gmem *gmem, int rank, int beyond)
{
    if (!gmem)
        return dw_fail_null("gmem");
    if (rank < 0 || rank >= gmem->team->size + beyond)
        return dw_fail(-EINVAL, "there is no rank %d in a team of %d", rank, gmem->team->size);
    return 0;
}

int dw_window_open(const struct dowel_gmem *gmem, int rank, struct dw_window *window)
{
    if (gmem && rank == DOWEL_GLOBAL) {
        *window = (struct dw_window){0, gmem->total, rank};
        return 0;
    }

    const int err = check_rank(gmem, rank, 0);

    if (!err)
        *window = (struct dw_window){gmem->locks.parts.by_rank[rank].start,
                                     gmem->locks.parts.by_rank[rank].size, rank};
    return err;
}

void dw_window_explain(const struct dw_window *window, uint64_t offset, uint64_t len)
{
    if (window->rank == DOWEL_GLOBAL)
        dw_explain("%" PRIu64 " bytes at offset %" PRIu64 " pass the end of the global memory, "
                   "which has %" PRIu64 " bytes",
                   len, offset, window->size);
    else
        dw_explain("%" PRIu64 " bytes at offset %" PRIu64 " pass the end of rank %d's part, which "
                   "has %" PRIu64 " bytes",
                   len, offset, window->rank, window->size);
}

void *dowel_gmem_local(struct dowel_gmem *gmem)
{
    const struct dw_part *const part = gmem ? dw_own_part(gmem) : NULL;

    if (!part)
        dw_report(__func__, dw_fail_null("gmem"));
    return part && part->size ? dw_part_bytes(gmem, part, part->start) : NULL;
}

uint64_t dowel_gmem_offset(const struct dowel_gmem *gmem, int rank)
{
    return dw_report(__func__, check_rank(gmem, rank, 1)) ? UINT64_MAX
                                                          : gmem->locks.parts.by_rank[rank].start;
}

uint64_t dowel_gmem_size(const struct dowel_gmem *gmem, int rank)
{
    return dw_report(__func__, check_rank(gmem, rank, 0)) ? UINT64_MAX
                                                          : gmem->locks.parts.by_rank[rank].size;
}

int dowel_gmem_owner(const struct dowel_gmem *gmem, uint64_t offset)
{
    struct dw_window window;
    int err = dw_window_open(gmem, DOWEL_GLOBAL, &window);

    if (!err)
        err = dw_window_check(&window, offset, 1);
    return err ? dw_report(__func__, err) : dw_part_at(gmem, offset)->rank;
}
