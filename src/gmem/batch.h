/* An errand is one message or RMA of a global memory's. Either it belongs to the batch of the call
 * that sent it, or it is posted: its call returns at once, and later ones on its bytes wait for it.
 * Unless stated, these need the network's lock. */
#ifndef DW_GMEM_BATCH_H
#define DW_GMEM_BATCH_H

#include "gmem/protocol.h"
#include "gmem/range_lock.h"
#include "gmem/remote.h"

struct dw_batch {
    struct dw_link link;
    const struct dowel_gmem *gmem;
    uint64_t request; /* 0 until a non-blocking call has returned. */
    bool blocking;
    bool inside; /* Its call has the network's lock. */
    bool used;
    uint32_t holds;
    size_t flying;
    struct dw_link bounced;
    int err;
    char why[DW_MESSAGE_MAX];
};

struct dw_errand;

/* Takes a reply that is no error. False if it is malformed. */
typedef bool dw_receipt_fn(struct dw_errand *errand, int status, const char *body, size_t len);

/* An operation's own bytes. */
struct dw_errand {
    struct dw_op *op;
    struct dw_remote *remote;
    struct dw_batch *batch;
    const struct dw_part *part;
    dw_receipt_fn *receipt; /* May be NULL. */
    struct dw_link link;
    struct dw_range range; /* That it writes, if posted; or that is in a view, if bounced. */
    uint64_t ticket;

    /* For the receipt. */
    char *buf;
    size_t len;
    uint64_t skip;   /* Of a bounced parcel. */
    uint64_t wanted; /* By a gather. */
    int *result;     /* Unless NULL, gets the status. */
    struct dw_grip grip;
};

/* These need no lock. */

int dw_errand_create(const struct dowel_gmem *gmem, const struct dw_part *part, size_t room,
                     struct dw_errand **errand);

/* A non-blocking call gets a batch that can outlive it, if there is memory; otherwise own. */
struct dw_batch *dw_batch_begin(const struct dowel_gmem *gmem, struct dw_batch *own, bool blocking);

/* Take the lock, or give it up, unless that is done already. */
void dw_batch_enter(struct dw_batch *batch);
void dw_batch_pause(struct dw_batch *batch);

/* End the call, whose result so far is err, and give up the lock. An unfinished non-blocking one
 * goes under *request, which is issued if it is 0. */
int dw_batch_end(struct dw_batch *batch, int err, uint64_t *request);

/* Complete the requests from first to last, or, unless waits, give -EAGAIN. With posted, the posted
 * errands too. */
int dw_batches_complete(const struct dowel_gmem *gmem, uint64_t first, uint64_t last, bool waits,
                        bool posted);

/* The rest need it. */

/* Keep a long call from running far ahead of its replies. Gives the batch's error so far. */
int dw_batch_throttle(struct dw_batch *batch);

/* Wait for all that has been sent, bounced or not. */
int dw_batch_drain(struct dw_batch *batch);

/* Free it if it is a request's, and complete. */
void dw_batch_review(struct dw_batch *batch);

/* A NULL batch posts the errand, whose range is set. */
void dw_errand_request(const struct dowel_gmem *gmem, struct dw_batch *batch,
                       struct dw_errand *errand, enum dw_gmem_verb verb, size_t len,
                       size_t reply_len);
void dw_errand_move(const struct dowel_gmem *gmem, struct dw_batch *batch,
                    struct dw_errand *errand);

/* For a receipt that meets an error, whose message is set. */
void dw_errand_fail(struct dw_errand *errand, int err);

/* Copies a reply whose status is 0 to buf. */
dw_receipt_fn dw_receive_answer;

/* Keeps a bounced parcel in its batch. */
dw_receipt_fn dw_receive_bounce;

/* Wait for the errands that were posted on these bytes. A message need not wait for messages, which
 * stay in order. */
void dw_await_posted(const struct dowel_gmem *gmem, struct dw_range range, bool messages_too);

#define DW_EVERYWHERE ((struct dw_range){0, UINT64_MAX})

void dw_batches_discard(struct dw_remote *remote);

#endif
