#include "share/staging.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "gmem/shape.h"
#include "share/opened.h"

/* Below these, waking the helper and faulting in the slots cost more than they save: against the
 * kernel's copy, and against records. */
#define SHORTEST_BESIDE_KERNEL (2 * DW_MIB)
#define SHORTEST (256 * DW_KIB)
#define IDLE (500 * DW_MS)
#define PAGE (4 * DW_KIB)

/* The kernel takes about this many times as long as the reader's own half of the work. */
enum { KERNEL_COST = 4, PAUSE_FACTOR = 4 };

static char *slot_at(const struct dw_net *net, int peer, uint32_t slot)
{
    char *const shared = dw_net_shared(net, peer);

    return shared ? shared + DW_GATES_BYTES + slot * DW_SLOT_BYTES : NULL;
}

/* The CPU's own prefetching stops at the end of each page, so this fetches the next meanwhile. */
static void copy_and_prefetch(char *dst, const char *src, size_t len, uintptr_t next)
{
    size_t done = 0;

    for (; done + DW_LINE <= len; done += DW_LINE) {
        __builtin_prefetch((const void *)(next + done));
        memcpy(dst + done, src + done, DW_LINE);
    }
    memcpy(dst + done, src + done, len - done);
}

static void copy_runs(char *slot, const struct iovec *runs, size_t count, bool fills)
{
    for (const struct iovec *run = runs; run < runs + count; run++) {
        const void *const following = run + 1 < runs + count ? run[1].iov_base : slot;

        for (size_t done = 0, len; done < run->iov_len; done += len, slot += len) {
            char *const bytes = (char *)run->iov_base + done;

            len = dw_min(run->iov_len - done, PAGE);
            copy_and_prefetch(fills ? slot : bytes, fills ? bytes : slot, len,
                              (uintptr_t)(done + len < run->iov_len ? bytes + len : following));
        }
    }
}

/* A few runs at a time, since a thread of the program's may serve. Each pass checks what it reads,
 * and one without a slot only checks. */
static bool serve_runs(const struct dw_rpc *rpc, uint32_t count, char *range, uint64_t size,
                       char *slot)
{
    const char *const list = (const char *)rpc->body + offsetof(struct dw_staged_request, runs);
    uint64_t room = DW_SLOT_BYTES;
    struct iovec runs[32];

    for (uint32_t done = 0; done < count;) {
        const uint64_t used = DW_SLOT_BYTES - room;
        size_t taken = 0;

        for (; taken < DW_COUNT(runs) && done < count; taken++, done++) {
            struct dw_staged_run run;

            memcpy(&run, list + done * sizeof(run), sizeof(run));
            if (run.offset > size || run.len > dw_min(size - run.offset, room))
                return false;
            runs[taken] = (struct iovec){range + run.offset, run.len};
            room -= run.len;
        }
        if (slot)
            copy_runs(slot + used, runs, taken, rpc->verb == DW_STAGED_GET);
    }
    return true;
}

int dw_staging_serve(const struct dw_net *net, const struct dw_rpc *rpc, char *range, uint64_t size)
{
    const size_t head = offsetof(struct dw_staged_request, runs);
    const char *const body = rpc->body;
    uint32_t slot = DW_SLOTS, count = 0;

    if (rpc->len >= head && dw_net_shared(net, rpc->source)) {
        memcpy(&slot, body + offsetof(struct dw_staged_request, slot), sizeof(slot));
        memcpy(&count, body + offsetof(struct dw_staged_request, count), sizeof(count));
    }
    /* A thread of the owner's that sees this put also sees its sender's earlier ones. */
    dw_release_fence();
    if (slot < DW_SLOTS && count <= DW_SLOT_RUNS &&
        rpc->len == head + count * sizeof(struct dw_staged_run) &&
        serve_runs(rpc, count, range, size, NULL) &&
        serve_runs(rpc, count, range, size, slot_at(net, rpc->source, slot)))
        return 0;
    return dw_fail(-EPROTO, "a staged transfer is malformed, or out of range");
}

struct slot {
    struct dw_request awaited;
    uint32_t count;
    struct iovec buffers[DW_SLOT_RUNS];
};

/* One call. */
struct pipeline {
    struct dowel_gmem *gmem;
    const struct dw_part *part;
    bool writes;
    uint64_t copying; /* Nanoseconds. */
    uint64_t room;    /* In the slot that the request names. */
    struct dw_staged_request request;
    struct slot slots[DW_SLOTS];
};

static void copy_buffers(struct pipeline *pipeline, uint32_t index, uint32_t count)
{
    const uint64_t began = dw_now();

    copy_runs(slot_at(pipeline->gmem->remote->net, pipeline->part->peer, index),
              pipeline->slots[index].buffers, count, pipeline->writes);
    pipeline->copying += dw_now() - began;
}

/* Wait for the owner to be done with a slot, if it has been sent. */
static int finish_slot(struct pipeline *pipeline, uint32_t index)
{
    struct slot *const slot = &pipeline->slots[index];
    const int err = slot->count ? dw_request_finish(pipeline->gmem, &slot->awaited) : 0;

    if (!err && !pipeline->writes)
        copy_buffers(pipeline, index, slot->count);
    slot->count = 0;
    return err;
}

