/* A long non-blocking transfer that may use its buffers until it completes. Its call only lists its
 * runs, and the network packs them as its owners take them. */
#include <stdlib.h>

#include "gmem/part/remote.h"
#include "util/thread.h"

/* Of one thread's requests whose tasks follow its accumulates. Each may have its owner keep a
 * message or two beyond the credit, before its task parks or ends. */
enum { MOST_FOLLOWERS = 32 };

struct entry {
    const struct dw_part *part;
    struct dw_series series;
};

struct dw_background {
    struct dw_task task;
    struct dw_transfer t;
    struct dw_straggler straggler; /* Unless it is a get. */
    bool was_parked;
    uint64_t done; /* Of the next entry's first run. */
    size_t next;
    size_t count;
    size_t capacity;
    struct entry entries[];
};

int dw_background_add(struct dw_transfer *t, const struct dw_part *part, struct dw_series series)
{
    const size_t count = t->background ? t->background->count : 0;

    if (!t->background || count == t->background->capacity) {
        const size_t capacity = dw_max(2 * count, t->series_hint);
        struct dw_background *const grown =
            realloc(t->background, sizeof(*grown) + capacity * sizeof(*grown->entries));

        if (!grown)
            return dw_fail_alloc("the list of a transfer's runs");
        grown->capacity = capacity;
        t->background = grown;
    }
    t->background->entries[count] = (struct entry){part, series};
    t->background->count = count + 1;
    return 0;
}

static struct dw_outbox *outbox_of(const struct dw_background *job, const struct entry *entry)
{
    return dw_outbox_of(job->t.gmem, entry->part);
}

/* An owner cannot refuse a get or a put that it must keep behind the caller's accumulate. The rest
 * then waits for that view here. A task of which nothing is kept needs no view, and must go on. */
static void park_if_kept(struct dw_background *job, const struct dw_outbox *outbox, bool goes_on)
{
    struct dw_request *const request = job->t.request;
    const bool parked = goes_on && request->follows &&
                        request->deferred > (uint32_t)job->was_parked &&
                        dw_outbox_congested(outbox);

    job->task.parked = parked;
    if (parked == job->was_parked)
        return;
    request->deferred += (uint32_t)(parked - job->was_parked);
    job->was_parked = parked;
    if (job->t.kind != DW_GET)
        dw_straggler_park(&job->straggler, parked ? request->number : 0);
}

static struct dw_outbox *run(struct dw_task *task)
{
    struct dw_background *const job = DW_CONTAINER(task, struct dw_background, task);
    struct dw_outbox *const outbox = outbox_of(job, &job->entries[job->next]);
    struct dw_completion *const completion = &job->t.request->completion;
    const uint64_t sealed = outbox->sealed_bytes;
    int err = job->t.gmem->remote->closing ? dw_fail(-ECANCELED, "it was given up") : 0;

    park_if_kept(job, outbox, !err);
    if (task->parked)
        return outbox;
    while (!err && job->next < job->count) {
        struct entry *const entry = &job->entries[job->next];

        if (outbox_of(job, entry) != outbox || outbox->sealed_bytes != sealed)
            return outbox_of(job, entry);
        err = dw_pack(&job->t, entry->part, &entry->series, &job->done);
        job->next += !entry->series.count;
    }
    if (err)
        dw_completion_fail(completion, err, dowel_last_error(), strlen(dowel_last_error()));
    if (job->t.kind != DW_GET)
        dw_straggler_remove_in_task(&job->straggler, err);
    dw_request_end(completion);
    free(job);
    return NULL;
}

/* NULL if it has several. */
static const struct dw_part *only_part(const struct dw_background *job)
{
    for (size_t i = 1; i < job->count; i++)
        if (job->entries[i].part != job->entries->part)
            return NULL;
    return job->entries->part;
}

static bool follows_adds(const struct dw_transfer *t)
{
    return t->kind != DW_ADD && t->thread && dw_own_adds();
}

/* Most accumulates meet no view, and a round trip shows that. */
static bool may_start(const struct dw_transfer *t)
{
    return !follows_adds(t) || dw_thread_count_get(&dw_self->followers) < MOST_FOLLOWERS ||
           !dw_await_own_adds(true);
}

int dw_background_start(struct dw_transfer *t, int err)
{
    struct dw_background *const job = t->background;

    t->background = NULL;
    if (err || !dw_transfer_request(t) || !may_start(t)) {
        t->in_background = false;
        for (size_t i = 0; !err && i < job->count; i++)
            err = dw_pack_all(t, job->entries[i].part, job->entries[i].series);
        free(job);
        return err;
    }
    job->task.run = run;
    for (size_t i = 0; i < job->count; i++)
        dw_request_note(t->request, job->entries[i].part->rank, t->kind != DW_GET);
    if (follows_adds(t)) {
        t->request->follows = dw_self;
        t->request->follows_serial = (uint32_t)dw_self->serial;
        dw_thread_count_add(&dw_self->followers, t->request->follows_serial, 1);
    }
    job->t = (struct dw_transfer){.gmem = t->gmem,
                                  .kind = t->kind,
                                  .thread = dw_own_adds() ? t->thread : 0,
                                  .stamp = t->stamp,
                                  .in_background = true,
                                  .request = t->request,
                                  .adder.sum = t->adder.sum};
    job->straggler = (struct dw_straggler){0};
    if (t->kind != DW_GET)
        dw_straggler_add(&job->straggler, t->gmem, only_part(job), t->stamp, 0);
    job->was_parked = false;
    job->done = job->next = 0;
    dw_completion_add(&t->request->completion);
    dw_task_start(&job->task, outbox_of(job, job->entries));
    return 0;
}
