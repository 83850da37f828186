/* A long reduction inside a node. At each level of the tree by rank, a group's sum lies in equal
 * slices, one with each of its ranks. Going up, a rank combines its slice from the subgroups' sums.
 * Going down, it collects its slice of the result, which at the bottom is all of it.
 *
 * So a rank moves a few times the length in all, and reads a few flags for each subgroup. */
#include "coll/collective.h"

/* Consecutive local ranks. */
struct span {
    int first;
    int size;
};

struct slices {
    struct dowel_team *team;
    const struct dw_reduction *how;
    size_t len;
    struct dw_step step; /* Open. Its slots hold the slices of the level last reached. */
};

static struct span group_at(const struct dowel_team *team, int level)
{
    const struct dw_group *const group = &team->by_rank.groups[level];

    return (struct span){group->heads[0], group->size};
}

static struct span subgroup_of(const struct dw_group *group, int i)
{
    const int end = i + 1 < group->nsubgroups ? group->heads[i + 1] : group->heads[0] + group->size;

    return (struct span){group->heads[i], end - group->heads[i]};
}

static size_t lines_in(size_t len)
{
    return dw_round_up(len, DW_LINE) / DW_LINE;
}

/* Slices are whole cache lines, and so whole elements. */
static size_t slice_start(size_t len, struct span group, int local_rank)
{
    return dw_min(len, lines_in(len) * (size_t)(local_rank - group.first) / (size_t)group.size *
                           DW_LINE);
}

static int slice_owner(size_t len, struct span group, size_t at)
{
    return group.first + (int)(((at / DW_LINE + 1) * (size_t)group.size - 1) / lines_in(len));
}

/* The ranks of another group whose slices meet this rank's at a level. It goes by fractions, not
 * lines, so both sides agree, and an empty slice still passes on that its group has arrived. */
static struct span partners(const struct dowel_team *team, int level, struct span other)
{
    const struct span own = group_at(team, level);
    const int index = team->local_rank - own.first;
    const int first = index * other.size / own.size;
    const int end = ((index + 1) * other.size + own.size - 1) / own.size;

    return (struct span){other.first + first, end - first};
}

static void add_readers(struct dowel_team *team, const struct dw_step *step, struct span readers)
{
    for (int i = 0; i < readers.size; i++)
        dw_step_add_reader(team, step, readers.first + i);
}

static char *payload_of(const struct slices *slices, const struct dw_step *step, int local_rank)
{
    return dw_payload(slices->team, step, local_rank, slices->len);
}

static int await_subgroups(const struct slices *slices, int level)
{
    const struct dowel_team *const team = slices->team;
    const struct dw_group *const group = &team->by_rank.groups[level];
    int err = 0;

    for (int i = 0; i < group->nsubgroups; i++) {
        const struct span writers = partners(team, level, subgroup_of(group, i));

        for (int writer = writers.first; !err && writer < writers.first + writers.size; writer++)
            if (writer != team->local_rank)
                err = dw_step_await(team, &slices->step, writer);
    }
    return err;
}

/* Combine from `at` on, as far as each subgroup's bytes have one owner. Returns where that ends. */
static size_t combine_run(const struct slices *slices, const struct dw_group *group, size_t at,
                          size_t end, const char *own, char *sum)
{
    const char *terms[DW_RADIX] = {0};

    for (int i = 0; i < group->nsubgroups; i++) {
        const struct span subgroup = subgroup_of(group, i);
        const int owner = slice_owner(slices->len, subgroup, at);

        terms[i] =
            owner == slices->team->local_rank ? own : payload_of(slices, &slices->step, owner);
        end = dw_min(end, slice_start(slices->len, subgroup, owner + 1));
    }
    for (int i = 1; i < group->nsubgroups; i++)
        slices->how->combine(sum + at, (i == 1 ? terms[0] : sum) + at, terms[i] + at, end - at);
    return end;
}

