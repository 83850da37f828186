/* A mutex is a byte of global memory, and is held as a read-write view of it. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "threads.h"

struct hold {
    const struct armcix_mutex_hdl_s *set;
    uint64_t offset;
    struct dowel_view *view;
};

struct armcix_mutex_hdl_s {
    ARMCI_Group group;
    struct dowel_gmem *gmem;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the holds. */
static void *holds;                                      /* A tsearch() tree. */
static armcix_mutex_hdl_t world_set;

static int compare_holds(const void *first, const void *second)
{
    const struct hold *const a = first;
    const struct hold *const b = second;

    if (a->set != b->set)
        return (uintptr_t)a->set < (uintptr_t)b->set ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

armcix_mutex_hdl_t ARMCIX_Create_mutexes_hdl(int count, ARMCI_Group *group)
{
    struct dwa_group *const shared = dwa_group_of(__func__, group);
    struct armcix_mutex_hdl_s *const set = dwa_calloc(1, sizeof(*set));

    if (count < 0)
        dwa_die("ARMCI_Create_mutexes: the count is %d", count);
    dwa_check("ARMCI_Create_mutexes",
              dowel_gmem_create(shared->team, (size_t)count, NULL, &set->gmem));
    set->group = *group;
    shared->users++;
    return set;
}

int ARMCIX_Destroy_mutexes_hdl(armcix_mutex_hdl_t set)
{
    if (!set)
        dwa_die("ARMCI_Destroy_mutexes: none have been created");
    dwa_check("ARMCI_Destroy_mutexes", dowel_gmem_destroy(set->gmem));
    dwa_group_of(__func__, &set->group)->users--;
    free(set);
    return 0;
}

static uint64_t offset_of(const char *call, const struct armcix_mutex_hdl_s *set, int mutex,
                          int proc)
{
    if (!set)
        dwa_die("%s: no mutexes have been created", call);

    const int rank = dwa_rank_in(call, &set->group, proc);

    if (mutex < 0 || (uint64_t)mutex >= dowel_gmem_size(set->gmem, rank))
        dwa_die("%s: rank %d has no mutex %d", call, proc, mutex);
    return dowel_gmem_offset(set->gmem, rank) + (uint64_t)mutex;
}

static int take(const struct armcix_mutex_hdl_s *set, int mutex, int proc, unsigned mode)
{
    const uint64_t offset = offset_of("ARMCI_Lock", set, mutex, proc);
    struct dowel_view *view;
    const int err = dowel_obtain(set->gmem, offset, 1, mode, &view);

    if ((mode & DOWEL_NOWAIT) && (err == -EAGAIN || err == -EDEADLK))
        return 1;
    if (err)
        dwa_die("ARMCI_Lock of rank %d's mutex %d: %s", proc, mutex, dowel_last_error());

    struct hold *const hold = dwa_calloc(1, sizeof(*hold));

    pthread_mutex_lock(&lock);
    *hold = (struct hold){set, offset, view};
    if (!tsearch(hold, &holds, compare_holds))
        dwa_die("ARMCI_Lock: out of memory");
    pthread_mutex_unlock(&lock);
    return 0;
}

void ARMCIX_Lock_hdl(armcix_mutex_hdl_t set, int mutex, int proc)
{
    take(set, mutex, proc, DOWEL_READWRITE);
}

int ARMCIX_Trylock_hdl(armcix_mutex_hdl_t set, int mutex, int proc)
{
    dwa_polled();
    return take(set, mutex, proc, DOWEL_READWRITE | DOWEL_NOWAIT);
}

void ARMCIX_Unlock_hdl(armcix_mutex_hdl_t set, int mutex, int proc)
{
    const struct hold key = {set, offset_of("ARMCI_Unlock", set, mutex, proc), NULL};

    PARMCI_AllFence();
    pthread_mutex_lock(&lock);

    struct hold *const *const found = (struct hold *const *)tfind(&key, &holds, compare_holds);

    if (!found)
        dwa_die("ARMCI_Unlock: this rank does not hold rank %d's mutex %d", proc, mutex);

    struct hold *const hold = *found;

    tdelete(&key, &holds, compare_holds);
    pthread_mutex_unlock(&lock);
    dwa_check("ARMCI_Unlock", dowel_release(hold->view));
    free(hold);
}

static void end_hold(void *hold)
{
    dwa_check("ARMCI_Finalize", dowel_release(((struct hold *)hold)->view));
    free(hold);
}

/* Dowel frees the memories as it ends, once no view is open. */
void dwa_mutexes_close(void)
{
    tdestroy(holds, end_hold);
    holds = NULL;
    free(world_set);
    world_set = NULL;
}

int PARMCI_Create_mutexes(int count)
{
    if (world_set)
        dwa_die("ARMCI_Create_mutexes: the earlier ones have not been destroyed");
    world_set = ARMCIX_Create_mutexes_hdl(count, &dwa.world);
    return 0;
}
DWA_ALIAS(Create_mutexes);

int PARMCI_Destroy_mutexes(void)
{
    ARMCIX_Destroy_mutexes_hdl(world_set);
    world_set = NULL;
    return 0;
}
DWA_ALIAS(Destroy_mutexes);

void PARMCI_Lock(int mutex, int proc)
{
    ARMCIX_Lock_hdl(world_set, mutex, proc);
}
DWA_ALIAS(Lock);

void PARMCI_Unlock(int mutex, int proc)
{
    ARMCIX_Unlock_hdl(world_set, mutex, proc);
}
DWA_ALIAS(Unlock);
