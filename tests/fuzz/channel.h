/* What message.c needs of a team's channels. Their header cannot be included beside a part's. */
#ifndef TESTS_FUZZ_CHANNEL_H
#define TESTS_FUZZ_CHANNEL_H

#include "coll/hierarchy.h"

/* The body of a record. Returns its end. */
char *write_offer(char *at, int64_t node, uint32_t credit);

/* No collective takes the fragments, so they would soon use up their sender's credit for good. */
void reset_channels(struct dw_hierarchy *hierarchy);

#endif
