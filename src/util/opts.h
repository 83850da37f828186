#ifndef DW_UTIL_OPTS_H
#define DW_UTIL_OPTS_H

#include <stddef.h>

/* Copy a caller's size-prefixed options into out, which has this library's size. Fields that the
 * caller lacks become zero; fields that the library lacks must be zero.
 *
 * Options whose size is 0 must be all zero. That reads size bytes, so a struct that grows after its
 * release needs a new symbol version for its function. */
int dw_opts_copy(void *out, size_t size, const void *given);

/* The reverse, for a struct that the caller wants filled: writes no more than out has room for. */
int dw_opts_fill(void *out, const void *ours, size_t size);

#endif
