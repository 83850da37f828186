/* A memory's lists of parts: those of this node, and across nodes also a table of all. A node keeps
 * each once, in shared memory of its first rank's. The first list has pointers, so a rank that has
 * the parts at other addresses than the preferred ones (shm/heap_map.h) keeps its own. */
#ifndef DW_GMEM_TABLE_H
#define DW_GMEM_TABLE_H

#include "gmem/part/attached.h"

/* The bytes in front of a part's data. */
uint64_t dw_part_header(uint64_t size);

/* The length of the common block that this rank must bring. */
uint64_t dw_table_bytes(const struct dowel_team *team);

/* Whether this node's ranks may share its list. A short one is not worth it. */
bool dw_table_may_be_shared(const struct dowel_team *team);

/* Make sure that opening a list of this many near parts needs no more memory. */
int dw_table_prepare(struct dowel_gmem *gmem, int count);

/* List this node's parts, and take over the common block. The memory's devices are set. */
void dw_table_open(struct dowel_gmem *gmem, const struct dw_placed *placed);

/* Unmap the other ranks' parts, unless that has been done. It is the last use of the node's list.
 */
void dw_table_unmap_peers(struct dowel_gmem *gmem);

/* Fill the node's table. All of its ranks would write the same bytes, so several may. */
void dw_table_fill(const struct dowel_gmem *gmem, const struct dw_placement *placements,
                   const struct dw_part_contact *contacts);

/* For an attached memory, whose common block begins with a table of all parts, none of them near.
 */

uint64_t dw_table_of_all_bytes(const struct dowel_team *team);

/* List this rank's part alone, and take over the common block. bytes is NULL on a device. */
void dw_table_open_attached(struct dowel_gmem *gmem, const struct dw_placed *placed, char *bytes);

/* As dw_table_fill(). It also copies the owners to the node's list of them. */
void dw_table_fill_attached(const struct dowel_gmem *gmem, const struct dw_attachment *all);

/* For a memory of one part that is in no job, once it is prepared for one. */

/* The part is this process's, with a header of its own. bytes is NULL on a device. */
void dw_table_open_own(struct dowel_gmem *gmem, uint64_t size, char *header, char *bytes);

/* The part is a peer's. It may be laid out again until it is used. */
void dw_table_open_peer(struct dowel_gmem *gmem, uint64_t size, int peer, uint64_t port,
                        struct dw_remote_mr mr);

#endif
