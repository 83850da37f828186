/* What libdowel and libdowel-hooks share. Its layout is fixed by the symbol's name.
 *
 * A hit on watched memory can be stale only if its address was unmapped and handed out again before
 * the watcher heard of it. So the hooks look at each address that is handed out, and advance the
 * epoch if a cached region may be there. A cache that has probed in this epoch need not again. */
#ifndef DW_CACHE_SIGNALS_H
#define DW_CACHE_SIGNALS_H

#include <limits.h>
#include <linux/futex.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/compiler.h"

#define DW_HOOKS_SYMBOL "dowel_hooks_1"

struct dw_signals {
    /* Sequentially consistent, but for a hit's acquire: it advances after the log's sequence or a
     * reset. */
    alignas(DW_LINE) _Atomic uint64_t epoch;
    /* Counts changes that userfaultfd does not report. Each ends every watched region. Sequentially
     * consistent: whoever sees the epoch that follows also sees the reset. */
    _Atomic uint64_t resets;
    /* 1 once the unpinner has work. Whoever changes it from 0 wakes that futex. Sequentially
     * consistent: the unpinner clears it and then looks for work, so it misses none. */
    alignas(DW_LINE) _Atomic uint32_t wakeup;
};

static inline void dw_signals_wake(struct dw_signals *signals)
{
    if (!atomic_exchange(&signals->wakeup, 1))
        syscall(SYS_futex, &signals->wakeup, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* Interest is counted at three sizes of granule, so that a block of any size is two look-ups. */
enum { DW_LEVELS = 3, DW_LEVEL_SLOTS = 1 << 18 };

static inline unsigned dw_level_shift(size_t level)
{
    return 12 + 7 * (unsigned)level;
}

struct dw_hooks {
    struct dw_signals signals;
    /* NULL if the program's calls reach the hooks first; else a function whose calls do not.
     * Set by the hooks' constructor, which keeps this large struct out of their file. */
    const char *(*bypassed)(void);
    /* How many watched regions touch each granule, or another that shares its slot. Release by
     * caches, acquire by hooks: one that finds no interest also finds those regions ended. */
    alignas(DW_LINE) _Atomic uint32_t interest[DW_LEVELS][DW_LEVEL_SLOTS];
};

#endif
