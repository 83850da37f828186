#include "gpu/export.h"

#include <stdlib.h>
#include <string.h>

#include "domain/domain.h"
#include "gpu/event.h"
#include "os/cancel.h"

/* What the cache keeps of a plain allocation. */
struct handle {
    uint64_t base;
    uint64_t id;
    struct dw_ipc_handle memory;
};

/* A callback's own message is replaced, so it leaves the driver's code here. */
static DW_THREAD_LOCAL int refusal;

/* The caller is in the allocation's context. */
static int get_handle(void *ctx, void *addr, size_t len, unsigned access, void **result)
{
    struct handle *const handle = malloc(sizeof(*handle));

    (void)ctx, (void)len, (void)access;
    if (!handle)
        return -ENOMEM;
    handle->base = (uintptr_t)addr;
    handle->id = dw_buffer_id(handle->base);
    refusal = dw_cuda.cuIpcGetMemHandle(&handle->memory, handle->base);
    if (refusal) {
        free(handle);
        return -EIO;
    }
    *result = handle;
    return 0;
}

static void forget_handle(void *ctx, void *handle)
{
    (void)ctx;
    free(handle);
}

static int is_same_buffer(void *ctx, void *handle)
{
    const struct handle *const kept = handle;

    (void)ctx;
    return kept->id && dw_buffer_id(kept->base) == kept->id;
}

int dw_exporter_create(struct dw_exporter **exporter, struct dowel_domain **domain)
{
    const struct dowel_domain_ops ops = {.pin = get_handle,
                                         .unpin = forget_handle,
                                         .valid = is_same_buffer,
                                         .name = "GPU exports",
                                         .alignment = 1,
                                         .flags = DOWEL_DOMAIN_DEVICE};

    *exporter = calloc(1, sizeof(**exporter));
    if (!*exporter)
        return dw_fail_alloc("a GPU's handle");
    pthread_mutex_init(&(*exporter)->lock, NULL);
    (*exporter)->table_fd = (*exporter)->keepalive_out = -1;
    return dw_domain_create(&ops, NULL, NULL, domain);
}

static void free_slot(struct dowel_export *slot)
{
    if (slot->event && dw_context_enter(slot->context) == 0)
        dw_context_leave(dw_cuda.cuEventDestroy(slot->event));
    free(slot);
}

void dw_exporter_destroy(struct dw_exporter *exporter)
{
    if (!exporter)
        return;
    dw_fd_server_stop(exporter);
    for (uint32_t i = 0; i < exporter->nslots; i++) {
        dowel_cache_release(exporter->slots[i]->gpu->exports.cache, exporter->slots[i]->region);
        free_slot(exporter->slots[i]);
    }
    pthread_mutex_destroy(&exporter->lock);
    free(exporter->slots);
    free(exporter);
}

