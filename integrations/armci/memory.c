#include "memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct dwa_directory *dwa_directories;

/* Guards the directories and the slots. Readers take it only where threads may call at once. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static struct {
    struct dwa_allocation **all;
    uint32_t count;
    uint32_t first_free; /* No lower one is. */
} slots;

void dwa_memory_open(void)
{
    dwa_directories = dwa_calloc((size_t)dwa.size, sizeof(*dwa_directories));
    for (int proc = 0; proc < dwa.size; proc++) {
        dwa_directories[proc].extents = dwa_calloc(2, sizeof(struct dwa_extent));
        dwa_directories[proc].capacity = 2;
    }
}

void dwa_memory_close(void)
{
    for (int proc = 0; proc < dwa.size; proc++)
        free(dwa_directories[proc].extents);
    for (uint32_t slot = 0; slot < slots.count; slot++)
        free(slots.all[slot]);
    free(dwa_directories);
    free(slots.all);
    memset(&slots, 0, sizeof(slots));
}

/* How many extents start at or below the address. */
static uint32_t count_below(const struct dwa_directory *directory, uintptr_t address)
{
    uint32_t low = 0;

    for (uint32_t high = directory->count; low < high;) {
        const uint32_t middle = low + (high - low) / 2;

        if (directory->extents[middle].base <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct dwa_place dwa_locate_slowly(const char *call, const void *address, uint64_t len, int proc)
{
    struct dwa_extent extent = {0};

    dwa_rank_in(call, &dwa.world, proc);
    if (dwa.threaded)
        pthread_rwlock_rdlock(&lock);

    struct dwa_directory *const directory = &dwa_directories[proc];
    const uint32_t below = count_below(directory, (uintptr_t)address);

    if (below)
        extent = directory->extents[below - 1];
    if (dwa.threaded)
        pthread_rwlock_unlock(&lock);
    else if (below)
        atomic_store_explicit(&directory->recent, below - 1, memory_order_relaxed);

    const uint64_t at = (uintptr_t)address - extent.base;

    if (at >= extent.size)
        dwa_die("%s: the %ju bytes at %p are in no allocation of rank %d's", call, (uintmax_t)len,
                address, proc);
    if (len > extent.size - at)
        dwa_die("%s: the %ju bytes at %p pass the end of rank %d's allocation of %ju bytes at %p",
                call, (uintmax_t)len, address, proc, (uintmax_t)extent.size, (void *)extent.base);
    return (struct dwa_place){extent.allocation, extent.offset + at};
}

int dwa_ask_in(uint32_t slot, dwa_ask_fn *ask, struct dowel_request request)
{
    pthread_rwlock_rdlock(&lock);

    const struct dwa_allocation *const allocation = slot < slots.count ? slots.all[slot] : NULL;
    const int err = allocation ? ask(allocation->gmem, request) : 0;

    pthread_rwlock_unlock(&lock);
    return err;
}

/* The new half is zeroed. */
static void *doubled(void *array, uint32_t *count, size_t size)
{
    void *const larger = dwa_calloc(2 * (size_t)*count + 2, size);

    if (array)
        memcpy(larger, array, *count * size);
    free(array);
    *count = 2 * *count + 2;
    return larger;
}

static void add_extent(struct dwa_directory *directory, struct dwa_extent extent)
{
    const uint32_t index = count_below(directory, extent.base);

    if (directory->count + 1 == directory->capacity)
        directory->extents = doubled(directory->extents, &directory->capacity, sizeof(extent));
    memmove(&directory->extents[index + 1], &directory->extents[index],
            (directory->count++ - index) * sizeof(extent));
    directory->extents[index] = extent;
}

/* Entries past the count stay empty, since `recent` may be one of them. */
static void remove_extent(struct dwa_directory *directory, uintptr_t base)
{
    const uint32_t next = count_below(directory, base);

    memmove(&directory->extents[next - 1], &directory->extents[next],
            (directory->count-- - next + 1) * sizeof(*directory->extents));
}

static void enter(struct dwa_allocation *allocation)
{
    struct dwa_group *const group = allocation->group;

    pthread_rwlock_wrlock(&lock);
    while (slots.first_free < slots.count && slots.all[slots.first_free])
        slots.first_free++;
    if (slots.first_free == slots.count)
        slots.all = doubled(slots.all, &slots.count, sizeof(struct dwa_allocation *));
    allocation->slot = slots.first_free;
    slots.all[allocation->slot] = allocation;
    for (int rank = 0; rank < dowel_team_size(group->team); rank++)
        if (allocation->bases[rank])
            add_extent(&dwa_directories[group->procs[rank]],
                       (struct dwa_extent){allocation->bases[rank],
                                           dowel_gmem_size(allocation->gmem, rank),
                                           dowel_gmem_offset(allocation->gmem, rank), allocation});
    pthread_rwlock_unlock(&lock);
    allocation->serial = ++group->allocations_ever;
    allocation->older = group->newest;
    if (group->newest)
        group->newest->newer = allocation;
    group->newest = allocation;
}

static void strike(const struct dwa_allocation *allocation)
{
    struct dwa_group *const group = allocation->group;

    pthread_rwlock_wrlock(&lock);
    for (int rank = 0; rank < dowel_team_size(group->team); rank++)
        if (allocation->bases[rank])
            remove_extent(&dwa_directories[group->procs[rank]], allocation->bases[rank]);
    slots.all[allocation->slot] = NULL;
    if (allocation->slot < slots.first_free)
        slots.first_free = allocation->slot;
    pthread_rwlock_unlock(&lock);
    *(allocation->newer ? &allocation->newer->older : &group->newest) = allocation->older;
    if (allocation->older)
        allocation->older->newer = allocation->newer;
}

int ARMCI_Malloc_group(void **bases, armci_size_t bytes, ARMCI_Group *group)
{
    struct dwa_group *const shared = dwa_group_of(__func__, group);
    const size_t list = (size_t)group->size * sizeof(*bases);
    struct dowel_gmem *gmem;

    if (bytes < 0)
        dwa_die("ARMCI_Malloc: the size is %ld", bytes);

    const int err = dowel_gmem_create(shared->team, (size_t)bytes, NULL, &gmem);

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
        base ? dwa_locate("ARMCI_Free", base, 1, dwa.rank).allocation : shared->newest;

    if (base && (allocation->group != shared || allocation->bases[group->rank] != (uintptr_t)base))
        dwa_die("ARMCI_Free: %p is not the start of an allocation of this group's", base);

    /* A rank that has nothing learns from the others which one is meant. */
    int64_t serial = base ? allocation->serial : 0;

    dwa_check("ARMCI_Free",
              dowel_allreduce(shared->team, &serial, &serial, 1, DOWEL_INT64, DOWEL_MAX));
    if (!serial)
        return 0;
    while (!base && allocation && allocation->serial != serial)
        allocation = allocation->older;
    if (!allocation || allocation->serial != serial)
        dwa_die("ARMCI_Free: the ranks name different allocations; this one gave %p", base);
    PARMCI_AllFence();
    strike(allocation);
    dwa_check("ARMCI_Free", dowel_gmem_destroy(allocation->gmem));
    free(allocation);
    return 0;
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
