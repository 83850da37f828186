#include "steps.h"

#include <stdlib.h>

#include "sizes.h"
#include "util/clock.h"
#include "watchdog.h"

#define ALL_CALLS (CONTIGUOUS | STRIDED | SCATTERED | STREAM)

enum { MOST_DISTANCES = 64, NROUNDS = 16 };

const struct step steps[] = {
    {"barrier", try_barrier, ROUNDS, PUT, 0},
    {"barrier-nonblocking", try_barrier, ROUNDS, PUT, NONBLOCKING},
    {"pairs", try_transfer, DISTANCES, PUT, CONTIGUOUS},
    {"put", try_transfer, SIZES, PUT, CONTIGUOUS},
    {"put-pooled", try_transfer, SIZES, PUT, CONTIGUOUS | POOLED},
    {"put-strided", try_transfer, SIZES, PUT, STRIDED},
    {"put-scattered", try_transfer, SIZES, PUT, SCATTERED},
    {"put-nonblocking", try_transfer, SIZES, PUT, ALL_CALLS | NONBLOCKING},
    {"put-borrowed", try_transfer, SIZES, PUT, ALL_CALLS | NONBLOCKING | BORROWED},
    {"put-signal", try_transfer, SIZES, PUT, CONTIGUOUS | STREAM | NONBLOCKING | SIGNALED},
    {"put-attached", try_transfer, SIZES, PUT, CONTIGUOUS | SCATTERED | SIGNALED | ATTACHED},
    {"get", try_transfer, SIZES, GET, CONTIGUOUS},
    {"get-pooled", try_transfer, SIZES, GET, CONTIGUOUS | POOLED},
    {"get-strided", try_transfer, SIZES, GET, STRIDED},
    {"get-scattered", try_transfer, SIZES, GET, SCATTERED},
    {"get-nonblocking", try_transfer, SIZES, GET, ALL_CALLS | NONBLOCKING},
    {"get-attached", try_transfer, SIZES, GET, CONTIGUOUS | SCATTERED | ATTACHED},
    {"accumulate", try_transfer, SIZES, ACCUMULATE, CONTIGUOUS},
    {"accumulate-strided", try_transfer, SIZES, ACCUMULATE, STRIDED},
    {"accumulate-scattered", try_transfer, SIZES, ACCUMULATE, SCATTERED},
    {"accumulate-nonblocking", try_transfer, SIZES, ACCUMULATE, ALL_CALLS | NONBLOCKING},
    {"accumulate-borrowed", try_transfer, SIZES, ACCUMULATE, ALL_CALLS | NONBLOCKING | BORROWED},
    {"accumulate-attached", try_transfer, SIZES, ACCUMULATE, CONTIGUOUS | ATTACHED},
    {"view-readonly", try_transfer, SIZES, GET, VIEW},
    {"view-writeonly", try_transfer, SIZES, PUT, VIEW},
    {"view-readwrite", try_transfer, SIZES, ACCUMULATE, VIEW},
    {"atomics", try_atomics, DISTANCES, PUT, 0},
    {"atomic-ops", try_atomics, DISTANCES, PUT, CHANGES},
    {"atomic-ops-attached", try_atomics, DISTANCES, PUT, CHANGES | ATTACHED},
    {"contention", try_contention, ROUNDS, PUT, 0},
    {"broadcast", try_broadcast, SIZES, PUT, 0},
    {"reduce", try_reduce, SIZES, PUT, 0},
    {"allreduce", try_allreduce, SIZES, PUT, 0},
    {"allgather", try_allgather, SIZES_BY_RANK, PUT, 0},
    {"allgatherv", try_allgatherv, SIZES_BY_RANK, PUT, 0},
    {"alltoall", try_alltoall, SIZES_BY_RANK, PUT, 0},
    {"split", try_split, ROUNDS, PUT, 0},
    /* Last, since it leaves the parts short. */
    {"resize", try_resize, ROUNDS, PUT, 0},
};

const size_t nsteps = DW_COUNT(steps);

_Static_assert(DW_COUNT(steps) < 64, "a choice of steps is a bit for each");

/* Collective. Whether to go on: no rank has failed, and all have time. One rank's failure goes to
 * all. A rank never loses its own to a fault of these collectives, which are under test too. */
static bool agree(struct checker *checker, uint64_t deadline)
{
    enum { FAILED, STEP_HAS_TIME, JOB_HAS_TIME, VOTES };
    const int size = checker->size, none = 2 * size;
    const uint64_t now = dw_now();
    struct failure failure = checker->failure;
    const int32_t own[VOTES] = {
        [FAILED] = failure.text[0] ? checker->rank + (failure.of_call ? 0 : size) : none,
        [STEP_HAS_TIME] = now < deadline,
        [JOB_HAS_TIME] = now < checker->deadline,
    };
    int32_t all[VOTES] = {0};

    checker->broken = true;
    if (!succeeded(checker,
                   dowel_allreduce(checker->world, own, all, VOTES, DOWEL_INT32, DOWEL_MIN)))
        return false;
    if (all[FAILED] < 0 || all[FAILED] > own[FAILED]) {
        note_failure(checker, "the least of the ranks' numbers is %d, though one is %d",
                     all[FAILED], own[FAILED]);
        return false;
    }
    if (all[FAILED] < none) {
        if (!succeeded(checker, dowel_broadcast(checker->world, failure.text, sizeof(failure.text),
                                                all[FAILED] % size)))
            return false;
        failure.text[sizeof(failure.text) - 1] = '\0';
        if (failure.text[0])
            checker->failure = failure;
        note_failure(checker, "rank %d is said to have failed, but gives no reason",
                     all[FAILED] % size);
    }
    checker->broken = false;
    checker->late = !all[JOB_HAS_TIME];
    return !checker->failure.text[0] && all[STEP_HAS_TIME];
}

