/* The updates that an owner keeps because they met a view, and what must follow them. All of this
 * runs in the port's callbacks.
 *
 * A blocking accumulate has returned by then, and its thread's later calls must still see it. So
 * such a thread has a stream here: whatever it sends for the bytes of those views joins the stream,
 * in order. All else passes, its own work on other bytes included. */
#ifndef DW_GMEM_PART_KEPT_H
#define DW_GMEM_PART_KEPT_H

#include "gmem/part/remote.h"

/* Sorted, and apart. Starts zeroed; free the array. */
struct dw_range_set {
    struct dw_range *ranges;
    size_t count;
    size_t capacity;
};

int dw_range_set_add(struct dw_range_set *set, struct dw_range range);

/* The lowest that meets the range, or NULL. */
const struct dw_range *dw_range_set_find(const struct dw_range_set *set, struct dw_range range);

/* An RPC that ends later. */
struct dw_item {
    struct dw_link link;
    struct dw_rpc rpc; /* Without its body. */
    struct dw_transfer_head head;
    union {
        struct {
            struct dw_sum sum;
            struct dw_run_buffer
                runs; /* What is left of a put or an accumulate, or all of a get. */
            uint64_t done;
        };
        struct dw_atomic_order atomic;
    };
};

/* Items that end in order. */
struct dw_queue {
    struct dw_link items;
    struct dw_link link; /* Among those that share a turn. */
    struct dw_interval by_sender;
    int source;

    /* Of a stream. */
    uint64_t thread;
    struct dw_range_set ranges;
    bool notifies; /* A view of its thread's waits for its end. */
};

/* NULL if the thread has none. */
struct dw_queue *dw_stream_find(const struct dowel_gmem *gmem, int source, uint64_t thread);

/* Keep an item, which it takes, and give DW_DEFERRED; or free it, and give an error. With ranges it
 * joins its thread's stream. If there is none yet, one is made that takes them. */
int dw_kept_add(struct dowel_gmem *gmem, struct dw_rpc *rpc, struct dw_item *item,
                struct dw_range_set *ranges);

/* Go on with all that no view holds up any more. */
void dw_kept_resume(void *ctx);

/* Answer such an order. */
int dw_kept_check(struct dowel_gmem *gmem, int source, const struct dw_check_order *check);

/* Fail all of it. The port is disabled. */
void dw_kept_discard(struct dowel_gmem *gmem);

/* server.c. Do an item, and give its status; or -EAGAIN, with the view and the element that waits.
 */
int dw_item_serve(struct dowel_gmem *gmem, struct dw_item *item, struct dw_range *view,
                  struct dw_range *blocked);

#endif
