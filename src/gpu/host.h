#ifndef DW_GPU_HOST_H
#define DW_GPU_HOST_H

#include <dowel/gpu.h>

/* A domain of page-locked host memory, registered through a context. Sets no operation's name. */
int dw_host_domain_create(void *context, struct dowel_domain **domain);

#endif
