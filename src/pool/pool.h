#ifndef DW_POOL_POOL_H
#define DW_POOL_POOL_H

#include <dowel/pool.h>

#include <stdalign.h>

#include "base/per_thread.h"
#include "pool/space.h"

/* Blocks up to this long are rounded to their class, and may be stashed. */
#define DW_STASH_LONGEST DW_MIB
#define DW_STASH_BYTES (4 * DW_MIB)

enum { DW_STASH_CLASSES = 97 };

/* Lies at the start of each stashed block. */
struct dw_stashed {
    struct dw_stashed *next;
    dw_tag *tag;
    uint32_t units;
};

/* Blocks that a thread has freed, and can take again with no lock. It sets `busy` and then reads
 * `frozen`. A thread that wants the blocks back, with the pool's lock, does the opposite. */
struct dw_stash {
    struct dw_thread_state state;
    /* Set relaxed, since the other thread calls membarrier. Cleared with release, and read with
     * sequential consistency: hands over the lists. */
    _Atomic bool busy;
    /* Sequentially consistent stores, acquire by the owner: hands the lists back. */
    _Atomic bool frozen;
    _Atomic uint32_t units; /* Relaxed stores: only a count, changed by whoever has the lists. */
    struct dw_stashed *lists[DW_STASH_CLASSES];
};

struct dowel_pool {
    struct dw_per_thread stashes;
    struct dowel_pool_opts opts;
    uint32_t fork_depth;
    bool borrowed; /* A team's, which the program does not destroy. */

    /* Guards the rest, but for reading the map. Never held in a callback. */
    alignas(DW_LINE) pthread_mutex_t lock;
    struct dw_turn turn;            /* Its taker alone changes the next two lists. */
    struct dw_pin *_Atomic domains; /* Sequentially consistent: publishes new domains. */
    struct dw_link arenas;
    struct dowel_pool_stats stats;
    struct dw_space space;

    alignas(DW_LINE) struct dw_arena_map map;
};

/* These set no operation's name. */
int dw_pool_create(const struct dowel_pool_opts *given, struct dowel_pool **created);
int dw_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block);

/* Even with blocks out. */
void dw_pool_destroy(struct dowel_pool *pool);

/* Whether pool, which may be NULL, belongs to this process. */
int dw_pool_check(const struct dowel_pool *pool);

/* The rest need the lock. */

/* Put the blocks of a stash, or of all, back in the free space. */
void dw_stash_empty(struct dowel_pool *pool, struct dw_stash *stash);
void dw_stashes_empty(struct dowel_pool *pool);

/* Add an arena that can hold len bytes. Needs the turn, and drops the lock meanwhile. */
int dw_pool_grow(struct dowel_pool *pool, size_t len);

/* Give back the empty arenas, and return their bytes. Likewise. */
size_t dw_pool_shrink(struct dowel_pool *pool);

#endif
