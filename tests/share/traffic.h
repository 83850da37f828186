/* Random operations of every kind and shape on a slice of an opened share, against a plain array.
 * Whatever a call reads, if it succeeds, must be right. The first error is returned. */
#ifndef TESTS_SHARE_TRAFFIC_H
#define TESTS_SHARE_TRAFFIC_H

#include "support/expect.h"

struct traffic;

/* model stands for the whole memory, and start is a multiple of 8. With no model, nothing is
 * checked. borrows tells whether the memory has DOWEL_GMEM_BORROW_SOURCES. */
struct traffic *traffic_create(struct dowel_gmem *gmem, char *model, uint64_t start, size_t len,
                               bool borrows, uint64_t random);
int traffic_step(struct traffic *traffic);
int traffic_finish(struct traffic *traffic);
/* After an error, destroy the memory first. */
void traffic_destroy(struct traffic *traffic);

#endif
