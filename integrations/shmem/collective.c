/* Barriers, and the collectives that move data. A group of NULL is SHMEM_TEAM_INVALID. */
#include <stdlib.h>
#include <string.h>

#include "ordering.h"
#include "stall.h"
#include "strided.h"
#include "tree.h"

static int synchronize(const char *call, struct dws_group *group)
{
    if (!group)
        return -1;
    if (group->team)
        dws_check(call, dowel_barrier(dws_enter(group)));
    else
        dws_tree_barrier(call, group);
    return 0;
}

/* to_root: the root's dest gets the data too. */
DWS_NOINLINE static int broadcast(const char *call, struct dws_group *group, void *dest,
                                  const void *source, size_t len, int root, bool to_root)
{
    if (!group)
        return -1;
    if (root < 0 || root >= group->members.size)
        dws_die(call, "the root is PE %d, but only %d take part", root, group->members.size);
    if (!len)
        return 0;
    dws_locate(call, dest, len, dws.pe);

    /* A root only reads it. */
    void *const buf = group->rank == root ? (void *)(uintptr_t)source : dest;

    if (group->team)
        dws_check(call, dowel_broadcast(dws_enter(group), buf, len, root));
    else
        dws_tree_broadcast(call, group, buf, len, root);
    if (to_root && buf != dest)
        memmove(dest, source, len);
    return 0;
}

static bool overlap(const void *a, size_t a_len, const void *b, size_t b_len)
{
    return (uintptr_t)a < (uintptr_t)b + b_len && (uintptr_t)b < (uintptr_t)a + a_len;
}

/* Dowel takes a source inside dest only if it is at the caller's own place. */
static const void *in_place(void *dest, size_t total, size_t offset, const void *source, size_t len)
{
    return overlap(dest, total, source, len) ? memmove((char *)dest + offset, source, len) : source;
}

static void allgather(const char *call, struct dws_group *group, const void *in, void *out,
                      size_t len)
{
    if (group->team)
        dws_check(call, dowel_allgather(dws_enter(group), in, out, len));
    else
        dws_tree_allgather(call, group, in, out, len, NULL);
}

DWS_NOINLINE static int fcollect(const char *call, struct dws_group *group, void *dest,
                                 const void *source, size_t len)
{
    if (!group || !len)
        return group ? 0 : -1;

    const size_t total = dws_bytes(len, (size_t)group->members.size);

    dws_locate(call, dest, total, dws.pe);
    allgather(call, group, in_place(dest, total, (size_t)group->rank * len, source, len), dest,
              len);
    return 0;
}

DWS_NOINLINE static int collect(const char *call, struct dws_group *group, void *dest,
                                const void *source, size_t len)
{
    if (!group)
        return -1;

    size_t *const lens = dws_calloc(call, (size_t)group->members.size, sizeof(*lens));
    size_t total = 0;
    size_t offset = 0;

    allgather(call, group, &len, lens, sizeof(len));
    for (int rank = 0; rank < group->members.size; rank++) {
        if (rank == group->rank)
            offset = total;
        if (__builtin_add_overflow(total, lens[rank], &total))
            total = SIZE_MAX;
    }
    if (total) {
        dws_locate(call, dest, total, dws.pe);
        source = len ? in_place(dest, total, offset, source, len) : (char *)dest + offset;
        if (group->team)
            dws_check(call, dowel_allgatherv(dws_enter(group), source, dest, lens));
        else
            dws_tree_allgather(call, group, source, dest, 0, lens);
    }
    free(lens);
    return 0;
}

DWS_NOINLINE static int alltoall(const char *call, struct dws_group *group, void *dest,
                                 const void *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems,
                                 size_t width)
{
    if (!group || !nelems)
        return group ? 0 : -1;
    if (dst < 1 || sst < 1)
        dws_die(call, "the strides are %td and %td, but must be 1 or more", dst, sst);

    const size_t count = dws_bytes(nelems, (size_t)group->members.size);

    dws_locate(call, dest, dws_extent(dst, count, width), dws.pe);

    const bool packs = sst > 1 || overlap(dest, count * width, source, count * width);
    void *const in = packs ? dws_calloc(call, count, width) : NULL;
    void *const out = dst > 1 ? dws_calloc(call, count, width) : NULL;

    if (in)
        dws_copy_strided(in, source, 1, sst, count, width);
    if (group->team)
        dws_check(call, dowel_alltoall(dws_enter(group), in ? in : source, out ? out : dest,
                                       nelems * width));
    else
        dws_tree_alltoall(call, group, in ? in : source, out ? out : dest, nelems * width);
    if (out)
        dws_copy_strided(dest, out, dst, 1, count, width);
    free(in);
    free(out);
    return 0;
}

