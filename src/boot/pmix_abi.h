/* The little of libpmix.so.2's ABI that Dowel uses, so that building needs no PMIx. A test compares
 * it with pmix.h. */
#ifndef DW_BOOT_PMIX_ABI_H
#define DW_BOOT_PMIX_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    DW_PMIX_OPERATION_SUCCEEDED = -157,
    DW_PMIX_BOOL = 1,
    DW_PMIX_UINT32 = 14,
    DW_PMIX_BYTE_OBJECT = 27,
    DW_PMIX_GLOBAL = 3,
};

#define DW_PMIX_RANK_WILDCARD (UINT32_MAX - 1)
#define DW_PMIX_JOB_SIZE "pmix.job.size"
#define DW_PMIX_COLLECT_DATA "pmix.collect"

struct dw_pmix_proc {
    char nspace[256];
    uint32_t rank;
};

struct dw_pmix_value {
    uint16_t type;
    union {
        bool flag;
        uint32_t uint32;
        struct {
            char *bytes;
            size_t size;
        } object;
        uint64_t largest[3];
    } data;
};

struct dw_pmix_info {
    char key[512];
    uint32_t flags;
    struct dw_pmix_value value;
};

struct dw_pmix_api {
    int (*init)(struct dw_pmix_proc *self, struct dw_pmix_info *info, size_t ninfo);
    int (*finalize)(const struct dw_pmix_info *info, size_t ninfo);
    int (*put)(uint8_t scope, const char *key, struct dw_pmix_value *value);
    int (*commit)(void);
    int (*fence_nb)(const struct dw_pmix_proc *procs, size_t nprocs,
                    const struct dw_pmix_info *info, size_t ninfo,
                    void (*done)(int status, void *ctx), void *ctx);
    int (*get)(const struct dw_pmix_proc *proc, const char *key, const struct dw_pmix_info *info,
               size_t ninfo, struct dw_pmix_value **value);
    const char *(*error_string)(int status);
};

#endif
