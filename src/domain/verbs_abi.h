/* The little of libibverbs.so.1's ABI that Dowel uses. A test compares it with verbs.h. */
#ifndef DW_DOMAIN_VERBS_ABI_H
#define DW_DOMAIN_VERBS_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    DW_IBV_LOCAL_WRITE = 1,
    DW_IBV_REMOTE_WRITE = 2,
    DW_IBV_REMOTE_READ = 4,
    DW_IBV_REMOTE_ATOMIC = 8,
};

/* The first members of struct ibv_pd. */
struct dw_ibv_pd {
    void *context;
};

struct dw_ibv_mr {
    void *context;
    void *pd;
    void *addr;
    size_t length;
    uint32_t handle;
    uint32_t lkey;
    uint32_t rkey;
};

struct dw_ibv_device_attr {
    uint64_t before[10];
    uint64_t max_mr_size;
    uint32_t between[12];
    int32_t max_mr;
    uint32_t after[23];
};

#endif
