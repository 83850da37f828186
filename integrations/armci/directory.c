/*
 * A directory is a seqlock: a reader writes nothing, and searches again if the version has changed.
 * Writers store with release and readers load with acquire, so a reader that sees any part of a
 * change also sees the new version.
 */
#include "directory.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* The members are not _Atomic, so that a lone thread reads them with plain loads. */
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)

struct dwa_table {
    struct dwa_table *smaller; /* Kept, since a reader may still be in it. */
    struct dwa_extent extents[];
};

enum { LONGEST_LIST = 127 };

/* A reader may be in one that is no longer in use, so none is freed before the end. */
struct dwa_leaf {
    struct dwa_list list;
    struct dwa_leaf *next_spare;
};

struct dwa_directory *dwa_directories;

static pthread_mutex_t writers = PTHREAD_MUTEX_INITIALIZER;
static struct dwa_leaf *spare_leaves; /* The writers'. */

static void grow(struct dwa_list *list, uint32_t capacity)
{
    struct dwa_table *const table =
        dwa_calloc(1, sizeof(*table) + capacity * sizeof(*table->extents));

    if (list->count)
        memcpy(table->extents, list->extents, list->count * sizeof(*table->extents));
    table->smaller = list->table;
    list->table = table;
    list->capacity = capacity;
    STORE(list->extents, &table->extents[0]);
}

static void free_tables(struct dwa_list *list)
{
    for (struct dwa_table *table; (table = list->table); free(table))
        list->table = table->smaller;
}

static void spare(struct dwa_leaf *leaf)
{
    leaf->next_spare = spare_leaves;
    spare_leaves = leaf;
}

void dwa_directories_open(void)
{
    dwa_directories = dwa_calloc((size_t)dwa.size, sizeof(*dwa_directories));
    for (int proc = 0; proc < dwa.size; proc++) {
        grow(&dwa_directories[proc].lowest, 2);
        dwa_directories[proc].recent = dwa_directories[proc].lowest.extents;
    }
}

void dwa_directories_close(void)
{
    for (int proc = 0; proc < dwa.size; proc++) {
        struct dwa_directory *const directory = &dwa_directories[proc];

        for (uint32_t i = 0; i < directory->index.count; i++)
            spare(directory->index.extents[i].leaf);
        free_tables(&directory->index);
        free_tables(&directory->lowest);
    }
    for (struct dwa_leaf *leaf; (leaf = spare_leaves); free(leaf)) {
        spare_leaves = leaf->next_spare;
        free_tables(&leaf->list);
    }
    free(dwa_directories);
}

/* The last extent that starts at or below the address, or else the first. It has no branch on the
 * data, which programs that alternate between allocations would mispredict. */
DWA_INLINE struct dwa_extent *search(const struct dwa_list *list, uintptr_t address)
{
    /* In this order, since a table is in place before the count that needs it. */
    uint32_t count = LOAD(list->count);
    struct dwa_extent *extent = LOAD(list->extents);

    for (uint32_t half; (half = count / 2); count -= half)
        extent += LOAD(extent[half].base) <= address ? half : 0;
    return extent;
}

DWA_INLINE struct dwa_list *list_for(struct dwa_directory *directory, uintptr_t address)
{
    if (dwa_unlikely(LOAD(directory->index.count))) {
        const struct dwa_extent *const entry = search(&directory->index, address);
        struct dwa_leaf *const leaf = LOAD(entry->leaf);

        if (leaf && LOAD(entry->base) <= address)
            return &leaf->list;
    }
    return &directory->lowest;
}

DWA_INLINE struct dwa_place place_in(struct dwa_extent extent, const char *call,
                                     const void *address, uint64_t len, int proc)
{
    const uint64_t at = (uintptr_t)address - extent.base;

    if (at >= extent.size)
        dwa_die("%s: the %ju bytes at %p are in no allocation of rank %d's", call, (uintmax_t)len,
                address, proc);
    if (len > extent.size - at)
        dwa_die("%s: the %ju bytes at %p pass the end of rank %d's allocation of %ju bytes at %p",
                call, (uintmax_t)len, address, proc, (uintmax_t)extent.size, (void *)extent.base);
    return (struct dwa_place){extent.allocation, extent.offset + at};
}

