#include "gpu/import.h"

#include <stdlib.h>
#include <string.h>

#include "base/wait.h"
#include "domain/domain.h"
#include "gpu/event.h"
#include "gpu/opening.h"
#include "gpu/source.h"

/* As many as the cache's addresses have room for, above a device's. */
enum { MOST_SOURCES = 4095 };

struct dw_importer {
    pthread_mutex_t lock;      /* Guards the sources, and is held while a span is opened. */
    struct dw_source *sources; /* By rising shift. */
};

struct dowel_import {
    struct dowel_gpu *gpu;
    struct dw_source *source;
    struct dowel_region *region;
    void *event;
    char *data;
    size_t len;
    uint32_t slot;
    uint64_t serial;
};

int dw_importer_create(struct dw_importer **importer, struct dowel_domain **domain)
{
    *importer = calloc(1, sizeof(**importer));
    if (!*importer)
        return dw_fail_alloc("a GPU's handle");
    pthread_mutex_init(&(*importer)->lock, NULL);
    return dw_opening_domain_create(domain);
}

void dw_importer_destroy(struct dw_importer *importer)
{
    if (!importer)
        return;
    for (struct dw_source *source; (source = importer->sources); dw_source_close(source))
        importer->sources = source->next;
    pthread_mutex_destroy(&importer->lock);
    free(importer);
}

/* Their cached imports would keep their memory from being freed. */
static void forget_the_dead(const struct dowel_gpu *gpu)
{
    for (struct dw_source **link = &gpu->importer->sources, *source; (source = *link);) {
        if (source->open || dw_source_alive(source)) {
            link = &source->next;
            continue;
        }
        dowel_cache_invalidate(gpu->imports.cache, (const void *)source->shift,
                               DW_DEVICE_ADDRESS_END);
        *link = source->next;
        dw_source_close(source);
    }
}

static int find_source(const struct dowel_gpu *gpu, const struct dw_ticket *ticket, void *context,
                       struct dw_source **found)
{
    struct dw_source **link = &gpu->importer->sources;
    uint64_t shift = DW_DEVICE_ADDRESS_END;

    for (*found = *link; *found; *found = (*found)->next)
        if ((*found)->socket == ticket->socket && (*found)->context == context)
            return 0;
    forget_the_dead(gpu);
    for (; *link && (*link)->shift == shift; link = &(*link)->next)
        shift += DW_DEVICE_ADDRESS_END;
    if (shift / DW_DEVICE_ADDRESS_END >= MOST_SOURCES)
        return dw_fail(-ENOMEM, "this process imports from %d others already", MOST_SOURCES - 1);

    const int err = dw_source_open(ticket, context, found);

    if (err)
        return err;
    (*found)->shift = shift;
    (*found)->next = *link;
    *link = *found;
    return 0;
}

/* With the lock, in the context. */
static int open_import(const struct dw_ticket *ticket, void *context, struct dowel_import *import)
{
    struct dowel_gpu *const gpu = import->gpu;
    int err = find_source(gpu, ticket, context, &import->source);

    if (!err)
        err = dw_source_check(import->source, ticket->slot, ticket->serial);
    if (!err)
        err = dw_source_event(import->source, ticket, &import->event);
    if (!err)
        err = dw_opening_acquire(gpu->imports.cache, ticket, import->source->shift, context,
                                 &import->region);
    if (err == -ECONNRESET)
        forget_the_dead(gpu);
    if (err)
        return err;
    import->data =
        (char *)((const struct dw_opening *)import->region->handle)->address + ticket->offset;
    import->source->open++;
    return 0;
}

/* Each process numbers the devices that it sees in its own way. */
static int context_for(const struct dw_ticket *ticket, void **context)
{
    if (dw_ticket_is_own(ticket)) {
        *context = (void *)ticket->own_context;
        return 0;
    }
    for (int ordinal = 0; ordinal < dw_cuda_count_devices(); ordinal++) {
        struct dw_uuid uuid;
        int device;
        int err = DW_CUDA(cuDeviceGet, &device, ordinal);

        if (err || (err = DW_CUDA(cuDeviceGetUuid, &uuid, device)))
            return err;
        if (memcmp(&uuid, &ticket->device, sizeof(uuid)) == 0)
            return dw_context_primary(ordinal, context);
    }
    return dw_context_primary(0, context);
}

