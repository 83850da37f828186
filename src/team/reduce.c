/* Reductions, and the barrier, which reduces the ranks' errors. Whatever the method, each element
 * of the result is computed in one order, so all ranks get the same bits. */
#include <stdio.h>

#include "base/error.h"
#include "team/levels.h"

static bool gets_result(const struct dowel_team *team, const struct dw_reduction *how)
{
    return how->root == DW_EVERY_RANK || how->root == team->seat;
}

DW_INLINE int hear_all(const struct dowel_team *team, const struct dw_step *step)
{
    int err = 0;

    for (int seat = 0; !err && seat < team->nseats; seat++)
        if (seat != team->seat)
            err = dw_step_hear(team, step, seat);
    return err;
}

/* Combine, in rank order, n bytes from `at` on of each rank's payload of len bytes. */
DW_INLINE void combine_all(const struct dowel_team *team, const struct dw_reduction *how,
                           const struct dw_step *step, size_t len, size_t at, size_t n,
                           const char *own, char *out)
{
    const char *sum = team->seat == 0 ? own : dw_payload(team, step, 0, len) + at;

    for (int seat = 1; seat < team->nseats; seat++) {
        how->combine(out, sum, seat == team->seat ? own : dw_payload(team, step, seat, len) + at,
                     n);
        sum = out;
    }
}

/* Two ranks swap a word through one cache line. The later one gets the other's word with the same
 * transfer that lets it write its own, where two buffers would take one transfer each. */
DW_INLINE int swap_words(struct dowel_team *team, uint64_t mine, uint64_t *theirs)
{
    enum { EAGER_LOOKS = 32 };
    const uint32_t number = ++team->exchanges;
    const uint64_t goal = (uint64_t)number << 32;
    const uint64_t mark = goal | (uint32_t)team->history;
    struct dw_note *const own = &team->seats[0].desk->notes[team->seat][number % 2];
    const struct dw_note *const other = &team->seats[0].desk->notes[!team->seat][number % 2];
    int looks = team->job->node.crowded ? 1 : EAGER_LOOKS;

    own->word = mine;
    dw_announce(team, &own->mark, mark);
    /* Asking to own the line leaves this rank ready to write in the next exchange. */
    for (; looks && !dw_reached(&other->mark, goal); looks--) {
        dw_pause();
        dw_prefetch_owned(other);
    }

    const int err = looks ? 0 : dw_team_await(team, !team->seat, &other->mark, goal, team->calls);

    if (dw_unlikely(err || atomic_load_explicit(&other->mark, memory_order_relaxed) != mark))
        return err ? err : dw_team_break(team, DW_MISMATCH);
    *theirs = other->word;
    team->settled = team->steps;
    return 0;
}

DW_INLINE int reduce_in_pair(struct dowel_team *team, const struct dw_reduction *how,
                             const char *in, char *out, size_t len)
{
    uint64_t words[2] = {0};

    dw_copy(team->kernels, &words[team->seat], in, len);

    const int err = swap_words(team, words[team->seat], &words[!team->seat]);

    if (!err)
        how->combine(out, (const char *)&words[0], (const char *)&words[1], len);
    return err;
}

/* One step, in which each rank reads all that the others have. */
DW_INLINE int reduce_flat(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                          char *out, size_t len)
{
    const bool wanted = gets_result(team, how);
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;

    char *const payload = dw_payload(team, &step, team->seat, len);

    dw_payload_fill(team, payload, in, len);
    dw_step_post(team, &step);
    if (wanted)
        err = hear_all(team, &step);
    if (wanted && !err)
        combine_all(team, how, &step, len, 0, len, in == out && team->seat > 1 ? payload : in, out);
    dw_step_finish(team, &step, wanted && !err);
    return err;
}

/* One step, in which sums go up a tree, and every rank then reads rank 0's. */
static int reduce_by_tree(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                          char *out, size_t len)
{
    const bool wanted = gets_result(team, how);
    const int first_child = team->seat * DW_FLAT_RANKS + 1;
    struct dw_step step;
    int err = dw_step_begin(team, &step);

    if (err)
        return err;

    char *const sum = dw_payload(team, &step, team->seat, len);

    dw_copy(team->kernels, sum, in, len);
    for (int child = first_child;
         !err && child < first_child + DW_FLAT_RANKS && child < team->nseats; child++) {
        err = dw_step_hear(team, &step, child);
        if (!err)
            how->combine(sum, sum, dw_payload(team, &step, child, len), len);
    }
    if (!err)
        dw_step_post(team, &step);
    if (!err && wanted)
        err = dw_step_hear(team, &step, 0);
    if (!err && wanted)
        dw_copy(team->kernels, out, dw_payload(team, &step, 0, len), len);
    dw_step_finish(team, &step, wanted && !err);
    return err;
}

