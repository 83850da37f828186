#ifndef DW_DOMAIN_MEMLOCK_H
#define DW_DOMAIN_MEMLOCK_H

#include <stddef.h>

/* The bytes that the kernel lets this process pin; SIZE_MAX if it sets no limit. */
size_t dw_memlock_limit(void);

#endif
