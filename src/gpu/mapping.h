/* Device memory mapped to the CPU through GDRCopy, as a domain. */
#ifndef DW_GPU_MAPPING_H
#define DW_GPU_MAPPING_H

#include <dowel/gpu.h>

/* Sets no operation's name. */
int dw_mapping_domain_create(struct dowel_domain **domain);

/* A pin keeps freed memory from the GPU. If any was made since the last call, invalidate those. */
void dw_mappings_forget_freed(const struct dowel_domain *domain, struct dowel_cache *cache);

/* The rest take a region of such a domain, and a range inside it. */

void *dw_mapping_host(const struct dowel_region *region, const void *device);
int dw_mapping_write(const struct dowel_region *region, void *device, const void *src, size_t len);
int dw_mapping_read(const struct dowel_region *region, void *dst, const void *device, size_t len);

#endif
