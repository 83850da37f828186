/* The little of libfabric's ABI that a domain uses; each struct has only its first members. Calls
 * go through the objects' own tables, so nothing is loaded. A test compares it with the headers. */
#ifndef DW_DOMAIN_FABRIC_ABI_H
#define DW_DOMAIN_FABRIC_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
    DW_FI_READ = 1 << 8,
    DW_FI_WRITE = 1 << 9,
    DW_FI_RECV = 1 << 10,
    DW_FI_SEND = 1 << 11,
    DW_FI_REMOTE_READ = 1 << 12,
    DW_FI_REMOTE_WRITE = 1 << 13,

    DW_FI_MR_BASIC = 1,
    DW_FI_MR_VIRT_ADDR = 1 << 4,
    DW_FI_MR_PROV_KEY = 1 << 6,
    DW_FI_MR_ENDPOINT = 1 << 9,

    DW_FI_THREAD_SAFE = 1,
    DW_FI_ENABLE = 6,
    DW_FI_ENOKEY = 266,
};

#define DW_FI_KEY_NOTAVAIL UINT64_MAX

struct dw_fid;

struct dw_fi_ops {
    size_t size;
    int (*close)(struct dw_fid *fid);
    int (*bind)(struct dw_fid *fid, struct dw_fid *to, uint64_t flags);
    int (*control)(struct dw_fid *fid, int command, void *arg);
};

struct dw_fid {
    size_t fclass;
    void *context;
    const struct dw_fi_ops *ops;
};

struct dw_fid_mr {
    struct dw_fid fid;
    void *mem_desc;
    uint64_t key;
};

struct dw_fi_ops_mr {
    size_t size;
    int (*reg)(struct dw_fid *domain, const void *buf, size_t len, uint64_t access, uint64_t offset,
               uint64_t requested_key, uint64_t flags, struct dw_fid_mr **mr, void *context);
};

struct dw_fid_domain {
    struct dw_fid fid;
    const struct dw_fi_ops_domain *ops;
    const struct dw_fi_ops_mr *mr;
};

struct dw_fi_domain_attr {
    const void *before;
    char *name;
    int32_t threading;
    int32_t control_progress;
    int32_t data_progress;
    int32_t resource_mgmt;
    int32_t av_type;
    int32_t mr_mode;
    size_t mr_key_size;
};

struct dw_fi_info {
    struct dw_fi_info *next;
    uint64_t caps;
    uint64_t mode;
    uint32_t addr_format;
    size_t lengths[2];
    void *src_addr;
    const void *between[2];
    struct dw_fi_tx_attr *tx_attr;
    struct dw_fi_rx_attr *rx_attr;
    struct dw_fi_ep_attr *ep_attr;
    struct dw_fi_domain_attr *domain_attr;
    struct dw_fi_fabric_attr *fabric_attr;
};

#endif
