/* Each queue waits for the view that holds up its first item. Queues that wait for one view share a
 * turn in the part's table, so the table grows with the views and not with the updates. */
#include "gmem/part/kept.h"
#include "os/burst.h"

#include <stdlib.h>

struct turn {
    struct dw_interval by_number;
    struct dw_interval by_range;
    bool is_open; /* More queues may join it, which find it by its range. */
    struct dw_claim claim;
    struct dw_link queues;
};

/* Each tree holds single points, and finds an item by its key. */
struct dw_kept {
    struct dw_interval_tree turns;      /* By number, so oldest first. */
    struct dw_interval_tree open_turns; /* By the two ends of the range. */
    struct dw_interval_tree queues;     /* By source, and by thread or 0. */
    uint64_t nturns;
    uint64_t turns_ever;
    uint64_t losses; /* Those of the network that all turns have been reviewed for. */
};

static const struct dw_part *own_part(const struct dowel_gmem *gmem)
{
    return dw_own_part(gmem);
}

static void index_at(struct dw_interval_tree *tree, struct dw_interval *item, dw_point key)
{
    dw_interval_insert(tree, item, key, key + 1);
}

static struct dw_interval *find(const struct dw_interval_tree *tree, dw_point key)
{
    return dw_interval_next(tree, key, key + 1, NULL);
}

struct dw_queue *dw_stream_find(const struct dowel_gmem *gmem, int source, uint64_t thread)
{
    const struct dw_kept *const kept = gmem->remote->kept;
    struct dw_interval *const found =
        kept && thread ? find(&kept->queues, dw_point_at((uint64_t)source, thread)) : NULL;

    return found ? DW_CONTAINER(found, struct dw_queue, by_sender) : NULL;
}

/* With a thread, it is a stream. */
static struct dw_queue *create_queue(struct dw_kept *kept, int source, uint64_t thread)
{
    struct dw_queue *const queue = malloc(sizeof(*queue));

    if (queue) {
        *queue = (struct dw_queue){.source = source, .thread = thread};
        dw_list_init(&queue->items);
        index_at(&kept->queues, &queue->by_sender, dw_point_at((uint64_t)source, thread));
    }
    return queue;
}

static void free_queue(const struct dowel_gmem *gmem, struct dw_queue *queue)
{
    dw_interval_remove(&gmem->remote->kept->queues, &queue->by_sender);
    if (queue->notifies)
        dw_net_notify_topic(gmem->remote->net, queue->source, queue->thread);
    free(queue->ranges.ranges);
    free(queue);
}

static void free_item(struct dw_item *item)
{
    if (item->rpc.verb != DW_ATOMIC)
        dw_burst_free(item->runs.bytes);
    free(item);
}

static struct dw_item *item_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_item, link);
}

static void end_item(const struct dowel_gmem *gmem, struct dw_item *item, int status)
{
    dw_rpc_end(gmem->remote->net, &item->rpc, status);
    dw_list_remove(&item->link);
    free_item(item);
}

/* The oldest turn with this number or a higher one, or NULL. */
static struct turn *turn_from(const struct dw_kept *kept, uint64_t number)
{
    struct dw_interval *const found =
        dw_interval_next(&kept->turns, number, dw_point_at(1, 0), NULL);

    return found ? DW_CONTAINER(found, struct turn, by_number) : NULL;
}

static void open_turn(struct dw_kept *kept, struct turn *turn)
{
    index_at(&kept->open_turns, &turn->by_range, dw_point_at(turn->claim.lo, turn->claim.hi));
    turn->is_open = true;
}

static void close_turn(struct dw_kept *kept, struct turn *turn)
{
    if (turn->is_open)
        dw_interval_remove(&kept->open_turns, &turn->by_range);
    turn->is_open = false;
}

static void end_turn(struct dw_kept *kept, struct turn *turn)
{
    close_turn(kept, turn);
    dw_interval_remove(&kept->turns, &turn->by_number);
    kept->nturns--;
    dw_range_release(&turn->claim);
    free(turn);
}

/* A turn that a view has got in line behind is closed, or this queue would overtake that view. */
static int get_in_line(struct dowel_gmem *gmem, struct dw_queue *queue, struct dw_range view)
{
    struct dw_kept *const kept = gmem->remote->kept;

    view = dw_range_common(view, dw_part_range(own_part(gmem)));
    for (struct dw_interval *found;
         (found = find(&kept->open_turns, dw_point_at(view.lo, view.hi)));) {
        struct turn *const turn = DW_CONTAINER(found, struct turn, by_range);

        if (dw_range_is_last(&turn->claim)) {
            dw_list_append(&turn->queues, &queue->link);
            return 0;
        }
        close_turn(kept, turn);
    }

    struct turn *const turn = malloc(sizeof(*turn));

    if (!turn)
        return dw_fail_alloc("an update that waits for a view");
    turn->claim = dw_claim_turn(&gmem->locks, own_part(gmem), view.lo, view.hi - view.lo);
    turn->claim.thread = DW_FIRST_KEPT_TURN + kept->turns_ever++;

    const int state = dw_range_query(&turn->claim, DW_QUERY_JOINS);

    if (state < 0) {
        free(turn);
        return state;
    }
    dw_list_init(&turn->queues);
    dw_list_append(&turn->queues, &queue->link);
    index_at(&kept->turns, &turn->by_number, turn->claim.thread);
    kept->nturns++;
    open_turn(kept, turn);
    return 0;
}

