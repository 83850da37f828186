/* Symmetric memory is a few segments: pieces of the heap, and the program's variables. */
#ifndef DWS_SEGMENT_H
#define DWS_SEGMENT_H

#include "runtime.h"

enum {
    DWS_SEGMENTS = 63, /* Each has a bit in a word, of which ordering.h takes the last. */
    DWS_HINTS = 1 << 16,
    DWS_HINT_SHIFT = 21,
};

/* A segment on one PE. */
struct dws_part {
    char *bytes;     /* NULL unless this process can load and store there. */
    uint32_t origin; /* In 64 B: where it starts in the PE's part, so that it is aligned there. */
    bool near;       /* The PE is on this node. */
};

/* One thread may add or remove a segment while others look for theirs. size is 0 in a free slot,
 * and generation tells a reader that base and size were not of one segment. */
struct dws_segment {
    _Alignas(64) _Atomic uintptr_t base;
    _Atomic size_t size;
    _Atomic unsigned generation;
    bool is_heap;
    struct dws_part *parts;
    struct dowel_gmem *gmem;
    uint64_t bit;
};

/* Where a symmetric address is on some PE. */
struct dws_place {
    const struct dws_segment *segment;
    size_t offset;
};

extern struct dws_segment dws_segments[DWS_SEGMENTS] __attribute__((visibility("hidden")));
/* By some bits of an address, the segment in which one like it was last found. */
extern _Atomic uint8_t dws_hints[DWS_HINTS] __attribute__((visibility("hidden")));

/* Collective. NULL on all PEs if there is no room. */
struct dws_segment *dws_segment_create(const char *call, size_t size, size_t alignment);
void dws_segment_attach(const char *call, void *base, size_t size);
void dws_segment_destroy(const char *call, struct dws_segment *segment);
void dws_segments_close(void);

/* Its segment is NULL if the range is not symmetric. */
struct dws_place dws_search(const void *address, size_t len);
/* It ends the job if the range is not symmetric, or pe is no PE. */
struct dws_place dws_locate_slowly(const char *call, const void *address, size_t len, int pe);

/* statics.c */
void dws_statics_attach(const char *call);
/* Whether the range is among the program's constants, which are the same on every PE. */
bool dws_is_constant(const void *address, size_t len);

DWS_INLINE _Atomic uint8_t *dws_hint(const void *address)
{
    return &dws_hints[((uintptr_t)address >> DWS_HINT_SHIFT) % DWS_HINTS];
}

DWS_INLINE bool dws_holds(const struct dws_segment *segment, const void *address, size_t len,
                          struct dws_place *place)
{
    const unsigned generation = segment->generation;
    const size_t size = segment->size;
    const size_t offset = (uintptr_t)address - segment->base;

    *place = (struct dws_place){segment, offset};
    return offset < size && len <= size - offset && generation == segment->generation;
}

DWS_INLINE bool dws_locate_quickly(const void *address, size_t len, int pe, struct dws_place *place)
{
    const uint8_t hint = atomic_load_explicit(dws_hint(address), memory_order_relaxed);

    return dws_holds(&dws_segments[hint], address, len, place) && (unsigned)pe < (unsigned)dws.npes;
}

DWS_INLINE struct dws_place dws_locate(const char *call, const void *address, size_t len, int pe)
{
    struct dws_place place;

    if (dws_likely(dws_locate_quickly(address, len, pe, &place)))
        return place;
    return dws_locate_slowly(call, address, len, pe);
}

DWS_INLINE char *dws_pointer(struct dws_place place, int pe)
{
    char *const bytes = place.segment->parts[pe].bytes;

    return bytes ? bytes + place.offset : NULL;
}

/* From the start of the PE's part of the global memory. */
DWS_INLINE uint64_t dws_offset(struct dws_place place, int pe)
{
    return (uint64_t)place.segment->parts[pe].origin * 64 + place.offset;
}

#endif
