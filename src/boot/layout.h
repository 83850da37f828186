/* Which ranks share a node, from the records that they exchange through the launcher. */
#ifndef DW_BOOT_LAYOUT_H
#define DW_BOOT_LAYOUT_H

#include "boot/boot.h"

/* Covers struct dw_peer_info, the start-up messages and the layout of everything in shared memory.
 */
enum { DW_PROTOCOL = 4 };

/* Ranks are on one node if these three match and neither is apart. */
struct dw_location {
    uint64_t machine; /* Containers share it. */
    uint64_t network; /* The namespace, which bounds the reach of a Unix socket. */
    char host[64];
};

struct dw_peer_info {
    uint32_t protocol;
    int32_t err; /* This rank has already failed. */
    int32_t rank;
    int32_t size;
    uint64_t socket;    /* Where it listens for its node's other ranks. */
    uint64_t secret[2]; /* Rank 0's is the job's. */
    uint64_t apart;     /* It asks for a node of its own. */
    struct dw_location where;
};

struct dw_layout {
    struct dw_peer_info *peers;
    int32_t *leaders;    /* By rank: the lowest rank on its node. */
    int32_t *neighbours; /* The ranks on this node, in order. */
    void *gathered;      /* Space for later allgathers, which a rank must join whatever it lacks. */
    int size;            /* Of the job. */
    int nneighbours;
    int place;         /* Of this rank among them. */
    int machine_ranks; /* On this machine, whatever their node. */
    int machine_place; /* Of this rank among those. */
    bool spans;        /* There are several nodes. */
    bool one_network;  /* All ranks have the same loopback interface. */
};

/* Describe this rank. */
int dw_peer_info_fill(const struct dw_boot *boot, struct dw_peer_info *info);

/* Collective. err is this rank's result so far; if it is not 0, all ranks fail. Close the layout
 * even then. */
int dw_layout_open(struct dw_layout *layout, struct dw_boot *boot, struct dw_peer_info info,
                   int err);
/* To memory of the caller's, who sets peers to NULL before it closes the layout. */
void dw_layout_move_peers(struct dw_layout *layout, struct dw_peer_info *place);
/* Once start-up makes no more allgathers. */
void dw_layout_trim(struct dw_layout *layout);
void dw_layout_close(struct dw_layout *layout);

static inline const char *dw_layout_host(const struct dw_layout *layout, int rank)
{
    return layout->peers[rank].where.host;
}

#endif
