/* Where the transfers of a stream go, and what they should leave there.
 *
 * Transfer i moves the i-th piece of a packed buffer, which holds the doubles 1, 2, 3 and so on. */
#ifndef BENCH_SCATTER_H
#define BENCH_SCATTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct scatter {
    size_t count; /* Of transfers. */
    size_t len;   /* Of a run, in bytes: whole doubles. */
    size_t runs;  /* In a transfer. They lie 2 * len apart in the part. */
    size_t part_size;
    uint64_t *offsets; /* Random and in no order, but the same on every rank. None overlap. */
};

struct scatter scatter_create(size_t count, size_t len, size_t runs, size_t part_size);
void scatter_destroy(struct scatter *scatter);

void scatter_fill_buffer(const struct scatter *scatter, void *buffer);
bool scatter_buffer_holds(const struct scatter *scatter, const void *buffer);

/* The buffer's values times factor in their places, and zero between them. */
void scatter_fill_part(const struct scatter *scatter, void *part, unsigned factor);
bool scatter_part_holds(const struct scatter *scatter, const void *part, unsigned factor);

#endif
