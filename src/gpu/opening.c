#include "gpu/opening.h"

#include <stdlib.h>
#include <unistd.h>

#include "domain/domain.h"
#include "gpu/source.h"

/* The callbacks get only an address, so the rest of a call reaches them here. */
struct wish {
    const struct dw_ticket *ticket;
    void *context;
    int err;
    char why[DW_MESSAGE_MAX];
};

static DW_THREAD_LOCAL struct wish *wish;

static int map_piece(const struct dw_ticket *ticket, struct dw_opening *opening)
{
    uint64_t handle;
    uint64_t size;
    int fd;
    int err = dw_exporter_ask(ticket, DW_ASK_PIECE, ticket->base + opening->mapped, &size, &fd, 1);

    if (err)
        return err;
    if (!size || size > ticket->size - opening->mapped)
        err = dw_fail(-ESTALE, "the exported memory has been replaced");
    else
        err = DW_CUDA(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd,
                      DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    if (err)
        return err;
    err = DW_CUDA(cuMemMap, opening->address + opening->mapped, size, 0, handle, 0);
    dw_cuda.cuMemRelease(handle);
    opening->mapped += err ? 0 : size;
    return err;
}

static int open_pieces(const struct dw_ticket *ticket, struct dw_opening *opening)
{
    struct dw_access access = {DW_CU_MEM_LOCATION_TYPE_DEVICE, 0,
                               DW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    int err = DW_CUDA(cuCtxGetDevice, &access.device);

    if (!err)
        err = DW_CUDA(cuMemAddressReserve, &opening->address, ticket->size, 0, 0, 0);
    if (!err)
        opening->how = DW_BY_PIECES;
    while (!err && opening->mapped < ticket->size)
        err = map_piece(ticket, opening);
    return err ? err : DW_CUDA(cuMemSetAccess, opening->address, ticket->size, &access, 1);
}

static int open_span(const struct dw_ticket *ticket, struct dw_opening *opening)
{
    int err = dw_exporter_ask(ticket, DW_ASK_FRESH, 0, NULL, NULL, 0);

    if (err)
        return err;
    if (dw_ticket_is_own(ticket)) {
        opening->address = ticket->base;
        return 0;
    }
    if (ticket->pieces)
        return open_pieces(ticket, opening);
    err = DW_CUDA(cuIpcOpenMemHandle, &opening->address, ticket->memory,
                  DW_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (err == -EBUSY)
        return dw_fail(err, "the driver has this memory open already (208): close the imports of "
                            "freed memory at its address, or the program's own handle of it");
    if (err == -EXDEV)
        return dw_fail(err, "this context's device cannot reach the exporter's; import with no "
                            "current context, or with one on that device");
    if (!err)
        opening->how = DW_BY_HANDLE;
    return err;
}

static void close_span(void *ctx, void *handle)
{
    struct dw_opening *const opening = handle;

    (void)ctx;
    if (opening->how != DW_BORROWED && dw_context_push(opening->context) == 0) {
        if (opening->how == DW_BY_HANDLE)
            dw_cuda.cuIpcCloseMemHandle(opening->address);
        if (opening->mapped)
            dw_cuda.cuMemUnmap(opening->address, opening->mapped);
        if (opening->how == DW_BY_PIECES)
            dw_cuda.cuMemAddressFree(opening->address, opening->size);
        dw_context_leave(0);
    }
    free(opening);
}

static int pin(void *ctx, void *addr, size_t len, unsigned access, void **handle)
{
    (void)addr, (void)len, (void)access;
    if (!wish)
        return -EINVAL;

    const struct dw_ticket *const ticket = wish->ticket;
    struct dw_opening *const opening = malloc(sizeof(*opening));

    if (!opening)
        return -ENOMEM;
    *opening = (struct dw_opening){
        .context = wish->context, .base = ticket->base, .size = ticket->size, .id = ticket->id};

    char *const own_error = dw_error_swap(wish->why);

    wish->err = open_span(ticket, opening);
    dw_error_swap(own_error);
    if (wish->err) {
        close_span(ctx, opening);
        /* An idle import may be what is in the way. */
        return wish->err == -EBUSY ? -ENOMEM : wish->err;
    }
    opening->own_id = dw_buffer_id(opening->address);
    *handle = opening;
    return 0;
}

static int is_wished_for(void *ctx, void *handle)
{
    const struct dw_opening *const opening = handle;

    (void)ctx;
    return wish && opening->id == wish->ticket->id && opening->base == wish->ticket->base &&
           opening->size == wish->ticket->size && dw_buffer_id(opening->address) == opening->own_id;
}

int dw_opening_domain_create(struct dowel_domain **domain)
{
    const struct dowel_domain_ops ops = {.pin = pin,
                                         .unpin = close_span,
                                         .valid = is_wished_for,
                                         .name = "GPU imports",
                                         .alignment = 1,
                                         .flags = DOWEL_DOMAIN_DEVICE};

    return dw_domain_create(&ops, NULL, NULL, domain);
}

int dw_opening_acquire(struct dowel_cache *cache, const struct dw_ticket *ticket, uint64_t shift,
                       void *context, struct dowel_region **region)
{
    const void *const name = (const void *)(shift + ticket->base);
    struct wish own;

    own.ticket = ticket;
    own.context = context;
    own.err = 0;
    own.why[0] = '\0';
    wish = &own;

    int err = dowel_cache_find(cache, name, ticket->size, 0, region);

    /* What overlaps a plain allocation was freed, and the driver refuses to have both open. */
    if (err && !ticket->pieces)
        dowel_cache_invalidate(cache, name, ticket->size);
    if (err)
        err = dowel_cache_acquire(cache, name, ticket->size, 0, region);
    wish = NULL;
    return err && own.err ? dw_fail(own.err, "%s", own.why) : err;
}
