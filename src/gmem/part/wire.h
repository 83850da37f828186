/* What one rank asks of a part's owner. */
#ifndef DW_GMEM_PART_WIRE_H
#define DW_GMEM_PART_WIRE_H

#include <dowel/domain.h>
#include <dowel/transfer.h>

#include "lock/protocol.h"
#include "simd/simd.h"

/* The most data in one record. */
#define DW_RECORD_DATA (64 * DW_KIB)

/* The first three are also the kinds of transfer. */
enum dw_gmem_verb {
    /* A struct dw_transfer_head, a scale if it is DW_SCALED, and then runs. */
    DW_GET, /* The reply has their bytes. */
    DW_PUT, /* Each run is followed by its bytes, padded to 8. */
    DW_ADD, /* Likewise. */

    DW_ATOMIC, /* A struct dw_atomic_order. The reply has the old value, unless it signals. */
    DW_LOCK,   /* A struct dw_lock_order. A grant may bring the part's share, and a leave or a
                  release may be followed by it. */
    DW_CHECK,  /* A struct dw_check_order. The status is 1 if the view is in the way. */
    DW_GMEM_VERBS,
    DW_WITHDRAW = UINT8_MAX, /* Only to an attached memory, from an owner whose part ends. */
};

/* What a kind of transfer needs of a share. */
static inline unsigned dw_right_for(enum dw_gmem_verb kind)
{
    return kind == DW_GET   ? DOWEL_REMOTE_READ
           : kind == DW_PUT ? DOWEL_REMOTE_WRITE
                            : DOWEL_REMOTE_ATOMIC;
}

enum dw_transfer_flags {
    DW_SCALED = 1,
    DW_ORDERED = 2,   /* Its call blocks, so its thread's later ones must see it. */
    DW_UNFLUSHED = 4, /* Its call waits for it, so no flush does. */
    DW_REFUSABLE = 8, /* Without credit, an owner may give DW_REFUSED in place of keeping it. */
    DW_IN_ORDER = 16, /* A get that must pass none of its thread's. */
    DW_SIGNALS = 32,  /* An atomic that wakes its owner. */
};

/* Above the flags: an enum dowel_atomic_op to apply in place of adding, or 0. Each run is then one
 * integer, and the scale is what a compare-and-swap expects. */
enum { DW_ACTION_SHIFT = 8 };

/* The reply is a uint64_t: how many of the bytes were added. The sender keeps the rest. An atomic
 * has no reply then. */
enum { DW_REFUSED = 1 };

struct dw_transfer_head {
    uint64_t thread; /* 0 follows no thread's earlier calls. */
    uint64_t request;
    uint32_t type;
    uint32_t flags;
};

static inline uint32_t dw_head_action(const struct dw_transfer_head *head)
{
    return head->flags >> DW_ACTION_SHIFT;
}

/* A run begins with a word that has its place in the part above 16 bits of length. If those are 0,
 * this follows. */
struct dw_wire_series {
    uint32_t len;
    uint32_t count;
    uint64_t stride;
};

enum { DW_RUN_LEN_BITS = 16, DW_RUN_HEAD_MAX = 8 + sizeof(struct dw_wire_series) };

_Static_assert(DW_NODE_HEAP_BYTES <= (uint64_t)1 << (64 - DW_RUN_LEN_BITS), "a place must fit");
_Static_assert(sizeof(struct dw_transfer_head) + DW_ELEMENT_MAX + DW_RUN_HEAD_MAX +
                       DW_RECORD_DATA <=
                   DW_RECORD_MAX,
               "a record must hold its data");

struct dw_change {
    uint32_t action; /* An enum dowel_atomic_op. */
    uint32_t size;
    int64_t expected;
    int64_t value;
};

/* From here on, offsets are global. */

struct dw_atomic_order {
    uint64_t thread;
    uint64_t offset;
    struct dw_change change;
    uint64_t request;
    uint32_t flags;
    uint32_t setbacks; /* A signal that may be refused is, if its owner has counted more. */
};

struct dw_lock_order {
    struct dw_range range; /* The whole claim, which may reach beyond the owner's part. */
    uint64_t thread;
    int32_t origin;
    uint16_t step;
    uint16_t with_data;
};

/* Fails with -EDEADLK if a thread's view holds up what the owner keeps of a request of the
 * sender's.
 */
struct dw_check_order {
    uint64_t thread;
    uint64_t request; /* 0 for all that a flush waits for. */
    int64_t origin;
};

struct dw_operands {
    int64_t expected;
    uint64_t action;
    void *before; /* Or NULL. It never travels. */
};

/* What to add, and how. */
struct dw_sum {
    dw_add_fn *add;
    enum dowel_type type;
    bool scaled;
    bool is_atomic; /* It has operands in place of a scale (change.h). */
    union {
        char scale[DW_ELEMENT_MAX];
        struct dw_operands operands;
    };
};

/* 0 for an accumulate. */
static inline uint32_t dw_sum_action(const struct dw_sum *sum)
{
    return sum->is_atomic ? (uint32_t)sum->operands.action : 0;
}

/* scale may be NULL. */
static inline void dw_sum_choose(struct dw_sum *sum, const struct dw_kernels *kernels,
                                 enum dowel_type type, const void *scale)
{
    *sum = (struct dw_sum){.add = scale ? kernels->add_scaled[type] : kernels->add[type],
                           .type = type,
                           .scaled = scale != NULL};
    if (scale)
        dw_copy(kernels, sum->scale, scale, dw_type_size(type));
}

#endif
