/* Collectives over a group's channel. All but alltoall take a logarithmic number of steps. */
#ifndef DWS_TREE_H
#define DWS_TREE_H

#include "channel.h"

void dws_tree_barrier(const char *call, const struct dws_group *group);
void dws_tree_broadcast(const char *call, const struct dws_group *group, void *buf, size_t len,
                        int root);
/* In place. Every member gets the same bits. */
void dws_tree_allreduce(const char *call, const struct dws_group *group, void *buf, size_t len,
                        dws_combine_fn *combine, enum dowel_op op);
/* Each member gives lens[rank] bytes, or len if lens is NULL. */
void dws_tree_allgather(const char *call, const struct dws_group *group, const void *in, void *out,
                        size_t len, const size_t *lens);
void dws_tree_alltoall(const char *call, const struct dws_group *group, const void *in, void *out,
                       size_t len);

#endif
