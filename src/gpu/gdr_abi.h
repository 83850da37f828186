/* The part of GDRCopy's ABI, from 2.3 to 2.6, that Dowel uses. */
#ifndef DW_GPU_GDR_ABI_H
#define DW_GPU_GDR_ABI_H

#include <stddef.h>
#include <stdint.h>

#define DW_GPU_PAGE ((uint64_t)1 << 16)

enum { DW_GDR_ATTR_USING_DMA_BUF_MMAP = 3 };

struct dw_gdr_handle {
    unsigned long h;
};

/* The second form. The first ends before the last member. */
struct dw_gdr_info {
    uint64_t va;
    uint64_t mapped_size;
    uint32_t page_size;
    uint64_t tm_cycles;
    uint32_t cycles_per_ms;
    unsigned mapped : 1;
    unsigned wc_mapping : 1;
    int32_t mapping_type;
};

/* Results are 0 or a positive errno; under the dma-buf back end, also a CUresult. */
struct dw_gdr_api {
    void *(*open)(void);
    int (*close)(void *gdr);
    int (*pin_buffer)(void *gdr, unsigned long addr, size_t len, uint64_t token, uint32_t space,
                      struct dw_gdr_handle *handle);
    int (*unpin_buffer)(void *gdr, struct dw_gdr_handle handle);
    int (*map)(void *gdr, struct dw_gdr_handle handle, void **host, size_t len);
    int (*unmap)(void *gdr, struct dw_gdr_handle handle, void *host, size_t len);
    int (*get_info)(void *gdr, struct dw_gdr_handle handle, struct dw_gdr_info *info);
    int (*get_attribute)(void *gdr, int attribute, int *value); /* NULL before 2.5. */
    int (*copy_to_mapping)(struct dw_gdr_handle handle, void *map, const void *host, size_t len);
    int (*copy_from_mapping)(struct dw_gdr_handle handle, void *host, const void *map, size_t len);
};

#endif
