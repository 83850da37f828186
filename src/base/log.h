#ifndef DW_BASE_LOG_H
#define DW_BASE_LOG_H

#include <dowel/base.h>

#include "base/compiler.h"

DW_PRINTF(2, 3) void dw_log(enum dowel_log_level level, const char *format, ...);

/* The level that DOWEL_LOG asks to print, 0 for none, or -1 for a value that is not a level. */
int dw_log_threshold(void);

#endif
