/* How much more memory this process can take before the kernel kills somebody. */
#ifndef DW_OS_MEMORY_LIMITS_H
#define DW_OS_MEMORY_LIMITS_H

#include <stdint.h>

enum { DW_MAX_LIMITS = 5 };

#define DW_LIMIT_MACHINE UINT64_MAX

struct dw_limit {
    uint64_t id; /* Equal for processes under one limit: DW_LIMIT_MACHINE, a cgroup, 0 if unused. */
    uint64_t left;
};

/* The machine, and the tightest of the cgroups above the process. */
struct dw_memory_limits {
    struct dw_limit limits[DW_MAX_LIMITS];
};

/* proc is where procfs is mounted. What cannot be read is taken to be no limit. */
void dw_memory_limits_read(const char *proc, struct dw_memory_limits *memory);

/* The bytes of page tables that map so many bytes in small pages. */
uint64_t dw_page_tables_for(uint64_t bytes);

/* About how many bytes of page tables this process already has for shared memory. */
uint64_t dw_shared_page_tables(const char *proc);

#endif
