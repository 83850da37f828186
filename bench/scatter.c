#include "scatter.h"

#include <stdlib.h>
#include <string.h>

#include "measure.h"

/* Each transfer gets a cell of the part to itself, and a random place in that. */
struct scatter scatter_create(size_t count, size_t len, size_t runs, size_t part_size)
{
    const size_t cell = part_size / 8 / count;
    const size_t slack = cell - (2 * runs - 1) * len / 8;
    uint64_t *const offsets = allocate_zeroed(count * sizeof(*offsets));
    unsigned short seed[3] = {1, 2, 3};

    for (size_t i = 0; i < count; i++) {
        const size_t other = (size_t)nrand48(seed) % (i + 1);

        offsets[i] = offsets[other];
        offsets[other] = 8 * (i * cell + (size_t)nrand48(seed) % (slack + 1));
    }
    return (struct scatter){count, len, runs, part_size, offsets};
}

void scatter_destroy(struct scatter *scatter)
{
    free(scatter->offsets);
}

static size_t words(const struct scatter *scatter)
{
    return scatter->count * scatter->runs * scatter->len / 8;
}

void scatter_fill_buffer(const struct scatter *scatter, void *buffer)
{
    for (size_t i = 0; i < words(scatter); i++)
        ((double *)buffer)[i] = (double)(i + 1);
}

bool scatter_buffer_holds(const struct scatter *scatter, const void *buffer)
{
    void *const expected = allocate_zeroed(8 * words(scatter));

    scatter_fill_buffer(scatter, expected);

    const bool same = memcmp(buffer, expected, 8 * words(scatter)) == 0;

    free(expected);
    return same;
}

void scatter_fill_part(const struct scatter *scatter, void *part, unsigned factor)
{
    const size_t run = scatter->len / 8;
    size_t done = 0;

    memset(part, 0, scatter->part_size);
    for (size_t i = 0; i < scatter->count; i++) {
        double *const first = (double *)part + scatter->offsets[i] / 8;

        for (size_t j = 0; j < scatter->runs * run; j++)
            first[j / run * 2 * run + j % run] = (double)(++done * factor);
    }
}

bool scatter_part_holds(const struct scatter *scatter, const void *part, unsigned factor)
{
    void *const expected = allocate_zeroed(scatter->part_size);

    scatter_fill_part(scatter, expected, factor);

    const bool same = memcmp(part, expected, scatter->part_size) == 0;

    free(expected);
    return same;
}
