/* Acquire, find and release. */
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "cache/fresh.h"
#include "cache/miss.h"
#include "cache/retire.h"
#include "os/fork.h"
#include "util/error.h"

DW_INLINE void count_hit(struct dw_thread_counts *counts, struct dw_cached *entry)
{
    if (dw_unlikely(!atomic_load_explicit(&entry->used, memory_order_relaxed)))
        atomic_store_explicit(&entry->used, true, memory_order_relaxed);
    if (dw_likely(counts))
        atomic_store_explicit(&counts->hits,
                              atomic_load_explicit(&counts->hits, memory_order_relaxed) + 1,
                              memory_order_relaxed);
}

/* change is -1 for a hold that is not in this thread's counts, or 0 after a drop from them. */
DW_NOINLINE static void release_slowly(struct dw_cached *entry, int change)
{
    struct dowel_cache *const cache = entry->cache;

    if (cache->fork_depth != dw_fork_depth)
        return;
    pthread_mutex_lock(&cache->lock);
    if (entry->stage == DW_INDEXED || entry->stage == DW_ORPHANED)
        entry->holds += change;
    dw_cache_unpin_if_idle(cache, entry);
    pthread_mutex_unlock(&cache->lock);
}

/* counts are this thread's in the entry's cache, or NULL. */
DW_INLINE void release_in(struct dw_thread_counts *counts, struct dw_cached *entry)
{
    if (dw_unlikely(!counts || !dw_counts_drop(counts, entry)))
        release_slowly(entry, -1);
    else if (dw_unlikely(!(atomic_load_explicit(&entry->tag, memory_order_relaxed) & DW_KEPT)))
        release_slowly(entry, 0);
}

DW_NOINLINE static void release(struct dw_cached *entry)
{
    release_in(dw_per_thread_own(&entry->cache->thread_counts), entry);
}

void dowel_cache_release(struct dowel_cache *cache, struct dowel_region *region)
{
    if (dw_unlikely(!region))
        return;

    struct dw_cached *const entry = DW_CONTAINER(region, struct dw_cached, region);

    /* The argument is at hand sooner than the entry's own word, which has the last say. */
    struct dw_thread_counts *const counts =
        dw_likely(dw_opaque((uintptr_t)entry->cache - (uintptr_t)cache) == 0)
            ? dw_per_thread_own_if_static(&cache->thread_counts)
            : NULL;

    if (dw_likely(counts))
        release_in(counts, entry);
    else
        release(entry);
}

/* Move the holds that a slot is counting to their entry, so that the slot can count another. */
static void spill(_Atomic uint64_t *slot)
{
    const uint64_t old = *slot;

    dw_slot_entry(old)->holds += dw_slot_holds(old);
    atomic_store_explicit(slot, 0, memory_order_release);
}

static struct dw_cached *hold_with_lock(struct dowel_cache *cache, const struct dw_want *want)
{
    dw_thread_register();
    pthread_mutex_lock(&cache->lock);
    dw_per_thread_join(&cache->thread_counts, sizeof(struct dw_thread_counts));

    struct dw_thread_counts *const counts = dw_per_thread_own(&cache->thread_counts);
    struct dw_cached *const entry = dw_index_find(&cache->index, want, true);

    if (entry && !counts)
        entry->holds++;
    while (entry && counts && !dw_counts_hold(counts, entry))
        spill(dw_slot_of(counts, entry));
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

/* An entry that suited when it was held, or NULL if there is none. */
static struct dw_cached *hold(struct dowel_cache *cache, const struct dw_want *want)
{
    struct dw_thread_counts *const counts = dw_per_thread_own(&cache->thread_counts);
    struct dw_cached *const entry = counts ? dw_index_find(&cache->index, want, false) : NULL;