/* A stream waits only for its blocking accumulates, so any other item that is held up leaves it. */
static int step_out(struct dowel_gmem *gmem, struct dw_item *item, struct dw_range view)
{
    struct dw_queue *const own = create_queue(gmem->remote->kept, item->rpc.source, 0);
    const int err = own ? get_in_line(gmem, own, view) : dw_fail_alloc("an update that waits");

    if (!err)
        dw_list_move(&own->items, &item->link);
    else if (own)
        free_queue(gmem, own);
    return err;
}

/* Serve a queue that is in no turn, until it is in one again or is freed. If its first item is
 * still held up inside `place`, which may be NULL, it keeps that place and gives true. */
static bool run_queue(struct dowel_gmem *gmem, struct dw_queue *queue, struct turn *place)
{
    for (struct dw_link *link = queue->items.next, *next; link != &queue->items; link = next) {
        struct dw_item *const item = item_at(link);
        struct dw_range blocked;
        struct dw_range view;
        int status = dw_item_serve(gmem, item, &view, &blocked);

        next = link->next;
        if (status == -EAGAIN && queue->thread && !(item->head.flags & DW_ORDERED)) {
            if (!(status = step_out(gmem, item, view)))
                continue;
        } else if (status == -EAGAIN) {
            const struct dw_range range =
                place ? (struct dw_range){place->claim.lo, place->claim.hi} : (struct dw_range){0};

            if (dw_ranges_meet(range, dw_range_common(view, blocked))) {
                dw_range_narrow(&place->claim, dw_range_common(range, view));
                dw_list_append(&place->queues, &queue->link);
                return true;
            }
            if (!(status = get_in_line(gmem, queue, view)))
                return false;
        }
        end_item(gmem, item, status);
    }
    free_queue(gmem, queue);
    return false;
}

/* Whether a turn that is not granted is behind one view that has all of its bytes, or behind other
 * turns alone. */
static bool still_waits(const struct turn *turn)
{
    struct dw_range view;
    const int err = dw_range_check_free(&turn->claim, &view);

    return !err || (err == -EAGAIN && view.lo <= turn->claim.lo && view.hi >= turn->claim.hi);
}

/* The oldest queue that is still held up keeps the place, so views on different bytes cannot send
 * it to the back of the line again and again. */
static void review_turn(struct dowel_gmem *gmem, struct turn *turn)
{
    const int state = dw_range_query(&turn->claim, 0);
    struct dw_link queues;
    bool keeps = false;

    if (state > DW_GRANTED && still_waits(turn))
        return;
    dw_list_init(&queues);
    dw_list_splice(&queues, &turn->queues);
    close_turn(gmem->remote->kept, turn);
    for (struct dw_link *link = queues.next, *next; link != &queues; link = next) {
        next = link->next;
        if (run_queue(gmem, DW_CONTAINER(link, struct dw_queue, link),
                      state > DW_GRANTED && !keeps ? turn : NULL)) {
            keeps = true;
            open_turn(gmem->remote->kept, turn);
        }
    }
    if (!keeps)
        end_turn(gmem->remote->kept, turn);
}

static void free_if_idle(struct dw_remote *remote)
{
    const bool idle = !remote->kept->nturns;

    dw_port_watch(remote->net, remote->port, !idle);
    if (idle) {
        free(remote->kept);
        remote->kept = NULL;
    }
}

/* Turns that are made meanwhile bring a notification of their own. */
static void review_all(struct dowel_gmem *gmem)
{
    struct dw_kept *const kept = gmem->remote->kept;
    const uint64_t end = DW_FIRST_KEPT_TURN + kept->turns_ever;
    uint64_t next = 0;

    for (struct turn *turn; (turn = turn_from(kept, next)) && turn->claim.thread < end;) {
        next = turn->claim.thread + 1;
        review_turn(gmem, turn);
    }
}

/* Releases may make turns due as fast as they are reviewed, and other work must get its time. */
static int review_due(struct dowel_gmem *gmem)
{
    struct dw_kept *const kept = gmem->remote->kept;

    for (uint64_t left = kept->nturns + 1, number; left; left--) {
        const int err = dw_range_next_due(&gmem->locks, own_part(gmem), &number);
        struct turn *const turn = number ? turn_from(kept, number) : NULL;

        if (!turn)
            return err;
        review_turn(gmem, turn);
    }
    dw_net_notify(gmem->remote->net, gmem->team->members[gmem->team->rank].job_rank);
    return 0;
}