int dw_import_create(struct dowel_gpu *gpu, const void *bytes, size_t len, void *context,
                     struct dowel_import **imported)
{
    struct dw_ticket ticket;
    int err = dw_ticket_read(bytes, len, &ticket);

    if (!err && !context)
        err = context_for(&ticket, &context);
    if (err || (err = dw_context_enter(context)))
        return err;

    struct dowel_import *const import = malloc(sizeof(*import));

    if (!import)
        return dw_context_leave(dw_fail_alloc("an import"));
    *import = (struct dowel_import){
        .gpu = gpu, .len = ticket.len, .slot = ticket.slot, .serial = ticket.serial};
    pthread_mutex_lock(&gpu->importer->lock);
    err = open_import(&ticket, context, import);
    pthread_mutex_unlock(&gpu->importer->lock);
    if (err) {
        free(import);
    } else {
        gpu->open++;
        *imported = import;
    }
    return dw_context_leave(err);
}

int dowel_import_create(struct dowel_gpu *gpu, const void *ticket, size_t len,
                        struct dowel_import **imported)
{
    void *context = NULL;
    int err = dw_gpu_check(gpu);

    if (!err && (!ticket || !imported))
        err = dw_fail_null(ticket ? "imported" : "ticket");
    if (!err)
        err = DW_CUDA(cuCtxGetCurrent, &context);
    return dw_report(__func__, err ? err : dw_import_create(gpu, ticket, len, context, imported));
}

static int check_open(const struct dowel_import *imported)
{
    return imported ? dw_cuda_check_process() : dw_fail_null("imported");
}

void *dowel_import_data(const struct dowel_import *imported, size_t *len)
{
    if (dw_report(__func__, check_open(imported)))
        return NULL;
    if (len)
        *len = imported->len;
    return imported->data;
}

static int check_standing(const struct dowel_import *imported)
{
    return dw_source_check(imported->source, imported->slot, imported->serial);
}

/* An event that was never recorded counts as complete, and so would an earlier export's. */
static int check_ready(const struct dowel_import *imported)
{
    int err = check_open(imported);

    if (!err)
        err = check_standing(imported);
    if (!err && imported->source->board[imported->slot].ready != imported->serial)
        err = dw_fail(-ENODATA, "the exporter has not called dowel_export_ready yet");
    return err;
}

/* Checked again afterwards, since the event may have passed to another export meanwhile. */
int dowel_import_wait_on(struct dowel_import *imported, void *stream)
{
    int err = check_ready(imported);

    if (!err)
        err = dw_event_await_in(imported->event, imported->source->context, stream);
    return dw_report(__func__, err ? err : check_standing(imported));
}

/* By polling, since the driver's wait would not end if the exporter did. */
static int await_event(const struct dowel_import *imported)
{
    struct dw_spin spin = {0};

    for (uint64_t sleep = 20 * DW_US;;) {
        const int code = dw_cuda.cuEventQuery(imported->event);
        const int err = check_standing(imported);

        if (err || code != DW_CUDA_ERROR_NOT_READY)
            return err ? err : dw_cuda_result("cuEventQuery", code);
        if (!dw_spin(&spin)) {
            dw_sleep(sleep);
            sleep = dw_min(sleep + sleep / 4, DW_MS);
        }
    }
}

int dowel_import_wait(struct dowel_import *imported)
{
    int err = check_ready(imported);

    if (!err)
        err = dw_context_enter(imported->source->context);
    return dw_report(__func__, err ? err : dw_context_leave(await_event(imported)));
}

void dw_import_destroy(struct dowel_import *imported, bool for_good)
{
    struct dowel_gpu *const gpu = imported->gpu;

    pthread_mutex_lock(&gpu->importer->lock);
    if (for_good)
        dowel_cache_invalidate(gpu->imports.cache, imported->region->addr, imported->region->len);
    dowel_cache_release(gpu->imports.cache, imported->region);
    imported->source->open--;
    pthread_mutex_unlock(&gpu->importer->lock);
    gpu->open--;
    free(imported);
}

int dowel_import_destroy(struct dowel_import *imported)
{
    const int err = check_open(imported);

    if (!err)
        dw_import_destroy(imported, false);
    return dw_report(__func__, err);
}