    if (entry && dw_counts_hold(counts, entry)) {
        if (dw_cached_suits(entry, want))
            return entry;
        release(entry);
    }
    return hold_with_lock(cache, want);
}

static bool still_valid(struct dowel_cache *cache, struct dw_cached *entry)
{
    if (!cache->domain->ops.valid || dw_region_is_valid(&entry->region))
        return true;
    pthread_mutex_lock(&cache->lock);
    dw_cache_retire(cache, entry);
    pthread_mutex_unlock(&cache->lock);
    return false;
}

/* A held entry whose pages are the ones now at that address, or NULL. */
static struct dw_cached *search(struct dowel_cache *cache, const struct dw_want *want, bool *busy)
{
    for (struct dw_cached *entry; (entry = hold(cache, want)); release(entry)) {
        if (!(entry->tag & DOWEL_STABLE) && (*busy || !dw_cache_verify(cache, entry))) {
            *busy = true;
            release(entry);
            break;
        }
        if ((entry->tag & DW_LIVE) && still_valid(cache, entry))
            return entry;
    }
    return NULL;
}

/* A stable request may find its range watched. If the entry has no other pages, the promise covers
 * all of it, and later hits need no probe. Otherwise only a caller that will not pin takes it. */
static struct dw_cached *search_watched(struct dowel_cache *cache, uintptr_t lo, uintptr_t hi,
                                        unsigned flags, bool pins, bool *busy)
{
    const struct dw_want want = dw_want(lo, hi, flags & DW_RIGHTS, DW_WATCHED);
    struct dw_cached *const entry = search(cache, &want, busy);

    if (!entry)
        return NULL;
    if (lo - entry->lo <= cache->index.granule_mask &&
        entry->hi - hi <= cache->index.granule_mask) {
        pthread_mutex_lock(&cache->lock);
        entry->tag |= DOWEL_STABLE;
        pthread_mutex_unlock(&cache->lock);
    } else if (pins) {
        release(entry);
        return NULL;
    }
    return entry;
}

static int check_call(const struct dowel_cache *cache, const void *addr, size_t len, unsigned flags)
{
    const int err = dw_cache_check_range(cache, addr, len);

    if (err)
        return err;
    if (!addr)
        return dw_fail_null("addr");
    if ((uintptr_t)addr + len > DW_ADDRESS_END)
        return dw_fail(-EFAULT, "%zu bytes at %p pass the end of the address space", len, addr);
    if (flags & ~(unsigned)DW_CALL_FLAGS)
        return dw_fail(-EINVAL, "the flags %#x are not all access rights or DOWEL_STABLE", flags);
    return 0;
}

static int look_up(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                   bool pins, bool *busy, struct dowel_region **region)
{
    const uintptr_t lo = (uintptr_t)addr;
    const struct dw_want want = dw_want(lo, lo + len, flags, 0);
    int err = region ? check_call(cache, addr, len, flags) : dw_fail_null("region");

    if (err)
        return err;
    /* The hooks did not see this thread's stack handed out, and it may never get an index. */
    if (cache->hooks && !dw_thread_index)
        cache->signals->epoch++;

    struct dw_cached *entry = search(cache, &want, busy);

    if (!entry && (flags & DOWEL_STABLE) && dw_cache_watches(cache))
        entry = search_watched(cache, want.lo, want.hi, flags, pins, busy);

    struct dw_thread_counts *const counts = dw_per_thread_own(&cache->thread_counts);

    if (!entry || !counts) {
        pthread_mutex_lock(&cache->lock);
        ++*(entry ? &cache->stats.hits : &cache->stats.misses);
        pthread_mutex_unlock(&cache->lock);
    }
    if (entry)
        count_hit(counts, entry);
    else
        err = pins ? dw_cache_pin(cache, want.lo, want.hi, flags, busy, &entry) : -ENOENT;
    if (!err)
        *region = &entry->region;
    return err;
}

/* stray is an entry that the quick path held, and then found unsuitable. */
DW_INLINE int look_up_alone(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                            struct dowel_region **region, struct dw_cached *stray, bool pins)
{
    bool busy = false;

    if (stray)
        release(stray);

    const int err = look_up(cache, addr, len, flags, pins, &busy, region);

    return err == -ENOENT && !pins
               ? err
               : dw_report(pins ? "dowel_cache_acquire" : "dowel_cache_find", err);
}

DW_NOINLINE static int acquire_slowly(struct dowel_cache *cache, const void *addr, size_t len,
                                      unsigned flags, struct dowel_region **region,
                                      struct dw_cached *stray)
{
    return look_up_alone(cache, addr, len, flags, region, stray, true);
}

DW_NOINLINE static int find_slowly(struct dowel_cache *cache, const void *addr, size_t len,
                                   unsigned flags, struct dowel_region **region,
                                   struct dw_cached *stray)
{
    return look_up_alone(cache, addr, len, flags, region, stray, false);
}

typedef int slow_fn(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                    struct dowel_region **region, struct dw_cached *stray);
typedef int indexed_fn(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                       struct dowel_region **region, struct dw_thread_counts *counts);

/* Acquire: pairs with dw_cache_refresh(), so confirm() then finds a stale entry ended. */
DW_INLINE bool needs_probe(const struct dowel_cache *cache, uint64_t tag)
{
    return !(tag & DOWEL_STABLE) &&
           atomic_load_explicit(&cache->signals->epoch, memory_order_acquire) !=
               atomic_load_explicit(&cache->trusted_epoch, memory_order_acquire);
}

/* Relaxed: this thread has read that tag with acquire. */
DW_INLINE bool still_has(const struct dw_cached *entry, uint64_t tag)
{
    return dw_likely(atomic_load_explicit(&entry->tag, memory_order_relaxed) == tag);
}

/* The entry is held. False if it has changed since it suited with that tag. */
DW_INLINE bool confirm(struct dw_thread_counts *counts, struct dw_cached *entry, uint64_t tag,
                       struct dowel_region **region)
{
    if (!still_has(entry, tag))
        return false;
    count_hit(counts, entry);
    *region = &entry->region;
    return true;
}

/* The usual hit: the entry starts with the range, and needs neither a probe nor a callback. */
DW_INLINE int hit_by_index(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                           struct dowel_region **region, struct dw_thread_counts *counts,
                           slow_fn *slowly)
{
    const uintptr_t lo = (uintptr_t)addr;
    uint64_t tag;

    if (dw_unlikely(flags & ~(unsigned)DW_CALL_FLAGS) ||
        dw_unlikely((lo | (len - 1)) >= DW_ADDRESS_END / 2))
        return slowly(cache, addr, len, flags, region, NULL);

    const struct dw_want want = dw_want(lo, lo + len, flags, DW_UNCHECKED);
    struct dw_cached *const entry = dw_index_find_first(&cache->index, &want, &tag);

    if (dw_unlikely(!entry) || dw_unlikely(needs_probe(cache, tag)) ||
        dw_unlikely(!dw_counts_hold(counts, entry)))
        return slowly(cache, addr, len, flags, region, NULL);
    if (dw_unlikely(counts->previous == addr))
        counts->last = (struct dw_memo){addr, len, flags + 1, entry, tag};
    counts->previous = addr;
    return confirm(counts, entry, tag, region) ? 0 : slowly(cache, addr, len, flags, region, entry);
}

DW_NOINLINE static int acquire_by_index(struct dowel_cache *cache, const void *addr, size_t len,
                                        unsigned flags, struct dowel_region **region,
                                        struct dw_thread_counts *counts)
{
    return hit_by_index(cache, addr, len, flags, region, counts, acquire_slowly);
}

DW_NOINLINE static int find_by_index(struct dowel_cache *cache, const void *addr, size_t len,
                                     unsigned flags, struct dowel_region **region,
                                     struct dw_thread_counts *counts)
{
    return hit_by_index(cache, addr, len, flags, region, counts, find_slowly);
}

/* A call that repeats the one in the thread's memo has been checked already. */
DW_INLINE int hit_again(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                        struct dowel_region **region, struct dw_thread_counts *counts, bool pins)
{
    indexed_fn *const by_index = pins ? acquire_by_index : find_by_index;
    slow_fn *const slowly = pins ? acquire_slowly : find_slowly;

    if (counts->last.addr != addr || dw_unlikely(counts->last.len != len) ||
        dw_unlikely(counts->last.flags != (uint64_t)flags + 1) ||
        !still_has(counts->last.entry, counts->last.tag))
        return by_index(cache, addr, len, flags, region, counts);

    struct dw_cached *const entry = counts->last.entry;

    if (dw_unlikely(needs_probe(cache, counts->last.tag)) ||
        dw_unlikely(!dw_counts_hold(counts, entry)))
        return slowly(cache, addr, len, flags, region, NULL);
    if (dw_likely(confirm(counts, entry, counts->last.tag, region)))
        return 0;
    return slowly(cache, addr, len, flags, region, entry);
}

/* For a thread whose counts take a call to find, or that has none. */
DW_NOINLINE static int hit_by_descriptor(struct dowel_cache *cache, const void *addr, size_t len,
                                         unsigned flags, struct dowel_region **region, bool pins)
{
    struct dw_thread_counts *const counts = dw_per_thread_own(&cache->thread_counts);

    if (dw_unlikely(!counts))
        return (pins ? acquire_slowly : find_slowly)(cache, addr, len, flags, region, NULL);
    return hit_again(cache, addr, len, flags, region, counts, pins);
}

DW_INLINE int hit(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                  struct dowel_region **region, bool pins)
{
    if (dw_unlikely(!cache) || dw_unlikely(!region))
        return (pins ? acquire_slowly : find_slowly)(cache, addr, len, flags, region, NULL);

    struct dw_thread_counts *const counts = dw_per_thread_own_if_static(&cache->thread_counts);

    if (dw_unlikely(!counts))
        return hit_by_descriptor(cache, addr, len, flags, region, pins);
    return hit_again(cache, addr, len, flags, region, counts, pins);
}

int dowel_cache_acquire(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                        struct dowel_region **region)
{
    return hit(cache, addr, len, flags, region, true);
}

int dowel_cache_find(struct dowel_cache *cache, const void *addr, size_t len, unsigned flags,
                     struct dowel_region **region)
{
    return hit(cache, addr, len, flags, region, false);
}

static int acquire_all(struct dowel_cache *cache, const struct iovec *buffers, size_t count,
                       unsigned flags, struct dowel_region **regions)
{
    bool busy = false;

    for (size_t i = 0; i < count; i++) {
        const int err = look_up(cache, buffers[i].iov_base, buffers[i].iov_len, flags, true, &busy,
                                &regions[i]);

        if (err) {
            dw_explain("in buffer %zu, %s", i, dowel_last_error());
            while (i)
                dowel_cache_release(cache, regions[--i]);
            return err;
        }
    }
    return 0;
}

int dowel_cache_acquire_batch(struct dowel_cache *cache, const struct iovec *buffers, size_t count,
                              unsigned flags, struct dowel_region **regions)
{
    struct dowel_region *few[128];
    int err = dw_cache_check(cache);

    if (!err && count && (!buffers || !regions))
        err = dw_fail_null(buffers ? "regions" : "buffers");
    if (err || !count)
        return dw_report(__func__, err);

    /* The caller's array changes only on success. */
    struct dowel_region **const got =
        count <= DW_COUNT(few) ? few : calloc(count, sizeof(struct dowel_region *));

    err = got ? acquire_all(cache, buffers, count, flags, got) : dw_fail_alloc("the batch");
    if (!err)
        memcpy(regions, got, count * sizeof(struct dowel_region *));
    if (got != few)
        free(got);
    return dw_report(__func__, err);
}
