#ifndef DW_UTIL_LOG_H
#define DW_UTIL_LOG_H

#include <dowel/base.h>

#include "util/compiler.h"

DW_PRINTF(2, 3) void dw_log(enum dowel_log_level level, const char *format, ...);

/* For what a user must hear of: it is printed unless DOWEL_LOG is "off". A callback gets it as
 * DOWEL_LOG_INFO. */
DW_PRINTF(1, 2) void dw_warn(const char *format, ...);

/* The level that DOWEL_LOG asks to print, 0 for none, or -1 for a value that is not a level. */
int dw_log_threshold(void);

#endif
