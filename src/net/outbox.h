/* Records that share messages. A message costs microseconds and a record nanoseconds, so a peer's
 * records gather in its open message. That leaves when it is full, when somebody waits, or after
 * DW_LINGER. The peer serves them in order, and each has an operation, which hears of its end.
 *
 * A thread reserves or resumes a record, writes at the cursors, moves them on, and commits. In
 * between it holds the outbox's lock, and makes no other call of the network's. */
#ifndef DW_NET_OUTBOX_H
#define DW_NET_OUTBOX_H

#include <stdalign.h>

#include "net/net.h"
#include "os/spinlock.h"
#include "util/list.h"

#define DW_LINGER (500 * DW_US)

enum dw_urgency {
    DW_POSTED,      /* Only a flush waits for it, so its acknowledgement is in no hurry. */
    DW_NONBLOCKING, /* Somebody will wait for it. */
    DW_BLOCKING,    /* Its sender is about to. */
};

struct dw_op;

struct dw_outcome {
    /* The port's. DW_DEFERRED is followed by a second outcome, which has `late` set. */
    int status;
    bool late;
    const char *reply; /* If status is negative, a sentence with no terminator. */
    size_t reply_len;
    const char *record; /* The body that was sent, unless it is late. */
    size_t record_len;
};

/* A callback. */
typedef void dw_op_fn(const struct dw_op *op, const struct dw_outcome *outcome);

/* The sender's own bytes follow it. It may move. */
struct dw_op {
    dw_op_fn *end;
    void *owner; /* For dw_net_cancel(). */
    void *arg;
    uint32_t own_len;
    uint32_t record : 30; /* Its place in the message. */
    uint32_t urgency : 2;
};

static inline const void *dw_op_own(const struct dw_op *op)
{
    return op + 1;
}

struct dw_outbox {
    alignas(DW_LINE) struct dw_spinlock lock; /* After the network's. Guards all but the atomics. */
    uint32_t operations;                      /* In the open message. Whoever adds one counts it. */
    uint64_t port;                            /* Of the last record... */
    uint64_t key;                             /* ...and its key, or 0. */
    char *cursor;                             /* Moves by multiples of 8, as does `own`. */
    char *limit;
    char *own;
    char *own_limit;
    uint32_t asked; /* Bytes of replies to the open message. Whoever asks for more adds them. */

    /* The rest is the network's. */
    bool streams;  /* Its last message was long, so the next starts large. */
    bool filled;   /* Commit has a message to send. */
    bool timed;    /* Commit must set the timer. */
    bool in_nopen; /* Of the local links. */
    struct dw_net *net;
    struct dw_message *open;
    struct dw_op *op;
    struct dw_link sealed;
    /* Sequentially consistent. The first two only grow, and their difference is the backlog. */
    _Atomic uint64_t sealed_bytes;
    _Atomic uint64_t freed_bytes;
    _Atomic uint32_t posted;   /* Such operations, which have not ended. */
    _Atomic uint32_t deferred; /* The credit that deferred ones hold. */
    _Atomic uint32_t window;
    _Atomic uint32_t transfers; /* By RMA. */
    _Atomic uint32_t puts;      /* Non-blocking records of puts, which their senders count. */
    /* A setback is an RPC whose first outcome is not 0, as when it is deferred or fails. Those of
     * this process's are counted after their callbacks, and the peer's under the network's lock. */
    _Atomic uint32_t setbacks_heard;
    uint32_t setbacks_caused;
};

struct dw_outbox *dw_net_outbox(struct dw_net *net, int peer);

struct dw_outboxes {
    char *first;
    size_t stride;
};

struct dw_outboxes dw_net_outboxes(struct dw_net *net);

/* In fewer instructions, but only for resuming a record: that of an unused peer is all zero. */
DW_INLINE struct dw_outbox *dw_outbox_to_resume(const struct dw_outboxes *outboxes, int peer)
{
    return (void *)(outboxes->first + (size_t)peer * outboxes->stride);
}

