/* The ids of non-blocking requests. An object's nth request, from 1, has the id base + n. Bases lie
 * far apart, so one object can tell another's requests from its own. The id 0 means complete. */
#ifndef DW_UTIL_REQUEST_ID_H
#define DW_UTIL_REQUEST_ID_H

#include <stdbool.h>
#include <stdint.h>

/* The base of a new object. Thread-safe. */
uint64_t dw_request_base(void);

/* Whether id is among the first count requests of the object with that base. */
static inline bool dw_request_issued(uint64_t base, uint64_t count, uint64_t id)
{
    return id - base - 1 < count;
}

#endif
