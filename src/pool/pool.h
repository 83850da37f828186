#ifndef DW_POOL_POOL_H
#define DW_POOL_POOL_H

#include <dowel/pool.h>

#include <stdalign.h>

#include "cache/keeper.h"
#include "pool/space.h"
#include "util/per_thread.h"

/* Blocks up to this long are rounded to their class, and may stay in a thread cache. */
#define DW_TCACHE_LONGEST DW_MIB
#define DW_TCACHE_BYTES (4 * DW_MIB)
#define DW_POOL_REVIEW_PERIOD (10 * DW_SECOND)

enum { DW_TCACHE_CLASSES = 97 };

/* Lies at the start of each block in a thread cache. */
struct dw_tcache_block {
    struct dw_tcache_block *next;
    dw_tag *tag;
    uint32_t units;
};

/* A thread cache: blocks that a thread has freed, and can take again with no lock. It sets `busy`
 * and then reads `frozen`. A thread that wants the blocks back, with the pool's lock, does the
 * opposite. */
struct dw_tcache {
    struct dw_thread_state state;
    /* Set relaxed, since the other thread calls membarrier. Cleared with release, and read with
     * sequential consistency: hands over the lists. */
    _Atomic bool busy;
    /* Sequentially consistent stores, acquire by the owner: hands the lists back. */
    _Atomic bool frozen;
    _Atomic uint32_t units; /* Relaxed stores: only a count, changed by whoever has the lists. */
    /* Of `units`, and handed over like the lists. It is the grant; or 0 while its thread drains the
     * pool, since a few cached blocks could keep every arena from becoming empty. */
    uint32_t limit;
    struct dw_tcache_block *lists[DW_TCACHE_CLASSES];
    /* Its present one, and the largest lately withdrawn (budget.c). The pool's lock guards them. */
    uint32_t grant;
    uint32_t earlier_grant;
};

struct dw_tcache_budget {
    uint64_t spent; /* The units that grants have grown by since they were last withdrawn. */
    uint64_t review_at;
};

/* How many bytes of empty arenas a pool keeps (retention.c). */
struct dw_retention {
    uint64_t extra;         /* Beyond the usual, since it has had to grow back. */
    uint64_t given_back;    /* Bytes that it has not grown back by... */
    uint64_t largest_given; /* ...and the largest arena among them. */
    uint64_t review_at;     /* When `extra` is next cut to what was in use. */
};

/* How a pool shares the memlock limit with caches and other pools (idle.c). */
struct dw_pool_idle {
    struct dw_keeper keeper;
    bool joined;
    bool unpinning;    /* Arenas are being given back. */
    uint64_t unpins;   /* How often that has finished. */
    uint64_t times;    /* How many of its domains the kernel charges to the limit. */
    size_t limit;      /* The budget for idle pins; 0 if it does not apply. */
    size_t charge;     /* To that budget. */
    uint64_t stale_at; /* When its empty arenas stop counting as lately used; or 0. */
};

struct dowel_pool {
    struct dw_per_thread tcaches;
    struct dowel_pool_opts opts;
    uint32_t fork_depth;
    bool borrowed; /* A team's, which the program does not destroy. */
    struct dw_shareable_file file;

    /* Guards the rest, but for reading the map. Never held in a callback. */
    alignas(DW_LINE) pthread_mutex_t lock;
    struct dw_pin_lock pin_lock;    /* Its holder alone changes the next two lists. */
    struct dw_pin *_Atomic domains; /* Sequentially consistent: publishes new domains. */
    struct dw_link arenas;
    struct dowel_pool_stats stats;
    struct dw_space space;
    struct dw_retention retention;
    struct dw_tcache_budget budget;
    struct dw_pool_idle idle;

    alignas(DW_LINE) struct dw_arena_map map;
};

/* These set no operation's name. */
int dw_pool_create(const struct dowel_pool_opts *given, struct dowel_pool **created);
int dw_pool_alloc(struct dowel_pool *pool, size_t len, size_t alignment, void **block);

/* The same, with a filler for the arena that it may have to add. */
int dw_pool_alloc_filled(struct dowel_pool *pool, size_t len, const struct dw_arena_filler *filler,
                         void **block);

/* Let a new pool unpin for caches and other pools, and them for it. Not for one that is used under
 * a lock, since its calls then run their callbacks. */
int dw_pool_join_others(struct dowel_pool *pool);
void dw_pool_leave_others(struct dowel_pool *pool);

/* Even with blocks out. */
void dw_pool_destroy(struct dowel_pool *pool);

/* Whether pool, which may be NULL, belongs to this process. */
int dw_pool_check(const struct dowel_pool *pool);

/* The rest need the pool's mutex. */

/* Put the blocks of a thread cache, or of all, back in the free space. */
void dw_tcache_empty(struct dowel_pool *pool, struct dw_tcache *tcache);
void dw_tcaches_empty(struct dowel_pool *pool);

/* Visit each thread cache while its thread is kept out. With NULL, this only outlasts the calls
 * that are using one. */
void dw_tcaches_visit(struct dowel_pool *pool,
                      void (*visit)(struct dowel_pool *pool, struct dw_tcache *tcache));

/* Add an arena that can hold len bytes. Needs the pin lock, and drops the mutex meanwhile. */
int dw_pool_grow(struct dowel_pool *pool, size_t len, bool evicts,
                 const struct dw_arena_filler *filler);

/* Give back empty arenas until at most `kept` bytes of them remain, and return their bytes.
 * Likewise. */
size_t dw_pool_shrink(struct dowel_pool *pool, uint64_t kept);

/* budget.c */

/* Let the caller's cache take so many more units, up to DW_TCACHE_BYTES. May empty all caches. */
void dw_tcache_raise_limit(struct dowel_pool *pool, struct dw_tcache *tcache, uint32_t units);

/* Take back what idle threads have cached, if it is time to. */
void dw_tcaches_review(struct dowel_pool *pool);

/* idle.c */

/* The bytes of empty arenas that the whole budget has room for. */
static inline uint64_t dw_pool_idle_share(const struct dowel_pool *pool)
{
    return pool->idle.limit ? pool->idle.limit / pool->idle.times : UINT64_MAX;
}

/* After new pins. Needs the pin lock. */
void dw_pool_count_charged(struct dowel_pool *pool);

/* For a call that pins in that domain. With NULL, for one that any thread may make, as a free. */
bool dw_pool_may_unpin(const struct dowel_pool *pool, const struct dowel_domain *callers);

/* Charge the budget for the arenas that are empty now. */
void dw_pool_recharge(struct dowel_pool *pool);

/* Do that, and unpin what exceeds it outside confined domains. May drop the mutex meanwhile. */
void dw_pool_keep_to_budget(struct dowel_pool *pool);

/* retention.c */

uint64_t dw_pool_retained_limit(const struct dowel_pool *pool);

/* It has grown by an arena of `size`, for a block of len. */
void dw_pool_note_growth(struct dowel_pool *pool, size_t len, size_t size);

/* Give back the empty arenas beyond the limit. May drop the mutex meanwhile. */
void dw_pool_release_surplus(struct dowel_pool *pool);

#endif
