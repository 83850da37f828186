/* Device memory mapped to the CPU through GDRCopy, as a domain. */
#ifndef DW_GPU_MAPPING_H
#define DW_GPU_MAPPING_H

#include <dowel/gpu.h>

/* Sets no operation's name. */
int dw_mapping_domain_create(struct dowel_domain **domain);

/* The end of the message for a pin that gave this error. */
const char *dw_mapping_remedy(int err);

/* Send this CPU's write-combined stores on their way. */
static inline void dw_mapping_flush(void)
{
#if defined(__x86_64__)
    __asm__ volatile("sfence" : : : "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb st" : : : "memory");
#else
    __sync_synchronize();
#endif
}

/* The rest take a region of such a domain, and a range inside it. */

void *dw_mapping_host(const struct dowel_region *region, const void *device);
int dw_mapping_write(const struct dowel_region *region, void *device, const void *src, size_t len);
int dw_mapping_read(const struct dowel_region *region, void *dst, const void *device, size_t len);

#endif
