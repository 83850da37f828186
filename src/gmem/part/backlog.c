#include "gmem/part/backlog.h"

#include "gmem/part/remote.h"
#include "os/burst.h"

void dw_backlog_free(struct dw_backlog *backlog, int err)
{
    if (backlog->straggler.gmem)
        dw_straggler_remove(&backlog->straggler, err);
    dw_list_remove(&backlog->link);
    dw_burst_free(backlog->runs.bytes);
    dw_burst_free(backlog);
}

void dw_backlogs_free(struct dw_link *list)
{
    for (struct dw_link *link = list->next, *next; link != list; link = next) {
        next = link->next;
        dw_backlog_free(DW_CONTAINER(link, struct dw_backlog, link), -ECANCELED);
    }
}

/* Each stays about as long as a record, so that a retry does little to find its place. */
static struct dw_backlog *open_backlog(struct dw_request *request, const struct dw_backlog *kind,
                                       uint64_t len)
{
    if (!dw_list_empty(&request->backlog)) {
        struct dw_backlog *const last =
            DW_CONTAINER(request->backlog.prev, struct dw_backlog, link);

        if (last->part == kind->part && last->runs.len + len <= DW_RECORD_DATA)
            return last;
    }

    struct dw_backlog *const backlog = dw_burst_realloc(NULL, sizeof(*backlog));

    if (backlog) {
        *backlog = *kind;
        dw_list_append(&request->backlog, &backlog->link);
    }
    return backlog;
}

int dw_backlog_add(struct dw_request *request, const struct dw_backlog *kind, uint64_t offset,
                   const char *src, uint64_t len)
{
    struct dowel_gmem *const gmem = request->gmem;

    pthread_mutex_lock(&gmem->requests.lock);

    struct dw_backlog *const backlog = open_backlog(request, kind, len);
    int err = backlog ? dw_run_buffer_add(&backlog->runs, gmem, kind->part, offset, src, len)
                      : dw_fail_alloc("an update that waits for a view");

    if (!err && !backlog->straggler.gmem)
        err = dw_straggler_add(&backlog->straggler, gmem, kind->part, kind->stamp, request->number);
    if (backlog && !backlog->straggler.gmem)
        dw_backlog_free(backlog, err);
    dw_request_note(request, kind->part->rank, true);
    pthread_mutex_unlock(&gmem->requests.lock);
    return err;
}

int dw_transfer_put_off(struct dw_transfer *t, const struct dw_part *part, uint64_t offset,
                        const char *src, uint64_t len)
{
    const struct dw_backlog kind = {.part = part,
                                    .sum = t->adder.sum,
                                    .thread = t->thread,
                                    .stamp = t->stamp,
                                    .follows = t->follows};

    if (!dw_transfer_request(t))
        return dw_fail_alloc("a request");
    /* The thread's later writes must not share a record, and so a stamp, with its earlier ones. */
    if (!part->data)
        dw_outbox_end_record(dw_outbox_of(t->gmem, part));
    if (dw_stamp_is_signal(t->stamp))
        t->request->posted = true;
    t->put_off = true;
    return dw_backlog_add(t->request, &kind, offset, src, len);
}

struct check {
    struct dowel_gmem *gmem;
    const struct dw_part *part;
};

static int check_run(void *ctx, uint64_t offset, char *data, uint64_t len)
{
    const struct check *const check = ctx;
    const struct dw_range range = {offset, offset + len};
    const int result =
        dw_ops_of(check->gmem, check->part)->check_views(check->gmem, check->part, range);

    (void)data;
    return result == -EDEADLK ? result : 0;
}

int dw_backlogs_check_own(struct dowel_gmem *gmem, struct dw_request *request, int owner)
{
    const struct dw_link *const list = &request->backlog;
    int err = 0;

    for (struct dw_link *link = list->next; !err && link != list; link = link->next) {
        const struct dw_backlog *const backlog = DW_CONTAINER(link, struct dw_backlog, link);
        const struct dw_runs runs = dw_run_buffer_runs(&backlog->runs, backlog->part);

        if (owner == DOWEL_GLOBAL || owner == backlog->part->rank)
            err =
                dw_runs_walk(&runs, backlog->done, check_run, &(struct check){gmem, backlog->part});
    }
    return err;
}

void dw_backlogs_prefer(struct dw_request *request, int owner)
{
    struct dw_link *const list = &request->backlog;

    for (struct dw_link *link = list->next; link != list; link = link->next) {
        struct dw_backlog *const backlog = DW_CONTAINER(link, struct dw_backlog, link);

        if (backlog->part->rank != owner)
            continue;
        backlog->preferred = true;
        dw_list_remove(link);
        dw_list_append(list->next, link);
        return;
    }
}

/* As a part's retry. The library's thread retries what the signal waits for. */
static int retry_signal(struct dowel_gmem *gmem, struct dw_request *request,
                        struct dw_backlog *backlog, bool waits)
{
    static const char why[] = "a signal was dropped, since a write before it failed";
    const struct dw_part *const part = backlog->part;
    const struct dw_stamp stamp = backlog->stamp;
    const uint32_t key = dw_stragglers_key();
    /* First, since one of those records may become a straggler. */
    struct dw_outbox *const outbox = backlog->follows ? dw_outbox_of_near(gmem, part) : NULL;
    const bool unserved = outbox && outbox->freed_bytes < backlog->follows;
    const bool held = unserved || dw_stragglers_ahead(gmem, part, stamp);
    int err = outbox && dw_near_is_lost(gmem, part) ? -ECONNRESET : backlog->straggler.error;

    if (err || (err = dw_failure_ahead(gmem, part, stamp))) {
        dw_completion_fail(&request->completion, err, why, strlen(why));
        dw_backlog_free(backlog, 0);
        return 0;
    }
    if (!held)
        return dw_ops_of(gmem, part)->retry(gmem, request, backlog, waits);
    if (!waits)
        return -EAGAIN;
    pthread_mutex_unlock(&gmem->requests.lock);
    if (unserved)
        dw_outbox_flush(outbox);
    else if (!(err = dw_stragglers_check_first(gmem, part, stamp)))
        dw_stragglers_sleep(key);
    pthread_mutex_lock(&gmem->requests.lock);
    return err;
}

int dw_backlogs_retry(struct dowel_gmem *gmem, struct dw_request *request, bool waits)
{
    int err = 0;

    pthread_mutex_lock(&gmem->requests.lock);
    for (struct dw_backlog *backlog; !err && (backlog = dw_backlog_first(request));)
        err = (dw_stamp_is_signal(backlog->stamp)
                   ? retry_signal
                   : dw_ops_of(gmem, backlog->part)->retry)(gmem, request, backlog, waits);
    pthread_mutex_unlock(&gmem->requests.lock);
    return err;
}