/* Slices are whole cache lines, and so whole elements. */
static size_t slice_start(const struct dowel_team *team, size_t len, int seat)
{
    return dw_min(len, dw_round_up(len, DW_LINE) / DW_LINE * (size_t)seat / (size_t)team->nseats *
                           DW_LINE);
}

static int gather_slices(struct dowel_team *team, const struct dw_step *step, char *out, size_t len)
{
    int err = 0;

    /* Each rank begins at a different place, so they do not all pull on one cache. */
    for (int turn = 0; !err && turn < team->nseats; turn++) {
        const int seat = (team->seat + turn) % team->nseats;
        const size_t at = slice_start(team, len, seat);

        err = dw_step_hear(team, step, seat);
        if (!err)
            dw_copy(team->kernels, out + at, dw_payload(team, step, seat, len) + at,
                    slice_start(team, len, seat + 1) - at);
    }
    return err;
}

/* Two steps: each rank combines one slice of everybody's bytes, and then collects all slices. A
 * rank moves a few times len bytes, however many ranks there are. */
static int reduce_by_slices(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                            char *out, size_t len)
{
    const size_t at = slice_start(team, len, team->seat);
    const size_t end = slice_start(team, len, team->seat + 1);
    struct dw_step terms;
    struct dw_step sums;
    int err = dw_step_begin(team, &terms);

    if (err)
        return err;
    dw_payload_fill(team, dw_payload(team, &terms, team->seat, len), in, at);
    dw_payload_fill(team, dw_payload(team, &terms, team->seat, len) + end, in + end, len - end);
    dw_step_post(team, &terms);
    err = hear_all(team, &terms);
    if (!err)
        err = dw_step_begin(team, &sums);
    if (err)
        return err;

    combine_all(team, how, &terms, len, at, end - at, in + at,
                dw_payload(team, &sums, team->seat, len) + at);
    dw_step_finish(team, &terms, true);
    dw_step_post(team, &sums);
    if (gets_result(team, how))
        err = gather_slices(team, &sums, out, len);
    dw_step_finish(team, &sums, false);
    return err;
}

DW_INLINE int reduce_fragment(struct dowel_team *team, const struct dw_reduction *how,
                              const char *in, char *out, size_t len)
{
    const size_t size = (size_t)team->nseats;

    if (size == 2 && len <= 8 && how->root == DW_EVERY_RANK)
        return reduce_in_pair(team, how, in, out, len);
    if (size <= DW_FLAT_RANKS && (size == 2 || len * size <= 8 * DW_KIB))
        return reduce_flat(team, how, in, out, len);
    if (size > DW_FLAT_RANKS && len < dw_min(size * 4 * DW_LINE, 8 * DW_KIB))
        return reduce_by_tree(team, how, in, out, len);
    return reduce_by_slices(team, how, in, out, len);
}

int dw_reduce_here(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                   char *out, size_t len)
{
    int err = 0;

    if (team->nseats == 1) {
        dw_copy(team->kernels, out, in, in == out ? 0 : len);
        return 0;
    }
    for (size_t done = 0; !err && done < len; done += DW_FRAGMENT)
        err = reduce_fragment(team, how, in + done, out ? out + done : NULL,
                              dw_min(len - done, DW_FRAGMENT));
    return err;
}

int dw_reduce(struct dowel_team *team, const struct dw_reduction *how, const char *in, char *out,
              size_t len)
{
    return dw_unlikely(team->levels) ? dw_reduce_across(team, how, in, out, len)
                                     : dw_reduce_here(team, how, in, out, len);
}

