/* The part of libfabric's ABI that the transport uses, beyond a domain's. Each struct that
 * libfabric allocates has only its first members. A test compares all of it with the headers. */
#ifndef DW_FABRIC_ABI_H
#define DW_FABRIC_ABI_H

#include <sys/types.h>
#include <sys/uio.h>

#include "domain/fabric_abi.h"

enum {
    DW_FI_API_VERSION = 1 << 16 | 11,

    DW_FI_MSG = 1 << 1,
    DW_FI_RMA = 1 << 2,
    DW_FI_COMPLETION = 1 << 24,
    DW_FI_DELIVERY_COMPLETE = 1 << 28,

    DW_FI_MR_LOCAL = 1 << 2,
    DW_FI_MR_ALLOCATED = 1 << 5,

    DW_FI_SOCKADDR_IN = 2,
    DW_FI_EP_RDM = 3,
    DW_FI_PROGRESS_MANUAL = 2,
    DW_FI_RM_ENABLED = 2,
    DW_FI_AV_TABLE = 2,
    DW_FI_CQ_FORMAT_MSG = 2,
    DW_FI_WAIT_NONE = 0,
    DW_FI_WAIT_SET = 2,
    DW_FI_WAIT_FD = 3,
    DW_FI_GETWAIT = 5,
    DW_FI_EAVAIL = 259,
};

#define DW_FI_CONTEXT ((uint64_t)1 << 59)
#define DW_FI_CONTEXT2 ((uint64_t)1 << 52)
#define DW_FI_ADDR_UNSPEC UINT64_MAX

struct dw_fi_tx_attr {
    uint64_t before[2];
    uint64_t op_flags;
    uint64_t between[3];
    size_t size;
};

struct dw_fi_rx_attr {
    uint64_t before[6];
    size_t size;
};

struct dw_fi_ep_attr {
    int32_t type;
    uint32_t between[2];
    size_t max_msg_size;
};

struct dw_fi_fabric_attr {
    void *before[2];
    char *prov_name;
};

struct dw_fi_wait_attr {
    int32_t wait_obj;
    uint64_t flags;
};

struct dw_fi_ops_wait {
    size_t size;
    int (*wait)(struct dw_fid *set, int timeout);
};

struct dw_fid_wait {
    struct dw_fid fid;
    const struct dw_fi_ops_wait *ops;
};

struct dw_fi_ops_fabric {
    size_t size;
    int (*domain)(struct dw_fid *fabric, struct dw_fi_info *info, struct dw_fid_domain **domain,
                  void *context);
    const void *between[2];
    int (*wait_open)(struct dw_fid *fabric, struct dw_fi_wait_attr *attr, struct dw_fid_wait **set);
    int (*trywait)(struct dw_fid *fabric, struct dw_fid **fids, int count);
};

struct dw_fid_fabric {
    struct dw_fid fid;
    const struct dw_fi_ops_fabric *ops;
};

struct dw_fi_av_attr {
    int32_t type;
    int32_t rx_ctx_bits;
    size_t count;
    uint64_t after[4];
};

struct dw_fi_ops_av {
    size_t size;
    int (*insert)(struct dw_fid *av, const void *addr, size_t count, uint64_t *fi_addr,
                  uint64_t flags, void *context);
};

struct dw_fid_av {
    struct dw_fid fid;
    const struct dw_fi_ops_av *ops;
};

struct dw_fi_cq_attr {
    size_t size;
    uint64_t flags;
    int32_t format;
    int32_t wait_obj;
    int32_t between[2];
    struct dw_fid_wait *wait_set;
};

struct dw_fi_cq_msg_entry {
    void *op_context;
    uint64_t flags;
    size_t len;
};

struct dw_fi_cq_err_entry {
    void *op_context;
    uint64_t between[6];
    int32_t err;
    uint64_t after[8]; /* Later releases have more members. */
};

struct dw_fi_ops_cq {
    size_t size;
    ssize_t (*read)(struct dw_fid *cq, void *buf, size_t count);
    const void *between;
    ssize_t (*readerr)(struct dw_fid *cq, struct dw_fi_cq_err_entry *entry, uint64_t flags);
};

struct dw_fid_cq {
    struct dw_fid fid;
    const struct dw_fi_ops_cq *ops;
};

struct dw_fi_ops_cm {
    size_t size;
    const void *between;
    int (*getname)(struct dw_fid *ep, void *addr, size_t *len);
};

struct dw_fi_msg {
    const struct iovec *msg_iov;
    void **desc;
    size_t iov_count;
    uint64_t addr;
    void *context;
    uint64_t data;
};

struct dw_fi_ops_msg {
    size_t size;
    const void *before[2];
    ssize_t (*recvmsg)(struct dw_fid *ep, const struct dw_fi_msg *msg, uint64_t flags);
    const void *between[2];
    ssize_t (*sendmsg)(struct dw_fid *ep, const struct dw_fi_msg *msg, uint64_t flags);
};

struct dw_fi_rma_iov {
    uint64_t addr;
    size_t len;
    uint64_t key;
};

struct dw_fi_msg_rma {
    const struct iovec *msg_iov;
    void **desc;
    size_t iov_count;
    uint64_t addr;
    const struct dw_fi_rma_iov *rma_iov;
    size_t rma_iov_count;
    void *context;
    uint64_t data;
};

struct dw_fi_ops_rma {
    size_t size;
    const void *before[2];
    ssize_t (*readmsg)(struct dw_fid *ep, const struct dw_fi_msg_rma *msg, uint64_t flags);
    const void *between[2];
    ssize_t (*writemsg)(struct dw_fid *ep, const struct dw_fi_msg_rma *msg, uint64_t flags);
};

struct dw_fid_ep {
    struct dw_fid fid;
    const void *ops;
    const struct dw_fi_ops_cm *cm;
    const struct dw_fi_ops_msg *msg;
    const struct dw_fi_ops_rma *rma;
};

struct dw_fi_ops_domain {
    size_t size;
    int (*av_open)(struct dw_fid *domain, struct dw_fi_av_attr *attr, struct dw_fid_av **av,
                   void *context);
    int (*cq_open)(struct dw_fid *domain, struct dw_fi_cq_attr *attr, struct dw_fid_cq **cq,
                   void *context);
    int (*endpoint)(struct dw_fid *domain, struct dw_fi_info *info, struct dw_fid_ep **ep,
                    void *context);
};

/* What the library itself exports. */
struct dw_fi_api {
    int (*getinfo)(uint32_t version, const char *node, const char *service, uint64_t flags,
                   const struct dw_fi_info *hints, struct dw_fi_info **info);
    void (*freeinfo)(struct dw_fi_info *info);
    struct dw_fi_info *(*dupinfo)(const struct dw_fi_info *info);
    int (*fabric)(struct dw_fi_fabric_attr *attr, struct dw_fid_fabric **fabric, void *context);
    const char *(*strerror)(int code);
    uint32_t (*version)(void);
};

#endif
