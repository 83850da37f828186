#ifndef DW_GPU_EXPORT_H
#define DW_GPU_EXPORT_H

#include "gpu/gpu.h"
#include "gpu/ticket.h"
#include "os/clofork.h"

/* Whole allocations in a row. */
struct dw_span {
    uint64_t base;
    uint64_t size;
    uint64_t id;
    uint32_t pieces;
};

/* A slot of the export table. It keeps its event for the next export in the same context. */
struct dowel_export {
    struct dowel_gpu *gpu;
    uint32_t slot;
    void *context;
    void *event; /* NULL until an export needs one. */
    struct dw_ipc_handle event_handle;

    uint64_t serial; /* 0 while it is free. */
    struct dw_span span;
    struct dowel_region *region; /* For plain memory. */
    struct dowel_export *next_free;
};

struct dw_exporter {
    pthread_mutex_t lock; /* Guards the rest. */
    struct dowel_export **slots;
    uint32_t nslots;
    struct dowel_export *free;
    uint64_t serials;

    /* From the first export on. */
    uint64_t socket;
    uint64_t secret[2];
    struct dw_export_state *table;
    int table_fd;
    int keepalive_out;            /* The end of a pipe that importers get... */
    struct dw_clofork *keepalive; /* ...and the one whose closing they see. */
    struct dw_clofork *listener;
    pthread_t server;
    bool serving;
    char bytes[DW_ASK_BYTES]; /* The server's own. */
};

int dw_exporter_create(struct dw_exporter **exporter, struct dowel_domain **domain);
void dw_exporter_destroy(struct dw_exporter *exporter);

/* These set no operation's name. Only an export with an event can be marked as ready. */
int dw_export_create(struct dowel_gpu *gpu, const void *device, size_t len, bool with_event,
                     struct dowel_ticket *ticket, struct dowel_export **exported);
void dw_export_destroy(struct dowel_export *exported);

/* The allocations that a valid range lies in, the first of which is given. */
int dw_span_around(const struct dw_allocation *first, uint64_t end, struct dw_span *span);

/* Whether its memory has been neither freed nor replaced. */
bool dw_span_is_fresh(const struct dw_span *span);

/* fd_server.c: the thread that answers importers. Starting needs the lock. */
int dw_fd_server_start(struct dw_exporter *exporter);
void dw_fd_server_stop(struct dw_exporter *exporter);

#endif
