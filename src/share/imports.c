#include "share/imports.h"

#include "gmem/part/bytes.h"
#include "gpu/import.h"
#include "os/fd.h"
#include "share/opened.h"
#include "util/log.h"

static struct dw_opened *opened_at(struct dw_link *link)
{
    return DW_CONTAINER(link, struct dw_opened, import.link);
}

static char *map_file(struct dw_opened *opened)
{
    const struct dw_open_reply *const reply = &opened->reply;
    int fd = dw_net_take_fd(opened->endpoint->net, opened->owner->peer, reply->port);
    char *bytes = NULL;

    if (fd >= 0)
        opened->import.map =
            dw_file_map_acquire(&opened->owner->maps, fd, reply->file_offset, reply->size,
                                reply->rights & DOWEL_REMOTE_WRITE, &bytes);
    dw_close(&fd);
    opened->import.way = "by a direct mapping";
    return bytes;
}

/* Into the reader's own context if that reaches the device, since each context costs memory. */
static char *import_device(struct dw_opened *opened)
{
    const struct dowel_ticket *const ticket = &opened->reply.ticket;
    struct dw_share_import *const import = &opened->import;
    void *context = opened->gmem->context;
    struct dowel_gpu *gpu;
    size_t len = 0;
    int err = dw_job_gpu(opened->endpoint->team->job, &gpu);

    if (!err && !context)
        err = DW_CUDA(cuCtxGetCurrent, &context);
    if (!err && (err = dw_import_create(gpu, ticket, sizeof(*ticket), context, &import->device)) &&
        err != -ETIMEDOUT && context)
        err = dw_import_create(gpu, ticket, sizeof(*ticket), NULL, &import->device);
    if (err) {
        dw_log(DOWEL_LOG_INFO, "a share on a GPU is reached through its owner: %s",
               dowel_last_error());
        return NULL;
    }

    char *const bytes = dowel_import_data(import->device, &len);

    import->way = "by CUDA IPC";
    return len == opened->reply.size ? bytes : NULL;
}

/* A program that opens device memory with a context of its own may well have buffers there. */
static int allow_device_buffers(struct dw_opened *opened, const char *imported)
{
    struct dowel_gmem *const gmem = opened->gmem;
    struct dw_allocation allocation = {0};

    if (gmem->context || !dw_cuda_join() || dw_cuda.cuCtxGetCurrent(&allocation.context) ||
        (!allocation.context && (!imported || dw_allocation_at((uintptr_t)imported, &allocation))))
        return 0;
    gmem->context = allocation.context;
    return dw_devices_attach(gmem->team, gmem->context, NULL, &gmem->devices);
}

static void release(struct dw_opened *opened)
{
    struct dw_share_import *const import = &opened->import;

    if (import->map)
        dw_file_map_release(&opened->owner->maps, import->map);
    if (import->device)
        dw_import_destroy(import->device, true);
    import->map = NULL;
    import->device = NULL;
}

static void publish(struct dw_opened *opened, char *bytes)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;
    struct dw_imported *const imported = &opened->import.imported;
    const int peer = opened->owner->peer;

    imported->bytes = bytes;
    imported->process = opened->process;
    imported->outbox = dw_net_outbox(endpoint->net, peer);
    imported->net = endpoint->net;
    imported->peer = peer;
    imported->gpu = dw_buffer_gpu(opened->gmem);
    for (int writes = 0; !imported->gpu && !opened->sharing.is_own && writes < 2; writes++)
        if (opened->reply.rights & dw_right_for(writes ? DW_PUT : DW_GET))
            imported->quick_size[writes] = opened->reply.size;
    opened->gmem->imported = imported;
    dw_sharing_begin_rma(&opened->sharing);
    pthread_mutex_lock(&endpoint->lock);
    opened->import.stage = DW_IMPORT_OPEN;
    dw_list_append(&opened->owner->imports, &opened->import.link);
    pthread_mutex_unlock(&endpoint->lock);
    /* The callback may have come already. */
    if (opened->own_gate.closed || !dw_net_alive(endpoint->net, peer))
        dw_share_import_end(opened);
}

int dw_share_import_open(struct dw_opened *opened)
{
    const uint32_t offers = opened->reply.offers;
    char why[DW_MESSAGE_MAX] = "";
    char *const own_error = dw_error_swap(why);
    char *const bytes = offers & DW_OFFERS_FILE     ? map_file(opened)
                        : offers & DW_OFFERS_DEVICE ? import_device(opened)
                                                    : NULL;
    const int err = opened->reply.on_device ? allow_device_buffers(opened, bytes) : 0;

    dw_error_swap(own_error);
    if (bytes && !err && (opened->import.map || opened->gmem->devices))
        publish(opened, bytes);
    else
        release(opened);
    return err ? dw_fail(err, "%s", why) : 0;
}

/* Called with the lock, which it drops meanwhile. */
static void close_import(struct dw_opened *opened)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;

    dw_list_remove(&opened->import.link);
    opened->import.stage = DW_IMPORT_CLOSING;
    pthread_mutex_unlock(&endpoint->lock);
    release(opened);
    dw_sharing_end_rma(&opened->sharing);
    pthread_mutex_lock(&endpoint->lock);
    opened->import.stage = DW_IMPORT_NONE;
    pthread_cond_broadcast(&endpoint->closer.changed);
}

void dw_share_import_close(struct dw_opened *opened)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;

    pthread_mutex_lock(&endpoint->lock);
    while (opened->import.stage == DW_IMPORT_CLOSING)
        pthread_cond_wait(&endpoint->closer.changed, &endpoint->lock);
    if (opened->import.stage != DW_IMPORT_NONE)
        close_import(opened);
    pthread_mutex_unlock(&endpoint->lock);
}

static void *run_closer(void *ctx)
{
    struct dowel_endpoint *const endpoint = ctx;
    struct dw_worker *const closer = &endpoint->closer;

    pthread_mutex_lock(&endpoint->lock);
    for (struct dw_link *link; (link = dw_worker_next(closer));) {
        struct dw_opened *const opened = opened_at(link);

        if (!*opened->process.inside) {
            close_import(opened);
            continue;
        }
        /* Nothing tells of the end of a copy. */
        dw_list_move(&closer->queue, &opened->import.link);
        pthread_mutex_unlock(&endpoint->lock);
        dw_sleep(DW_MS);
        pthread_mutex_lock(&endpoint->lock);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return NULL;
}

/* With the lock. Without the thread, it stays until the program destroys the memory. */
static void queue(struct dw_opened *opened)
{
    struct dw_worker *const closer = &opened->endpoint->closer;

    if (opened->import.stage != DW_IMPORT_OPEN)
        return;
    opened->import.imported.ending = true;
    opened->import.stage = DW_IMPORT_QUEUED;
    dw_list_move(&closer->queue, &opened->import.link);
    dw_worker_wake(closer, "dowel-closer", run_closer, opened->endpoint);
}

void dw_share_import_end(struct dw_opened *opened)
{
    pthread_mutex_lock(&opened->endpoint->lock);
    queue(opened);
    pthread_mutex_unlock(&opened->endpoint->lock);
}

void dw_share_imports_end(struct dowel_endpoint *endpoint, int peer)
{
    pthread_mutex_lock(&endpoint->lock);

    const struct dw_share_owner *const owner = endpoint->owners[peer];

    while (owner && !dw_list_empty(&owner->imports))
        queue(opened_at(owner->imports.next));
    pthread_mutex_unlock(&endpoint->lock);
}
