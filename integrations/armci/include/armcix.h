/* The extensions to ARMCI that ARMCI-MPI has. */
#ifndef DOWEL_ARMCIX_H
#define DOWEL_ARMCIX_H

#include "armci.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* As MPI_Comm_split() and MPI_Comm_dup(). */
int ARMCIX_Group_split(ARMCI_Group *parent, int color, int key, ARMCI_Group *group);
int ARMCIX_Group_dup(ARMCI_Group *parent, ARMCI_Group *group);

/* Sets of mutexes, of which each rank of a group owns count. proc is a rank of the world. */
typedef struct armcix_mutex_hdl_s *armcix_mutex_hdl_t;

armcix_mutex_hdl_t ARMCIX_Create_mutexes_hdl(int count, ARMCI_Group *group);
int ARMCIX_Destroy_mutexes_hdl(armcix_mutex_hdl_t set);
void ARMCIX_Lock_hdl(armcix_mutex_hdl_t set, int mutex, int proc);
/* 0 if it took the mutex, and 1 if that is held. */
int ARMCIX_Trylock_hdl(armcix_mutex_hdl_t set, int mutex, int proc);
void ARMCIX_Unlock_hdl(armcix_mutex_hdl_t set, int mutex, int proc);

/* Lets MPI's messages move. ARMCI's own operations need no such call. */
void ARMCIX_Progress(void);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
