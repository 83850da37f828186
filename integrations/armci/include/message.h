/*
 * ARMCI's messages and collectives. Lengths are in bytes, and roots are ranks of the world.
 *
 * The operators are "+", "*", "min", "max", "absmin", "absmax"; and for integers "&", "band",
 * "and",
 * "|", "bor", "or", "&&", "land", "||" and "lor". A node is one rank, so SCOPE_NODE stays local.
 */
#ifndef DOWEL_ARMCI_MESSAGE_H
#define DOWEL_ARMCI_MESSAGE_H

#include "armci.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

enum armci_scope_e { SCOPE_ALL, SCOPE_NODE, SCOPE_MASTERS };
enum armci_type_e { ARMCI_INT, ARMCI_LONG, ARMCI_LONG_LONG, ARMCI_FLOAT, ARMCI_DOUBLE };

int armci_msg_me(void);
int armci_msg_nproc(void);
void armci_msg_abort(int code);
double armci_timer(void);
void armci_msg_bintree(int scope, int *root, int *up, int *left, int *right);

void armci_msg_snd(int tag, void *buffer, int len, int to);
void armci_msg_rcv(int tag, void *buffer, int capacity, int *len, int from);
int armci_msg_rcvany(int tag, void *buffer, int capacity, int *len);

void armci_msg_barrier(void);
void parmci_msg_barrier(void);
void armci_msg_group_barrier(ARMCI_Group *group);
void parmci_msg_group_barrier(ARMCI_Group *group);

void armci_msg_bcast(void *buffer, int len, int root);
void armci_msg_brdcst(void *buffer, int len, int root);
void armci_msg_bcast_scope(int scope, void *buffer, int len, int root);
void armci_msg_group_bcast_scope(int scope, void *buffer, int len, int root, ARMCI_Group *group);
void armci_msg_clus_brdcst(void *buffer, int len);
void armci_grp_clus_brdcst(void *buffer, int len, int master, int nprocs, ARMCI_Group *group);

/* Each rank fills in its own entry, and gets all. */
void armci_exchange_address(void *addresses[], int count);
void armci_exchange_address_grp(void *addresses[], int count, ARMCI_Group *group);

/* All get the record, of len bytes, whose first member is the "min" or "max" of those offered. */
void armci_msg_sel(void *record, int len, char *op, int type, int offered);
void armci_msg_sel_scope(int scope, void *record, int len, char *op, int type, int offered);

/* Reductions in place, whose result all ranks get. */
void armci_msg_reduce(void *x, int count, char *op, int type);
void armci_msg_reduce_scope(int scope, void *x, int count, char *op, int type);
void armci_msg_gop_scope(int scope, void *x, int count, char *op, int type);
void armci_msg_group_gop_scope(int scope, void *x, int count, char *op, int type,
                               ARMCI_Group *group);

#define ARMCI_REDUCTIONS(gop, type)                                               \
    void armci_msg_##gop(type *x, int count, char *op);                           \
    void armci_msg_group_##gop(type *x, int count, char *op, ARMCI_Group *group); \
    void armci_msg_clus_##gop(type *x, int count, char *op)
ARMCI_REDUCTIONS(igop, int);
ARMCI_REDUCTIONS(lgop, long);
ARMCI_REDUCTIONS(llgop, long long);
ARMCI_REDUCTIONS(fgop, float);
ARMCI_REDUCTIONS(dgop, double);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