struct dw_reservation {
    uint64_t port;
    uint8_t verb;
    enum dw_urgency urgency;
    uint64_t key;   /* Unless 0, it can be resumed by this and the port while it is the last. */
    size_t len;     /* The least room at the cursor: at most DW_RECORD_MAX. */
    size_t own_len; /* Likewise at `own`: at most 256. */
    dw_op_fn *end;
    void *owner;
    void *arg;
};

/* Begin a record. It waits while the peer's backlog is long, but not in a task. */
int dw_outbox_reserve(struct dw_outbox *outbox, const struct dw_reservation *reservation);

/* Keeps the lock only if the last record has this key, and there is this much room. */
DW_INLINE bool dw_outbox_keep_if(struct dw_outbox *outbox, uint64_t port, uint64_t key, size_t len)
{
    if (dw_likely(outbox->key == key && outbox->port == port &&
                  (ptrdiff_t)len <= outbox->limit - outbox->cursor))
        return true;
    dw_spinlock_drop(&outbox->lock);
    return false;
}

/* Go on with such a record. */
DW_INLINE bool dw_outbox_resume(struct dw_outbox *outbox, uint64_t port, uint64_t key, size_t len)
{
    dw_spinlock_take(&outbox->lock);
    return dw_outbox_keep_if(outbox, port, key, len);
}

/* The same, unless it would have to wait for the lock. */
DW_INLINE bool dw_outbox_try_resume(struct dw_outbox *outbox, uint64_t port, uint64_t key,
                                    size_t len)
{
    return dw_spinlock_try(&outbox->lock) && dw_outbox_keep_if(outbox, port, key, len);
}

void dw_outbox_commit(struct dw_outbox *outbox);

/* The same, for a record that was resumed. */
DW_INLINE void dw_outbox_commit_resumed(struct dw_outbox *outbox)
{
    dw_spinlock_drop(&outbox->lock);
}

/* Commit, and have the open message leave now. It asks for no acknowledgement of its own accord. */
void dw_outbox_commit_and_send(struct dw_outbox *outbox);

/* As dw_net_poll(). In a task it does nothing, since the network is being driven. */
void dw_outbox_poll(struct dw_outbox *outbox);

/* Let nobody resume the last record. */
static inline void dw_outbox_end_record(struct dw_outbox *outbox)
{
    dw_spinlock_take(&outbox->lock);
    outbox->key = 0;
    dw_spinlock_drop(&outbox->lock);
}

/* Whether the peer has served or deferred all that has been committed. */
bool dw_outbox_idle(struct dw_outbox *outbox);

/* Have the open message leave now, and ask for all to be acknowledged. */
void dw_outbox_push(struct dw_outbox *outbox);

/* Wait until the peer has served or deferred all that has been committed, or is lost. */
void dw_outbox_flush(struct dw_outbox *outbox);

/* Whether the peer has finished every posted record, so that RMA cannot overtake one. */
static inline bool dw_outbox_quiet(const struct dw_outbox *outbox)
{
    return !outbox->posted;
}

/* Whether deferred records hold all of the credit. Their number is bounded only if threads then
 * wait for each record that the peer cannot refuse. */
static inline bool dw_outbox_congested(const struct dw_outbox *outbox)
{
    return outbox->deferred >= outbox->window;
}

/* As dw_net_wait() for ever, where what is awaited may be a posted record to any peer. */
void dw_net_wait_posted(struct dw_net *net, dw_ready_fn *ready, void *ctx);

/* End an owner's deferred operations now, with -ECANCELED. */
void dw_net_cancel(struct dw_net *net, const void *owner);

/* Work that fills outboxes in the background, in turn with other tasks. */
struct dw_task {
    /* A callback. It commits about a message's worth, and returns the outbox that it needs next, or
     * NULL at its end. */
    struct dw_outbox *(*run)(struct dw_task *task);
    /* Set by a run that finds its outbox congested: it runs again when some credit is back, or
     * after a nap. */
    bool parked;
    struct dw_link link;
};

/* It first runs when somebody waits, or after DW_LINGER. One that a callback starts runs at the
 * next poll. */
void dw_task_start(struct dw_task *task, struct dw_outbox *outbox);

#endif
