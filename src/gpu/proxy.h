/* An export that this process cannot open, read and written by asking its exporter. It needs no
 * driver here. */
#ifndef DW_GPU_PROXY_H
#define DW_GPU_PROXY_H

#include "gpu/gpu.h"
#include "gpu/ticket.h"

struct dw_proxy {
    char *bytes; /* Addresses that stand for the range. Nothing is behind them. */
    struct dw_ticket ticket;
};

int dw_proxy_create(const struct dowel_ticket *ticket, struct dw_proxy **created);
void dw_proxy_destroy(struct dw_proxy *proxy);

/* One end lies in the proxy's range. The other is host memory, or with a gpu, any. */
int dw_proxy_copy(const struct dw_proxy *proxy, struct dowel_gpu *gpu, char *dst, const char *src,
                  size_t len);

#endif
