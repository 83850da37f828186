/* Whether a get's runs land on each other, or on bytes that it has yet to read. */
#include <stdlib.h>

#include "gmem/part/bytes.h"
#include "gmem/split.h"

/* Addresses in this process. */
struct extent {
    uintptr_t lo;
    uintptr_t hi;
};

static int compare_extents(const void *a, const void *b)
{
    const uintptr_t first = ((const struct extent *)a)->lo;
    const uintptr_t second = ((const struct extent *)b)->lo;

    return (first > second) - (first < second);
}

static struct extent extent_of(const struct dowel_span *span)
{
    return (struct extent){(uintptr_t)span->buf, (uintptr_t)span->buf + span->len};
}

static bool spans_collide(const struct dw_shape *shape)
{
    struct extent *const sorted = calloc(shape->nspans, sizeof(*sorted));
    size_t count = 0;
    bool collide = !sorted;

    for (size_t i = 0; sorted && i < shape->nspans; i++)
        if (shape->spans[i].len)
            sorted[count++] = extent_of(&shape->spans[i]);
    if (sorted)
        qsort(sorted, count, sizeof(*sorted), compare_extents);
    for (size_t i = 1; i < count; i++)
        collide |= sorted[i].lo < sorted[i - 1].hi;
    free(sorted);
    return collide;
}

/* Whether two of a get's runs may land on one byte. */
static bool runs_collide(const struct dw_shape *shape, struct extent *hull)
{
    bool rising = true;

    *hull = (struct extent){(uintptr_t)shape->buf, (uintptr_t)shape->buf + shape->len};
    if (!shape->scattered) {
        for (const struct dowel_dim *dim = shape->dims; dim < shape->dims + shape->ndims; dim++) {
            rising &= dim->count == 1 || dim->local_stride >= hull->hi - hull->lo;
            hull->hi += (dim->count - 1) * dim->local_stride;
        }
        return !rising;
    }
    hull->lo = UINTPTR_MAX;
    for (size_t i = 0; i < shape->nspans; i++) {
        const struct extent span = extent_of(&shape->spans[i]);

        if (span.lo == span.hi)
            continue;
        rising &= span.lo >= hull->hi;
        *hull = (struct extent){dw_min(hull->lo, span.lo), dw_max(hull->hi, span.hi)};
    }
    return !rising && spans_collide(shape);
}

static bool meets_near_part(const struct dowel_gmem *gmem, struct extent hull)
{
    for (uint32_t i = 0; i < gmem->nparts; i++) {
        const struct dw_part *const part = &gmem->parts[i];
        const uintptr_t start = part->size ? (uintptr_t)dw_part_bytes(gmem, part, part->start) : 0;

        if (start < hull.hi && hull.lo < start + part->size)
            return true;
    }
    return false;
}

/* On one node each run lands before the next is read. */
bool dw_get_needs_order(const struct dowel_gmem *gmem, const struct dw_shape *shape)
{
    struct extent hull;

    return gmem->remote && (runs_collide(shape, &hull) ||
                            (!dw_shape_part(gmem, shape) && meets_near_part(gmem, hull)));
}

static int meets_extent(void *ctx, uint64_t offset, char *buf, uint64_t len)
{
    const struct extent *const extent = ctx;

    (void)offset;
    return (uintptr_t)buf < extent->hi && extent->lo < (uintptr_t)buf + len;
}

bool dw_shape_aliases_share(const struct dowel_gmem *gmem, const struct dw_shape *shape)
{
    if (!gmem->sharing || !gmem->sharing->is_own)
        return false;

    const uintptr_t lo = gmem->sharing->address + shape->base + shape->offset;

    return dw_shape_walk(shape, meets_extent, &(struct extent){lo, lo + shape->extent});
}