bool prepare_steps(struct checker *checker)
{
    struct dowel_gmem_opts opts = {.size = sizeof(opts)};
    void *pooled = NULL;

    succeeded(checker, dowel_gmem_create(checker->world, ROOM, &opts, &checker->memories[0]));
    opts.flags = DOWEL_GMEM_BORROW_SOURCES;
    succeeded(checker, dowel_gmem_create(checker->world, ROOM, &opts, &checker->memories[1]));
    if (succeeded(checker, dowel_pool_alloc(dowel_team_pool(checker->world), ROOM, 0, &pooled)))
        checker->buffers[1] = pooled;
    checker->buffers[0] = malloc(ROOM);
    checker->attachable = malloc(ROOM);
    checker->scratch = malloc(ROOM);
    checker->expected = malloc(ROOM);
    checker->lens = calloc((size_t)checker->size, sizeof(*checker->lens));
    if (!checker->lens || !checker->buffers[0] || !checker->attachable || !checker->scratch ||
        !checker->expected)
        note_failure(checker, "out of memory for the buffers");
    return agree(checker, UINT64_MAX);
}

void free_buffers(struct checker *checker)
{
    free(checker->buffers[0]);
    free(checker->attachable);
    free(checker->scratch);
    free(checker->expected);
    free(checker->lens);
}

static void run_trial(struct checker *checker, const struct step *step, size_t distance)
{
    const size_t size = (size_t)checker->size;

    checker->serial++;
    checker->target = (int)(((size_t)checker->rank + distance) % size);
    checker->origin = (int)(((size_t)checker->rank + size - distance) % size);
    watchdog_enter(step->name, checker->len);
    step->trial(checker, step);
}

/* However ranks are dealt to nodes, the next rank or the opposite one is on another, for most. */
static void run_index(struct checker *checker, const struct step *step, size_t index, size_t count)
{
    const size_t size = (size_t)checker->size;

    if (step->series == DISTANCES) {
        run_trial(checker, step, 1 + index * (size - 1) / count);
        return;
    }
    run_trial(checker, step, 1);
    if (step->flags & SHAPES && size / 2 > 1)
        run_trial(checker, step, size / 2);
}

static struct outcome plan(const struct checker *checker, enum series series, size_t *sizes)
{
    const size_t size = (size_t)checker->size;

    if (series == ROUNDS)
        return (struct outcome){.planned = NROUNDS, .unit = "rounds"};
    if (series == DISTANCES)
        return (struct outcome){.planned = dw_min(dw_max(size - 1, 1), MOST_DISTANCES),
                                .unit = "peers"};
    return (struct outcome){
        .planned = list_sizes(series == SIZES ? ROOM : (ROOM - 4 * (size_t)MARGIN) / size, sizes),
        .unit = "sizes"};
}

/* Collective. Each step attaches anew, so that a failure to do so stops no other. */
static bool attach(struct checker *checker, const struct step *step)
{
    checker->len = 0;
    watchdog_enter(step->name, 0);
    succeeded(checker,
              dowel_gmem_attach(checker->world, checker->attachable, ROOM, NULL, &checker->gmem));
    return agree(checker, UINT64_MAX);
}

struct outcome run_step(struct checker *checker, const struct step *step, uint64_t deadline)
{
    size_t sizes[MOST_SIZES] = {0};
    struct outcome outcome = plan(checker, step->series, sizes);

    checker->failure = (struct failure){0};
    checker->gmem = checker->memories[(step->flags & BORROWED) != 0];
    if (step->flags & ATTACHED && !attach(checker, step))
        return outcome;
    checker->part = dowel_gmem_local(checker->gmem);
    checker->buffer = checker->buffers[(step->flags & POOLED) != 0];
    for (bool go_on = true; go_on && outcome.tried < outcome.planned;) {
        const uint64_t began = dw_now();

        checker->len = step->series == DISTANCES ? sizeof(int64_t) : sizes[outcome.tried];
        outcome.largest = dw_max(outcome.largest, sizes[outcome.tried]);
        run_index(checker, step, outcome.tried++, outcome.planned);
        /* Only if there is time for one more as long. */
        go_on = agree(checker, deadline - dw_min(deadline, dw_now() - began));
    }
    if (step->flags & ATTACHED && !checker->broken) {
        succeeded(checker, dowel_gmem_destroy(checker->gmem));
        agree(checker, UINT64_MAX);
    }
    return outcome;
}
