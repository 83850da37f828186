#ifndef DW_BASE_HELPER_H
#define DW_BASE_HELPER_H

#include <pthread.h>

/* Start a named thread that no signal reaches. */
int dw_helper_create(const char *name, void *(*body)(void *), void *arg, pthread_t *thread);

/* The same, for one that lasts as long as the process. */
int dw_helper_start(const char *name, void *(*body)(void *));

#endif
