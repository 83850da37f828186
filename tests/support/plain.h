/* The plain loops that the tuned code is held against. */
#ifndef TESTS_PLAIN_H
#define TESTS_PLAIN_H

#include <dowel/collective.h>
#include <dowel/transfer.h>

#include <stdbool.h>

size_t plain_size(enum dowel_type type);
bool plain_is_integer(enum dowel_type type);

/* dst += src, or dst += *scale * src, one element at a time. */
void plain_add(void *dst, const void *src, size_t count, enum dowel_type type, const void *scale);

bool plain_combines(enum dowel_type type, enum dowel_op op);

/* dst = dst op src. */
void plain_combine(void *dst, const void *src, size_t count, enum dowel_type type,
                   enum dowel_op op);

/* By value, so that the two zeros are equal. */
bool plain_equal(const void *a, const void *b, size_t count, enum dowel_type type);

/* Any bits for integers; for the others, finite values whose sums and products must be rounded. */
void plain_fill(void *dst, size_t count, enum dowel_type type, uint64_t *random);

/* What dowel_atomic() does to an integer, on a little-endian host. */
void plain_change(void *integer, const struct dowel_change *change);

#endif
