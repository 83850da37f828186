/* The descriptor server. It answers importers of the same user who show the secret, one at
 * a time. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "gpu/copy.h"
#include "gpu/export.h"
#include "os/fd.h"
#include "os/helper.h"
#include "os/memfd.h"
#include "os/unix.h"
#include "os/wait.h"

/* How long one caller may keep the others waiting. */
#define TIMEOUT (1000 * DW_MS)

/* A copy, since the slot may pass to another export. Its event lasts as long as the server. */
static int find_export(struct dw_exporter *exporter, const struct dw_export_request *request,
                       struct dowel_export *found)
{
    pthread_mutex_lock(&exporter->lock);

    const bool open = request->slot < exporter->nslots && request->serial &&
                      exporter->slots[request->slot]->serial == request->serial;

    if (open)
        *found = *exporter->slots[request->slot];
    pthread_mutex_unlock(&exporter->lock);
    return open ? 0 : dw_fail(-ESTALE, "the export has been withdrawn");
}

/* Only on demand: a descriptor that was kept would keep the memory from being freed. */
static int share_piece(const struct dw_span *span, uint64_t address, uint64_t *size, int *fd)
{
    struct dw_allocation piece;
    uint64_t handle;
    int err = dw_allocation_at(address, &piece);

    if (!err && (address - span->base >= span->size || piece.kind != DW_MAPPED_MEMORY ||
                 piece.base != address))
        err = dw_fail(-ESTALE, "the exported memory has been unmapped");
    if (err || (err = dw_context_enter(piece.context)))
        return err;
    *size = piece.size;
    err = DW_CUDA(cuMemRetainAllocationHandle, &handle, (void *)address);
    if (!err) {
        err = DW_CUDA(cuMemExportToShareableHandle, fd, handle,
                      DW_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
        dw_cuda.cuMemRelease(handle);
    }
    return dw_context_leave(err);
}

static int query_event(const struct dowel_export *exported)
{
    const int err = exported->event ? dw_context_enter(exported->context)
                                    : dw_fail(-ENODATA, "the export has no event");
    const int code = err ? 0 : dw_context_leave(dw_cuda.cuEventQuery(exported->event));

    return err                               ? err
           : code == DW_CUDA_ERROR_NOT_READY ? -EAGAIN
                                             : dw_cuda_result("cuEventQuery", code);
}

static int copy_for_importer(const struct dowel_export *exported,
                             const struct dw_export_request *request, char *bytes)
{
    const uint64_t at = request->address - exported->span.base;
    void *const device = (void *)request->address;

    if (at > exported->span.size || request->len > exported->span.size - at)
        return dw_fail(-ERANGE, "the range is not inside the export");
    return request->topic == DW_ASK_READ ? dw_gpu_copy(exported->gpu, bytes, device, request->len)
                                         : dw_gpu_copy(exported->gpu, device, bytes, request->len);
}

static int handle_request(struct dw_exporter *exporter, const struct dw_export_request *request,
                          uint64_t *size, int *piece)
{
    struct dowel_export exported;

    if (request->topic == DW_ASK_TABLE)
        return 0;

    const int err = find_export(exporter, request, &exported);

    if (err)
        return err;
    if (request->topic == DW_ASK_PIECE)
        return share_piece(&exported.span, request->address, size, piece);
    if (request->topic == DW_ASK_READY)
        return query_event(&exported);
    if (!dw_span_is_fresh(&exported.span))
        return dw_fail(-ESTALE, "the exported memory has been freed");
    return request->topic == DW_ASK_READ || request->topic == DW_ASK_WRITE
               ? copy_for_importer(&exported, request, exporter->bytes)
               : 0;
}

static void serve_connection(struct dw_exporter *exporter, int link)
{
    const uint64_t deadline = dw_now() + TIMEOUT;
    const int table[] = {exporter->table_fd, exporter->keepalive_out};
    struct dw_export_request request;
    struct dw_export_reply reply = {0};
    int piece = -1;

    if (dw_unix_receive(link, &request, sizeof(request), NULL, 0, deadline) ||
        request.version != DW_TICKET_VERSION ||
        ((request.secret[0] ^ exporter->secret[0]) | (request.secret[1] ^ exporter->secret[1])) ||
        request.len > DW_ASK_BYTES)
        return;
    if (request.topic == DW_ASK_WRITE &&
        dw_unix_receive(link, exporter->bytes, request.len, NULL, 0, deadline))
        return;
    reply.err = handle_request(exporter, &request, &reply.size, &piece);
    if (reply.err)
        snprintf(reply.why, sizeof(reply.why), "%s", dowel_last_error());
    if (dw_unix_send(link, &reply, sizeof(reply), NULL, 0, deadline) == 0 && !reply.err) {
        if (request.topic == DW_ASK_TABLE)
            dw_unix_send(link, "d", 1, table, DW_COUNT(table), deadline);
        else if (request.topic == DW_ASK_READ)
            dw_unix_send(link, exporter->bytes, request.len, NULL, 0, deadline);
        else if (piece >= 0)
            dw_unix_send(link, "d", 1, &piece, 1, deadline);
    }
    dw_close(&piece);
}

/* It ends as importers see the exporter end. */
static void *serve(void *ctx)
{
    struct dw_exporter *const exporter = ctx;
    struct pollfd polled[] = {{.fd = exporter->listener->fd, .events = POLLIN},
                              {.fd = exporter->keepalive_out}};

    dw_waits_ignore();
    while (!polled[1].revents) {
        int link;
        int err = dw_poll(polled, DW_COUNT(polled), dw_now() + 3600000 * DW_MS);

        if (!err && polled[0].revents && !(err = dw_unix_accept(polled[0].fd, &link))) {
            serve_connection(exporter, link);
            shutdown(link, SHUT_RDWR); /* A child that was forked meanwhile has it open too. */
            close(link);
        }
        if (err && err != -EAGAIN)
            dw_sleep(10 * DW_MS);
    }
    return NULL;
}

static int open_table(struct dw_exporter *exporter)
{
    exporter->table_fd = memfd_create("dowel-exports", MFD_CLOEXEC);
    if (exporter->table_fd < 0 || !dw_fd_lift(&exporter->table_fd))
        return dw_fail_errno("cannot create the list of exports");

    const int err = dw_segment_reserve(exporter->table_fd, 0, DW_EXPORT_TABLE_BYTES);

    if (err)
        return err;

    void *const table = mmap(NULL, DW_EXPORT_TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                             exporter->table_fd, 0);

    if (table == MAP_FAILED)
        return dw_fail_errno("cannot map the list of exports");
    exporter->table = table;
    return 0;
}

static int open_channels(struct dw_exporter *exporter)
{
    uint64_t random[3];
    int ends[2];
    int listener;

    if (getrandom(random, sizeof(random), 0) != (ssize_t)sizeof(random))
        return dw_fail_errno("cannot draw the exports' secret");
    exporter->socket = random[0];
    memcpy(exporter->secret, &random[1], sizeof(exporter->secret));
    if (pipe2(ends, O_CLOEXEC))
        return dw_fail_errno("cannot create a pipe");
    exporter->keepalive_out = ends[0];

    int err = dw_clofork_keep(ends[1], &exporter->keepalive);

    if (!err && !dw_fd_lift(&exporter->keepalive_out))
        err = dw_fail_errno("cannot keep a pipe");
    if (!err)
        err = dw_unix_listen(exporter->socket, &listener);
    return err ? err : dw_clofork_keep(listener, &exporter->listener);
}

int dw_fd_server_start(struct dw_exporter *exporter)
{
    int err = open_table(exporter);

    if (!err)
        err = open_channels(exporter);
    if (!err)
        err = dw_helper_create("dowel-exports", serve, exporter, &exporter->server);
    exporter->serving = !err;
    if (err)
        dw_fd_server_stop(exporter);
    return err;
}

void dw_fd_server_stop(struct dw_exporter *exporter)
{
    dw_clofork_close(exporter->keepalive);
    if (exporter->serving)
        pthread_join(exporter->server, NULL);
    dw_clofork_close(exporter->listener);
    dw_close(&exporter->keepalive_out);
    dw_close(&exporter->table_fd);
    if (exporter->table)
        munmap(exporter->table, DW_EXPORT_TABLE_BYTES);
    exporter->table = NULL;
    exporter->keepalive = exporter->listener = NULL;
}
