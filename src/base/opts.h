#ifndef DW_BASE_OPTS_H
#define DW_BASE_OPTS_H

#include <stddef.h>

/* Copy a caller's size-prefixed options into out, which has this library's size. Fields that the
 * caller lacks become zero; fields that the library lacks must be zero. */
int dw_opts_copy(void *out, size_t size, const void *given);

/* The reverse, for a struct that the caller wants filled: writes no more than out has room for. */
int dw_opts_fill(void *out, const void *ours, size_t size);

#endif
