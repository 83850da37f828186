#include "gpu/ipc_memory.h"

#include <stdlib.h>
#include <unistd.h>

#include "domain/domain.h"
#include "gpu/source.h"
#include "util/clock.h"

/* The callbacks get only an address, so the rest of a call reaches them here. */
struct open_args {
    const struct dw_ticket *ticket;
    void *context;
    int err;
    char why[DW_MESSAGE_MAX];
};

static DW_THREAD_LOCAL struct open_args *open_args;

/* The ticket is known to be fresh, so the driver's vaguer codes mean this too. */
static int reach_result(const char *call, int code)
{
    if (code != DW_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED && code != DW_CUDA_ERROR_INVALID_VALUE &&
        code != DW_CUDA_ERROR_INVALID_DEVICE)
        return dw_cuda_result(call, code);
    return dw_fail(-EXDEV,
                   "this context cannot reach the exporter's device, or that device is hidden from "
                   "this process, as by `srun --gpus-per-task` (%s gave %d); make it visible, and "
                   "import with no current context or with one on it",
                   call, code);
}

#define REACH(name, ...) reach_result(#name, dw_cuda.name(__VA_ARGS__))

static int map_piece(const struct dw_ticket *ticket, struct dw_ipc_memory *memory)
{
    uint64_t handle;
    uint64_t size;
    int fd;
    int err =
        dw_exporter_ask(ticket, &(struct dw_question){.topic = DW_ASK_PIECE,
                                                      .address = ticket->base + memory->mapped,
                                                      .size = &size,
                                                      .fds = &fd,
                                                      .nfds = 1});

    if (err)
        return err;
    if (!size || size > ticket->size - memory->mapped)
        err = dw_fail(-ESTALE, "the exported memory has been replaced");
    else
        err = REACH(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
                    DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    if (err)
        return err;
    err = DW_CUDA(cuMemMap, memory->address + memory->mapped, size, 0, handle, 0);
    dw_cuda.cuMemRelease(handle);
    memory->mapped += err ? 0 : size;
    return err;
}

static int open_pieces(const struct dw_ticket *ticket, struct dw_ipc_memory *memory)
{
    struct dw_access access = {DW_CU_MEM_LOCATION_TYPE_DEVICE, 0,
                               DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int err = DW_CUDA(cuCtxGetDevice, &access.device);

    if (!err)
        err = DW_CUDA(cuMemAddressReserve, &memory->address, ticket->size, 0, 0, 0);
    if (!err)
        memory->how = DW_BY_PIECES;
    while (!err && memory->mapped < ticket->size)
        err = map_piece(ticket, memory);
    return err ? err : REACH(cuMemSetAccess, memory->address, ticket->size, &access, 1);
}

static bool has_access_to_pieces(const struct dw_ticket *ticket)
{
    struct dw_allocation piece;
    int device;

    if (dw_cuda.cuCtxGetDevice(&device))
        return false;
    for (uint64_t at = ticket->base; at < ticket->base + ticket->size; at = piece.base + piece.size)
        if (!dw_device_has_access(device, at) || dw_allocation_at(at, &piece) || !piece.kind)
            return false;
    return true;
}

/* The driver does not open a process's own handle, so peer access is not enabled along with it. */
static int borrow(const struct dw_ticket *ticket, struct dw_ipc_memory *memory)
{
    void *const owner = (void *)ticket->own_context;
    const int code =
        ticket->pieces || owner == memory->context ? 0 : dw_cuda.cuCtxEnablePeerAccess(owner, 0);

    memory->address = ticket->base;
    return code == DW_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
               ? 0
               : reach_result("cuCtxEnablePeerAccess", code);
}

static int open_span(const struct dw_ticket *ticket, struct dw_ipc_memory *memory)
{
    int err = dw_exporter_ask(ticket, &(struct dw_question){.topic = DW_ASK_FRESH});

    if (err)
        return err;
    if (dw_ticket_is_own(ticket) && (!ticket->pieces || has_access_to_pieces(ticket)))
        return borrow(ticket, memory);
    if (ticket->pieces)
        return open_pieces(ticket, memory);
    err = REACH(cuIpcOpenMemHandle, &memory->address, ticket->memory,
                DW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (err == -EBUSY)
        return dw_fail(err, "the driver has this memory open already (208): close the imports of "
                            "freed memory at its address, or the program's own handle of it");
    if (!err)
        memory->how = DW_BY_HANDLE;
    return err;
}

/* With the list's lock. */
static void unlist(struct dw_idle_imports *idle, struct dw_ipc_memory *memory)
{
    idle->bytes -= dw_list_empty(&memory->idle) ? 0 : memory->size;
    dw_list_remove(&memory->idle);
    dw_list_init(&memory->idle);
}

static void end_idling(struct dw_idle_imports *idle, struct dw_ipc_memory *memory)
{
    pthread_mutex_lock(&idle->lock);
    unlist(idle, memory);
    pthread_mutex_unlock(&idle->lock);
}

static void close_span(void *ctx, void *handle)
{
    struct dw_ipc_memory *const memory = handle;

    end_idling(ctx, memory);
    if (memory->how != DW_BORROWED && dw_context_push(memory->context) == 0) {
        if (memory->how == DW_BY_HANDLE)
            dw_cuda.cuIpcCloseMemHandle(memory->address);
        if (memory->mapped)
            dw_cuda.cuMemUnmap(memory->address, memory->mapped);
        if (memory->how == DW_BY_PIECES)
            dw_cuda.cuMemAddressFree(memory->address, memory->size);
        dw_context_leave(0);
    }
    free(memory);
}

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)len, (void)access;
    if (!open_args)
        return -EINVAL;

    const struct dw_ticket *const ticket = open_args->ticket;
    struct dw_ipc_memory *const memory = malloc(sizeof(*memory));

    if (!memory)
        return -ENOMEM;
    *memory = (struct dw_ipc_memory){.context = open_args->context,
                                     .base = ticket->base,
                                     .size = ticket->size,
                                     .id = ticket->id,
                                     .name = addr};
    dw_list_init(&memory->idle);

    char *const own_error = dw_error_swap(open_args->why);

    open_args->err = open_span(ticket, memory);
    dw_error_swap(own_error);
    if (open_args->err) {
        close_span(ctx, memory);
        /* An idle import may be what is in the way. */
        return open_args->err == -EBUSY ? -ENOMEM : open_args->err;
    }
    memory->own_id = dw_buffer_id(memory->address);
    *handle = memory;
    return 0;
}

static int matches_ticket(void *ctx, void *handle)
{
    const struct dw_ipc_memory *const memory = handle;

    (void)ctx;
    return open_args && memory->id == open_args->ticket->id &&
           memory->base == open_args->ticket->base && memory->size == open_args->ticket->size &&
           dw_buffer_id(memory->address) == memory->own_id;
}

int dw_ipc_memory_domain_create(struct dw_idle_imports *idle, struct dowel_domain **domain)
{
    const struct dowel_domain_ops ops = {.pin = pin,
                                         .unpin = close_span,
                                         .valid = matches_ticket,
                                         .name = "GPU imports",
                                         .alignment = 1,
                                         .flags = DOWEL_DOMAIN_DEVICE};

    pthread_mutex_init(&idle->lock, NULL);
    dw_list_init(&idle->list);
    return dw_domain_create(&ops, NULL, idle, domain);
}

int dw_ipc_memory_acquire(struct dowel_cache *cache, const struct dw_ticket *ticket, uint64_t shift,
                          void *context, struct dowel_region **region)
{
    const void *const name = (const void *)(shift + ticket->base);
    struct open_args own;

    own.ticket = ticket;
    own.context = context;
    own.err = 0;
    own.why[0] = '\0';
    open_args = &own;

    int err = dowel_cache_find(cache, name, ticket->size, 0, region);

    /* What overlaps a plain allocation was freed, and the driver refuses to have both open. */
    if (err && !ticket->pieces)
        dowel_cache_invalidate(cache, name, ticket->size);
    if (err)
        err = dowel_cache_acquire(cache, name, ticket->size, 0, region);
    open_args = NULL;
    if (err)
        return own.err ? dw_fail(own.err, "%s", own.why) : err;

    struct dw_ipc_memory *const memory = (*region)->handle;

    if (!memory->users++)
        end_idling((*region)->domain->ctx, memory);
    return 0;
}

/* Close the oldest while it is from before that time, or while they are too many bytes. */
static bool trim(struct dowel_cache *cache, struct dw_idle_imports *idle, uint64_t before,
                 uint64_t most_bytes)
{
    for (;;) {
        pthread_mutex_lock(&idle->lock);

        struct dw_ipc_memory *const oldest =
            dw_list_empty(&idle->list) ? NULL
                                       : DW_CONTAINER(idle->list.next, struct dw_ipc_memory, idle);

        if (!oldest || (oldest->idle_since >= before && idle->bytes <= most_bytes)) {
            pthread_mutex_unlock(&idle->lock);
            return oldest != NULL;
        }

        const void *const name = oldest->name;
        const uint64_t size = oldest->size;

        unlist(idle, oldest);
        pthread_mutex_unlock(&idle->lock);
        dowel_cache_invalidate(cache, name, size);
    }
}

void dw_ipc_memory_release(struct dowel_cache *cache, struct dowel_region *region,
                           uint64_t most_idle)
{
    struct dw_idle_imports *const idle = region->domain->ctx;
    struct dw_ipc_memory *const memory = region->handle;
    const bool is_last = !--memory->users;
    const bool stays = is_last && memory->size <= most_idle;

    if (stays) {
        pthread_mutex_lock(&idle->lock);
        memory->idle_since = dw_now();
        dw_list_append(&idle->list, &memory->idle);
        idle->bytes += memory->size;
        pthread_mutex_unlock(&idle->lock);
    } else if (is_last) {
        dowel_cache_invalidate(cache, memory->name, memory->size);
    }
    dowel_cache_release(cache, region);
    if (stays)
        trim(cache, idle, 0, most_idle);
}

bool dw_ipc_memory_expire(struct dowel_cache *cache, struct dw_idle_imports *idle, uint64_t before)
{
    return trim(cache, idle, before, UINT64_MAX);
}
