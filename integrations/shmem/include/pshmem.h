/* The profiling interface: each function again, with a p before its name. */
#ifndef SHMEMI_PSHMEM_H
#define SHMEMI_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHMEMI_FN(R, NAME) SHMEMI_EXTERN SHMEMI_API R p##NAME
#include "shmemi/calls.h"
#undef SHMEMI_FN

#ifdef __cplusplus
}
#endif

#endif
