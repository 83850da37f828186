/* What one rank asks of a part's owner. Offsets are global. */
#ifndef DW_GMEM_PROTOCOL_H
#define DW_GMEM_PROTOCOL_H

#include "simd/simd.h"

/* The most data in one message. */
#define DW_PARCEL_DATA (64 * DW_KIB)

enum dw_gmem_verb {
    /* A struct dw_parcel, and then runs. */
    DW_GATHER,     /* The reply has their bytes. */
    DW_SCATTER,    /* Each run is followed by its bytes, padded to 8. */
    DW_ACCUMULATE, /* Likewise. May be bounced. */

    DW_ATOMIC, /* A struct dw_atomic_order. The reply has the old value. May be bounced. */

    /* A struct dw_lock_order. */
    DW_LOOK,       /* The status is an enum dw_sight. A grant may bring the part's share. */
    DW_COMMIT,     /* Accept a tentative grant... */
    DW_STAND_BACK, /* ...or take none for now. */
    DW_LEAVE,      /* Write back the share that follows, if any. */
    DW_RELEASE,    /* Likewise, and then unlock. */
};

/* The status of an update that met a view. An owner keeps nothing: the sender gets in line for the
 * bytes, and sends it again. */
enum { DW_BOUNCED = 1 };

struct dw_parcel {
    uint32_t type;
    uint32_t scaled;
    char scale[DW_ELEMENT_MAX];
    uint64_t skip; /* Bytes of data that an earlier try has added. */
};

struct dw_run {
    uint64_t offset;
    uint64_t stride;
    uint32_t len;
    uint32_t count;
};

/* The reply to a bounced accumulate. */
struct dw_bounce {
    uint64_t skip;
    uint64_t lo; /* The elements that are in a view. */
    uint64_t hi;
};

struct dw_atomic_order {
    uint64_t offset;
    int64_t expected;
    int64_t value;
    uint32_t action;
    uint32_t size;
};

enum { DW_LOCK_VIEW = 1, DW_LOCK_FIRST_LOOK = 2, DW_LOCK_WITH_DATA = 4 };

/* The whole claim, which may reach beyond the owner's part. */
struct dw_lock_order {
    uint64_t lo;
    uint64_t hi;
    uint64_t thread;
    int32_t origin;
    uint32_t flags;
};

#endif
