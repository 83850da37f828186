/* Messages in shared memory, from one writer to one reader. Neither trusts the other: each keeps
 * its own position, checks what it loads, and copies. Zeroed memory is an empty ring. */
#ifndef DW_NET_LOCAL_RING_H
#define DW_NET_LOCAL_RING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "net/local/call.h"
#include "net/wire.h"
#include "simd/handover.h"

/* With its control block. A multiple of any page size. */
#define DW_RING_BYTES (256 * DW_KIB)

/* What varies in a message's header. The link says who sent it, and keeps the order. Frames start
 * on cache lines, so a short message crosses in one. */
struct dw_frame {
    /* Counts the frames. Sequentially consistent: it publishes the rest, which is relaxed. */
    _Atomic uint32_t stamp;
    _Atomic uint32_t len_and_flags;
    _Atomic uint32_t ack;
    _Atomic uint32_t window;
};

struct dw_ring_control {
    /* The reader's position. Stored with release, and loaded with acquire. */
    alignas(2 * DW_LINE) _Atomic uint64_t head;
    /* The reader will look without a doorbell. Sequentially consistent: it clears this and then
     * loads the stamp, while the writer stores the stamp and then loads this. */
    alignas(2 * DW_LINE) _Atomic uint32_t attended;
    _Atomic uint32_t pulse; /* The writer counts, to show that it runs. Relaxed. */
    /* The writer has found no room. Relaxed: a writer that is not woken soon tries again anyway. */
    _Atomic uint32_t full;
    alignas(2 * DW_LINE) struct dw_call_slot call; /* The writer's. */
};

/* One end, in private memory. */
struct dw_ring {
    struct dw_ring_control *control; /* The frames follow it. */
    uint64_t lap;                    /* The position of offset 0. */
    uint32_t offset;
    uint32_t frames;
    uint64_t head; /* The writer's copy. */
    /* The writer leaves this many bytes at the end alone, but for one long frame at a time. */
    uint32_t spared;
    uint32_t touched; /* How far it has written since the last trim, in steps of 4 KiB. */
    struct dw_handover handover;
};

/* The writer's calls. */

/* len counts the header. -EAGAIN if there is no room; -EPROTO if the ring is garbled. */
int dw_ring_write(struct dw_ring *ring, const struct dw_header *message, size_t len);

/* After a write: whether to ring the doorbell. It says so once for each sleep. */
bool dw_ring_needs_doorbell(struct dw_ring *ring);

static inline bool dw_ring_attended(const struct dw_ring *ring)
{
    return ring->control->attended;
}

bool dw_ring_all_read(struct dw_ring *ring);

bool dw_ring_past_first_page(const struct dw_ring *ring);

/* Give back the pages that a burst has touched. False while anything is unread. */
bool dw_ring_trim(struct dw_ring *ring);

/* The reader's calls. */

bool dw_ring_has_frame(const struct dw_ring *ring);

/* A frame, or a call. */
bool dw_ring_has_input(const struct dw_ring *ring);

/* Copy the next message's records behind *message, which has DW_MESSAGE_BYTES, and set its flags,
 * ack and window. Returns the length with the header; 0 if there is none; or -EPROTO. */
int dw_ring_read(struct dw_ring *ring, struct dw_header *message);

/* After a read: whether the writer was waiting for room. It says so once for each refusal. */
bool dw_ring_was_full(struct dw_ring *ring);

void dw_ring_attend(struct dw_ring *ring);

/* Ask for the doorbell. False, and still attended, if something has come. */
bool dw_ring_may_sleep(struct dw_ring *ring);

#endif
