#include "segment.h"

#include <stdlib.h>

#include "ordering.h"

struct dws_segment dws_segments[DWS_SEGMENTS];
_Atomic uint8_t dws_hints[DWS_HINTS];

static const struct dowel_gmem_opts heap_opts = {.size = sizeof(heap_opts),
                                                 .name = "symmetric heap",
                                                 .flags = DOWEL_GMEM_BORROW_SOURCES |
                                                          DOWEL_GMEM_NO_LOCKS};
static const struct dowel_gmem_opts static_opts = {.size = sizeof(static_opts),
                                                   .name = "static variables",
                                                   .flags = DOWEL_GMEM_BORROW_SOURCES |
                                                            DOWEL_GMEM_NO_LOCKS};

static struct dws_segment *free_slot(void)
{
    for (size_t i = 0; i < DWS_SEGMENTS; i++)
        if (!dws_segments[i].parts)
            return &dws_segments[i];
    return NULL;
}

/* origins is NULL if all are 0. */
static void publish(const char *call, struct dws_segment *segment, struct dowel_gmem *gmem,
                    const uint32_t *origins, size_t size)
{
    struct dws_part *const parts = dws_calloc(call, (size_t)dws.npes, sizeof(*parts));
    const int node = dowel_team_node(dws.world, dws.pe);

    for (int pe = 0; pe < dws.npes; pe++) {
        char *const bytes = dowel_gmem_pointer(gmem, pe);

        parts[pe].origin = origins ? origins[pe] : 0;
        parts[pe].bytes = bytes ? bytes + (size_t)parts[pe].origin * 64 : NULL;
        parts[pe].near = dowel_team_node(dws.world, pe) == node;
    }
    segment->parts = parts;
    segment->gmem = gmem;
    segment->is_heap = origins != NULL;
    segment->bit = (uint64_t)1 << (segment - dws_segments);
    segment->base = (uintptr_t)parts[dws.pe].bytes;
    segment->size = size;
    dws_debug("%zu bytes of %s at %p", size, origins ? heap_opts.name : static_opts.name,
              (void *)parts[dws.pe].bytes);
}

struct dws_segment *dws_segment_create(const char *call, size_t size, size_t alignment)
{
    struct dws_segment *const segment = free_slot();
    struct dowel_gmem *gmem;

    if (!segment || alignment / 64 > UINT32_MAX)
        return NULL;

    const int err = dowel_gmem_create(dws.world, size + alignment - 64, &heap_opts, &gmem);

    if (err == -ENOMEM || err == -EFBIG) {
        dws_debug("%s", dowel_last_error());
        return NULL;
    }
    dws_check(call, err);

    uint32_t *const origins = dws_calloc(call, (size_t)dws.npes, sizeof(*origins));
    const uint32_t origin = (uint32_t)(-(uintptr_t)dowel_gmem_local(gmem) % alignment / 64);

    dws_check(call, dowel_allgather(dws.world, &origin, origins, sizeof(origin)));
    publish(call, segment, gmem, origins, size);
    free(origins);
    return segment;
}

void dws_segment_attach(const char *call, void *base, size_t size)
{
    struct dowel_gmem *gmem;

    dws_check(call, dowel_gmem_attach(dws.world, base, size, &static_opts, &gmem));
    publish(call, free_slot(), gmem, NULL, size);
}

static void withdraw(struct dws_segment *segment)
{
    segment->size = 0;
    segment->generation++;
    dws_ordering_forget(segment);
    free(segment->parts);
    segment->parts = NULL;
}

void dws_segment_destroy(const char *call, struct dws_segment *segment)
{
    dws_debug("giving back %zu bytes of %s", (size_t)segment->size, heap_opts.name);
    withdraw(segment);
    dws_check(call, dowel_gmem_destroy(segment->gmem));
}

/* dowel_finalize destroys their memories. */
void dws_segments_close(void)
{
    for (size_t i = 0; i < DWS_SEGMENTS; i++)
        if (dws_segments[i].parts)
            withdraw(&dws_segments[i]);
}

struct dws_place dws_search(const void *address, size_t len)
{
    struct dws_place place;

    for (size_t i = 0; i < DWS_SEGMENTS; i++) {
        if (dws_holds(&dws_segments[i], address, len, &place)) {
            atomic_store_explicit(dws_hint(address), (uint8_t)i, memory_order_relaxed);
            return place;
        }
    }
    return (struct dws_place){0};
}

struct dws_place dws_locate_slowly(const char *call, const void *address, size_t len, int pe)
{
    if ((unsigned)pe >= (unsigned)dws.npes)
        dws_die_of_pe(call, address, pe);

    const struct dws_place place = dws_search(address, len);

    if (place.segment)
        return place;
    if (dws_search(address, 1).segment)
        dws_die(call, "%zu bytes at address %p on PE %d pass the end of symmetric memory", len,
                address, pe);
    dws_die(call,
            "address %p on PE %d is not symmetric; use shmem_malloc, or a global or static "
            "variable that is not const",
            address, pe);
}

static struct dws_place search_for(const char *call, const void *address, int pe)
{
    dws_require_job(call);
    return pe >= 0 && pe < dws.npes ? dws_search(address, 1) : (struct dws_place){0};
}

DWS_DEFINE(void *, shmem_ptr, const void *dest, int pe)
{
    struct dws_place place;

    if (!dws_locate_quickly(dest, 1, pe, &place))
        place = search_for(DWS_CALL, dest, pe);
    return place.segment ? dws_pointer(place, pe) : NULL;
}

DWS_DEFINE(int, shmem_addr_accessible, const void *addr, int pe)
{
    return search_for(DWS_CALL, addr, pe).segment ||
           (pe >= 0 && pe < dws.npes && dws_is_constant(addr, 1));
}
