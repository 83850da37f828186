#include "memory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_serials(const void *first, const void *second)
{
    const int64_t a = ((const struct dwa_allocation *)first)->serial;
    const int64_t b = ((const struct dwa_allocation *)second)->serial;

    return (a > b) - (a < b);
}

static struct dwa_allocation *allocation_named(const struct dwa_group *group, int64_t serial)
{
    const struct dwa_allocation key = {.serial = serial};
    struct dwa_allocation *const *const found = tfind(&key, &group->allocations, compare_serials);

    return found ? *found : NULL;
}

static void enter(struct dwa_allocation *allocation)
{
    struct dwa_group *const group = allocation->group;

    for (int rank = 0; rank < group->size; rank++) {
        const struct dwa_extent extent = {allocation->bases[rank],
                                          dowel_gmem_size(allocation->gmem, rank),
                                          dowel_gmem_offset(allocation->gmem, rank),
                                          {allocation}};

        if (extent.base)
            dwa_directory_add(group->procs[rank], extent);
        else
            allocation->has_empty_part = true;
    }
    allocation->serial = ++group->allocations_ever;
    if (!tsearch(allocation, &group->allocations, compare_serials))
        dwa_die("ARMCI_Malloc: there is no memory for the list of allocations");
    group->users++;
}

static void strike(const struct dwa_allocation *allocation)
{
    struct dwa_group *const group = allocation->group;

    for (int rank = 0; rank < group->size; rank++)
        if (allocation->bases[rank])
            dwa_directory_remove(group->procs[rank], allocation->bases[rank]);
    tdelete(allocation, &group->allocations, compare_serials);
}

int ARMCI_Malloc_group(void **bases, armci_size_t bytes, ARMCI_Group *group)
{
    static const struct dowel_gmem_opts opts = {.size = sizeof(opts),
                                                .flags = DOWEL_GMEM_BORROW_SOURCES};
    struct dwa_group *const shared = dwa_group_of(__func__, group);
    const size_t list = (size_t)group->size * sizeof(*bases);
    struct dowel_gmem *gmem;

    if (bytes < 0)
        dwa_die("ARMCI_Malloc: the size is %ld", bytes);

    const int err = dowel_gmem_create(shared->team, (size_t)bytes, &opts, &gmem);

    memset(bases, 0, list);
    if (err == -ENOMEM || err == -EFBIG) {
        dwa_complain("ARMCI_Malloc of %ld bytes failed: %s", bytes, dowel_last_error());
        return 1;
    }
    dwa_check("ARMCI_Malloc", err);
    /* No rank could name it to ARMCI_Free(). */
    if (!dowel_gmem_offset(gmem, group->size)) {
        dwa_check("ARMCI_Malloc", dowel_gmem_destroy(gmem));
        return 0;
    }

    struct dwa_allocation *const allocation = dwa_calloc(1, sizeof(*allocation) + list);
    void *const own = dowel_gmem_local(gmem);

    dwa_check("ARMCI_Malloc", dowel_allgather(shared->team, &own, bases, sizeof(own)));
    memcpy(allocation->bases, bases, list);
    allocation->gmem = gmem;
    allocation->group = shared;
    enter(allocation);
    return 0;
}

int ARMCI_Free_group(void *base, ARMCI_Group *group)
{
    struct dwa_group *const shared = dwa_group_of(__func__, group);
    struct dwa_allocation *allocation =
        base ? dwa_locate("ARMCI_Free", base, 1, dwa.rank).allocation : NULL;

    if (base && (allocation->group != shared || allocation->bases[group->rank] != (uintptr_t)base))
        dwa_die("ARMCI_Free: %p is not the start of an allocation of this group's", base);

    /* A rank that has nothing learns from the others which one is meant. Without such a rank, Dowel
     * notices if they disagree. */
    int64_t serial = base ? allocation->serial : 0;

    if (!base || allocation->has_empty_part)
        dwa_check("ARMCI_Free",
                  dowel_allreduce(shared->team, &serial, &serial, 1, DOWEL_INT64, DOWEL_MAX));
    if (!serial)
        return 0;
    if (!base)
        allocation = allocation_named(shared, serial);
    if (!allocation || allocation->serial != serial)
        dwa_die("ARMCI_Free: the ranks name different allocations; this one gave %p", base);
    dwa_retire_requests();
    strike(allocation);
    dwa_check("ARMCI_Free", dowel_gmem_destroy(allocation->gmem));
    free(allocation);
    shared->users--;
    return 0;
}

void dwa_allocations_close(struct dwa_group *group)
{
    tdestroy(group->allocations, free);
    group->allocations = NULL;
}

int PARMCI_Malloc(void **bases, armci_size_t bytes)
{
    return ARMCI_Malloc_group(bases, bytes, &dwa.world);
}
DWA_ALIAS(Malloc);

int PARMCI_Free(void *base)
{
    return ARMCI_Free_group(base, &dwa.world);
}
DWA_ALIAS(Free);

/* The device is a hint, and all of ARMCI's memory is the host's. */
int PARMCI_Malloc_group_memdev(void **bases, armci_size_t bytes, ARMCI_Group *group,
                               const char *device)
{
    (void)device;
    return ARMCI_Malloc_group(bases, bytes, group);
}
DWA_ALIAS(Malloc_group_memdev);

int PARMCI_Malloc_memdev(void **bases, armci_size_t bytes, const char *device)
{
    return PARMCI_Malloc_group_memdev(bases, bytes, &dwa.world, device);
}
DWA_ALIAS(Malloc_memdev);

int PARMCI_Free_memdev(void *base)
{
    return PARMCI_Free(base);
}
DWA_ALIAS(Free_memdev);

/* Not from the team's pool, since programs keep such buffers past ARMCI_Finalize(). */
void *PARMCI_Malloc_local(armci_size_t bytes)
{
    void *base = NULL;

    if (bytes < 0 || posix_memalign(&base, 64, bytes ? (size_t)bytes : 1))
        dwa_complain("ARMCI_Malloc_local of %ld bytes failed", bytes);
    return base;
}
DWA_ALIAS(Malloc_local);

int PARMCI_Free_local(void *base)
{
    free(base);
    return 0;
}
DWA_ALIAS(Free_local);

/* No caller may reach another rank's memory by itself, and Dowel knows the machine's limit. */
int ARMCI_Uses_shm(void)
{
    return 0;
}

int ARMCI_Uses_shm_grp(ARMCI_Group *group)
{
    (void)group;
    return 0;
}

void ARMCI_Set_shm_limit(unsigned long bytes)
{
    (void)bytes;
}
