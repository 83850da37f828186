#include "gpu/import.h"

#include <stdlib.h>
#include <string.h>

#include "domain/domain.h"
#include "gpu/event.h"
#include "gpu/ipc_memory.h"
#include "gpu/source.h"
#include "gpu/sweeper.h"
#include "os/cancel.h"
#include "os/wait.h"

/* As many as the cache's addresses have room for, above a device's. */
enum { MOST_SOURCES = 4095 };

/* An idle import keeps memory from the GPU after its exporter has freed it. */
#define DEFAULT_IDLE_BYTES (256 * DW_MIB)

struct dw_importer {
    pthread_mutex_t lock; /* Guards the sources, and is held while an import is made or closed. */
    struct dw_source *sources; /* By rising shift. */
    struct dw_idle_imports idle;
    struct dw_sweeper sweeper;
};

struct dowel_import {
    struct dowel_gpu *gpu;
    struct dw_source *source;
    struct dowel_region *region;
    char *data;
    struct dw_ticket ticket;
};

void dw_importer_stop(struct dw_importer *importer)
{
    if (importer)
        dw_sweeper_stop(&importer->sweeper);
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
static void drop_dead_sources(const struct dowel_gpu *gpu)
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

/* Without the lock, whose holder may be waiting for a stopped exporter. */
static bool sweep(void *ctx)
{
    const struct dowel_gpu *const gpu = ctx;

    return dw_ipc_memory_expire(gpu->imports.cache, &gpu->importer->idle,
                                dw_now() - DW_SWEEP_PERIOD);
}

int dw_importer_create(struct dowel_gpu *gpu)
{
    gpu->importer = calloc(1, sizeof(*gpu->importer));
    if (!gpu->importer)
        return dw_fail_alloc("a GPU's handle");
    pthread_mutex_init(&gpu->importer->lock, NULL);
    gpu->importer->sweeper.sweep = sweep;
    gpu->importer->sweeper.ctx = gpu;
    return dw_ipc_memory_domain_create(&gpu->importer->idle, &gpu->imports.domain);
}

static int find_source(const struct dowel_gpu *gpu, const struct dw_ticket *ticket, void *context,
                       struct dw_source **found)
{
    struct dw_source **link = &gpu->importer->sources;
    uint64_t shift = DW_DEVICE_ADDRESS_END;

    for (*found = *link; *found; *found = (*found)->next)
        if ((*found)->socket == ticket->socket && (*found)->context == context)
            return 0;
    drop_dead_sources(gpu);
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
        err = dw_ipc_memory_acquire(gpu->imports.cache, ticket, import->source->shift, context,
                                    &import->region);
    if (err == -ECONNRESET)
        drop_dead_sources(gpu);
    if (err)
        return err;
    import->data =
        (char *)((const struct dw_ipc_memory *)import->region->handle)->address + ticket->offset;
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
    DW_NO_CANCEL();
    struct dw_ticket ticket;
    int err = dw_ticket_read(bytes, len, &ticket);

    if (!err && !context)
        err = context_for(&ticket, &context);
    if (err || (err = dw_context_enter(context)))
        return err;

    struct dowel_import *const import = malloc(sizeof(*import));

    if (!import)
        return dw_context_leave(dw_fail_alloc("an import"));
    *import = (struct dowel_import){.gpu = gpu, .ticket = ticket};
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
        *len = imported->ticket.len;
    return imported->data;
}

static int check_exported(const struct dowel_import *imported)
{
    return dw_source_check(imported->source, imported->ticket.slot, imported->ticket.serial);
}

/* An event that was never recorded counts as complete, and so would an earlier export's. */
static int check_ready(const struct dowel_import *imported)
{
    int err = check_open(imported);

    if (!err)
        err = check_exported(imported);
    if (!err && imported->source->table[imported->ticket.slot].ready != imported->ticket.serial)
        err = dw_fail(-ENODATA, "the exporter has not called dowel_export_ready yet");
    return err;
}

/* Only when it is first needed, since that takes a /dev/shm in common with the exporter. NULL if it
 * cannot be opened. */
static void *open_event(const struct dowel_import *imported)
{
    struct dw_importer *const importer = imported->gpu->importer;
    char discarded[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(discarded);
    void *event = NULL;

    if (dw_context_enter(imported->source->context) == 0) {
        pthread_mutex_lock(&importer->lock);
        if (dw_context_leave(dw_source_event(imported->source, &imported->ticket, &event)))
            event = NULL;
        pthread_mutex_unlock(&importer->lock);
    }
    dw_error_swap(own_error);
    return event;
}

/* -EAGAIN until it has completed. Without the event, the exporter is asked. */
static int query_event(const struct dowel_import *imported, void *event)
{
    if (!event)
        return dw_exporter_ask(&imported->ticket, &(struct dw_question){.topic = DW_ASK_READY});

    const int code = dw_cuda.cuEventQuery(event);

    return code == DW_CUDA_ERROR_NOT_READY ? -EAGAIN : dw_cuda_result("cuEventQuery", code);
}

/* By polling, since the driver's wait would not end if the exporter did. */
static int await_event(const struct dowel_import *imported, void *event)
{
    struct dw_spin spin = {0};
    const int err = dw_context_enter(imported->source->context);

    if (err)
        return err;
    for (uint64_t sleep = 20 * DW_US;;) {
        const int result = query_event(imported, event);
        const int gone = check_exported(imported);

        if (gone || result != -EAGAIN)
            return dw_context_leave(gone ? gone : result);
        if (!event || !dw_spin(&spin)) {
            dw_sleep(sleep);
            sleep = dw_min(sleep + sleep / 4, DW_MS);
        }
    }
}

/* Checked again afterwards, since the event may have passed to another export meanwhile. */
int dowel_import_wait_on(struct dowel_import *imported, void *stream)
{
    int err = check_ready(imported);
    void *const event = err ? NULL : open_event(imported);

    if (!err)
        err = event ? dw_event_await_in(event, imported->source->context, stream)
                    : await_event(imported, NULL);
    return dw_report(__func__, err ? err : check_exported(imported));
}

int dowel_import_wait(struct dowel_import *imported)
{
    const int err = check_ready(imported);

    return dw_report(__func__, err ? err : await_event(imported, open_event(imported)));
}

void dw_import_destroy(struct dowel_import *imported, bool for_good)
{
    DW_NO_CANCEL();
    struct dowel_gpu *const gpu = imported->gpu;
    const uint64_t most_idle =
        gpu->opts.max_import_bytes ? gpu->opts.max_import_bytes : DEFAULT_IDLE_BYTES;
    /* Its exporter may then free it, which cuda.h allows only once it is closed. */
    const bool withdrawn =
        imported->source->table[imported->ticket.slot].serial != imported->ticket.serial;
    const bool keeps = !for_good && !withdrawn;

    pthread_mutex_lock(&gpu->importer->lock);
    dw_ipc_memory_release(gpu->imports.cache, imported->region, keeps ? most_idle : 0);
    if (keeps && dw_sweeper_wake(&gpu->importer->sweeper))
        dw_ipc_memory_expire(gpu->imports.cache, &gpu->importer->idle, UINT64_MAX);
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
