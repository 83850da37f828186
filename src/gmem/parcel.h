/* Many runs in one message: packing them for an owner, and reading them there. */
#ifndef DW_GMEM_PARCEL_H
#define DW_GMEM_PARCEL_H

#include "gmem/batch.h"
#include "gmem/shape.h"

struct dw_open_parcel {
    struct dw_errand *errand; /* NULL if there is none. */
    struct dw_run *last;
    size_t used;    /* Of the body, from its start... */
    size_t limit;   /* ...and up to here. A gather keeps its destinations beyond. */
    size_t unasked; /* How many more bytes a gather may ask for. */
};

enum { DW_OPEN_PARCELS = 16 };

struct dw_packer {
    struct dw_batch *batch;
    enum dw_gmem_verb verb;
    struct dw_parcel head;
    struct dw_range hull; /* Of the whole call. */
    size_t most;          /* Data in one parcel. */
    size_t room;
    bool ordered; /* The call has waited for the posted errands in its way. */
    struct dw_open_parcel open[DW_OPEN_PARCELS];
};

/* None of these needs the network's lock. The batch may have it afterwards. */

/* The shape has been checked. Set the head afterwards, for an accumulate. */
void dw_packer_begin(struct dw_packer *packer, struct dw_batch *batch, enum dw_gmem_verb verb,
                     const struct dw_shape *shape);

/* The run lies inside one remote part. A gather writes to buf. */
int dw_packer_add(struct dw_packer *packer, const struct dw_part *part, uint64_t offset,
                  const char *buf, uint64_t len);

/* Send what is packed; or, after an error, which it returns, drop it. */
int dw_packer_flush(struct dw_packer *packer, int err);

/* A parcel whose runs are known to lie in this rank's part, in whole, aligned elements. */
struct dw_delivery {
    struct dw_parcel head;
    const char *runs;
    const char *end;
    bool with_data;
    uint64_t bytes;
};

int dw_parcel_check(const struct dowel_gmem *gmem, const struct dw_call *call,
                    struct dw_delivery *delivery);

/* Each run, less the bytes to skip. Its data, if any, must only be read. */
int dw_parcel_walk(const struct dw_delivery *delivery, dw_run_fn *visit, void *ctx);

#endif
