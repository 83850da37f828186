/* Broadcast and allgather. */
#include "base/error.h"
#include "team/levels.h"

/* The root runs ahead by up to all of its buffers, so its copying overlaps the others'. */
int dw_broadcast_here(struct dowel_team *team, char *buf, size_t len, int root)
{
    int err = 0;

    for (size_t done = 0; !err && done < len && team->nseats > 1; done += DW_FRAGMENT) {
        const size_t n = dw_min(len - done, DW_FRAGMENT);
        struct dw_step step;

        err = dw_step_begin(team, &step);
        if (err)
            break;

        char *const payload = dw_payload(team, &step, root, n);

        if (team->seat == root) {
            dw_payload_fill(team, payload, buf + done, n);
            dw_step_post(team, &step);
        } else if (!(err = dw_step_hear(team, &step, root))) {
            dw_copy(team->kernels, buf + done, payload, n);
        }
        dw_step_finish(team, &step, !err && team->nseats == 2 && team->seat != root);
    }
    return err;
}

int dw_broadcast(struct dowel_team *team, char *buf, size_t len, int root)
{
    return dw_unlikely(team->levels) ? dw_broadcast_across(team, buf, len, root)
                                     : dw_broadcast_here(team, buf, len, root);
}

int dowel_broadcast(struct dowel_team *team, void *buf, size_t len, int root)
{
    int err = dw_team_check_root(team, root);

    if (dw_unlikely(!err && len && !buf))
        err = dw_fail_null("buf");
    if (dw_unlikely(!err && len > PTRDIFF_MAX))
        err = dw_fail(-ERANGE, "%zu bytes are more than any buffer holds", len);
    err = dw_call_begin(team, err, DW_CALL_BROADCAST | (uint64_t)(uint32_t)root << 32, len);
    if (!err)
        err = dw_broadcast(team, buf, len, root);
    return dw_report(__func__, err ? err : dw_team_look_around(team));
}

static int gather_fragment(struct dowel_team *team, const char *in, char *out, size_t len,
                           size_t stride)
{
    char *const own = out + (size_t)team->rank * stride;
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;
    dw_payload_fill(team, dw_payload(team, &step, team->seat, len), in, len);
    dw_step_post(team, &step);
    /* While the bytes are in the cache, and the post is on its way. */
    if (own != in)
        dw_copy(team->kernels, own, in, len);
    /* Each rank begins at a different place, so they do not all pull on one cache. */
    for (int turn = 1; !err && turn < team->nseats; turn++) {
        const int seat = (team->seat + turn) % team->nseats;

        err = dw_step_hear(team, &step, seat);
        if (!err)
            dw_copy(team->kernels, out + (size_t)team->seats[seat].rank * stride,
                    dw_payload(team, &step, seat, len), len);
    }
    dw_step_finish(team, &step, !err);
    return err;
}

int dw_allgather(struct dowel_team *team, const void *in, void *out, size_t len, size_t stride)
{
    char *const own = (char *)out + (size_t)team->rank * stride;
    int err = 0;

    if (team->nseats > 1) {
        for (size_t done = 0; !err && done < len; done += DW_FRAGMENT)
            err = gather_fragment(team, (const char *)in + done, (char *)out + done,
                                  dw_min(len - done, DW_FRAGMENT), stride);
    } else if (own != in) {
        dw_copy(team->kernels, own, in, len);
    }
    return err || !team->levels ? err : dw_allgather_across(team, out, len, stride);
}

static int check_gather(const struct dowel_team *team, const void *in, const void *out, size_t len)
{
    if (!team || !len)
        return 0;
    if (!in || !out)
        return dw_fail_null(in ? "out" : "in");
    if (len > PTRDIFF_MAX / (size_t)team->size)
        return dw_fail(-ERANGE, "%d times %zu bytes are more than any buffer holds", team->size,
                       len);

    const uintptr_t offset = (uintptr_t)in - (uintptr_t)out;

    if (offset != (size_t)team->rank * len && (offset < (size_t)team->size * len || -offset < len))
        return dw_fail(-EINVAL, "in at %p overlaps out at %p, and is not this rank's place in it",
                       in, out);
    return 0;
}

int dowel_allgather(struct dowel_team *team, const void *in, void *out, size_t len)
{
    const int err = dw_call_begin(team, check_gather(team, in, out, len), DW_CALL_ALLGATHER, len);

    return dw_report(__func__, err || !len ? err : dw_allgather(team, in, out, len, len));
}
