/* A cache's beginning and end, and what it says of itself. */
#include "cache/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "cache/hmm.h"
#include "cache/idle.h"
#include "cache/mappings.h"
#include "cache/registry.h"
#include "cache/retire.h"
#include "cache/watcher.h"
#include "cache/watching.h"
#include "domain/memlock.h"
#include "os/cancel.h"
#include "os/fork.h"
#include "util/alloc.h"
#include "util/error.h"
#include "util/log.h"
#include "util/opts.h"
#include "util/setting.h"

static const char *const mode_names[] = {"hooked", "probing", "stable-only", "off"};

/* For caches that do not watch. */
static struct dw_signals no_signals;

int dw_cache_check(const struct dowel_cache *cache)
{
    if (!cache)
        return dw_fail_null("cache");
    if (cache->fork_depth != dw_fork_depth)
        return dw_fail(-EPERM,
                       "this cache's pins are the parent's; a forked child creates its own");
    return 0;
}

int dw_cache_check_range(const struct dowel_cache *cache, const void *addr, size_t len)
{
    const int err = dw_cache_check(cache);

    if (err)
        return err;
    if (!len)
        return dw_fail(-EINVAL, "the range at %p has a length of 0", addr);
    if (len > UINTPTR_MAX - (uintptr_t)addr)
        return dw_fail(-ERANGE, "%zu bytes at %p wrap around the address space", len, addr);
    return 0;
}

/* Settle for this mode, if the cache has not already settled for less. */
static void lower_mode(struct dowel_cache *cache, uint64_t mode, const char *why,
                       const char *detail)
{
    if (mode <= cache->mode)
        return;
    cache->mode = (enum dowel_cache_mode)mode;
    snprintf(cache->why, sizeof(cache->why), "%s%s", why, detail);
}

static int read_mode(struct dowel_cache *cache, uint64_t asked)
{
    size_t mode = 0;

    if (asked > DOWEL_CACHE_OFF)
        return dw_fail(-EINVAL, "the mode %" PRIu64 " is not an enum dowel_cache_mode", asked);
    lower_mode(cache, asked, "the options ask for ", mode_names[asked]);
    if (cache->domain->ops.flags & DOWEL_DOMAIN_DEVICE)
        lower_mode(cache, DOWEL_CACHE_STABLE_ONLY, "a device's memory cannot be watched", "");

    const int err = dw_setting_choice("DOWEL_CACHE", mode_names, DW_COUNT(mode_names), &mode);

    lower_mode(cache, mode, "DOWEL_CACHE is ", mode_names[mode]);
    return err;
}

static int spare_gpus(struct dowel_cache *cache)
{
    static const char *const uses[] = {"used", "unused"};
    size_t unused = 0;
    const int err = dw_setting_choice("DOWEL_HMM", uses, DW_COUNT(uses), &unused);

    if (!err && !unused && dw_cache_watches(cache) && dw_hmm_possible())
        lower_mode(cache, DOWEL_CACHE_STABLE_ONLY,
                   "the NVIDIA driver has HMM, and a GPU could not reach watched memory; set "
                   "DOWEL_HMM=unused if no kernel reads ordinary host memory",
                   "");
    return err;
}

static void start_watching(struct dowel_cache *cache)
{
    struct dw_hooks *hooks = NULL;

    if (dw_watching_join(&hooks, &cache->signals)) {
        lower_mode(cache, DOWEL_CACHE_STABLE_ONLY, dowel_last_error(), "");
        return;
    }

    const char *const bypassed = !hooks            ? NULL
                                 : hooks->bypassed ? hooks->bypassed()
                                                   : "malloc, yet";

    if (!hooks)
        lower_mode(cache, DOWEL_CACHE_PROBING, "libdowel-hooks is not loaded", "");
    else if (bypassed)
        lower_mode(cache, DOWEL_CACHE_PROBING, "libdowel-hooks is not the first to define ",
                   bypassed);
    else if (!cache->thread_counts.usable)
        lower_mode(cache, DOWEL_CACHE_PROBING, "membarrier or MADV_WIPEONFORK is unavailable", "");
    else /* A new thread's stack is memory that the hooks did not see handed out. */
        dw_threads_count_in(&cache->signals->epoch);
    cache->hooks = cache->mode == DOWEL_CACHE_HOOKED ? hooks : NULL;
    cache->events_seen = dw_watcher_count();
    cache->resets_seen = cache->signals->resets;
}

/* For a cache that is set up, and not in the registry. */
static void leave_shared(const struct dowel_cache *cache)
{
    if (dw_cache_watches(cache))
        dw_watching_leave();
    if (!(cache->domain->ops.flags & DOWEL_DOMAIN_DEVICE))
        dw_mappings_close();
}

static void free_cache(struct dowel_cache *cache)
{
    dw_store_free(&cache->store);
    dw_per_thread_destroy(&cache->thread_counts);
    free(cache);
}

