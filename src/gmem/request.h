/* Operations that outlive their calls, and how they are completed. */
#ifndef DW_GMEM_REQUEST_H
#define DW_GMEM_REQUEST_H

#include <pthread.h>

#include "util/completion.h"
#include "util/interval_tree.h"
#include "util/list.h"

struct dowel_gmem;
struct dw_failed_write;
struct dw_thread;

/* The operations of one non-blocking call; or of a blocking one, on its stack; or an epoch: those
 * that blocking calls have posted to one owner between two flushes. */
struct dw_request {
    struct dw_completion completion;
    /* Of its count, those that an owner keeps behind a view. Sequentially consistent. */
    _Atomic uint32_t deferred;
    struct dowel_gmem *gmem; /* NULL on a stack, where the rest is unused. */
    uint64_t number;         /* 0 for an epoch. */
    /* Both are sequentially consistent, and stay set. */
    _Atomic bool posted;      /* Nobody has asked for some operation's acknowledgement. */
    _Atomic bool overtakable; /* A later operation might take effect before one of its writes. */
    _Atomic bool reported;    /* The program has been given its error. Sequentially consistent. */
    _Atomic bool resent;      /* What an owner refused has gone again. Sequentially consistent. */
    /* The ranks between which its owners lie. They are fixed once it is in the table. */
    int first_owner;
    int last_owner;
    /* Its caller, if it has a task that may be kept behind that one's accumulate. It counts among
     * that thread's followers until its operations have ended. */
    struct dw_thread *follows;
    uint32_t follows_serial;

    /* The table's lock guards these. */
    struct dw_link backlog; /* Pieces of an accumulate that no owner has (part/backlog.h). */
    bool signalled;         /* A signal waits for it. */
    bool announced;         /* Its end has been, to an endpoint's descriptor. */
    bool indexed;
    uint32_t holds; /* By its call, and by threads that wait for it. */
    uint64_t order;
    struct dw_link link;
    struct dw_request *next_in_bucket;
    struct dw_interval by_owner; /* If it is indexed. */
};

enum { DW_MANY_OWNERS = -1, DW_FIRST_BUCKETS = 16, DW_OPEN_EPOCHS = 16 };

/* A memory's requests, from the end of their calls until they have succeeded. */
struct dw_requests {
    /* Lowered with release and read with acquire: 0 shows their work done. */
    _Atomic size_t live;
    _Atomic size_t overtakable; /* Likewise, for the requests that are so. */
    /* The stragglers' lock guards these three (part/stragglers.h). */
    struct dw_failed_write *failed_writes;
    bool closed;
    uint32_t checks;
    uint64_t base;
    /* Sequentially consistent, but they only count. */
    _Atomic uint64_t issued;
    _Atomic uint64_t keys; /* For records that one call shares with no other. */

    /* Guards the rest. Taken after the network's lock and before any latch, and never held in a
     * wait. */
    pthread_mutex_t lock;
    struct dw_link calls; /* These two lists are oldest first. */
    struct dw_link epochs;
    struct dw_request *open_epochs[DW_OPEN_EPOCHS]; /* By owner, modulo that; or NULL. */
    uint64_t ordered;
    struct dw_request *failed_epoch; /* The first to be found so. It stands for all the others. */
    size_t ncalls;
    size_t nbuckets;
    struct dw_request **buckets; /* The calls, by number. */
    struct dw_request *first_buckets[DW_FIRST_BUCKETS];
    /* The calls up to this order. Only the flush of one rank pays for it. */
    struct dw_interval_tree by_owner;
    uint64_t indexed;
};

/* With timed, a flush always takes its slow path. */
void dw_requests_init(struct dw_requests *table, bool timed);

/* Discards what is left, of which the network has nothing. */
void dw_requests_destroy(struct dw_requests *table);

/* Forget the requests that have failed, which until then fail every flush. */
void dw_requests_forget_failures(struct dw_requests *table);

/* For a non-blocking call. NULL if memory is short. */
struct dw_request *dw_request_create(struct dowel_gmem *gmem);

/* At the end of that call. Gives its id. */
uint64_t dw_request_publish(struct dw_request *request);

/* Count an operation in the open epoch, and give that. NULL if memory is short. */
struct dw_request *dw_request_post(struct dowel_gmem *gmem, int owner);

/* It gets an operation for this owner. Does nothing to one on a stack. */
void dw_request_note(struct dw_request *request, int owner, bool overtakable);

/* One of its operations has ended. The request may be gone afterwards. */
void dw_request_end(struct dw_completion *completion);

/* The rest need the table's lock. */

struct dw_request *dw_request_find(const struct dw_requests *table, uint64_t number);

/* The next call whose owners span this rank, or NULL. `after` is NULL for the first. */
struct dw_request *dw_request_next_for(struct dw_requests *table, int rank,
                                       const struct dw_request *after);

/* Drop a hold, which may free it. */
void dw_request_release(struct dw_request *request);

/* completion.c */

/* Whether all of a request's operations have ended or are deferred. */
bool dw_request_settled(void *ctx);

/* Wait for the operations of a request on the stack, and give their result. */
int dw_request_finish(struct dowel_gmem *gmem, struct dw_request *request);

/* Go on with a call's backlogs, if it is in the table, and first with this owner's. -EAGAIN if some
 * remain. */
int dw_request_retry(struct dowel_gmem *gmem, uint64_t number, int owner);

/* -EDEADLK if a view of the calling thread's holds up one of those for this owner. */
int dw_request_check_own(struct dowel_gmem *gmem, uint64_t number, int owner);

/* Drop a call's backlogs. Gives 1 if it had any. */
int dw_request_withdraw(struct dowel_gmem *gmem, uint64_t number);

/* Wait until all that was posted so far, but for this owner's, has settled. */
void dw_gmem_settle_posted(struct dowel_gmem *gmem, int except_owner);

/* Wait until every request has. */
void dw_gmem_settle(struct dowel_gmem *gmem);

/* Likewise, and then end what is deferred, so that the network has nothing of the memory's. */
void dw_gmem_abandon(struct dowel_gmem *gmem);

/* As dowel_flush(), but sets no operation's name. */
int dw_gmem_flush(struct dowel_gmem *gmem);

/* Likewise, but it leaves out the requests whose errors the program has been given. */
int dw_gmem_flush_unreported(struct dowel_gmem *gmem);

#endif
