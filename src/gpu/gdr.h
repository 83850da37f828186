/* GDRCopy: loading it, and its calls, made thread-safe and with Dowel's error codes. */
#ifndef DW_GPU_GDR_H
#define DW_GPU_GDR_H

#include <stdbool.h>

#include "gpu/gdr_abi.h"

struct dw_gdr {
    void *handle;
    bool over_dmabuf; /* Each pin then holds a descriptor, and its pages are the host's size. */
};

/* Device memory that is pinned and mapped. */
struct dw_gdr_pin {
    struct dw_gdr_handle handle;
    struct dw_gdr_info info;
    void *host;
    size_t len;
};

int dw_gdr_open(struct dw_gdr *gdr);
void dw_gdr_close(const struct dw_gdr *gdr);

/* Whole pages, in their context. Sets no message: -ENOMEM means that BAR space has run out, and
 * -ENOTSUP that this memory can never be pinned. *ns gets the time that GDRCopy took. */
int dw_gdr_pin(const struct dw_gdr *gdr, uint64_t start, size_t len, struct dw_gdr_pin *pin,
               uint64_t *ns);

/* Returns the time that GDRCopy took. */
uint64_t dw_gdr_unpin(const struct dw_gdr *gdr, const struct dw_gdr_pin *pin);

static inline void *dw_gdr_host(const struct dw_gdr_pin *pin, const void *device)
{
    return (char *)pin->host + ((uintptr_t)device - pin->info.va);
}

/* The device's end is dst if it writes, and lies inside the pin. */
int dw_gdr_copy(const struct dw_gdr_pin *pin, bool writes, void *dst, const void *src, size_t len);

#endif
