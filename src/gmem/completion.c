/* Test, wait, flush, fence and sync. */
#include <inttypes.h>

#include "coll/collective.h"
#include "gmem/counters.h"
#include "gmem/part/backlog.h"
#include "gmem/part/remote.h"
#include "util/request_id.h"

bool dw_request_settled(void *ctx)
{
    const struct dw_request *const request = ctx;

    return request->completion.count <= request->deferred;
}

static void await(const struct dowel_gmem *gmem, struct dw_request *request, dw_ready_fn *ready)
{
    if (ready(request))
        return;
    if (request->gmem && request->posted)
        dw_net_wait_posted(gmem->team->net, ready, request);
    else
        dw_net_wait(gmem->team->net, ready, request, DW_FOREVER, true);
}

static void await_settled(struct dowel_gmem *gmem, struct dw_request *request)
{
    await(gmem, request, dw_request_settled);
    if (request->deferred)
        gmem->locks.waits++;
}

int dw_request_finish(struct dowel_gmem *gmem, struct dw_request *request)
{
    await_settled(gmem, request);
    await(gmem, request, dw_completion_done);
    return dw_completion_finish(&request->completion);
}

/* Each visit has a hold on its request, and not the lock. Every request is visited, whatever the
 * results, of which the last error is given. */
typedef int visit_fn(struct dowel_gmem *gmem, struct dw_request *request, void *ctx);

/* Takes the lock, and keeps it and the hold. */
static int visit_held(struct dowel_gmem *gmem, struct dw_request *request, visit_fn *visit,
                      void *ctx)
{
    request->holds++;
    pthread_mutex_unlock(&gmem->requests.lock);

    const int err = visit(gmem, request, ctx);

    pthread_mutex_lock(&gmem->requests.lock);
    return err;
}

/* Up to an order. These take the lock, and keep it. */
static int visit_list(struct dowel_gmem *gmem, struct dw_link *list, uint64_t last, visit_fn *visit,
                      void *ctx)
{
    int result = 0;

    for (struct dw_link *link = list->next; link != list;) {
        struct dw_request *const request = DW_CONTAINER(link, struct dw_request, link);

        if (request->order > last)
            break;

        const int err = visit_held(gmem, request, visit, ctx);

        result = err ? err : result;
        link = link->next;
        dw_request_release(request);
    }
    return result;
}

/* rank may be DOWEL_GLOBAL. */
static int visit_calls(struct dowel_gmem *gmem, int rank, uint64_t last, visit_fn *visit, void *ctx)
{
    struct dw_requests *const table = &gmem->requests;
    int result = 0;

    if (rank == DOWEL_GLOBAL)
        return visit_list(gmem, &table->calls, last, visit, ctx);
    for (struct dw_request *request = dw_request_next_for(table, rank, NULL), *next; request;
         request = next) {
        const bool due = request->order <= last;
        const int err = due ? visit_held(gmem, request, visit, ctx) : 0;

        result = err ? err : result;
        next = dw_request_next_for(table, rank, request);
        if (due)
            dw_request_release(request);
    }
    return result;
}

/* The epochs go first, since their wait sends all that is open. */
static int visit_all(struct dowel_gmem *gmem, int rank, uint64_t last, visit_fn *visit, void *ctx)
{
    const int err = visit_list(gmem, &gmem->requests.epochs, last, visit, ctx);
    const int later = visit_calls(gmem, rank, last, visit, ctx);

    return later ? later : err;
}

/* Take the lock, and end the epochs, so that what other threads post from now on delays nobody. */
static uint64_t begin_flush(struct dw_requests *table)
{
    pthread_mutex_lock(&table->lock);
    memset(table->open_epochs, 0, sizeof(table->open_epochs));
    return table->ordered;
}

static int settle(struct dowel_gmem *gmem, struct dw_request *request, void *except_owner)
{
    if (!except_owner || request->first_owner != *(int *)except_owner)
        await(gmem, request, dw_request_settled);
    return 0;
}

void dw_gmem_settle_posted(struct dowel_gmem *gmem, int except_owner)
{
    struct dw_requests *const table = &gmem->requests;

    visit_list(gmem, &table->epochs, begin_flush(table), settle, &except_owner);
    pthread_mutex_unlock(&table->lock);
}

void dw_gmem_settle(struct dowel_gmem *gmem)
{
    visit_all(gmem, DOWEL_GLOBAL, begin_flush(&gmem->requests), settle, NULL);
    pthread_mutex_unlock(&gmem->requests.lock);
}

static int cancel(struct dowel_gmem *gmem, struct dw_request *request, void *unused)
{
    (void)unused;
    if (request->deferred)
        dw_net_cancel(gmem->team->net, gmem);
    await(gmem, request, dw_completion_done);
    return 0;
}

