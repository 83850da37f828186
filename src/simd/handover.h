/* Copies into memory that another CPU has read, and will read again.
 *
 * Ordinary stores take each line back from the reader's cache. That is quickest where the two CPUs
 * share a cache, and several times slower than storing past the caches where they do not. A virtual
 * machine cannot tell which is the case, and its CPUs move, so both ways are timed as they run. */
#ifndef DW_SIMD_HANDOVER_H
#define DW_SIMD_HANDOVER_H

#include "simd/simd.h"

#define DW_HANDOVER_LEAST (2 * DW_KIB)

/* What copies of about one length have cost. It starts zeroed. */
struct dw_copy_record {
    uint64_t cost[2]; /* Nanoseconds per MiB, by whether they streamed; 0 until tried. */
    uint32_t since_trial;
};

/* One writer's records. Fixed costs weigh more in short copies, so those have their own. */
struct dw_handover {
    struct dw_copy_record of_short;
    struct dw_copy_record of_long;
};

struct dw_way {
    bool streams;
    bool timed; /* Its cost is to be given to dw_copy_record_learn(). */
};

/* For the next copy. Now and then it is the way that has been losing. */
struct dw_way dw_copy_record_choose(struct dw_copy_record *record);

void dw_copy_record_learn(struct dw_copy_record *record, bool streamed, uint64_t cost);

/* As memcpy(), past the caches where the CPU can. A release store publishes the bytes as usual. */
void dw_copy_streaming(char *dst, const char *src, size_t len);

void dw_hand_over_lines(struct dw_handover *handover, const struct dw_kernels *kernels, char *dst,
                        const char *src, size_t len);

/* As memcpy(). */
DW_INLINE void dw_hand_over(struct dw_handover *handover, const struct dw_kernels *kernels,
                            char *dst, const char *src, size_t len)
{
    if (dw_likely(len < DW_HANDOVER_LEAST))
        dw_copy(kernels, dst, src, len);
    else
        dw_hand_over_lines(handover, kernels, dst, src, len);
}

#endif
