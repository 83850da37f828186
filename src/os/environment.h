/* Settings for a library that takes them only from the environment.
 *
 * setenv() may free the array that another thread is reading. So for the length of a call into the
 * library, `environ` points to a longer copy instead, and no array is ever freed. */
#ifndef DW_OS_ENVIRONMENT_H
#define DW_OS_ENVIRONMENT_H

#include <stddef.h>

/* Add those of these "NAME=value" whose names are unset. The strings must last for ever. Unless it
 * fails, one dw_environment_restore() must follow, and other callers wait for that. */
int dw_environment_extend(const char *const *settings, size_t count);

/* Take them out again. What was changed in between stays changed. */
void dw_environment_restore(void);

#endif
