#ifndef DW_GPU_EXPORT_H
#define DW_GPU_EXPORT_H

#include "base/vital.h"
#include "gpu/gpu.h"
#include "gpu/ticket.h"

/* Whole allocations in a row. */
struct dw_span {
    uint64_t base;
    uint64_t size;
    uint64_t id;
    uint32_t pieces;
};

/* A slot of the board. It keeps its event for the next export in the same context. */
struct dowel_export {
    struct dowel_gpu *gpu;
    uint32_t slot;
    void *context;
    void *event;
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
    struct dw_notice *board;
    int board_fd;
    int pulse_out;          /* The end of a pipe that importers get... */
    struct dw_vital *pulse; /* ...and the one whose closing they see. */
    struct dw_vital *listener;
    pthread_t clerk;
    bool serving;
};

int dw_exporter_create(struct dw_exporter **exporter, struct dowel_domain **domain);
void dw_exporter_destroy(struct dw_exporter *exporter);

/* These set no operation's name. */
int dw_export_create(struct dowel_gpu *gpu, const void *device, size_t len,
                     struct dowel_ticket *ticket, struct dowel_export **exported);
void dw_export_destroy(struct dowel_export *exported);

/* The allocations that a valid range lies in, the first of which is given. */
int dw_span_around(const struct dw_allocation *first, uint64_t end, struct dw_span *span);

/* Whether its memory has been neither freed nor replaced. */
bool dw_span_is_fresh(const struct dw_span *span);

/* clerk.c: the thread that answers importers. Starting needs the lock. */
int dw_clerk_start(struct dw_exporter *exporter);
void dw_clerk_stop(struct dw_exporter *exporter);

#endif