void dw_kept_resume(void *ctx)
{
    struct dowel_gmem *const gmem = ctx;
    struct dw_kept *const kept = gmem->remote->kept;

    if (!kept)
        return;

    const uint64_t losses = dw_net_losses(gmem->remote->net);

    /* A dead rank releases nothing. */
    if (review_due(gmem) || losses != kept->losses)
        review_all(gmem);
    kept->losses = losses;
    free_if_idle(gmem->remote);
}

int dw_kept_add(struct dowel_gmem *gmem, struct dw_rpc *rpc, struct dw_item *item,
                struct dw_range_set *ranges)
{
    struct dw_remote *const remote = gmem->remote;
    const uint64_t thread = ranges ? item->head.thread : 0;
    struct dw_queue *const stream = dw_stream_find(gmem, rpc->source, thread);

    if (!remote->kept)
        remote->kept = calloc(1, sizeof(*remote->kept));

    struct dw_queue *const queue =
        stream || !remote->kept ? stream : create_queue(remote->kept, rpc->source, thread);

    item->rpc.verb = rpc->verb;
    if (!queue) {
        free_item(item);
        if (remote->kept)
            free_if_idle(remote);
        return dw_fail_alloc("an update that waits for a view");
    }
    dw_rpc_defer(remote->net, rpc,
                 (uint32_t)(sizeof(*item) + sizeof(*queue) +
                            (rpc->verb == DW_ATOMIC ? 0 : item->runs.capacity)));
    item->rpc = *rpc;
    dw_list_append(&queue->items, &item->link);
    if (stream)
        return DW_DEFERRED;
    if (thread) {
        queue->ranges = *ranges;
        *ranges = (struct dw_range_set){0};
    }
    run_queue(gmem, queue, NULL);
    free_if_idle(remote);
    return DW_DEFERRED;
}

static int check_run(void *ctx, uint64_t offset, char *unused, uint64_t len)
{
    struct dw_claim *const claim = ctx;

    (void)unused;
    claim->lo = offset;
    claim->hi = offset + len;
    return dw_range_check_own(claim);
}

/* An item also waits for whatever holds up an earlier one. */
static int check_queue(struct dowel_gmem *gmem, const struct dw_queue *queue,
                       const struct dw_check_order *check)
{
    struct dw_claim claim = dw_claim_turn(&gmem->locks, own_part(gmem), 0, 0);
    int held_up = 0;

    claim.thread = check->thread;
    claim.origin = (int32_t)check->origin;
    for (struct dw_link *link = queue->items.next; link != &queue->items; link = link->next) {
        const struct dw_item *const item = item_at(link);

        if (!held_up && item->rpc.verb == DW_ADD) {
            const struct dw_runs runs = dw_run_buffer_runs(&item->runs, own_part(gmem));

            held_up = dw_runs_walk(&runs, item->done, check_run, &claim);
        } else if (!held_up && item->rpc.verb == DW_ATOMIC && !(item->head.flags & DW_UNFLUSHED)) {
            held_up = check_run(&claim, item->atomic.offset, NULL, item->atomic.change.size);
        }
        if (held_up && (check->request ? item->head.request == check->request
                                       : !(item->head.flags & DW_UNFLUSHED)))
            return held_up;
    }
    return 0;
}

int dw_kept_check(struct dowel_gmem *gmem, int source, const struct dw_check_order *check)
{
    const struct dw_kept *const kept = gmem->remote->kept;
    const dw_point first = dw_point_at((uint64_t)source, 0);
    const dw_point end = dw_point_at((uint64_t)source + 1, 0);
    int err = 0;

    for (struct dw_interval *found = NULL;
         kept && !err && (found = dw_interval_next(&kept->queues, first, end, found));)
        err = check_queue(gmem, DW_CONTAINER(found, struct dw_queue, by_sender), check);
    return err;
}

static void discard_queue(const struct dowel_gmem *gmem, struct dw_queue *queue)
{
    for (struct dw_link *link = queue->items.next, *next; link != &queue->items; link = next) {
        next = link->next;
        end_item(gmem, item_at(link),
                 dw_fail(-ECONNRESET, "rank %d has given up \"%s\"", gmem->team->rank, gmem->name));
    }
    free_queue(gmem, queue);
}

void dw_kept_discard(struct dowel_gmem *gmem)
{
    struct dw_kept *const kept = gmem->remote->kept;
    char discarded[DW_MESSAGE_MAX] = "";

    if (!kept)
        return;

    char *const own_error = dw_error_swap(discarded);

    /* A turn that is due takes longer to remove. */
    for (uint64_t number = 1; number;)
        dw_range_next_due(&gmem->locks, own_part(gmem), &number);
    for (struct turn *turn; (turn = turn_from(kept, 0));) {
        for (struct dw_link *at = turn->queues.next, *after; at != &turn->queues; at = after) {
            after = at->next;
            discard_queue(gmem, DW_CONTAINER(at, struct dw_queue, link));
        }
        end_turn(kept, turn);
    }
    free(kept);
    gmem->remote->kept = NULL;
    dw_error_swap(own_error);
}