DW_COLD static int spread_failure(struct dowel_team *team, int err, int culprit)
{
    struct {
        int32_t err;
        char why[DW_MESSAGE_MAX];
    } report = {.err = err};
    char own[DW_MESSAGE_MAX];

    snprintf(own, sizeof(own), "%s", dowel_last_error());
    memcpy(report.why, own, strlen(own));

    const int lost = dw_broadcast(team, (char *)&report, sizeof(report), culprit);

    if (lost)
        return lost;
    return err ? dw_fail(err, "%s", own)
               : dw_fail(report.err, "on rank %d, %s", culprit, report.why);
}

DW_NOINLINE static int find_lowest(struct dowel_team *team, int32_t *value)
{
    const struct dw_reduction lowest = {team->kernels->combine[DOWEL_INT32][DOWEL_MIN],
                                        DW_EVERY_RANK};

    return dw_reduce(team, &lowest, (char *)value, (char *)value, sizeof(*value));
}

DW_INLINE int agree(struct dowel_team *team, int err)
{
    int32_t culprit = err ? team->rank : INT32_MAX;
    uint64_t theirs = INT32_MAX;
    const int lost = team->size == 2 && !team->levels ? swap_words(team, (uint64_t)culprit, &theirs)
                                                      : find_lowest(team, &culprit);

    culprit = (int32_t)dw_min((uint64_t)culprit, theirs);
    if (dw_likely(lost || culprit == INT32_MAX))
        return lost;
    return spread_failure(team, err, culprit);
}

int dw_agree(struct dowel_team *team, int err)
{
    return agree(team, err);
}

/* As dowel_sync() does, so that the two can meet. */
int dowel_barrier(struct dowel_team *team)
{
    const int err = dw_call_begin(team, 0, DW_CALL_BARRIER, 0);

    return dw_report(__func__, err ? err : agree(team, 0));
}

DW_INLINE int check_reduction(const struct dowel_team *team, const void *in, const void *out,
                              size_t count, enum dowel_type type, enum dowel_op op, int root)
{
    if (dw_unlikely(!dw_type_known(type)))
        return dw_fail(-EINVAL, "%d is not an enum dowel_type", (int)type);
    if (dw_unlikely(op < DOWEL_SUM || op > DOWEL_XOR))
        return dw_fail(-EINVAL, "%d is not an enum dowel_op", (int)op);
    if (dw_unlikely(!team->kernels->combine[type][op]))
        return dw_fail(-EINVAL,
                       "type %d has no operation %d: complex numbers have no order, and only "
                       "integers have bits",
                       (int)type, (int)op);
    if (dw_unlikely(count > PTRDIFF_MAX / DW_ELEMENT_MAX))
        return dw_fail(-ERANGE, "%zu elements are more than any buffer holds", count);

    const bool needs_out = root == DW_EVERY_RANK || root == team->rank;

    if (dw_unlikely(count && (!in || (needs_out && !out))))
        return dw_fail_null(in ? "out" : "in");
    if (dw_unlikely(needs_out && in != out && dw_overlap(in, out, count * dw_type_size(type))))
        return dw_fail(-EINVAL, "in at %p and out at %p overlap, and are not the same", in, out);
    return 0;
}

DW_INLINE int reduce(struct dowel_team *team, int refused, const void *in, void *out, size_t count,
                     enum dowel_type type, enum dowel_op op, int root)
{
    const uint64_t kind =
        DW_CALL_REDUCE | (uint64_t)type << 8 | (uint64_t)op << 16 | (uint64_t)(uint32_t)root << 32;

    if (team && !refused)
        refused = check_reduction(team, in, out, count, type, op, root);

    const int err = dw_call_begin(team, refused, kind, count);

    if (dw_unlikely(err))
        return err;

    const struct dw_reduction how = {team->kernels->combine[type][op], root};

    return dw_reduce(team, &how, in, out, count * dw_type_size(type));
}

int dowel_allreduce(struct dowel_team *team, const void *in, void *out, size_t count,
                    enum dowel_type type, enum dowel_op op)
{
    return dw_report(__func__, reduce(team, 0, in, out, count, type, op, DW_EVERY_RANK));
}

int dowel_reduce(struct dowel_team *team, const void *in, void *out, size_t count,
                 enum dowel_type type, enum dowel_op op, int root)
{
    const int err = reduce(team, dw_team_check_root(team, root), in, out, count, type, op, root);

    return dw_report(__func__, err ? err : dw_team_look_around(team));
}
