#include "gmem/request.h"

#include <stdlib.h>

#include "gmem/gmem.h"
#include "gmem/part/backlog.h"
#include "util/request_id.h"

void dw_requests_init(struct dw_requests *table, bool timed)
{
    *table = (struct dw_requests){.live = timed,
                                  .overtakable = timed,
                                  .base = dw_request_base(),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .nbuckets = DW_FIRST_BUCKETS,
                                  .buckets = table->first_buckets};
    dw_list_init(&table->calls);
    dw_list_init(&table->epochs);
}

static struct dw_request **bucket_of(const struct dw_requests *table, uint64_t number)
{
    return &table->buckets[number & (table->nbuckets - 1)];
}

static void hash(const struct dw_requests *table, struct dw_request *request)
{
    request->next_in_bucket = *bucket_of(table, request->number);
    *bucket_of(table, request->number) = request;
}

/* If memory is short, the chains only grow longer. */
static void rehash(struct dw_requests *table, size_t nbuckets)
{
    struct dw_request **const buckets =
        nbuckets == DW_FIRST_BUCKETS ? memset(table->first_buckets, 0, sizeof(table->first_buckets))
                                     : calloc(nbuckets, sizeof(struct dw_request *));

    if (!buckets)
        return;
    if (table->buckets != table->first_buckets)
        free(table->buckets);
    table->buckets = buckets;
    table->nbuckets = nbuckets;
    for (struct dw_link *link = table->calls.next; link != &table->calls; link = link->next)
        hash(table, DW_CONTAINER(link, struct dw_request, link));
}

struct dw_request *dw_request_find(const struct dw_requests *table, uint64_t number)
{
    struct dw_request *request = *bucket_of(table, number);

    while (request && request->number != number)
        request = request->next_in_bucket;
    return request;
}

static void index_new_calls(struct dw_requests *table)
{
    for (struct dw_link *link = table->calls.prev; link != &table->calls; link = link->prev) {
        struct dw_request *const request = DW_CONTAINER(link, struct dw_request, link);

        if (request->order <= table->indexed)
            break;
        request->indexed = request->first_owner <= request->last_owner;
        if (request->indexed)
            dw_interval_insert(&table->by_owner, &request->by_owner,
                               dw_point_at((uint64_t)request->first_owner, request->order),
                               dw_point_at((uint64_t)request->last_owner + 1, 0));
    }
    table->indexed = table->ordered;
}

struct dw_request *dw_request_next_for(struct dw_requests *table, int rank,
                                       const struct dw_request *after)
{
    if (!after)
        index_new_calls(table);

    struct dw_interval *const found =
        dw_interval_next(&table->by_owner, dw_point_at((uint64_t)rank, 0),
                         dw_point_at((uint64_t)rank + 1, 0), after ? &after->by_owner : NULL);

    return found ? DW_CONTAINER(found, struct dw_request, by_owner) : NULL;
}

static struct dw_request **open_epoch(struct dw_requests *table, int owner)
{
    return &table->open_epochs[owner % DW_OPEN_EPOCHS];
}

static void retire(struct dw_requests *table, struct dw_request *request)
{
    dw_list_remove(&request->link);
    if (request->indexed)
        dw_interval_remove(&table->by_owner, &request->by_owner);
    if (request->number) {
        struct dw_request **link = bucket_of(table, request->number);

        while (*link != request)
            link = &(*link)->next_in_bucket;
        *link = request->next_in_bucket;
        if (!--table->ncalls && table->nbuckets > DW_FIRST_BUCKETS)
            rehash(table, DW_FIRST_BUCKETS);
    }
    if (!request->number && *open_epoch(table, request->first_owner) == request)
        *open_epoch(table, request->first_owner) = NULL;
    if (request->overtakable)
        atomic_fetch_sub_explicit(&table->overtakable, 1, memory_order_release);
    dw_backlogs_free(&request->backlog);
    free(request->completion.why);
    free(request);
    atomic_fetch_sub_explicit(&table->live, 1, memory_order_release);
}

static void retire_all(struct dw_requests *table, bool only_failed)
{
    struct dw_link *const lists[] = {&table->calls, &table->epochs};

    for (size_t i = 0; i < DW_COUNT(lists); i++) {
        for (struct dw_link *link = lists[i]->next, *next; link != lists[i]; link = next) {
            struct dw_request *const request = DW_CONTAINER(link, struct dw_request, link);

            next = link->next;
            if (!only_failed || (request->completion.error && !request->completion.count))
                retire(table, request);
        }
    }
    table->failed_epoch = NULL;
    dw_failures_forget(table);
}

