/* The parts of a global memory that lie on other nodes. */
#ifndef DW_GMEM_PART_REMOTE_H
#define DW_GMEM_PART_REMOTE_H

#include "gmem/part/part.h"
#include "net/outbox.h"
#include "util/error.h"
#include "util/interval_tree.h"

/* What each owner publishes. */
struct dw_part_contact {
    struct dw_remote_mr mr;
    uint64_t port;
    int32_t err;
    uint32_t flags; /* Its memory's. */
};

struct dw_kept;

struct dw_remote {
    struct dw_net *net;
    struct dw_mr *mr;
    uint64_t port;
    bool no_locks;        /* No rank obtains a read-write view, so no owner keeps a record. */
    _Atomic bool closing; /* Its tasks give up. Sequentially consistent. */
    struct dw_kept *kept; /* Only the port's callbacks use it. NULL while nothing waits. */

    /* This process's read-write views on remote parts, from before their first step. A flush could
     * wait for ever for a posted accumulate that met one, so those are awaited in their calls. The
     * counts are sequentially consistent. */
    _Atomic size_t nviews;
    _Atomic uint64_t views_ever;
    pthread_mutex_t lock; /* Guards the trees. Nothing is taken under it. */
    struct dw_interval_tree views;
    struct dw_interval_tree views_by_thread;
};

/* A view's claim, as its process remembers it. */
struct dw_held {
    struct dw_interval in_views;
    struct dw_interval in_thread;
    int64_t nlocks; /* One for each remote part. */
    const struct dw_claim *claim;
};

/* The part is on another node. */
DW_INLINE struct dw_outbox *dw_outbox_of(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    return dw_net_outbox(gmem->remote->net, part->peer);
}

/* contacts.c */

/* A part's registration, until it replaces the present one. The contacts are the caller's. */
struct dw_offer {
    struct dw_part_contact *contacts;
    struct dw_mr *mr;
};

/* The team has a network. */
int dw_remote_create(struct dowel_gmem *gmem, const struct dw_port_ops *ops);

/* Stop serving, and wait for what the network has. Deregister the part, unless it is in use. */
void dw_remote_close(struct dowel_gmem *gmem, bool in_use);
void dw_remote_destroy(struct dowel_gmem *gmem);

/* Part of a collective call: open this rank's new part to the others, on all ranks or on none. */
int dw_remote_offer(struct dowel_gmem *gmem, char *data, uint64_t size, struct dw_offer *offer);

/* Start serving the parts as they now are. */
void dw_remote_open(struct dowel_gmem *gmem, const struct dw_offer *offer);

/* remote.c */

/* Count an outcome against its operation's request. False if there is no more to do with it;
 * otherwise end the operation with dw_op_conclude(). */
bool dw_op_account(const struct dw_op *op, const struct dw_outcome *outcome, const char *posted_as);
/* err has its message set, or is 1 for a reply that is malformed. */
void dw_op_conclude(const struct dw_op *op, int err);

/* In records, now or in the background. */
int dw_remote_send(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);

/* Get or put by RMA where that suits, and otherwise in records. */
int dw_remote_copy(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);

int dw_remote_atomic(struct dowel_gmem *gmem, const struct dw_part *part, uint64_t offset,
                     struct dw_change change, int64_t *old);
int dw_remote_retry(struct dowel_gmem *gmem, struct dw_request *request, struct dw_backlog *backlog,
                    bool waits);
int dw_remote_lock_step(struct dw_lock_call *call, const struct dw_part *part,
                        enum dw_lock_step step, int *state);

/* All but plan() and copy(): remote parts differ only in their ways round the owner's helper. */
#define DW_REMOTE_PART_OPS                                                        \
    .add = dw_remote_send, .write_quickly = dw_pack_write_quickly,                \
    .start_quickly = dw_pack_start_quickly, .change = dw_remote_atomic,           \
    .has_no_views = dw_remote_has_no_views, .check_views = dw_remote_check_views, \
    .retry = dw_remote_retry, .lock_step = dw_remote_lock_step, .carried_by_lock = DW_RECORD_DATA

/* What the sender of a write's record remembers. */
struct dw_origin {
    const struct dw_part *part;
    struct dw_thread *poster; /* Of a posted accumulate; or NULL. */
    struct dw_stamp stamp;
    bool straggles; /* From its start, and not only while its owner keeps it. */
    uint32_t poster_serial;
};

/* How many of the calling thread's posted accumulates have not ended. */
static inline uint32_t dw_own_adds(void)
{
    return dw_thread_count_get(&dw_self->posted_adds);
}

/* Before the record is reserved. may_be_kept is for one that waits for a view. */
void dw_remote_note_write(const struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_request *request, bool may_be_kept);
/* Before it is committed. */
void dw_origin_begin(struct dowel_gmem *gmem, const struct dw_origin *origin, uint64_t request);
/* For each outcome, once what was refused is in a backlog. */
/* err is as for dw_op_conclude(). */
void dw_origin_hear(const struct dw_op *op, const struct dw_origin *origin,
                    const struct dw_outcome *outcome, int err);

