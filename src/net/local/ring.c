#include "net/local/ring.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPACITY (DW_RING_BYTES - sizeof(struct dw_ring_control))
/* Short messages go round in the first page, as long as the reader keeps up. */
#define FIRST_PAGE (4 * DW_KIB - sizeof(struct dw_ring_control))
#define SHORT_FRAME DW_KIB

/* In place of a length: the next frame is at offset 0. */
#define WRAP UINT32_MAX

enum { FLAGS_SHIFT = 24 };

_Static_assert(2 * (DW_MESSAGE_BYTES + 2 * DW_LINE) < CAPACITY, "an empty ring takes any message");

static struct dw_frame *frame_at(const struct dw_ring *ring, size_t offset)
{
    return (void *)((char *)(ring->control + 1) + offset);
}

/* Never 0, which is what a fresh page holds. */
static uint32_t stamp_of(uint32_t frame)
{
    return frame | (uint32_t)1 << 31;
}

static size_t frame_bytes(size_t records_len)
{
    return dw_round_up(sizeof(struct dw_frame) + records_len, DW_LINE);
}

/* The line behind a frame is always free, since the reader looks there next. */
static bool ends_by(const struct dw_ring *ring, size_t bytes, size_t limit)
{
    return ring->offset + bytes + DW_LINE <= limit;
}

static void move_to(struct dw_ring *ring, size_t offset)
{
    ring->lap += offset ? 0 : CAPACITY;
    ring->offset = (uint32_t)offset;
    ring->frames++;
}

static uint64_t unread(const struct dw_ring *ring)
{
    return ring->lap + ring->offset - ring->head;
}

static bool load_head(struct dw_ring *ring)
{
    ring->head = atomic_load_explicit(&ring->control->head, memory_order_acquire);
    return unread(ring) <= CAPACITY;
}

/* Old data may look like the next stamp. That is rare, and a load leaves the line to the reader. */
static void publish(struct dw_ring *ring, uint32_t len_and_flags, size_t next_offset)
{
    struct dw_frame *const frame = frame_at(ring, ring->offset);
    _Atomic uint32_t *const next = &frame_at(ring, next_offset)->stamp;

    if (atomic_load_explicit(next, memory_order_relaxed) == stamp_of(ring->frames + 1))
        atomic_store_explicit(next, 0, memory_order_relaxed);
    atomic_store_explicit(&frame->len_and_flags, len_and_flags, memory_order_relaxed);
    frame->stamp = stamp_of(ring->frames);
    move_to(ring, next_offset);
}

/* Wraps if that is needed or saves a page. */
static int make_room(struct dw_ring *ring, size_t bytes)
{
    const bool is_short = bytes <= SHORT_FRAME;
    const size_t limit = CAPACITY - ring->spared;

    if (dw_likely(ends_by(ring, bytes, is_short ? FIRST_PAGE : limit) &&
                  unread(ring) + bytes + DW_LINE <= CAPACITY))
        return 0;
    if (!load_head(ring))
        return -EPROTO;

    const bool fits_at_start = unread(ring) + bytes + DW_LINE <= ring->offset;
    const bool saves_page =
        is_short && !ends_by(ring, bytes, FIRST_PAGE) && unread(ring) <= FIRST_PAGE / 2;

    if (fits_at_start && (saves_page || !ends_by(ring, bytes, limit))) {
        publish(ring, WRAP, 0);
        return 0;
    }
    /* An empty ring that cannot wrap is less than a frame from its start. */
    if (!unread(ring))
        return 0;
    return ends_by(ring, bytes, limit) && unread(ring) + bytes + DW_LINE <= CAPACITY ? 0 : -EAGAIN;
}

