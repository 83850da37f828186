#include "gmem/part/process.h"

#include <stdlib.h>

#include "gmem/part/bytes.h"
#include "gmem/part/remote.h"
#include "gmem/shape.h"

/* A shorter put returns sooner if it is copied to a record, which it may share. */
#define SHORTEST_PUT (16 * DW_KIB)
/* The kernel pins each run's pages, which costs as much as two copies of this. */
#define SHORTEST_RUN ((uint64_t)512)
/* An owner that closes its part waits for at most one system call of this length. */
#define LONGEST_CALL (32 * DW_MIB)

/* A get of this many runs, however short, is done before a helper has woken. */
enum { FEW_RUNS = 32 };

/* Runs of one part, for one system call. The lists' first items are the mark's. */
struct dw_batch {
    const struct dw_part *part;
    struct dw_process_part process;
    struct iovec *local;
    struct iovec *remote;
    size_t capacity;
    size_t count;
    uint64_t bytes;
};

/* Whether the kernel moves so many runs sooner than records do. */
static bool suits_kernel(enum dw_gmem_verb kind, uint64_t bytes, uint64_t runs)
{
    const bool long_runs = bytes / runs >= SHORTEST_RUN;

    return kind == DW_GET ? long_runs || runs <= FEW_RUNS : long_runs && bytes >= SHORTEST_PUT;
}

int dw_process_plan(struct dw_transfer *t, const struct dw_shape *shape)
{
    t->by_kernel = suits_kernel(t->kind, shape->bytes,
                                shape->scattered ? shape->nspans : shape->bytes / shape->len);
    return DW_NOT_MOVED;
}

static bool ask_kernel(const struct dw_process_part *process)
{
    const bool allowed = dw_process_reachable(process->mark);

    atomic_store_explicit(process->access, allowed ? DW_ACCESS_ALLOWED : DW_ACCESS_REFUSED,
                          memory_order_relaxed);
    return allowed;
}

bool dw_process_allowed(const struct dw_process_part *process)
{
    const uint8_t access = atomic_load_explicit(process->access, memory_order_relaxed);

    return access == DW_ACCESS_UNTRIED ? ask_kernel(process) : access == DW_ACCESS_ALLOWED;
}

/* The only place where the owner's bytes are touched. */
static bool copy_while_open(const struct dw_batch *batch, bool writes)
{
    const struct dw_process_part *const process = &batch->process;

    if (!dw_process_enter(process, writes))
        return false;

    const bool copied = dw_process_copy(process->mark, writes, batch->local, batch->remote,
                                        batch->count, batch->bytes);

    if (dw_process_leave(process, writes))
        return copied;
    for (size_t i = 1; copied && i < batch->count; i++)
        memset(batch->local[i].iov_base, 0, batch->local[i].iov_len);
    return false;
}

static int send_to_helper(struct dw_transfer *t, const struct dw_part *part,
                          struct dw_series series)
{
    t->by_helper = true;
    return dw_remote_send(t, part, series);
}

/* The helper does what the kernel has not, or tells why the owner is out of reach. */
static int move_batch(struct dw_transfer *t, struct dw_batch *batch)
{
    const bool copied = batch->count == 1 || copy_while_open(batch, t->kind == DW_PUT);
    int err = 0;

    /* Otherwise only this call has failed, as on pages that cannot be pinned. */
    if (!copied)
        ask_kernel(&batch->process);
    for (size_t i = 1; !copied && !err && i < batch->count; i++) {
        const uint64_t at = (uintptr_t)batch->remote[i].iov_base - batch->process.address;

        err = send_to_helper(t, batch->part,
                             (struct dw_series){batch->part->start + at, batch->local[i].iov_base,
                                                batch->local[i].iov_len, 1, 0, 0});
    }
    batch->count = 1;
    batch->bytes = 0;
    return err;
}

int dw_batch_move(struct dw_transfer *t)
{
    return move_batch(t, t->batch);
}

int dw_batch_end(struct dw_transfer *t, int err)
{
    if (!err)
        err = dw_batch_move(t);
    free(t->batch);
    t->batch = NULL;
    return err;
}

