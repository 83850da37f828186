/* Segments are memfds. */
#ifndef DW_OS_MEMFD_H
#define DW_OS_MEMFD_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

/* How long this process may make one: `ulimit -f`. */
uint64_t dw_segment_limit(void);

/* -EFBIG if one may not grow this long. */
int dw_segment_check_limit(uint64_t end);

/* Give a range of a segment its pages now, so that touching it cannot raise SIGBUS. */
int dw_segment_reserve(int fd, uint64_t at, uint64_t len);

/* The same, where the caller knows that the segment will not grow past the limit. */
int dw_segment_fill(int fd, uint64_t at, uint64_t len);

/* As mmap(), at an address that is aligned as huge pages need. preferred may be NULL. */
char *dw_segment_map(int fd, uint64_t at, uint64_t len, bool writable, char *preferred);

/* Whether a descriptor is open on that file. */
bool dw_fd_is(int fd, uint64_t device, uint64_t inode);

/* A new descriptor of that memfd, if fd is open on it, for reading alone unless it is `writable`;
 * or -1, with no message. */
int dw_fd_reopen(int fd, uint64_t device, uint64_t inode, bool writable);

#endif