void dw_gmem_abandon(struct dowel_gmem *gmem)
{
    dw_gmem_settle(gmem);
    visit_all(gmem, DOWEL_GLOBAL, begin_flush(&gmem->requests), cancel, NULL);
    pthread_mutex_unlock(&gmem->requests.lock);
}

/* Which requests a flush or a fence completes. */
struct scope {
    int rank; /* Or DOWEL_GLOBAL. */
    bool only_overtakable;
    bool only_unreported;
};

/* NULL has all. */
static bool in_scope(const struct dw_request *request, const struct scope *scope)
{
    return !scope || ((!scope->only_overtakable || request->overtakable) &&
                      !(scope->only_unreported && request->reported) &&
                      (scope->rank == DOWEL_GLOBAL || (request->first_owner <= scope->rank &&
                                                       scope->rank <= request->last_owner)));
}

/* A piece may be on its way from the backlog to its owner, or back, so the check is made only when
 * none is. */
static int check_backlog(struct dowel_gmem *gmem, struct dw_request *request, void *scope)
{
    if (!in_scope(request, scope))
        return 0;

    /* Only a signal's call is posted, and that may come back for a view in any memory. */
    const bool settles = request->posted || dw_remote_thread_has_views(gmem);

    pthread_mutex_lock(&gmem->requests.lock);
    while (settles && !dw_request_settled(request)) {
        pthread_mutex_unlock(&gmem->requests.lock);
        await(gmem, request, dw_request_settled);
        pthread_mutex_lock(&gmem->requests.lock);
    }

    const int err = dw_backlogs_check_own(gmem, request, DOWEL_GLOBAL);

    pthread_mutex_unlock(&gmem->requests.lock);
    return err;
}

/* The flush of one rank completes the whole of a call that has other owners too. */
static int check_call(struct dowel_gmem *gmem, struct dw_request *request, void *ctx)
{
    const struct scope *const scope = ctx;
    const int err = check_backlog(gmem, request, ctx);

    if (err || scope->rank == DOWEL_GLOBAL || !in_scope(request, scope) || !request->deferred ||
        request->first_owner == request->last_owner)
        return err;
    return dw_remote_check_kept(gmem, DOWEL_GLOBAL, request->number);
}

/* A task that one view has parked may meet one of the caller's only when it goes on, which it
 * may do at any moment. */
static int await_operations(struct dowel_gmem *gmem, struct dw_request *request)
{
    await_settled(gmem, request);
    if (request->number && !request->posted)
        while (!dw_completion_done(request) && dw_remote_thread_has_views(gmem) &&
               !dw_net_wait(gmem->team->net, dw_completion_done, request, DW_NAP, true))
            if (dw_remote_check_kept(gmem, DOWEL_GLOBAL, request->number) == -EDEADLK)
                return -EDEADLK;
    await(gmem, request, dw_completion_done);
    return 0;
}

/* Under the lock, since a piece passes from one of the two to the other. */
static bool is_unfinished(struct dowel_gmem *gmem, const struct dw_request *request)
{
    pthread_mutex_lock(&gmem->requests.lock);

    const bool unfinished = request->completion.count || dw_backlog_first(request);

    pthread_mutex_unlock(&gmem->requests.lock);
    return unfinished;
}

static int report(struct dw_request *request)
{
    const int err = dw_completion_result(&request->completion);

    if (err) {
        request->reported = true;
        dw_failures_told(request->gmem);
    }
    return err;
}

static int complete(struct dowel_gmem *gmem, struct dw_request *request, void *scope)
{
    int err;

    if (!in_scope(request, scope))
        return 0;
    do {
        err = dw_backlogs_retry(gmem, request, true);
        if (await_operations(gmem, request))
            return -EDEADLK;
    } while ((!err || err == -EAGAIN) && is_unfinished(gmem, request));
    return err && err != -EAGAIN ? err : report(request);
}

struct flush {
    struct scope scope;
    uint64_t last;
    bool retried;
};

static int retry_in_scope(struct dowel_gmem *gmem, struct dw_request *request, void *scope)
{
    return in_scope(request, scope) ? dw_backlogs_retry(gmem, request, false) : 0;
}

/* Once one that was refused is through, the view that held the others may be gone. They then go
 * together, and not with a round trip each. Only once, since they may all come back. */
static int complete_and_retry_others(struct dowel_gmem *gmem, struct dw_request *request, void *ctx)
{
    struct flush *const flush = ctx;
    const int err = complete(gmem, request, &flush->scope);

    if (err || flush->retried || !request->resent)
        return err;
    flush->retried = true;
    pthread_mutex_lock(&gmem->requests.lock);
    /* Each error comes again when its request is completed. */
    visit_calls(gmem, flush->scope.rank, flush->last, retry_in_scope, &flush->scope);
    pthread_mutex_unlock(&gmem->requests.lock);
    return 0;
}

