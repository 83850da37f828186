#ifndef DWS_STRIDED_H
#define DWS_STRIDED_H

#include <stddef.h>

/* Strides are in elements, whose width is 1, 2, 4, 8 or 16. */
void dws_copy_strided(void *dest, const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t count,
                      size_t width);

/* The bytes from the lowest of count elements to the end of the highest, or SIZE_MAX. count > 0. */
size_t dws_extent(ptrdiff_t stride, size_t count, size_t width);

#endif
