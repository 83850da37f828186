/* Finding a descriptor through which another process can map a range of this one's. */
#ifndef DW_POOL_BACKING_H
#define DW_POOL_BACKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A new descriptor, for reading alone unless `writable`, and the offset of addr in its file; or -1,
 * with no message. The range lies in a pool, or is one run of a memfd of the program's. */
int dw_backing_open(const void *addr, size_t len, bool writable, uint64_t *offset);

/* Whether a mapping of the file's first `end` bytes can be touched for ever without SIGBUS. */
bool dw_backing_is_safe(int fd, uint64_t end);

#endif