/* Not inlined, so that a lone thread saves no registers for it. */
__attribute__((noinline)) static struct dwa_place
locate_beside_writers(const char *call, const void *address, uint64_t len, int proc)
{
    if (dwa_unlikely((unsigned)proc >= (unsigned)dwa.size))
        dwa_rank_in(call, &dwa.world, proc);

    struct dwa_directory *const directory = &dwa_directories[proc];

    for (;; sched_yield()) {
        const uint32_t version = LOAD(directory->version);
        const struct dwa_extent *const found =
            search(list_for(directory, (uintptr_t)address), (uintptr_t)address);
        const struct dwa_extent copy = {
            LOAD(found->base), LOAD(found->size), LOAD(found->offset), {LOAD(found->allocation)}};

        if (version % 2 == 0 && version == LOAD(directory->version))
            return place_in(copy, call, address, len, proc);
    }
}

struct dwa_place dwa_locate_slowly(const char *call, const void *address, uint64_t len, int proc)
{
    if ((unsigned)proc >= (unsigned)dwa.size || dwa.threaded)
        return locate_beside_writers(call, address, len, proc);

    struct dwa_directory *const directory = &dwa_directories[proc];

    directory->recent = search(list_for(directory, (uintptr_t)address), (uintptr_t)address);
    return place_in(*directory->recent, call, address, len, proc);
}

static void store_extent(struct dwa_extent *to, struct dwa_extent from)
{
    STORE(to->base, from.base);
    STORE(to->size, from.size);
    STORE(to->offset, from.offset);
    STORE(to->allocation, from.allocation);
}

static struct dwa_directory *begin_change(int proc)
{
    struct dwa_directory *const directory = &dwa_directories[proc];

    pthread_mutex_lock(&writers);
    STORE(directory->version, directory->version + 1);
    return directory;
}

static void end_change(struct dwa_directory *directory)
{
    directory->recent = directory->lowest.extents;
    STORE(directory->version, directory->version + 1);
    pthread_mutex_unlock(&writers);
}

static void insert(struct dwa_list *list, struct dwa_extent extent)
{
    uint32_t index = list->count;

    if (list->count + 1 >= list->capacity)
        grow(list, list->capacity ? 2 * list->capacity : 2);
    for (; index && list->extents[index - 1].base > extent.base; index--)
        store_extent(&list->extents[index], list->extents[index - 1]);
    store_extent(&list->extents[index], extent);
    STORE(list->count, list->count + 1);
}

static void erase(struct dwa_list *list, uintptr_t base)
{
    const struct dwa_extent *const end = list->extents + list->count;

    for (struct dwa_extent *extent = search(list, base); extent < end; extent++)
        store_extent(extent, extent[1]);
    STORE(list->count, list->count - 1);
}

/* Move the upper half of a full list to a leaf of its own. */
static void split(struct dwa_directory *directory, struct dwa_list *list)
{
    struct dwa_leaf *const leaf = spare_leaves ? spare_leaves : dwa_calloc(1, sizeof(*leaf));

    spare_leaves = leaf->next_spare;
    if (!leaf->list.capacity)
        grow(&leaf->list, LONGEST_LIST + 1);
    for (uint32_t i = LONGEST_LIST / 2; i < LONGEST_LIST; i++) {
        insert(&leaf->list, list->extents[i]);
        store_extent(&list->extents[i], (struct dwa_extent){0});
    }
    STORE(list->count, LONGEST_LIST / 2);
    insert(&directory->index, (struct dwa_extent){.base = leaf->list.extents->base, .leaf = leaf});
}

void dwa_directory_add(int proc, struct dwa_extent extent)
{
    struct dwa_directory *const directory = begin_change(proc);
    struct dwa_list *const list = list_for(directory, extent.base);

    insert(list, extent);
    if (list->count == LONGEST_LIST)
        split(directory, list);
    end_change(directory);
}

void dwa_directory_remove(int proc, uintptr_t base)
{
    struct dwa_directory *const directory = begin_change(proc);
    struct dwa_list *const list = list_for(directory, base);

    erase(list, base);
    if (list != &directory->lowest) {
        struct dwa_extent *const entry = search(&directory->index, base);

        if (list->count) {
            STORE(entry->base, list->extents->base);
        } else {
            spare(entry->leaf);
            erase(&directory->index, base);
        }
    }
    end_change(directory);
}
