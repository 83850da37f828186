#ifndef CLI_CHECK_SIZES_H
#define CLI_CHECK_SIZES_H

#include <stddef.h>

enum { MOST_SIZES = 1024 };

/* The sizes to try, up to most: the more telling ones first. Returns their number. */
size_t list_sizes(size_t most, size_t sizes[MOST_SIZES]);

#endif
