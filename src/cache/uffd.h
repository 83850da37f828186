/* The requests that the cache makes of a userfaultfd. */
#ifndef DW_CACHE_UFFD_H
#define DW_CACHE_UFFD_H

#include <stdbool.h>
#include <stdint.h>

enum dw_probe {
    DW_PROBE_WATCHED,   /* The range lies in one mapping, which some userfaultfd watches. */
    DW_PROBE_UNWATCHED, /* It lies in none, in several, or in one that is not watched. */
    DW_PROBE_BUSY,      /* A thread is inside a call that sends an event, for any range. */
    DW_PROBE_FAILED,
};

/* A descriptor that reports unmaps, moves and discards, and does not block. */
int dw_uffd_open(int *fd);

/* The range is whole pages of private anonymous memory, or is empty, which counts as watched. */
enum dw_probe dw_uffd_probe(int fd, uintptr_t lo, uintptr_t hi);

/* False, with errno set, if the range cannot be watched, as when another userfaultfd has it. */
bool dw_uffd_register(int fd, uintptr_t lo, uintptr_t hi);

/* The range may have holes. False if a mapping in it is another userfaultfd's, or is of a kind that
 * cannot be watched. */
bool dw_uffd_unregister(int fd, uintptr_t lo, uintptr_t hi);

#endif