static int set_up(struct dowel_cache *cache, const struct dowel_cache_opts *opts)
{
    const struct dowel_domain_ops *const ops = &cache->domain->ops;
    const bool device = ops->flags & DOWEL_DOMAIN_DEVICE;
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    /* A device domain answers for all that it pins. */
    const size_t granule = device ? ops->alignment : dw_min(ops->alignment, page);
    const size_t memlock = opts->max_bytes || device ? SIZE_MAX : dw_memlock_limit();

    cache->page = page;
    cache->idle_limit = memlock == SIZE_MAX ? SIZE_MAX : memlock / 2;
    cache->signals = &no_signals;
    cache->trusted_epoch = UINT64_MAX;
    cache->fork_depth = dw_fork_depth;
    cache->stats.max_bytes = opts->max_bytes ? opts->max_bytes : memlock;
    cache->stats.max_regions = dw_min(opts->max_regions ? opts->max_regions : INT32_MAX,
                                      dw_min(ops->max_regions, INT32_MAX));
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->unpinned, NULL);
    dw_list_init(&cache->deferred);
    dw_list_init(&cache->unpinning);
    dw_list_init(&cache->unused);

    int err = read_mode(cache, opts->mode);

    if (!err)
        err = spare_gpus(cache);
    if (!err)
        err = dw_idle_init();
    if (!err)
        err = dw_index_init(&cache->index, &cache->store, granule);
    if (!err)
        err = dw_per_thread_init(&cache->thread_counts);
    if (!err && !device)
        err = dw_mappings_open();
    return err;
}

static int create(struct dowel_domain *domain, const struct dowel_cache_opts *given,
                  struct dowel_cache **created)
{
    struct dowel_cache_opts opts;
    int err = domain && created ? dw_opts_copy(&opts, sizeof(opts), given)
                                : dw_fail_null(domain ? "cache" : "domain");

    if (err)
        return err;

    struct dowel_cache *const cache = dw_alloc_lines(sizeof(*cache));

    if (!cache)
        return dw_fail_alloc("a cache");
    cache->domain = domain;
    err = set_up(cache, &opts);
    if (!err && dw_cache_watches(cache))
        start_watching(cache);
    if (!err) {
        err = dw_registry_add(cache);
        if (err)
            leave_shared(cache);
    }
    if (err) {
        free_cache(cache);
        return err;
    }
    domain->users++;
    dw_log(DOWEL_LOG_INFO, "a cache on \"%s\" is %s%s%s", domain->name, mode_names[cache->mode],
           *cache->why ? ": " : "", cache->why);
    *created = cache;
    return 0;
}

int dowel_cache_create(struct dowel_domain *domain, const struct dowel_cache_opts *opts,
                       struct dowel_cache **cache)
{
    DW_NO_CANCEL();
    return dw_report(__func__, create(domain, opts, cache));
}

static int unpin_everything(struct dowel_cache *cache)
{
    size_t busy = 0;

    pthread_mutex_lock(&cache->lock);
    for (const struct dw_slab *slab = cache->slabs; slab; slab = slab->older)
        for (size_t i = 0; i < DW_SLAB_ENTRIES; i++)
            busy += dw_holds_on(&cache->thread_counts, &slab->entries[i]) > 0;
    if (!busy)
        dw_cache_forget(cache, 0, UINTPTR_MAX);
    pthread_mutex_unlock(&cache->lock);
    return busy ? dw_fail(-EBUSY, "regions are still in use (%zu); release them first", busy) : 0;
}

int dowel_cache_destroy(struct dowel_cache *cache)
{
    DW_NO_CANCEL();
    if (!cache)
        return dw_report(__func__, dw_fail_null("cache"));

    struct dowel_domain *const domain = cache->domain;
    const bool inherited = cache->fork_depth != dw_fork_depth;

    if (!inherited) {
        const int err = unpin_everything(cache);

        if (err)
            return dw_report(__func__, err);
        dw_registry_remove(cache);
        leave_shared(cache);
    }
    /* If another thread was changing it at the fork, its pointers may be wrong: leave the memory.
     */
    if (pthread_mutex_trylock(&cache->lock) == 0) {
        pthread_mutex_unlock(&cache->lock);
        free_cache(cache);
    }
    domain->users--;
    return 0;
}

int dowel_cache_query(struct dowel_cache *cache, struct dowel_cache_stats *stats)
{
    const int err = dw_cache_check(cache);

    if (err)
        return dw_report(__func__, err);
    pthread_mutex_lock(&cache->lock);

    struct dowel_cache_stats ours = cache->stats;

    ours.hits += dw_counts_hits(&cache->thread_counts);
    pthread_mutex_unlock(&cache->lock);
    return dw_report(__func__, dw_opts_fill(stats, &ours, sizeof(ours)));
}

int dowel_cache_get_mode(const struct dowel_cache *cache, const char **why)
{
    if (!cache)
        return dw_report(__func__, dw_fail_null("cache"));
    if (why)
        *why = cache->why;
    return (int)cache->mode;
}
