/* The job's network: messages in order and RMA, to any rank. Every operation ends, if only because
 * its peer is found dead.
 *
 * One lock guards it all, and whatever its callbacks touch. They run with it held, on the helper or
 * on any thread that waits, and may take latches: so never enter while holding a latch. Unless
 * stated, a call needs the lock. */
#ifndef DW_FABRIC_NET_H
#define DW_FABRIC_NET_H

#include <dowel/cache.h>
#include <dowel/pool.h>

#include "base/list.h"
#include "boot/layout.h"
#include "transport/fabric/endpoint.h"
#include "transport/fabric/wire.h"

struct dw_net;

/* These need no lock. */

/* Collective. err is this rank's result so far; if it is not 0, all ranks fail. pool is pinned
 * where the provider needs that, and is borrowed, as is layout. Nothing is received until the
 * start. Stop and free *opened even after a failure, unless it is NULL. */
int dw_net_open(struct dw_boot *boot, const struct dw_layout *layout, struct dowel_pool *pool,
                bool crowded, int err, struct dw_net **opened);
int dw_net_start(struct dw_net *net);

/* From here on, ranks that go are no news. */
void dw_net_expect_departures(struct dw_net *net);

/* Send what is left, and stop. Destroy the borrowed pool between this and dw_net_free(). */
void dw_net_stop(struct dw_net *net);
void dw_net_free(struct dw_net *net);

const char *dw_net_provider(const struct dw_net *net);
struct dowel_pool *dw_net_buffers(const struct dw_net *net);
bool dw_net_alive(const struct dw_net *net, int rank);
bool dw_net_any_dead(const struct dw_net *net);

/* A sentence on a rank that is dead, but for its subject. */
void dw_net_obituary(const struct dw_net *net, int rank, char *text, size_t len);

/* Have a rank, which may be this one, look again at the locks that it waits for. Never waits.
 * inside says that the caller has the lock. */
void dw_net_poke(struct dw_net *net, int rank, bool inside);

/* Bracket a sleep elsewhere, during which the helper may use the thread's core. */
void dw_net_lend_core(struct dw_net *net, int change);

/* Take the lock, and the helper's work with it. */
void dw_net_enter(struct dw_net *net);
void dw_net_leave(struct dw_net *net);

/* Take only the lock, to read what it guards. */
void dw_net_glance(struct dw_net *net);
void dw_net_look_away(struct dw_net *net);

/* Leave the network, because of err. To the others, this rank is then dead. */
void dw_net_give_up(struct dw_net *net, int err);

/* Waiting. */

typedef bool dw_ready_fn(void *ctx);

#define DW_FOREVER UINT64_MAX

/* Drive the network until ready, or for ns. Drops the lock meanwhile, and any thread may ask ready.
 * eager spins before it sleeps. Returns ready's last answer. */
bool dw_net_wait(struct dw_net *net, dw_ready_fn *ready, void *ctx, uint64_t ns, bool eager);

/* Drive it once. Tells whether anything happened. */
bool dw_net_progress(struct dw_net *net);

/* Grows with each poke. */
uint64_t dw_net_pokes(const struct dw_net *net);

/* Operations. */

struct dw_op;

/* Called once. body is the reply's; or, if status is negative, a sentence with no terminator. */
typedef void dw_done_fn(struct dw_op *op, int status, const char *body, size_t len);

/* The caller's own bytes follow, then the header, and then the body. */
struct dw_op {
    struct dw_transfer transfer;
    dw_done_fn *done; /* May be NULL. */
    char *body;

    /* The rest is the network's. */
    struct dw_link link;
    struct dw_header *header;
    int32_t rank;
    uint32_t holds;
    uint32_t footprint;
    uint32_t cost; /* Against its peer's window. */
    bool posted;   /* The provider has it. */
    bool ended;
    bool in_place; /* The provider has the program's own memory. */
};

static inline void *dw_op_own(struct dw_op *op)
{
    return op + 1;
}

/* Needs no lock. own is a multiple of 8, and room the most that the body holds. */
int dw_op_create(struct dw_net *net, size_t own, size_t room, struct dw_op **created);

/* Keep it past its end. */
static inline void dw_op_hold(struct dw_op *op)
{
    op->holds++;
}

/* Needs no lock if it was never started. */
void dw_op_drop(struct dw_net *net, struct dw_op *op);

/* Where a message goes. */
struct dw_target {
    int rank;
    uint8_t verb;
    uint64_t port;
};

/* Drive the network until this process has few enough bytes under way to start more. */
void dw_net_await_room(struct dw_net *net);

/* These three take over the caller's hold, and never wait. done may run before they return. */

/* reply_len is the most that comes back. */
void dw_net_request(struct dw_net *net, struct dw_op *op, struct dw_target target, size_t len,
                    size_t reply_len);
/* Notes pass waiting requests, so their senders must limit them. They end once sent. */
void dw_net_note(struct dw_net *net, struct dw_op *op, struct dw_target target, size_t len);
/* The transfer is filled in. A write ends once it has reached its target's memory. */
void dw_net_move(struct dw_net *net, struct dw_op *op, int rank);

/* Send a copy, with no word of its end. If memory is short, this rank leaves the network. */
void dw_net_tell(struct dw_net *net, struct dw_target target, const void *body, size_t len);

/* Serving. */

/* A request or a note. */
struct dw_call {
    int source;
    uint8_t verb;
    const char *body; /* Aligned to 8. */
    size_t len;

    struct dw_op *reply;
    size_t reply_len;
};

/* The result is the reply's status. Never waits for another rank's program. */
typedef int dw_serve_fn(void *ctx, struct dw_call *call);

/* Get the body of the reply, once. */
int dw_call_answer(struct dw_net *net, struct dw_call *call, size_t len, char **body);

/* Keep the call's body where it is, until the result is dropped. NULL if it must be copied. */
struct dw_op *dw_call_keep(struct dw_net *net);

/* The first that a rank opens. */
#define DW_FIRST_PORT ((uint64_t)1 << 32)

int dw_port_open(struct dw_net *net, dw_serve_fn *serve, void *ctx, uint64_t *port);
void dw_port_close(struct dw_net *net, uint64_t port);

/* Memory. These need no lock. */

/* How to reach a range by RMA. */
struct dw_reach {
    uint64_t address;
    uint64_t key;
};

struct dw_exposure;

/* Open exactly these bytes to the other ranks, until they are hidden or the network stops. */
int dw_net_expose(struct dw_net *net, void *addr, size_t len, struct dw_exposure **exposure,
                  struct dw_reach *reach);
void dw_net_hide(struct dw_net *net, struct dw_exposure *exposure);

/* A buffer that the provider can use where it lies. */
struct dw_grip {
    void *descriptor;
    struct dowel_region *region;
};

/* NULL unless a grip may have to pin. */
struct dowel_cache *dw_net_cache(const struct dw_net *net);

/* False if it must be copied instead, or had better be. */
bool dw_net_grip(struct dw_net *net, const void *buf, size_t len, bool written,
                 struct dw_grip *grip);
void dw_net_let_go(struct dw_net *net, struct dw_grip *grip);

/* The most that one RMA moves. */
size_t dw_net_longest_move(const struct dw_net *net);

#endif
