#ifndef DW_DOMAIN_MEMLOCK_H
#define DW_DOMAIN_MEMLOCK_H

#include <stdbool.h>
#include <stddef.h>

/* The bytes that the kernel lets this process pin; SIZE_MAX if it sets no limit. */
size_t dw_memlock_limit(void);

/* The bytes that the kernel counts as pinned by this process; 0 if it does not tell. */
size_t dw_memlock_pinned(void);

/* Say that the kernel will take its time to give back what an unpin has freed. */
void dw_memlock_refund_late(void);

/* Sleep a little, if such a refund may still be to come. Returns whether it did. */
bool dw_memlock_await_refund(void);

#endif
