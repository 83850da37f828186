/* libdowel-hooks: stands in front of the allocator and of mmap(), passes every call on, and tells
 * the caches when an address that they may know is handed out again (cache/signals.h). */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cache/signals.h"

#define EXPORT __attribute__((visibility("default")))

enum { GUARD_INSTALL = 102 };

/* clang-format off */
#define EACH_FUNCTION(DO) \
    DO(malloc) DO(calloc) DO(realloc) DO(reallocarray) DO(posix_memalign) DO(aligned_alloc) \
    DO(memalign) DO(valloc) DO(pvalloc) DO(mmap) DO(mmap64) DO(mremap) DO(sbrk) DO(brk) DO(shmat) \
    DO(madvise)
/* clang-format on */

/* Stores are sequentially consistent, and loads relaxed: every thread finds the same functions. */
#define POINTER(name) __typeof__(name) *_Atomic name;

static struct {
    EACH_FUNCTION(POINTER)
} next;

EXPORT extern struct dw_hooks dowel_hooks_1;
struct dw_hooks dowel_hooks_1;

#define NEXT(name) atomic_load_explicit(&next.name, memory_order_relaxed)

/* dlsym() may allocate, and copes when that fails. */
DW_COLD static void resolve(void)
{
    static DW_THREAD_LOCAL volatile bool resolving;

    if (resolving)
        return;
    resolving = true;
#define RESOLVE(name) next.name = __extension__(__typeof__(name) *) dlsym(RTLD_NEXT, #name);
    EACH_FUNCTION(RESOLVE)
    resolving = false;
}

#define HAVE(name) (dw_likely(NEXT(name)) || (resolve(), NEXT(name)))

static bool first_to_define(const char *name)
{
    Dl_info ours;
    Dl_info first;

    return dladdr(&next, &ours) && dladdr(dlsym(RTLD_DEFAULT, name), &first) &&
           first.dli_fbase == ours.dli_fbase;
}

static const char *bypassed(void)
{
#define NAME(name) #name,
    static const char *const names[] = {EACH_FUNCTION(NAME)};

    for (size_t i = 0; i < DW_COUNT(names); i++)
        if (!first_to_define(names[i]))
            return names[i];
    return NULL;
}

__attribute__((constructor)) static void start(void)
{
    resolve();
    dowel_hooks_1.bypassed = bypassed;
}

DW_INLINE bool of_interest(size_t level, uintptr_t granule)
{
    /* Acquire: pairs with dw_cache_declare(). */
    return atomic_load_explicit(&dowel_hooks_1.interest[level][granule % DW_LEVEL_SLOTS],
                                memory_order_acquire);
}

DW_INLINE bool ends_of_interest(size_t level, uintptr_t lo, size_t len)
{
    const unsigned shift = dw_level_shift(level);

    return of_interest(level, lo >> shift) || of_interest(level, (lo + len - 1) >> shift);
}

DW_NOINLINE static bool large_of_interest(uintptr_t lo, size_t len)
{
    for (size_t level = 1; level < DW_LEVELS; level++)
        if (len <= (size_t)1 << dw_level_shift(level))
            return ends_of_interest(level, lo, len);
    return true;
}

/* Harmless on NULL and MAP_FAILED. */
DW_INLINE void *handed_out(void *block, size_t len)
{
    const uintptr_t lo = (uintptr_t)block;

    if (dw_unlikely(dw_likely(len <= (size_t)1 << dw_level_shift(0)) ? ends_of_interest(0, lo, len)
                                                                     : large_of_interest(lo, len)))
        dowel_hooks_1.signals.epoch++;
    return block;
}

/* For the calls that replace pages with no word to userfaultfd. */
static void replaced_silently(void)
{
    struct dw_signals *const signals = &dowel_hooks_1.signals;
    const int saved = errno;

    signals->resets++;
    signals->epoch++;
    dw_signals_wake(signals);
    errno = saved;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

EXPORT void *malloc(size_t len)
{
    return HAVE(malloc) ? handed_out(NEXT(malloc)(len), len) : NULL;
}

EXPORT void *calloc(size_t count, size_t size)
{
    return HAVE(calloc) ? handed_out(NEXT(calloc)(count, size), count * size) : NULL;
}

EXPORT void *realloc(void *old, size_t len)
{
    return HAVE(realloc) ? handed_out(NEXT(realloc)(old, len), len) : NULL;
}

EXPORT void *reallocarray(void *old, size_t count, size_t size)
{
    return HAVE(reallocarray) ? handed_out(NEXT(reallocarray)(old, count, size), count * size)
                              : NULL;
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t len)
{
    const int code = HAVE(posix_memalign) ? NEXT(posix_memalign)(block, alignment, len) : ENOMEM;

    if (!code)
        handed_out(*block, len);
    return code;
}

EXPORT void *aligned_alloc(size_t alignment, size_t len)
{
    return HAVE(aligned_alloc) ? handed_out(NEXT(aligned_alloc)(alignment, len), len) : NULL;
}

EXPORT void *memalign(size_t alignment, size_t len)
{
    return HAVE(memalign) ? handed_out(NEXT(memalign)(alignment, len), len) : NULL;
}

EXPORT void *valloc(size_t len)
{
    return HAVE(valloc) ? handed_out(NEXT(valloc)(len), len) : NULL;
}

EXPORT void *pvalloc(size_t len)
{
    return HAVE(pvalloc) ? handed_out(NEXT(pvalloc)(len), len) : NULL;
}

/* An allocator calls the next three with its own locks held, perhaps before anything is resolved.
 * They then go straight to the kernel, since dlsym() might call that allocator. */

EXPORT void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    return handed_out(NEXT(mmap) ? NEXT(mmap)(addr, len, prot, flags, fd, offset)
                                 : (void *)syscall(SYS_mmap, addr, len, prot, flags, fd, offset),
                      len);
}

EXPORT void *mremap(void *old, size_t old_len, size_t len, int flags, ...)
{
    va_list args;

    va_start(args, flags);

    void *const wanted = flags & ~MREMAP_MAYMOVE ? va_arg(args, void *) : NULL;

    va_end(args);
    return handed_out(NEXT(mremap) ? NEXT(mremap)(old, old_len, len, flags, wanted)
                                   : (void *)syscall(SYS_mremap, old, old_len, len, flags, wanted),
                      len);
}

EXPORT int madvise(void *addr, size_t len, int advice)
{
    const int result = NEXT(madvise) ? NEXT(madvise)(addr, len, advice)
                                     : (int)syscall(SYS_madvise, addr, len, advice);

    /* Even a call that fails may have dropped some pages. */
    if (advice == GUARD_INSTALL)
        replaced_silently();
    return result;
}

EXPORT void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    return mmap(addr, len, prot, flags, fd, offset);
}

/* glibc's own name for sbrk(), which needs no resolving. */
extern void *__sbrk(intptr_t change);

EXPORT void *sbrk(intptr_t change)
{
    void *const old = NEXT(sbrk) ? NEXT(sbrk)(change) : __sbrk(change);

    return change > 0 ? handed_out(old, (size_t)change) : old;
}

EXPORT int brk(void *end)
{
    const int result = HAVE(brk) ? NEXT(brk)(end) : -1;

    dowel_hooks_1.signals.epoch++;
    return result;
}

EXPORT void *shmat(int id, const void *addr, int flags)
{
    void *const attached = HAVE(shmat) ? NEXT(shmat)(id, addr, flags) : MAP_FAILED;

    if (flags & SHM_REMAP)
        replaced_silently();
    dowel_hooks_1.signals.epoch++;
    return attached;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
