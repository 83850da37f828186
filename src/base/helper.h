#ifndef DW_BASE_HELPER_H
#define DW_BASE_HELPER_H

/* Start a named thread that lasts as long as the process, and that no signal reaches. */
int dw_helper_start(const char *name, void *(*body)(void *));

#endif
