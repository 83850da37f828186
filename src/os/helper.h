#ifndef DW_OS_HELPER_H
#define DW_OS_HELPER_H

#include <pthread.h>

/* Start a named thread that no signal reaches, with its own stack size, policy and CPUs. */
int dw_helper_create(const char *name, void *(*body)(void *), void *arg, pthread_t *thread);

#endif
