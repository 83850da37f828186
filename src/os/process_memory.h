/* Reading and writing another process's memory through the kernel, and never a stranger's.
 *
 * A process id can be reused, or mean another process in another namespace, and its process can
 * exec. So the owner keeps a mark: a page at a random address, with a random token, which its
 * children do not inherit. The kernel looks an id up once for each call, and stops at the first
 * fault. A call that touches the mark first therefore moves nothing where that is not mapped. */
#ifndef DW_OS_PROCESS_MEMORY_H
#define DW_OS_PROCESS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

/* A plain value, which its process gives to the others. */
struct dw_process_mark {
    uint64_t address; /* 0 if there is none. */
    uint64_t token;
    int64_t pid;
};

/* Nothing here sets a message. A failure leaves the mark zeroed. */
void dw_process_mark_create(struct dw_process_mark *mark);

/* Calls that begin from now on move nothing. Does nothing to a mark that is zeroed. */
void dw_process_mark_destroy(struct dw_process_mark *mark);

/* Whether the kernel lets the calling thread read that process, and the mark is there. */
bool dw_process_reachable(const struct dw_process_mark *mark);

/* The most items in one call's lists, with the mark's. */
enum { DW_PROCESS_IOVECS = 1024 };

/* Copy `bytes` between two lists of `count` items, of which this fills in the first. False if the
 * kernel refuses or the mark is gone, or if either side faults; some bytes may then have moved. */
bool dw_process_copy(const struct dw_process_mark *mark, bool writes, struct iovec *local,
                     struct iovec *remote, size_t count, size_t bytes);

#endif
