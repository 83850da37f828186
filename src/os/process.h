/* What procfs shows of another process. An unreadable one gives 0 or false, with no message. */
#ifndef DW_OS_PROCESS_H
#define DW_OS_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

pid_t dw_process_parent(pid_t pid);

int dw_process_threads(pid_t pid);

/* Whether it was started with each of these variables that this process has, with the same value.
 * The list ends with NULL. */
bool dw_process_shares_variables(pid_t pid, const char *const *names);

/* Whether one of its arguments has this text in it. */
bool dw_process_has_argument(pid_t pid, const char *text);

/* Whether it has a mapping with these permissions, such as " r-xp ", and this in its path. */
bool dw_process_maps(pid_t pid, const char *permissions, const char *path);

#endif