/* own holds this rank's slice of the level below. */
static int go_up(struct slices *slices, int level, const char *own)
{
    struct dowel_team *const team = slices->team;
    const struct span group = group_at(team, level);
    const size_t end = slice_start(slices->len, group, team->local_rank + 1);
    struct dw_step next;

    add_readers(team, &slices->step, partners(team, level + 1, group));
    dw_step_publish(team, &slices->step);

    int err = await_subgroups(slices, level);

    if (!err)
        err = dw_step_begin(team, &next);
    if (err)
        return err;
    for (size_t at = slice_start(slices->len, group, team->local_rank); at < end;)
        at = combine_run(slices, &team->by_rank.groups[level], at, end, own,
                         payload_of(slices, &next, team->local_rank));
    dw_step_finish(team, &slices->step, false);
    slices->step = next;
    return 0;
}

static bool needs_result(const struct slices *slices, int level)
{
    const struct span group = group_at(slices->team, level);
    const int root = slices->how->root;

    return root == DW_EVERY_RANK || (root >= group.first && root < group.first + group.size);
}

/* This rank's slice of the result for the level below, from the slices of this one. */
static int collect(const struct slices *slices, int level, char *dst)
{
    struct dowel_team *const team = slices->team;
    const struct span above = group_at(team, level);
    const struct span below = group_at(team, level + 1);
    const struct span writers = partners(team, level + 1, above);
    const size_t first = slice_start(slices->len, below, team->local_rank);
    const size_t last = slice_start(slices->len, below, team->local_rank + 1);
    int err = 0;

    /* Each rank begins at a different place, so they do not all pull on one cache. */
    for (int i = 0; !err && i < writers.size; i++) {
        const int writer = writers.first + (team->local_rank + i) % writers.size;
        const size_t at = dw_max(first, slice_start(slices->len, above, writer));
        const size_t end = dw_min(last, slice_start(slices->len, above, writer + 1));

        err = dw_step_await(team, &slices->step, writer);
        if (!err && at < end)
            dw_copy(team->kernels, dst + at, payload_of(slices, &slices->step, writer) + at,
                    end - at);
    }
    return err;
}

static int go_down(struct slices *slices, int level, char *out)
{
    struct dowel_team *const team = slices->team;
    const struct dw_group *const group = &team->by_rank.groups[level];
    const bool last = level + 1 == team->by_rank.depth;
    struct dw_step next = {0};

    if (needs_result(slices, level)) {
        for (int i = 0; i < group->nsubgroups; i++)
            add_readers(team, &slices->step, partners(team, level, subgroup_of(group, i)));
        dw_step_publish(team, &slices->step);
    }

    int err = last ? 0 : dw_step_begin(team, &next);

    if (!err && needs_result(slices, level + 1))
        err = collect(slices, level, last ? out : payload_of(slices, &next, team->local_rank));
    dw_step_finish(team, &slices->step, false);
    slices->step = next;
    return err;
}

int dw_reduce_by_slices(struct dowel_team *team, const struct dw_reduction *how, const char *in,
                        char *out, size_t len)
{
    const int bottom = team->by_rank.depth - 1;
    const size_t at = slice_start(len, group_at(team, bottom), team->local_rank);
    const size_t end = slice_start(len, group_at(team, bottom), team->local_rank + 1);
    const uint64_t steps_before = team->steps;
    struct slices slices = {.team = team, .how = how, .len = len};
    int err = dw_step_begin(team, &slices.step);

    if (err)
        return err;

    char *const terms = payload_of(&slices, &slices.step, team->local_rank);

    dw_payload_fill(team, terms, in, at);
    dw_payload_fill(team, terms + end, in + end, len - end);
    for (int level = bottom; !err && level >= 0; level--)
        err = go_up(&slices, level,
                    level == bottom ? in : payload_of(&slices, &slices.step, team->local_rank));
    if (!err)
        team->steps_done_by_all = steps_before;
    for (int level = 0; !err && level <= bottom; level++)
        err = go_down(&slices, level, out);
    return err;
}