/* And make the next one free. */
static int send_slot(struct pipeline *pipeline)
{
    struct dw_staged_request *const request = &pipeline->request;
    struct slot *const slot = &pipeline->slots[request->slot];
    const struct dw_order order = {
        .verb = (enum dw_gmem_verb)(pipeline->writes ? DW_STAGED_PUT : DW_STAGED_GET),
        .head = request,
        .head_len =
            offsetof(struct dw_staged_request, runs) + request->count * sizeof(*request->runs),
        .awaited = &slot->awaited};

    if (pipeline->writes)
        copy_buffers(pipeline, request->slot, request->count);
    slot->awaited = (struct dw_request){0};

    const int err = dw_remote_order(pipeline->gmem, pipeline->part, &order);

    if (err)
        return err;
    dw_outbox_push(dw_outbox_of(pipeline->gmem, pipeline->part));
    slot->count = request->count;
    request->slot = (request->slot + 1) % DW_SLOTS;
    request->count = 0;
    pipeline->room = DW_SLOT_BYTES;
    return finish_slot(pipeline, request->slot);
}

static int add_run(void *ctx, uint64_t offset, char *buf, uint64_t len)
{
    struct pipeline *const pipeline = ctx;
    struct dw_staged_request *const request = &pipeline->request;
    int err = 0;

    for (uint64_t done = 0, piece; !err && done < len; done += piece) {
        piece = dw_min(len - done, pipeline->room);
        pipeline->slots[request->slot].buffers[request->count] = (struct iovec){buf + done, piece};
        request->runs[request->count++] = (struct dw_staged_run){offset + done, piece};
        pipeline->room -= piece;
        if (!pipeline->room || request->count == DW_SLOT_RUNS)
            err = send_slot(pipeline);
    }
    return err;
}

static int run_pipeline(struct pipeline *pipeline, const struct dw_shape *shape)
{
    struct dw_net *const net = pipeline->gmem->remote->net;

    dw_net_begin(net);
    dw_net_keep(net);

    int err = dw_shape_walk(shape, add_run, pipeline);

    if (!err && pipeline->request.count)
        err = send_slot(pipeline);
    for (uint32_t i = 1; i <= DW_SLOTS; i++) {
        const int late = finish_slot(pipeline, (pipeline->request.slot + i) % DW_SLOTS);

        err = late ? late : err;
    }
    dw_net_end(net);
    return err;
}

static bool watch_port(void *ctx)
{
    struct dw_opened *const opened = ctx;

    opened->has_staged = true;
    dw_port_watch(opened->endpoint->net, opened->gmem->remote->port, true);
    return true;
}

/* One that this process has given up may yet serve its requests, so those slots stay as they are.
 */
static void give_back(struct dw_opened *opened)
{
    if (dw_net_alive(opened->endpoint->net, opened->owner->peer))
        opened->owner->staging.taken = false;
}

/* One helper serves all readers, while each has its own CPU for the kernel's copy. */
static int move_unless_paused(struct dw_opened *opened, const struct dw_transfer *t,
                              const struct dw_shape *shape, bool has_kernel)
{
    struct dw_staging *const staging = &opened->owner->staging;
    const uint64_t began = dw_now();
    struct pipeline *const pipeline =
        has_kernel && began < staging->paused_until ? NULL : malloc(sizeof(*pipeline));

    if (!pipeline)
        return DW_NOT_MOVED;
    pipeline->gmem = t->gmem;
    pipeline->part = dw_gmem_part(t->gmem, 0);
    pipeline->writes = t->kind == DW_PUT;
    pipeline->copying = 0;
    pipeline->room = DW_SLOT_BYTES;
    pipeline->request.slot = pipeline->request.count = 0;
    for (size_t i = 0; i < DW_SLOTS; i++)
        pipeline->slots[i].count = 0;

    const int err = run_pipeline(pipeline, shape);
    const uint64_t took = (staging->last_used = dw_now()) - began;

    if (took > KERNEL_COST * pipeline->copying)
        staging->paused_until = staging->last_used + dw_min(PAUSE_FACTOR * took, IDLE);
    free(pipeline);
    return err;
}

int dw_staging_move(struct dw_opened *opened, const struct dw_transfer *t,
                    const struct dw_shape *shape)
{
    if (shape->bytes < SHORTEST || !t->blocking || t->kind == DW_ADD || t->gmem->devices ||
        !(opened->reply.offers & DW_OFFERS_KERNEL))
        return DW_NOT_MOVED;

    const bool has_kernel = dw_process_allowed(&opened->process);
    const uint64_t runs = shape->scattered ? shape->nspans : shape->bytes / shape->len;

    if ((has_kernel && shape->bytes < SHORTEST_BESIDE_KERNEL) ||
        shape->bytes / runs < DW_SLOT_BYTES / DW_SLOT_RUNS ||
        atomic_exchange(&opened->owner->staging.taken, true))
        return DW_NOT_MOVED;

    const int err = move_unless_paused(opened, t, shape, has_kernel);

    /* Even if it was paused: an opening that has ended meanwhile could not trim the slots. */
    if (!opened->has_staged)
        dw_net_wait(opened->endpoint->net, watch_port, opened, 0, false);
    give_back(opened);
    return err;
}

/* True unless the slots are in use, or were less than `idle` ago. */
static bool trim(struct dw_opened *opened, uint64_t idle)
{
    struct dw_staging *const staging = &opened->owner->staging;

    if (atomic_exchange(&staging->taken, true))
        return !dw_net_alive(opened->endpoint->net, opened->owner->peer);

    const bool trims = dw_now() - staging->last_used >= idle;

    if (trims) {
        madvise(slot_at(opened->endpoint->net, opened->owner->peer, 0), DW_SLOTS * DW_SLOT_BYTES,
                MADV_REMOVE);
        opened->has_staged = false;
    }
    staging->taken = false;
    return trims;
}

void dw_staging_review(struct dw_opened *opened)
{
    if (trim(opened, IDLE))
        dw_port_watch(opened->endpoint->net, opened->gmem->remote->port, false);
}

void dw_staging_leave(struct dw_opened *opened)
{
    if (opened->has_staged)
        trim(opened, 0);
}
