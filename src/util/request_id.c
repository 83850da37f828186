#include "util/request_id.h"

#include <stdatomic.h>

/* Multiples of 2^64 over the golden ratio stay evenly spread, however many there are. */
uint64_t dw_request_base(void)
{
    static _Atomic uint64_t serial;

    return ++serial * 0x9e3779b97f4a7c15U;
}
