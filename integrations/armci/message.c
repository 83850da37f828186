/* Two-sided messages, which MPI carries; and barriers and broadcasts, which Dowel does. */
#include "runtime.h"

double armci_timer(void)
{
    return MPI_Wtime();
}

void armci_msg_bintree(int scope, int *root, int *up, int *left, int *right)
{
    const bool alone = scope == SCOPE_NODE;
    const int64_t child = 2 * (int64_t)dwa.rank + 1;

    *root = alone ? dwa.rank : 0;
    *up = alone || !dwa.rank ? -1 : (dwa.rank - 1) / 2;
    *left = alone || child >= dwa.size ? -1 : (int)child;
    *right = alone || child + 1 >= dwa.size ? -1 : (int)child + 1;
}

void armci_msg_snd(int tag, void *buffer, int len, int to)
{
    MPI_Send(buffer, len, MPI_BYTE, dwa_rank_in(__func__, &dwa.world, to), tag, dwa.world.comm);
}

static int receive(int tag, void *buffer, int capacity, int *len, int from)
{
    MPI_Status status;

    MPI_Recv(buffer, capacity, MPI_BYTE, from, tag, dwa.world.comm, &status);
    if (len)
        MPI_Get_count(&status, MPI_BYTE, len);
    return status.MPI_SOURCE;
}

void armci_msg_rcv(int tag, void *buffer, int capacity, int *len, int from)
{
    receive(tag, buffer, capacity, len, dwa_rank_in(__func__, &dwa.world, from));
}

int armci_msg_rcvany(int tag, void *buffer, int capacity, int *len)
{
    dwa_group_of(__func__, &dwa.world);
    return receive(tag, buffer, capacity, len, MPI_ANY_SOURCE);
}

/* It fences too: programs that leave that out work on runtimes whose puts land at once. */
void parmci_msg_group_barrier(ARMCI_Group *group)
{
    PARMCI_AllFence();
    dwa_check("armci_msg_barrier", dowel_barrier(dwa_group_of("armci_msg_barrier", group)->team));
}

void parmci_msg_barrier(void)
{
    parmci_msg_group_barrier(&dwa.world);
}

extern __typeof__(parmci_msg_barrier) armci_msg_barrier
    __attribute__((weak, alias("parmci_msg_barrier")));
extern __typeof__(parmci_msg_group_barrier) armci_msg_group_barrier
    __attribute__((weak, alias("parmci_msg_group_barrier")));

void armci_msg_group_bcast_scope(int scope, void *buffer, int len, int root, ARMCI_Group *group)
{
    static const char call[] = "armci_msg_bcast";

    if (scope != SCOPE_NODE)
        dwa_check(call, dowel_broadcast(dwa_group_of(call, group)->team, buffer, (size_t)len,
                                        dwa_rank_in(call, group, root)));
}

void armci_msg_bcast_scope(int scope, void *buffer, int len, int root)
{
    armci_msg_group_bcast_scope(scope, buffer, len, root, &dwa.world);
}

void armci_msg_bcast(void *buffer, int len, int root)
{
    armci_msg_bcast_scope(SCOPE_ALL, buffer, len, root);
}

void armci_msg_brdcst(void *buffer, int len, int root)
{
    armci_msg_bcast(buffer, len, root);
}

void armci_msg_clus_brdcst(void *buffer, int len)
{
    armci_msg_bcast_scope(SCOPE_NODE, buffer, len, dwa.rank);
}

void armci_grp_clus_brdcst(void *buffer, int len, int master, int nprocs, ARMCI_Group *group)
{
    (void)nprocs;
    armci_msg_group_bcast_scope(SCOPE_NODE, buffer, len, master, group);
}

void armci_exchange_address_grp(void *addresses[], int count, ARMCI_Group *group)
{
    struct dowel_team *const team = dwa_group_of(__func__, group)->team;

    if (count != group->size)
        dwa_die("%s: there are %d addresses for %d ranks", __func__, count, group->size);
    dwa_check(__func__,
              dowel_allgather(team, &addresses[group->rank], addresses, sizeof(*addresses)));
}

void armci_exchange_address(void *addresses[], int count)
{
    armci_exchange_address_grp(addresses, count, &dwa.world);
}
