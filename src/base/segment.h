/* Segments are memfds. */
#ifndef DW_BASE_SEGMENT_H
#define DW_BASE_SEGMENT_H

#include <stdint.h>

/* -EFBIG if one may not grow this long. */
int dw_segment_check_limit(uint64_t end);

/* Give a range of a segment its pages now, so that touching it cannot raise SIGBUS. */
int dw_segment_reserve(int fd, uint64_t at, uint64_t len);

#endif
