#include "simd/handover.h"

#include "os/wait.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

/* The first is prime, so that the trials move through a ring of buffers. */
enum { COPIES_PER_TRIAL = 127, COPIES_PER_TIMING = 8 };

struct dw_way dw_copy_record_choose(struct dw_copy_record *record)
{
    /* Streaming must win clearly, since it also sends the reader to main memory. */
    const bool wins = record->cost[false] > 2 * record->cost[true];

    record->since_trial = (record->since_trial + 1) % COPIES_PER_TRIAL;
    return (struct dw_way){.streams = record->since_trial ? wins : !wins,
                           .timed = record->since_trial % COPIES_PER_TIMING == 0};
}

void dw_copy_record_learn(struct dw_copy_record *record, bool streamed, uint64_t cost)
{
    uint64_t *const known = &record->cost[streamed];

    /* A copy that was interrupted says little, so costs rise slowly. */
    *known = *known ? dw_min(cost, *known + *known / 2 + 1) : cost;
}

void dw_copy_streaming(char *dst, const char *src, size_t len)
{
    size_t at = 0;

#if defined(__x86_64__)
    at = dw_min(-(uintptr_t)dst % DW_LINE, len);
    memcpy(dst, src, at);
    for (; at + DW_LINE <= len; at += DW_LINE) {
        const __m128i_u *const from = (const void *)(src + at);
        __m128i *const to = (void *)(dst + at);
        const __m128i line[] = {from[0], from[1], from[2], from[3]};

        _mm_stream_si128(to, line[0]);
        _mm_stream_si128(to + 1, line[1]);
        _mm_stream_si128(to + 2, line[2]);
        _mm_stream_si128(to + 3, line[3]);
    }
    /* Nothing else orders these stores before later ones. */
    _mm_sfence();
#endif
    memcpy(dst + at, src + at, len - at);
}

void dw_hand_over_lines(struct dw_handover *handover, const struct dw_kernels *kernels, char *dst,
                        const char *src, size_t len)
{
    struct dw_copy_record *const record =
        len < 8 * DW_KIB ? &handover->of_short : &handover->of_long;
    const struct dw_way way = dw_copy_record_choose(record);
    const uint64_t start = way.timed ? dw_now() : 0;

    if (way.streams)
        dw_copy_streaming(dst, src, len);
    else
        kernels->copy(dst, src, len);
    if (way.timed) {
        dw_fence(); /* Stores that are still queued count too. */
        dw_copy_record_learn(record, way.streams, (dw_now() - start + 1) * DW_MIB / len);
    }
}
