/* What each kind of part can do. A part gets its table when it is laid out. */
#ifndef DW_GMEM_PART_PART_H
#define DW_GMEM_PART_PART_H

#include "gmem/part/adder.h"
#include "gmem/part/change.h"
#include "gmem/part/stragglers.h"

/* count runs of len bytes. */
struct dw_series {
    uint64_t offset;
    char *buf;
    uint64_t len;
    uint64_t count;
    uint64_t global_stride;
    uint64_t local_stride;
};

struct dw_background;
struct dw_batch;
struct dw_shape;

/* One call of get, put or accumulate. */
struct dw_transfer {
    struct dowel_gmem *gmem;
    enum dw_gmem_verb kind;
    uint64_t thread; /* Whose earlier calls it must see; or 0. */
    struct dw_stamp stamp;
    bool blocking;
    bool posts;          /* It blocks, but need not wait for its owners. */
    bool in_order;       /* A get whose runs may land on each other, or on their sources. */
    bool is_range;       /* It is one run. */
    bool is_short;       /* And that is a short one, in one part. */
    bool borrows;        /* Its buffers may be used in the background. */
    bool in_background;  /* They are, where its parts are remote. */
    bool counted;        /* Among the operations of some message. */
    bool forced;         /* No owner may refuse it. */
    bool by_kernel;      /* Its runs are few or long enough for that (process.h)... */
    bool by_helper;      /* ...unless one has gone in a record, which the later ones must follow. */
    bool straggles;      /* Its records count as stragglers until they end. */
    bool put_off;        /* Some of it is in a backlog. */
    uint64_t views_seen; /* When it was found that it may post (remote.h). */
    uint64_t follows;    /* As in struct dw_backlog. */
    uint64_t key;
    size_t series_hint; /* About how many go to the background. */
    const struct dw_part *last_part;

    struct dw_background *background;
    struct dw_batch *batch;
    struct dw_request *request; /* Of a non-blocking call, once it leaves something undone. */
    struct dw_request awaited;  /* What the call itself must wait for. */
    struct dw_adder adder;
};

/* A view's claim, while it takes the steps of the protocol between nodes. */
struct dw_lock_call {
    struct dw_lock_channel channel;
    struct dowel_gmem *gmem;
    char *data; /* The view's copy; or NULL, and no step carries bytes. */
    bool writes_back;
    struct dw_request awaited;
};

struct dw_backlog;

/* Put a word, or with a type add it. */
typedef int dw_word_fn(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                       enum dowel_type type);

enum { DW_NOT_MOVED = 1 };

struct dw_part_ops {
    /* For all of a memory's remote parts, before a transfer that is not short is cut. It completes
     * that, in order; or gives DW_NOT_MOVED, and may choose the way for copy(). May be NULL. */
    int (*plan)(struct dw_transfer *t, const struct dw_shape *shape);

    /* These two get runs that lie in the part. A source that overlaps its range is their care. */
    int (*copy)(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);
    int (*add)(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);

    /* A blocking put, or with a type an accumulate that is not scaled, if it can be done in a few
     * instructions. False changes nothing. May be NULL. */
    bool (*write_quickly)(const struct dowel_gmem *gmem, const struct dw_part *part,
                          uint64_t offset, const void *src, uint64_t len, enum dowel_type type);

    /* As write_quickly(), for a non-blocking get or put. Gives its request's id, or 0. */
    uint64_t (*start_quickly)(const struct dowel_gmem *gmem, const struct dw_part *part,
                              uint64_t offset, char *buf, uint64_t len, enum dw_gmem_verb kind);

    int (*change)(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                  struct dw_change change, int64_t *old);
    /* Of a near part, whose word is guarded. */
    int (*change_guarded)(const struct dowel_gmem *gmem, const struct dw_part *part,
                          uint64_t offset, struct dw_change change, int64_t *old);

    /* Whether this process is sure to have no view on what the part has of the range. */
    bool (*has_no_views)(struct dowel_gmem *gmem, const struct dw_part *part,
                         struct dw_range range);
    /* -EDEADLK if a view of the calling thread's meets the range. Otherwise 0, or 1 if a write to
     * it must not be posted. */
    int (*check_views)(struct dowel_gmem *gmem, const struct dw_part *part, struct dw_range range);

    /* Go on with a request's first backlog. Called with the table's lock, which it may drop.
     * -EAGAIN if a view or an owner must be waited for first. */
    int (*retry)(struct dowel_gmem *gmem, struct dw_request *request, struct dw_backlog *backlog,
                 bool waits);

    /* As a channel's send. */
    int (*lock_step)(struct dw_lock_call *call, const struct dw_part *part, enum dw_lock_step step,
                     int *state);
    uint64_t carried_by_lock; /* A view's share up to this long travels with its steps. */
};

/* In this node's memory; the same, where a GPU may hold the part or a buffer; on another node. */
extern const struct dw_part_ops dw_mapped_part_ops, dw_device_part_ops, dw_remote_part_ops;

DW_INLINE const struct dw_part_ops *dw_ops_of(const struct dowel_gmem *gmem,
                                              const struct dw_part *part)
{
    return !part->data          ? gmem->remote_ops
           : part->with_devices ? &dw_device_part_ops
                                : &dw_mapped_part_ops;
}

/* The request of a non-blocking call; or NULL, if it blocks or memory is short. */
static inline struct dw_request *dw_transfer_request(struct dw_transfer *t)
{
    if (!t->request && !t->blocking)
        t->request = dw_request_create(t->gmem);
    return t->request;
}

/* Move a run through a copy, since its buffer is itself in its range (split.c). */
int dw_transfer_aliased(struct dw_transfer *t, uint64_t offset, char *buf, uint64_t len);

#endif
