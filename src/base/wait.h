/* Clocks, spinning and sleeping. */
#ifndef DW_BASE_WAIT_H
#define DW_BASE_WAIT_H

#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DW_US ((uint64_t)1000)
#define DW_MS ((uint64_t)1000000)

/* How long a sleeper goes without asking whether the rank that it waits for is alive. */
#define DW_NAP (250 * DW_MS)

struct dw_spin {
    bool crowded; /* More ranks than CPUs: the one that we wait for may need ours. */
    uint32_t turns;
    uint64_t began;
    uint64_t counted; /* Up to when, for dw_waited(). */
};

static inline void dw_pause(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Empties the store buffer: of two ranks that write, fence and read, one sees the other's write. */
static inline void dw_fence(void)
{
#if defined(__x86_64__)
    /* Compilers use mfence, which is four times slower, or lock the return address and so delay the
     * return. Adding zero below the stack pointer changes nothing. */
    __asm__ volatile("lock addl $0, -64(%%rsp)" : : : "memory", "cc");
#else
    atomic_thread_fence(memory_order_seq_cst);
#endif
}

/* Fetch a cache line in order to write it. */
static inline void dw_prefetch_owned(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* Monotonic nanoseconds. */
uint64_t dw_now(void);

/* The same, a few milliseconds late, and several times cheaper. */
uint64_t dw_now_roughly(void);

/* Let a moment pass. Returns false once it is time to sleep instead. */
bool dw_spin(struct dw_spin *spin);

/* Sleep while *word is expected, for at most ns. May end early. Works between processes. */
void dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);

/* What a program wants done while one of its threads sleeps. */
struct dw_chore {
    void (*run)(void *ctx); /* May be NULL. */
    void *ctx;
};

/* Do the chore, and return how much of ns may pass before it is due again. */
static inline uint64_t dw_chore_do(const struct dw_chore *chore, uint64_t ns)
{
    if (!chore->run)
        return ns;
    chore->run(chore->ctx);
    return ns < DW_MS ? ns : DW_MS;
}

/* Wakes all sleepers, and tells whether there were any. */
bool dw_futex_wake(_Atomic uint32_t *word);

/* May end early. */
void dw_sleep(uint64_t ns);

/* The nanoseconds that the program's threads have spent in dw_spin(), past its first turns, and in
 * dw_futex_wait(). They are counted from the first call of this on. */
uint64_t dw_waited(void);

/* Leave the calling thread out of that. */
void dw_waits_ignore(void);

/* poll() until a dw_now() deadline. Returns 0, -ETIMEDOUT or -errno, and sets no message. */
int dw_poll(struct pollfd *fds, size_t count, uint64_t deadline);

#endif