void dw_requests_destroy(struct dw_requests *table)
{
    retire_all(table, false);
    pthread_mutex_destroy(&table->lock);
    dw_stragglers_rest();
}

void dw_requests_forget_failures(struct dw_requests *table)
{
    pthread_mutex_lock(&table->lock);
    retire_all(table, true);
    pthread_mutex_unlock(&table->lock);
}

/* A failure stays, since any thread's wait or flush may mean it. One failed epoch is enough. */
static void review(struct dw_request *request)
{
    struct dw_requests *const table = &request->gmem->requests;

    if (request->holds || request->completion.count || !dw_list_empty(&request->backlog))
        return;
    if (request->follows) {
        dw_thread_count_add(&request->follows->followers, request->follows_serial, -1);
        request->follows = NULL;
    }
    if (request->gmem->sharing && !request->posted && !request->announced) {
        request->announced = true;
        dw_sharing_notify(request->gmem->sharing);
    }
    if (!request->completion.error) {
        retire(table, request);
    } else if (!request->number && table->failed_epoch) {
        if (!request->reported)
            table->failed_epoch->reported = false;
        retire(table, request);
    } else if (!request->number) {
        table->failed_epoch = request;
        request->holds++;
    }
}

void dw_request_release(struct dw_request *request)
{
    request->holds--;
    review(request);
}

static struct dw_request *allocate(struct dowel_gmem *gmem)
{
    struct dw_request *const request = malloc(sizeof(*request));

    if (request) {
        *request = (struct dw_request){.gmem = gmem, .first_owner = INT32_MAX, .last_owner = -1};
        dw_list_init(&request->backlog);
    }
    return request;
}

static void enlist(struct dw_requests *table, struct dw_link *list, struct dw_request *request)
{
    request->order = ++table->ordered;
    dw_list_append(list, &request->link);
    table->live++;
}

struct dw_request *dw_request_create(struct dowel_gmem *gmem)
{
    struct dw_request *const request = allocate(gmem);

    if (request) {
        request->number = ++gmem->requests.issued;
        request->holds = 1;
    }
    return request;
}

uint64_t dw_request_publish(struct dw_request *request)
{
    struct dw_requests *const table = &request->gmem->requests;
    const uint64_t id = table->base + request->number;

    pthread_mutex_lock(&table->lock);
    if (++table->ncalls > 2 * table->nbuckets)
        rehash(table, 4 * table->nbuckets);
    hash(table, request);
    enlist(table, &table->calls, request);
    dw_request_release(request);
    pthread_mutex_unlock(&table->lock);
    return id;
}

struct dw_request *dw_request_post(struct dowel_gmem *gmem, int owner)
{
    struct dw_requests *const table = &gmem->requests;

    pthread_mutex_lock(&table->lock);

    struct dw_request *epoch = *open_epoch(table, owner);

    if ((!epoch || epoch->first_owner != owner) && (epoch = allocate(gmem))) {
        epoch->first_owner = epoch->last_owner = owner;
        epoch->posted = true;
        *open_epoch(table, owner) = epoch;
        enlist(table, &table->epochs, epoch);
    }
    if (epoch)
        dw_completion_add(&epoch->completion);
    pthread_mutex_unlock(&table->lock);
    return epoch;
}

void dw_request_note(struct dw_request *request, int owner, bool overtakable)
{
    if (!request->gmem)
        return;
    if (owner < request->first_owner)
        request->first_owner = owner;
    if (owner > request->last_owner)
        request->last_owner = owner;
    /* Counted first, since another thread's write may join an epoch that it finds marked. */
    if (overtakable && !request->overtakable) {
        request->gmem->requests.overtakable++;
        if (atomic_exchange(&request->overtakable, true))
            request->gmem->requests.overtakable--;
    }
}

void dw_request_end(struct dw_completion *completion)
{
    struct dw_request *const request = DW_CONTAINER(completion, struct dw_request, completion);

    if (!request->gmem) {
        dw_completion_end(completion);
        return;
    }

    struct dw_requests *const table = &request->gmem->requests;

    pthread_mutex_lock(&table->lock);
    dw_completion_end(completion);
    review(request);
    pthread_mutex_unlock(&table->lock);
}