/* Whether a store to a memory that this node maps could overtake a record for the part. */
DW_INLINE bool dw_peer_is_near(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    return gmem->team->members[part->rank].local_rank >= 0;
}

/* For a rank of this node, whether or not this memory uses it. NULL if there is none. */
static inline struct dw_outbox *dw_outbox_of_near(const struct dowel_gmem *gmem,
                                                  const struct dw_part *part)
{
    struct dw_net *const net = gmem->team->job->net;

    return net && part->rank != gmem->team->rank
               ? dw_net_outbox(net, gmem->team->members[part->rank].job_rank)
               : NULL;
}

/* Whether the records for that rank of this node have failed, so that no signal may follow them. */
static inline bool dw_near_is_lost(const struct dowel_gmem *gmem, const struct dw_part *part)
{
    const struct dw_net *const net = gmem->team->job->net;

    return net && !dw_net_alive(net, gmem->team->members[part->rank].job_rank);
}

/* Whether a fence has ever found puts under way. RMA then waits for non-blocking ones too.
 * Sequentially consistent. */
extern _Atomic bool dw_puts_fenced;

/* Whether RMA or a direct copy would overtake no record that it must follow. */
static inline bool dw_passes_nothing(const struct dw_outbox *outbox)
{
    return dw_outbox_quiet(outbox) && !(outbox->puts && dw_puts_fenced);
}

/* long_put.c. As dw_net_rma(), for the transfer's request. */
int dw_long_put_start(const struct dw_transfer *t, const struct dw_part *part, struct dw_rma rma);

/* remote_change.c */

/* Start a signal, or a non-blocking atomic that fetches. */
int dw_remote_change(struct dw_transfer *t, const struct dw_part *part, uint64_t offset,
                     const char *element);

/* remote_views.c */

/* May give -ENOLCK. */
int dw_remote_hold(struct dowel_gmem *gmem, struct dw_held *held, const struct dw_claim *claim);
void dw_remote_unhold(struct dowel_gmem *gmem, struct dw_held *held);
bool dw_remote_has_view_on(struct dw_remote *remote, struct dw_range range);
bool dw_remote_has_no_views(struct dowel_gmem *gmem, const struct dw_part *part,
                            struct dw_range range);
int dw_remote_check_views(struct dowel_gmem *gmem, const struct dw_part *part,
                          struct dw_range range);

/* These two take any memory. */
bool dw_remote_thread_has_views(struct dowel_gmem *gmem);
/* -EDEADLK if a view of the calling thread's holds up what an owner keeps of a request, or for 0 of
 * all that a flush waits for. rank may be DOWEL_GLOBAL, for all owners. */
int dw_remote_check_kept(struct dowel_gmem *gmem, int rank, uint64_t request);

/* Send an order, and have `reply` get len bytes if the status is 0. `status` may be NULL. */
struct dw_order {
    enum dw_gmem_verb verb;
    const void *head;
    size_t head_len;
    const void *data;
    size_t data_len;
    struct dw_request *awaited; /* NULL posts it. */
    int *status;
    int highest_status;
    void *reply;
    size_t reply_len;
};

int dw_remote_order(struct dowel_gmem *gmem, const struct dw_part *part,
                    const struct dw_order *order);

/* pack.c */

/* A run up to this long is never cut, and a longer one is not begun in less room. */
#define DW_WHOLE_RUN (4 * DW_KIB)

/* Put the start of a series, less *done bytes of its first run, in one record, and take that off.
 */
int dw_pack(struct dw_transfer *t, const struct dw_part *part, struct dw_series *series,
            uint64_t *done);
int dw_pack_all(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);
bool dw_pack_write_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                           uint64_t offset, const void *src, uint64_t len, enum dowel_type type);
/* The same for an aligned word, of which nothing else has been checked. In place of false it makes
 * the other call. */
int dw_pack_write_word(struct dowel_gmem *gmem, uint64_t offset, const void *src,
                       const struct dw_part *part, enum dowel_type type, dw_word_fn *otherwise);
/* Likewise for an aligned integer's atomic that fetches nothing. It counts the call. */
bool dw_pack_change_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                            uint64_t offset, struct dw_change change);
uint64_t dw_pack_start_quickly(const struct dowel_gmem *gmem, const struct dw_part *part,
                               uint64_t offset, char *buf, uint64_t len, enum dw_gmem_verb kind);

/* Wait for the calling thread's posted accumulates, of which it has some. An impatient thread gets
 * -EAGAIN in place of waiting for a view. */
int dw_await_own_adds(bool impatient);

/* background.c */

/* Leave a series for the network's tasks. */
int dw_background_add(struct dw_transfer *t, const struct dw_part *part, struct dw_series series);
/* At the end of the call, whose result so far is err. */
int dw_background_start(struct dw_transfer *t, int err);

/* server.c */
extern const struct dw_port_ops dw_server_ops;

#endif
