/* Freeing groups and allocations: whom it waits for, and what it leaves behind. */
#include <armcix.h>

#include "check.h"
#include "spy.h"

static ARMCI_Group world;

static void use(ARMCI_Group *group)
{
    int sum = 1;

    armci_msg_group_igop(&sum, 1, "+", group);
    CHECK(sum == group->size);
}

/* Creating a group is when the freed ones end. This one is left for the next time. */
static long other_teams(void)
{
    ARMCI_Group group;

    ARMCIX_Group_dup(&world, &group);
    ARMCI_Group_free(&group);
    return spy.teams - 1;
}

static void each_rank_frees_in_its_own_order(void)
{
    ARMCI_Group pairs[MOST_RANKS];

    for (int i = 0; i < nproc; i++)
        ARMCI_Group_create(nproc > 1 ? 2 : 1, (int[]){i, (i + 1) % nproc}, &pairs[i]);
    for (int i = 0; i < nproc; i++)
        ARMCI_Group_free(&pairs[(me + i) % nproc]);
    CHECK(other_teams() == 0);
}

static void a_group_stays_until_its_last_rank_frees_it(void)
{
    ARMCI_Group group;

    ARMCIX_Group_dup(&world, &group);
    if (me)
        ARMCI_Group_free(&group);
    CHECK(other_teams() == 1);
    ARMCI_Group_free(&group);
    CHECK(other_teams() == 0);
}

static void memory_keeps_its_group(void)
{
    ARMCI_Group group;
    void *bases[MOST_RANKS];

    ARMCIX_Group_dup(&world, &group);
    CHECK(ARMCI_Malloc_group(bases, 8, &group) == 0);

    ARMCI_Group copy = group;

    ARMCI_Group_free(&group);
    CHECK(other_teams() == 1 && ARMCI_GetValueLong(bases[0], 0) == 0);
    CHECK(ARMCI_Free_group(bases[me], &copy) == 0 && other_teams() == 0);
}

/* No call is on the world, and each parent is freed before its child. */
static void a_loop_leaks_no_teams(void)
{
    ARMCI_Group parent;
    ARMCI_Group child;

    ARMCIX_Group_split(&world, me < 3, me, &parent);
    for (int i = 0; i < 12; i++) {
        ARMCIX_Group_split(&parent, (me + i) % 3 == 0, me, &child);
        use(&child);
        ARMCI_Group_free(&child);
        ARMCIX_Group_split(&parent, 0, (me + i) % 3, &child);
        ARMCI_Group_free(&parent);
        parent = child;
        use(&parent);
        CHECK(spy.teams == 2);
    }
    ARMCI_Group_free(&parent);
}

static void only_an_empty_part_costs_a_reduction(void)
{
    const long before = spy.allreduces;
    void *full[MOST_RANKS];
    void *partial[MOST_RANKS];

    CHECK(ARMCI_Malloc(partial, me ? 8 : 0) == 0 && ARMCI_Malloc(full, 8) == 0);
    CHECK(ARMCI_Free(full[me]) == 0 && spy.allreduces == before);
    CHECK(ARMCI_Free(partial[me]) == 0 && spy.allreduces == before + 1);
}

int main(void)
{
    start_mpi();
    CHECK(ARMCI_Init() == 0);
    ARMCI_Group_get_world(&world);
    each_rank_frees_in_its_own_order();
    a_group_stays_until_its_last_rank_frees_it();
    memory_keeps_its_group();
    a_loop_leaks_no_teams();
    only_an_empty_part_costs_a_reduction();
    CHECK(ARMCI_Finalize() == 0);
    return pass();
}
