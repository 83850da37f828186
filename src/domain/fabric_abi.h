/* The part of libfabric's ABI that the domain and the network use. Each struct that libfabric
 * allocates has only its first members. A test compares all of it with the headers. */
#ifndef DW_DOMAIN_FABRIC_ABI_H
#define DW_DOMAIN_FABRIC_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
    DW_FI_OLDEST_API = 1 << 16 | 11,
    DW_FI_NEWEST_API = 1 << 16 | 18,

    DW_FI_MSG = 1 << 1,
    DW_FI_RMA = 1 << 2,
    DW_FI_READ = 1 << 8,
    DW_FI_WRITE = 1 << 9,
    DW_FI_RECV = 1 << 10,
    DW_FI_SEND = 1 << 11,
    DW_FI_REMOTE_READ = 1 << 12,
    DW_FI_REMOTE_WRITE = 1 << 13,
    DW_FI_COMPLETION = 1 << 24,
    DW_FI_DELIVERY_COMPLETE = 1 << 28,

    DW_FI_MR_BASIC = 1,
    DW_FI_MR_LOCAL = 1 << 2,
    DW_FI_MR_VIRT_ADDR = 1 << 4,
    DW_FI_MR_ALLOCATED = 1 << 5,
    DW_FI_MR_PROV_KEY = 1 << 6,
    DW_FI_MR_ENDPOINT = 1 << 9,

    DW_FI_THREAD_SAFE = 1,
    DW_FI_SOCKADDR_IN = 2,
    DW_FI_SOCKADDR_IN6 = 3,
    DW_FI_LINK_DOWN = 1,
    DW_FI_EP_RDM = 3,
    DW_FI_PROGRESS_MANUAL = 2,
    DW_FI_RM_ENABLED = 2,
    DW_FI_AV_TABLE = 2,
    DW_FI_CQ_FORMAT_MSG = 2,
    DW_FI_WAIT_NONE = 0,
    DW_FI_WAIT_FD = 3,
    DW_FI_GETWAIT = 5,
    DW_FI_ENABLE = 6,
    DW_FI_EAVAIL = 259,
    DW_FI_ENOKEY = 266,
};

#define DW_FI_CONTEXT ((uint64_t)1 << 59)
#define DW_FI_ASYNC_IOV ((uint64_t)1 << 57)
#define DW_FI_CONTEXT2 ((uint64_t)1 << 52)
#define DW_FI_ADDR_UNSPEC UINT64_MAX
#define DW_FI_KEY_NOTAVAIL UINT64_MAX

struct dw_fid;

struct dw_fi_ops {
    size_t size;
    int (*close)(struct dw_fid *fid);
    int (*bind)(struct dw_fid *fid, struct dw_fid *to, uint64_t flags);
    int (*control)(struct dw_fid *fid, int command, void *arg);
    int (*ops_open)(struct dw_fid *fid, const char *name, uint64_t flags, void **ops,
                    void *context);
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
    struct dw_fid_nic *nic;
};

static inline bool dw_fi_has_ip(const struct dw_fi_info *info)
{
    return info->addr_format == DW_FI_SOCKADDR_IN || info->addr_format == DW_FI_SOCKADDR_IN6;
}

struct dw_fi_link_attr {
    const void *before[2];
    size_t speed;
    int32_t state;
    char *network_type;
};

struct dw_fid_nic {
    struct dw_fid fid;
    const void *between[2];
    struct dw_fi_link_attr *link_attr;
};

/* cxi's extension of a domain. */
struct dw_fi_cxi_dom_ops {
    const void *before[2];
    int (*enable_hybrid_mr_desc)(struct dw_fid *domain, bool enable);
};

struct dw_fi_tx_attr {
    uint64_t before[2];
    uint64_t op_flags;
    uint64_t between[2];
    size_t inject_size;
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
    void *before;
    char *name;
    char *prov_name;
    uint32_t prov_version;
};

struct dw_fi_eq_attr {
    size_t size;
    uint64_t after[3];
};

struct dw_fi_eq_err_entry {
    uint64_t before[3];
    int32_t err;
    int32_t prov_errno;
    uint64_t after[2];
};

struct dw_fi_ops_eq {
    size_t size;
    const void *between;
    ssize_t (*readerr)(struct dw_fid *eq, struct dw_fi_eq_err_entry *entry, uint64_t flags);
};

struct dw_fid_eq {
    struct dw_fid fid;
    const struct dw_fi_ops_eq *ops;
};

struct dw_fi_ops_fabric {
    size_t size;
    int (*domain)(struct dw_fid *fabric, struct dw_fi_info *info, struct dw_fid_domain **domain,
                  void *context);
    const void *before;
    int (*eq_open)(struct dw_fid *fabric, struct dw_fi_eq_attr *attr, struct dw_fid_eq **eq,
                   void *context);
    const void *between;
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
    void (*insertsvc)(void);
    void (*insertsym)(void);
    int (*remove)(struct dw_fid *av, uint64_t *fi_addr, size_t count, uint64_t flags);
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
    uint64_t after[2];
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
    ssize_t (*inject)(struct dw_fid *ep, const void *buf, size_t len, uint64_t addr);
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