DWS_DEFINE(void, shmem_barrier_all, void)
{
    if (dws_unlikely(dws.exited))
        return;
    dws_complete(DWS_CALL);
    dws_check(DWS_CALL, dowel_barrier(dws_enter(&dws_world.group)));
}

DWS_DEFINE(void, shmem_sync_all, void)
{
    synchronize(DWS_CALL, dws_team_group(DWS_CALL, SHMEM_TEAM_WORLD));
}

DWS_DEFINE(int, shmem_team_sync, shmem_team_t team)
{
    return synchronize(DWS_CALL, dws_team_group(DWS_CALL, team));
}

/* clang-format off */
#define TEAM DWS_CALL, dws_team_group(DWS_CALL, team)
#define ON_TEAMS(T, WIDTH, N, MEM) \
    DWS_DEFINE(int, shmem##N##_broadcast##MEM, shmem_team_t team, T *dest, const T *source, \
               size_t nelems, int root) \
    { return broadcast(TEAM, dest, source, dws_bytes(nelems, WIDTH), root, true); } \
    DWS_DEFINE(int, shmem##N##_collect##MEM, shmem_team_t team, T *dest, const T *source, \
               size_t nelems) \
    { return collect(TEAM, dest, source, dws_bytes(nelems, WIDTH)); } \
    DWS_DEFINE(int, shmem##N##_fcollect##MEM, shmem_team_t team, T *dest, const T *source, \
               size_t nelems) \
    { return fcollect(TEAM, dest, source, dws_bytes(nelems, WIDTH)); } \
    DWS_DEFINE(int, shmem##N##_alltoall##MEM, shmem_team_t team, T *dest, const T *source, \
               size_t nelems) \
    { return alltoall(TEAM, dest, source, 1, 1, nelems, WIDTH); } \
    DWS_DEFINE(int, shmem##N##_alltoalls##MEM, shmem_team_t team, T *dest, const T *source, \
               ptrdiff_t dst, ptrdiff_t sst, size_t nelems) \
    { return alltoall(TEAM, dest, source, dst, sst, nelems, WIDTH); }
#define TYPED(T, N, A) ON_TEAMS(T, sizeof(T), N, )

#define SET_PARAMETERS int start, int log_stride, int size, long *sync __attribute__((unused))
#define SET DWS_CALL, dws_set_group(DWS_CALL, start, log_stride, size, &(struct dws_group){0})
#define ON_SETS(B) \
    DWS_DEFINE(void, shmem_broadcast##B, void *dest, const void *source, size_t nelems, int root, \
               SET_PARAMETERS) \
    { broadcast(SET, dest, source, dws_bytes(nelems, B / 8), root, false); } \
    DWS_DEFINE(void, shmem_collect##B, void *dest, const void *source, size_t nelems, \
               SET_PARAMETERS) \
    { collect(SET, dest, source, dws_bytes(nelems, B / 8)); } \
    DWS_DEFINE(void, shmem_fcollect##B, void *dest, const void *source, size_t nelems, \
               SET_PARAMETERS) \
    { fcollect(SET, dest, source, dws_bytes(nelems, B / 8)); } \
    DWS_DEFINE(void, shmem_alltoall##B, void *dest, const void *source, size_t nelems, \
               SET_PARAMETERS) \
    { alltoall(SET, dest, source, 1, 1, nelems, B / 8); } \
    DWS_DEFINE(void, shmem_alltoalls##B, void *dest, const void *source, ptrdiff_t dst, \
               ptrdiff_t sst, size_t nelems, SET_PARAMETERS) \
    { alltoall(SET, dest, source, dst, sst, nelems, B / 8); }

SHMEMI_RMA(TYPED, _)
ON_TEAMS(void, 1, , mem)
SHMEMI_SET_SIZES(ON_SETS)
DWS_DEFINE(void, shmem_sync, SET_PARAMETERS) { synchronize(SET); }
DWS_DEFINE(void, shmem_barrier, SET_PARAMETERS) { dws_complete(DWS_CALL); synchronize(SET); }
/* clang-format on */