static bool ends_at(const struct iovec *item, const char *address)
{
    return (uintptr_t)item->iov_base + item->iov_len == (uintptr_t)address;
}

/* There is room for it. */
static void append(struct dw_batch *batch, uint64_t offset, char *buf, uint64_t len)
{
    char *const address = (char *)(batch->process.address + (offset - batch->part->start));
    const size_t last = batch->count - 1;

    batch->bytes += len;
    if (last && ends_at(&batch->remote[last], address) && ends_at(&batch->local[last], buf)) {
        batch->remote[last].iov_len += len;
        batch->local[last].iov_len += len;
        return;
    }
    batch->remote[batch->count] = (struct iovec){address, len};
    batch->local[batch->count++] = (struct iovec){buf, len};
}

static int add_run(struct dw_transfer *t, struct dw_batch *batch, uint64_t offset, char *buf,
                   uint64_t len)
{
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        if (t->by_helper)
            return send_to_helper(
                t, batch->part, (struct dw_series){offset + done, buf + done, len - done, 1, 0, 0});
        piece = dw_min(len - done, LONGEST_CALL - batch->bytes);
        append(batch, offset + done, buf + done, piece);
        if (batch->count == batch->capacity || batch->bytes == LONGEST_CALL)
            err = move_batch(t, batch);
    }
    return err;
}

/* Its lists follow it. */
static struct dw_batch *create_batch(void)
{
    struct dw_batch *const batch =
        malloc(sizeof(*batch) + sizeof(struct iovec) * 2 * DW_PROCESS_IOVECS);

    if (!batch)
        return NULL;
    *batch =
        (struct dw_batch){.local = (void *)(batch + 1), .capacity = DW_PROCESS_IOVECS, .count = 1};
    batch->remote = batch->local + DW_PROCESS_IOVECS;
    return batch;
}

/* The kernel would pass the records that are under way. Waiting for them costs a round trip, which
 * is all that a short transfer needs anyway. */
static bool may_begin(struct dw_transfer *t, const struct dw_part *part,
                      const struct dw_process_part *process, uint64_t bytes)
{
    if (!dw_process_allowed(process))
        return false;

    struct dw_outbox *const outbox = dw_outbox_to_resume(&t->gmem->outboxes, part->peer);

    if (!dw_passes_nothing(outbox) && t->blocking && (!t->is_range || bytes > DW_RECORD_DATA))
        dw_outbox_flush(outbox);
    /* A lost owner's records have ended too, though it may have none of them, or get them later. */
    return dw_passes_nothing(outbox) && dw_net_alive(t->gmem->remote->net, part->peer);
}

int dw_process_move(struct dw_transfer *t, const struct dw_part *part,
                    const struct dw_process_part *process, struct dw_series series)
{
    const bool begun = t->batch && t->batch->count > 1;
    const bool suits = t->is_range ? suits_kernel(t->kind, series.len, 1) : t->by_kernel;
    int err = 0;

    if (!suits || t->by_helper ||
        (t->gmem->devices && !dw_devices_allow_rma(t->gmem, part, series.buf)) ||
        (!begun && !may_begin(t, part, process, series.len))) {
        err = dw_batch_flush(t);
        /* The pieces of a range never overlap, so the others need not follow this one. */
        return err ? err : (t->is_range ? dw_remote_send : send_to_helper)(t, part, series);
    }
    if (t->is_range) {
        struct iovec lists[2][2];
        struct dw_batch one = {part, *process, lists[0], lists[1], 2, 1, 0};

        return add_run(t, &one, series.offset, series.buf, series.len);
    }
    if (!t->batch && !(t->batch = create_batch()))
        return send_to_helper(t, part, series);
    t->batch->part = part;
    t->batch->process = *process;
    for (uint64_t i = 0; !err && i < series.count; i++)
        err = add_run(t, t->batch, series.offset + i * series.global_stride,
                      series.buf + i * series.local_stride, series.len);
    return err;
}