int dw_ring_write(struct dw_ring *ring, const struct dw_header *message, size_t len)
{
    const size_t records_len = len - sizeof(*message);
    const int err = make_room(ring, frame_bytes(records_len));

    if (err == -EAGAIN && !atomic_load_explicit(&ring->control->full, memory_order_relaxed))
        atomic_store_explicit(&ring->control->full, 1, memory_order_relaxed);
    if (err)
        return err;

    struct dw_frame *const frame = frame_at(ring, ring->offset);

    if (records_len < DW_HANDOVER_LEAST)
        memcpy(frame + 1, message + 1, records_len);
    else
        dw_hand_over_lines(&ring->handover, &dw_kernels_portable, (char *)(frame + 1),
                           (const char *)(message + 1), records_len);
    atomic_store_explicit(&frame->ack, message->ack, memory_order_relaxed);
    atomic_store_explicit(&frame->window, message->window, memory_order_relaxed);
    publish(ring, (uint32_t)records_len | (uint32_t)message->flags << FLAGS_SHIFT,
            ring->offset + frame_bytes(records_len));
    ring->touched = (uint32_t)dw_max(
        ring->touched, dw_round_up(sizeof(*ring->control) + ring->offset + DW_LINE, 4 * DW_KIB));
    return 0;
}

bool dw_ring_needs_doorbell(struct dw_ring *ring)
{
    return !ring->control->attended && !atomic_exchange(&ring->control->attended, 1);
}

bool dw_ring_all_read(struct dw_ring *ring)
{
    return !unread(ring) || (load_head(ring) && !unread(ring));
}

bool dw_ring_past_first_page(const struct dw_ring *ring)
{
    return ring->offset >= FIRST_PAGE;
}

/* The page at which the reader looks stays, or it would only come back. */
bool dw_ring_trim(struct dw_ring *ring)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t kept = (sizeof(*ring->control) + ring->offset) / page * page;
    char *const base = (char *)ring->control;

    if (!load_head(ring) || unread(ring))
        return false;
    if (kept > page)
        madvise(base + page, kept - page, MADV_REMOVE);
    if (kept + page < DW_RING_BYTES)
        madvise(base + kept + page, DW_RING_BYTES - kept - page, MADV_REMOVE);
    ring->touched = 0;
    return true;
}

bool dw_ring_has_frame(const struct dw_ring *ring)
{
    return frame_at(ring, ring->offset)->stamp == stamp_of(ring->frames);
}

bool dw_ring_has_input(const struct dw_ring *ring)
{
    return dw_ring_has_frame(ring) || dw_call_asked(&ring->control->call);
}

static void consume(struct dw_ring *ring, size_t next_offset)
{
    move_to(ring, next_offset);
    atomic_store_explicit(&ring->control->head, ring->lap + ring->offset, memory_order_release);
}

int dw_ring_read(struct dw_ring *ring, struct dw_header *message)
{
    while (dw_ring_has_frame(ring)) {
        struct dw_frame *const frame = frame_at(ring, ring->offset);
        const uint32_t word = atomic_load_explicit(&frame->len_and_flags, memory_order_relaxed);
        const size_t records_len = word % ((uint32_t)1 << FLAGS_SHIFT);

        if (word == WRAP && ring->offset) {
            consume(ring, 0);
            continue;
        }
        if (records_len > DW_MESSAGE_BYTES - sizeof(*message) ||
            !ends_by(ring, frame_bytes(records_len), CAPACITY))
            return -EPROTO;
        message->flags = (uint16_t)(word >> FLAGS_SHIFT);
        message->ack = atomic_load_explicit(&frame->ack, memory_order_relaxed);
        message->window = atomic_load_explicit(&frame->window, memory_order_relaxed);
        memcpy(message + 1, frame + 1, records_len);
        consume(ring, ring->offset + frame_bytes(records_len));
        return (int)(sizeof(*message) + records_len);
    }
    return 0;
}

bool dw_ring_was_full(struct dw_ring *ring)
{
    return atomic_load_explicit(&ring->control->full, memory_order_relaxed) &&
           atomic_exchange_explicit(&ring->control->full, 0, memory_order_relaxed);
}

void dw_ring_attend(struct dw_ring *ring)
{
    atomic_store_explicit(&ring->control->attended, 1, memory_order_relaxed);
}

bool dw_ring_may_sleep(struct dw_ring *ring)
{
    ring->control->attended = 0;
    if (!dw_ring_has_input(ring))
        return true;
    dw_ring_attend(ring);
    return false;
}
