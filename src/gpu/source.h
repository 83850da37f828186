/* An exporter, as one context of an importer knows it. Not thread-safe. */
#ifndef DW_GPU_SOURCE_H
#define DW_GPU_SOURCE_H

#include "gpu/ticket.h"

struct dw_source {
    struct dw_source *next;
    uint64_t socket;
    void *context;
    uint64_t shift; /* Added to its addresses, to tell them from other sources' in the cache. */
    size_t open;    /* Imports. */

    struct dw_export_state *table;
    int keepalive;
    void **events; /* By slot. */
    uint32_t nevents;
};

int dw_source_open(const struct dw_ticket *ticket, void *context, struct dw_source **opened);
void dw_source_close(struct dw_source *source);

/* These two are thread-safe. */
bool dw_source_alive(const struct dw_source *source);

/* 0 until the export is withdrawn. */
int dw_source_check(const struct dw_source *source, uint32_t slot, uint64_t serial);

/* The ticket's event, which lives as long as the source. The caller is in the context. */
int dw_source_event(struct dw_source *source, const struct dw_ticket *ticket, void **event);

/* A request to an exporter. The members that its topic does not use are 0. */
struct dw_question {
    enum dw_topic topic;
    uint64_t address;
    size_t len;
    const void *src;
    void *dst;
    uint64_t *size;
    int *fds;
    size_t nfds;
};

/* Thread-safe. */
int dw_exporter_ask(const struct dw_ticket *ticket, const struct dw_question *question);

#endif