static int check_kind(const struct dw_allocation *allocation)
{
    if (allocation->kind == DW_MANAGED_MEMORY)
        return dw_fail(-ENOTSUP, "managed memory cannot be exported; use cudaMalloc");
    if (allocation->kind == DW_POOLED_MEMORY)
        return dw_fail(-ENOTSUP, "memory from a pool, as cudaMallocAsync gives, cannot be "
                                 "exported; use cudaMalloc");
    if (allocation->kind == DW_MAPPED_MEMORY && !allocation->has_descriptors)
        return dw_fail(-ENOTSUP,
                       "memory from cuMemCreate can be exported only if its "
                       "requestedHandleTypes has CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
    return 0;
}

int dw_span_around(const struct dw_allocation *first, uint64_t end, struct dw_span *span)
{
    struct dw_allocation piece = *first;

    *span = (struct dw_span){.base = first->base};
    for (;;) {
        int err = piece.kind == DW_HOST_MEMORY ? dw_fail(-ESTALE, "the memory has been freed")
                                               : check_kind(&piece);

        if (err)
            return err;
        span->size += piece.size;
        span->id = span->id * 0x9e3779b97f4a7c15U + piece.id;
        span->pieces += piece.kind == DW_MAPPED_MEMORY;
        if (span->base + span->size >= end)
            return 0;
        err = dw_allocation_at(span->base + span->size, &piece);
        if (err)
            return err;
    }
}

/* These three need the lock, and are in the context. */
static int add_slot(struct dowel_gpu *gpu, void *context, struct dowel_export **added)
{
    struct dw_exporter *const exporter = gpu->exporter;

    if (exporter->nslots == DW_EXPORT_SLOTS)
        return dw_fail(-ENOMEM, "%d exports are open; destroy some", DW_EXPORT_SLOTS);

    struct dowel_export **const slots =
        reallocarray(exporter->slots, exporter->nslots + 1, sizeof(struct dowel_export *));
    struct dowel_export *const slot = slots ? calloc(1, sizeof(*slot)) : NULL;

    if (slots)
        exporter->slots = slots;
    if (!slot)
        return dw_fail_alloc("an export");
    *slot = (struct dowel_export){.gpu = gpu, .slot = exporter->nslots, .context = context};
    *added = slots[exporter->nslots++] = slot;
    return 0;
}

static int add_event(struct dowel_export *slot)
{
    void *event;
    int err = DW_CUDA(cuEventCreate, &event, DW_CU_EVENT_INTERPROCESS | DW_CU_EVENT_DISABLE_TIMING);

    if (!err && (err = DW_CUDA(cuIpcGetEventHandle, &slot->event_handle, event)))
        dw_cuda.cuEventDestroy(event);
    if (!err)
        slot->event = event;
    return err;
}

static int take_slot(struct dowel_gpu *gpu, void *context, bool with_event,
                     struct dowel_export **taken)
{
    struct dowel_export **link = &gpu->exporter->free;

    while (*link && (*link)->context != context)
        link = &(*link)->next_free;

    int err = *link ? 0 : add_slot(gpu, context, link);

    if (!err && with_event && !(*link)->event)
        err = add_event(*link);
    if (!err) {
        *taken = *link;
        *link = (*taken)->next_free;
    }
    return err;
}

/* An export that was not withdrawn before its memory was freed must not pass for the new one's. */
static void withdraw_overlapping(const struct dw_exporter *exporter, const struct dw_span *span)
{
    for (uint32_t i = 0; i < exporter->nslots; i++) {
        const struct dw_span *const other = &exporter->slots[i]->span;

        if (exporter->slots[i]->serial && other->base < span->base + span->size &&
            span->base < other->base + other->size && !dw_span_is_fresh(other))
            exporter->table[i].serial = 0;
    }
}

bool dw_span_is_fresh(const struct dw_span *span)
{
    struct dw_allocation first;
    struct dw_span now;

    return dw_allocation_at(span->base, &first) == 0 && first.base == span->base &&
           dw_span_around(&first, span->base + span->size, &now) == 0 && now.id == span->id &&
           now.size == span->size;
}

/* Tells whether the span is new to the cache, or is never in it. */
static int hold_handle(struct dowel_gpu *gpu, const struct dw_span *span,
                       struct dowel_region **region, bool *is_new)
{
    const void *const base = (const void *)span->base;

    *is_new = span->pieces || dowel_cache_find(gpu->exports.cache, base, span->size, 0, region);
    if (span->pieces || !*is_new)
        return 0;
    refusal = 0;

    const int err = dowel_cache_acquire(gpu->exports.cache, base, span->size, 0, region);

    if (refusal == DW_CUDA_ERROR_INVALID_VALUE)
        return dw_fail(-ENOTSUP,
                       "the driver will not export %p; imported memory cannot be "
                       "exported again",
                       base);
    return refusal ? dw_cuda_result("cuIpcGetMemHandle", refusal) : err;
}

static int publish(struct dowel_gpu *gpu, void *context, const struct dw_span *span,
                   bool with_event, struct dw_ticket *ticket, struct dowel_export **published)
{
    struct dw_exporter *const exporter = gpu->exporter;
    struct dowel_region *region = NULL;
    struct dowel_export *slot = NULL;
    bool is_new;

    pthread_mutex_lock(&exporter->lock);

    int err = hold_handle(gpu, span, &region, &is_new);

    if (!err && !exporter->serving)
        err = dw_fd_server_start(exporter);
    if (!err && is_new)
        withdraw_overlapping(exporter, span);
    if (!err)
        err = take_slot(gpu, context, with_event, &slot);
    if (err) {
        dowel_cache_release(gpu->exports.cache, region);
    } else {
        slot->span = *span;
        slot->region = region;
        exporter->table[slot->slot].serial = slot->serial = ++exporter->serials;
        if (region)
            ticket->memory = ((const struct handle *)region->handle)->memory;
        *published = slot;
    }
    pthread_mutex_unlock(&exporter->lock);
    return err;
}

static void write_ticket(const struct dowel_export *slot, uint64_t address,
                         struct dw_ticket *ticket)
{
    const struct dw_exporter *const exporter = slot->gpu->exporter;

    ticket->socket = exporter->socket;
    memcpy(ticket->secret, exporter->secret, sizeof(ticket->secret));
    ticket->serial = slot->serial;
    ticket->slot = slot->slot;
    ticket->pieces = slot->span.pieces;
    ticket->base = slot->span.base;
    ticket->size = slot->span.size;
    ticket->id = slot->span.id;
    ticket->offset = address - slot->span.base;
    ticket->event = slot->event_handle;
    ticket->own_event = (uintptr_t)slot->event;
    ticket->own_context = (uintptr_t)slot->context;
    dw_ticket_seal(ticket);
}

/* Its pieces may lie on several devices. */
static int sync_span(const struct dw_allocation *first, const struct dw_span *span)
{
    struct dw_allocation piece = *first;
    int err = dw_sync_memops(first);

    while (!err && first->several_contexts && piece.kind &&
           piece.base + piece.size < span->base + span->size)
        if (!(err = dw_allocation_at(piece.base + piece.size, &piece)))
            err = dw_sync_memops(&piece);
    return err;
}

int dw_export_create(struct dowel_gpu *gpu, const void *device, size_t len, bool with_event,
                     struct dowel_ticket *ticket, struct dowel_export **exported)
{
    DW_NO_CANCEL();
    struct dw_ticket draft = {.len = len};
    struct dw_allocation first;
    struct dw_span span;
    int ordinal;
    int err = dw_gpu_check(gpu);

    if (!err && (!ticket || !exported))
        err = dw_fail_null(ticket ? "exported" : "ticket");
    if (!err)
        err = dw_device_allocation_of(device, len, &first);
    if (!err)
        err = dw_span_around(&first, (uintptr_t)device + len, &span);
    if (!err && span.base + span.size > DW_DEVICE_ADDRESS_END)
        err = dw_fail(-ENOTSUP, "%p is beyond the addresses that a ticket can name", device);
    if (!err)
        err = sync_span(&first, &span);
    if (!err)
        err = DW_CUDA(cuDeviceGet, &ordinal, first.ordinal);
    if (!err)
        err = DW_CUDA(cuDeviceGetUuid, &draft.device, ordinal);
    if (err || (err = dw_context_enter(first.context)) ||
        (err = dw_context_leave(publish(gpu, first.context, &span, with_event, &draft, exported))))
        return err;
    write_ticket(*exported, (uintptr_t)device, &draft);
    memcpy(ticket, &draft, sizeof(draft));
    gpu->open++;
    return 0;
}

int dowel_export_create(struct dowel_gpu *gpu, const void *device, size_t len,
                        struct dowel_ticket *ticket, struct dowel_export **exported)
{
    return dw_report(__func__, dw_export_create(gpu, device, len, true, ticket, exported));
}

static int check_open(const struct dowel_export *exported)
{
    const int err = exported ? dw_cuda_check_process() : dw_fail_null("exported");

    return err || exported->serial ? err : dw_fail(-EINVAL, "the export has been destroyed");
}

int dowel_export_ready(struct dowel_export *exported, void *stream)
{
    int err = check_open(exported);

    if (!err)
        err = dw_event_record(exported->event, exported->context, stream);
    if (!err)
        exported->gpu->exporter->table[exported->slot].ready = exported->serial;
    return dw_report(__func__, err);
}

void dw_export_destroy(struct dowel_export *exported)
{
    struct dowel_gpu *const gpu = exported->gpu;

    pthread_mutex_lock(&gpu->exporter->lock);
    gpu->exporter->table[exported->slot].serial = exported->serial = 0;
    dowel_cache_release(gpu->exports.cache, exported->region);
    exported->region = NULL;
    exported->next_free = gpu->exporter->free;
    gpu->exporter->free = exported;
    pthread_mutex_unlock(&gpu->exporter->lock);
    gpu->open--;
}

int dowel_export_destroy(struct dowel_export *exported)
{
    const int err = check_open(exported);

    if (!err)
        dw_export_destroy(exported);
    return dw_report(__func__, err);
}