/* Nothing is waited for until it is known that none of it waits for a view of this thread's, since
 * the holder of another view may be waiting for that one. */
static int flush_requests(struct dowel_gmem *gmem, struct scope scope)
{
    struct dw_requests *const table = &gmem->requests;
    int err = dw_thread_enrol(gmem);

    if (err)
        return err;

    const uint64_t last = begin_flush(table);

    err = visit_calls(gmem, scope.rank, last, check_call, &scope);
    pthread_mutex_unlock(&table->lock);
    if (!err)
        err = dw_stragglers_check_own(gmem, scope.rank, 0);
    if (!err)
        err = dw_remote_check_kept(gmem, scope.rank, 0);
    if (err == -EDEADLK)
        return err;
    pthread_mutex_lock(&table->lock);
    err = visit_all(gmem, scope.rank, last, complete_and_retry_others,
                    &(struct flush){scope, last, false});
    if (!err && table->failed_epoch && !scope.only_overtakable &&
        !(scope.only_unreported && table->failed_epoch->reported))
        err = report(table->failed_epoch);
    pthread_mutex_unlock(&table->lock);
    return err;
}

DW_INLINE bool none_live(const struct dowel_gmem *gmem)
{
    return !atomic_load_explicit(&gmem->requests.live, memory_order_acquire);
}

int dw_gmem_flush(struct dowel_gmem *gmem)
{
    const int err =
        dw_likely(none_live(gmem)) ? 0 : flush_requests(gmem, (struct scope){.rank = DOWEL_GLOBAL});

    dw_fence();
    return err;
}

int dw_gmem_flush_unreported(struct dowel_gmem *gmem)
{
    return none_live(gmem) ? 0 : flush_requests(gmem, (struct scope){DOWEL_GLOBAL, false, true});
}

static int timed_flush(struct dowel_gmem *gmem)
{
    const uint64_t began = dw_stats_begin(gmem->team->stats);
    const int err = dw_gmem_flush(gmem);

    dw_stats_end(gmem->team->stats, DW_STAT_FLUSH, began, 1, 0);
    return err;
}

DW_NOINLINE static int flush_slowly(struct dowel_gmem *gmem)
{
    return dw_report("dowel_flush", gmem ? timed_flush(gmem) : dw_fail_null("gmem"));
}

int dowel_flush(struct dowel_gmem *gmem)
{
    if (dw_unlikely(!gmem || !none_live(gmem)))
        return flush_slowly(gmem);
    dw_fence();
    return 0;
}

static int flush_some(struct dowel_gmem *gmem, struct scope scope)
{
    const uint64_t began = dw_stats_begin(gmem->team->stats);
    const int err = flush_requests(gmem, scope);

    dw_fence();
    dw_stats_end(gmem->team->stats, DW_STAT_FLUSH, began, 1, 0);
    return err;
}

DW_NOINLINE static int flush_rank_slowly(struct dowel_gmem *gmem, int rank)
{
    int err = gmem ? 0 : dw_fail_null("gmem");

    if (gmem && (unsigned)rank >= (unsigned)gmem->team->size)
        err = dw_fail(-EINVAL, "rank %d is not one of the team's %d", rank, gmem->team->size);
    else if (gmem)
        err = flush_some(gmem, (struct scope){.rank = rank});
    return dw_report("dowel_flush_rank", err);
}

int dowel_flush_rank(struct dowel_gmem *gmem, int rank)
{
    if (dw_unlikely(!gmem || (unsigned)rank >= (unsigned)gmem->team->size || !none_live(gmem)))
        return flush_rank_slowly(gmem, rank);
    dw_fence();
    return 0;
}

DW_NOINLINE static int fence_slowly(struct dowel_gmem *gmem)
{
    return dw_report("dowel_fence",
                     gmem ? flush_some(gmem, (struct scope){DOWEL_GLOBAL, true, false})
                          : dw_fail_null("gmem"));
}

/* An owner serves records in order, so those of puts can be overtaken only by RMA, or while it
 * keeps them behind an accumulate, which is waited for. */
int dowel_fence(struct dowel_gmem *gmem)
{
    if (dw_unlikely(gmem && !none_live(gmem) && !dw_puts_fenced))
        dw_puts_fenced = true;
    if (dw_unlikely(!gmem ||
                    atomic_load_explicit(&gmem->requests.overtakable, memory_order_acquire)))
        return fence_slowly(gmem);
    dw_fence();
    return 0;
}

