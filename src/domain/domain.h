#ifndef DW_DOMAIN_DOMAIN_H
#define DW_DOMAIN_DOMAIN_H

#include <dowel/domain.h>

#include <stdatomic.h>
#include <stdbool.h>

#include "util/compiler.h"

enum {
    DW_REMOTE_RIGHTS = DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC,
    DW_WRITE_RIGHTS = DOWEL_LOCAL_WRITE | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC,
    DW_RIGHTS = DOWEL_LOCAL_WRITE | DW_REMOTE_RIGHTS,
};

/* What a ready-made domain has beyond the public callbacks. */
struct dw_backend {
    /* Frees ctx. After a fork, the kernel's objects are still the parent's. */
    void (*close)(void *ctx, bool inherited);
};

struct dowel_domain {
    struct dowel_domain_ops ops; /* With the defaults filled in. */
    void *ctx;
    const struct dw_backend *backend; /* NULL for the caller's callbacks. */
    /* Either may be NULL. The first runs with no lock held; the second ends a failed pin's message.
     */
    void (*before_miss)(void *ctx);
    const char *(*remedy)(int err);
    uint32_t fork_depth;
    bool charges_huge_pages; /* A pin inside a huge page counts as all of it. */
    _Atomic size_t users;    /* Sequentially consistent: a user's work comes before a destroy. */

    /* A mixture of two costs, which racing calls can read, is as good an estimate as either.
     * Sequentially consistent: the flag is set last, and publishes the figures. */
    _Atomic bool cost_known;
    _Atomic double fixed_ns;
    _Atomic double ns_per_byte;
    _Atomic double copy_ns_per_byte;

    char name[32];
};

struct dowel_region {
    void *handle;
    struct dowel_domain *domain;
    char *addr;
    size_t len;
    unsigned access;
};

/* On failure, closes ctx. */
int dw_domain_create(const struct dowel_domain_ops *ops, const struct dw_backend *backend,
                     void *ctx, struct dowel_domain **domain);

/* -E2BIG if the domain cannot pin a range this long. */
int dw_region_check_len(const struct dowel_region *region);

/* Pin the range that region describes, and set its handle. */
int dw_region_pin(struct dowel_region *region);
void dw_region_unpin(const struct dowel_region *region);

/* Ask the `valid` callback, which the domain has. */
bool dw_region_is_valid(const struct dowel_region *region);

/* 0 if region, which may be NULL, belongs to this back end. */
int dw_region_check(const struct dowel_region *region, const struct dw_backend *backend,
                    const char *kind);

/* Whether the calling thread is inside one of a domain's callbacks. */
bool dw_in_callback(void);

#endif