int dowel_sync(struct dowel_gmem *gmem)
{
    if (gmem && gmem->sharing)
        return dw_report(__func__,
                         dw_sharing_refuse(gmem, "meet", "use dowel_flush() and a signal"));

    int err = gmem ? dw_call_begin(gmem->team, 0, DW_CALL_BARRIER, 0) : dw_fail_null("gmem");

    if (err)
        return dw_report(__func__, err);
    err = timed_flush(gmem);

    const uint64_t began = dw_stats_begin(gmem->team->stats);

    err = dw_agree(gmem->team, err);
    dw_stats_end(gmem->team->stats, DW_STAT_BARRIER, began, 1, 0);
    return dw_report(__func__, err);
}

static int test(struct dowel_gmem *gmem, struct dw_request *request, void *unused)
{
    (void)unused;
    if (request->completion.count)
        dw_net_poll(gmem->team->net);

    const int err = dw_backlogs_retry(gmem, request, false);

    if (err)
        return err;
    return is_unfinished(gmem, request) ? -EAGAIN : report(request);
}

static int wait(struct dowel_gmem *gmem, struct dw_request *request, void *unused)
{
    int err = check_backlog(gmem, request, NULL);

    (void)unused;
    if (!err && request->deferred)
        err = dw_remote_check_kept(gmem, DOWEL_GLOBAL, request->number);
    if (!err && request->posted)
        err = dw_stragglers_check_own(gmem, DOWEL_GLOBAL, request->number);
    return err == -EDEADLK ? err : complete(gmem, request, NULL);
}

static int withdraw(struct dowel_gmem *gmem, struct dw_request *request, void *unused)
{
    int any = 0;

    (void)unused;
    pthread_mutex_lock(&gmem->requests.lock);
    for (struct dw_backlog *backlog; (backlog = dw_backlog_first(request)); any = 1)
        dw_backlog_free(backlog, 0);
    pthread_mutex_unlock(&gmem->requests.lock);
    return any;
}

static int retry(struct dowel_gmem *gmem, struct dw_request *request, void *owner)
{
    pthread_mutex_lock(&gmem->requests.lock);
    request->signalled = true;
    dw_backlogs_prefer(request, *(int *)owner);
    pthread_mutex_unlock(&gmem->requests.lock);
    return dw_backlogs_retry(gmem, request, false);
}

/* Gives 0 for one that is not in the table. */
static int visit_call(struct dowel_gmem *gmem, uint64_t number, visit_fn *visit, void *ctx)
{
    struct dw_requests *const table = &gmem->requests;
    int err = dw_thread_enrol(gmem);

    if (err)
        return err;
    pthread_mutex_lock(&table->lock);

    struct dw_request *const request = dw_request_find(table, number);

    if (request) {
        err = visit_held(gmem, request, visit, ctx);
        dw_request_release(request);
    }
    pthread_mutex_unlock(&table->lock);
    return err;
}

int dw_request_retry(struct dowel_gmem *gmem, uint64_t number, int owner)
{
    return visit_call(gmem, number, retry, &owner);
}

int dw_request_check_own(struct dowel_gmem *gmem, uint64_t number, int owner)
{
    pthread_mutex_lock(&gmem->requests.lock);

    struct dw_request *const request = dw_request_find(&gmem->requests, number);
    const int err = request ? dw_backlogs_check_own(gmem, request, owner) : 0;

    pthread_mutex_unlock(&gmem->requests.lock);
    return err;
}

int dw_request_withdraw(struct dowel_gmem *gmem, uint64_t number)
{
    return visit_call(gmem, number, withdraw, NULL);
}

DW_NOINLINE static int ask_slowly(struct dowel_gmem *gmem, uint64_t id, bool waits)
{
    const uint64_t began = dw_stats_begin(gmem->team->stats);
    const int err = visit_call(gmem, id - gmem->requests.base, waits ? wait : test, NULL);

    dw_stats_end(gmem->team->stats, DW_STAT_WAIT, began, 1, 0);
    return err;
}

DW_INLINE int ask(struct dowel_gmem *gmem, uint64_t id, bool waits)
{
    if (dw_unlikely(!gmem))
        return dw_fail_null("gmem");
    if (!id)
        return 0;
    if (!dw_request_issued(gmem->requests.base, gmem->requests.issued, id))
        return dw_fail(-EINVAL, "this global memory never issued request %" PRIu64, id);
    return none_live(gmem) ? 0 : ask_slowly(gmem, id, waits);
}

int dowel_test(struct dowel_gmem *gmem, struct dowel_request request)
{
    const int err = ask(gmem, request.id, false);

    return err == -EAGAIN ? err : dw_report(__func__, err);
}

int dowel_wait(struct dowel_gmem *gmem, struct dowel_request request)
{
    return dw_report(__func__, ask(gmem, request.id, true));
}
