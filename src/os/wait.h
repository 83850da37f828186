/* Spinning and sleeping. */
#ifndef DW_OS_WAIT_H
#define DW_OS_WAIT_H

#include <linux/futex.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/cancel.h"
#include "util/clock.h"
#include "util/compiler.h"

/* How long a sleeper goes without asking whether the rank that it waits for is alive. */
#define DW_NAP (250 * DW_MS)

struct dw_spin {
    bool crowded; /* More ranks than CPUs: the one that we wait for may need ours. */
    uint32_t iterations;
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

/* Orders earlier loads and stores before later stores. x86 needs no instruction for that. */
static inline void dw_release_fence(void)
{
#if defined(__x86_64__)
    atomic_signal_fence(memory_order_release);
#else
    atomic_thread_fence(memory_order_release);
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

/* Let a moment pass. Returns false once it is time to sleep instead. */
bool dw_spin(struct dw_spin *spin);

/* Sleep while *word is expected, for at most ns. May end early. Works between processes. Returns
 * whether the time ran out. */
bool dw_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t ns);

/* NULL, unless a test has set it before starting any thread. */
extern void (*dw_wakeup_auditor)(_Atomic uint32_t *word, uint32_t expected);

/* A nap hides a lost wake-up. So a sleeper whose time ran out, and who then finds its condition
 * true, calls this with what it slept on. It must hold no lock that its waker needs. */
static inline void dw_wakeup_overdue(_Atomic uint32_t *word, uint32_t expected)
{
    if (dw_wakeup_auditor)
        dw_wakeup_auditor(word, expected);
}

/* What a program wants done while one of its threads sleeps. */
struct dw_idle_hook {
    void (*run)(void *ctx); /* May be NULL. */
    void *ctx;
};

/* Run the idle hook, and return how much of ns may pass before it is due again. */
static inline uint64_t dw_idle_hook_run(const struct dw_idle_hook *idle_hook, uint64_t ns)
{
    if (!idle_hook->run)
        return ns;

    DW_NO_CANCEL();

    idle_hook->run(idle_hook->ctx);
    return ns < DW_MS ? ns : DW_MS;
}

/* Wakes all sleepers, and tells whether there were any. */
bool dw_futex_wake(_Atomic uint32_t *word);

/* Wakes one. On x86 it keeps every register, so that a fast path which may come here needs no stack
 * frame. */
DW_INLINE bool dw_futex_wake_one(_Atomic uint32_t *word)
{
#if defined(__x86_64__)
    long result;

    __asm__ volatile("lea -128(%%rsp), %%rsp\n\t" /* Past the red zone. */
                     "push %%rdi; push %%rsi; push %%rdx; push %%rcx; push %%r11\n\t"
                     "mov %%rax, %%rdi; mov %2, %%esi; mov $1, %%edx; mov %3, %%eax\n\t"
                     "syscall\n\t"
                     "pop %%r11; pop %%rcx; pop %%rdx; pop %%rsi; pop %%rdi\n\t"
                     "lea 128(%%rsp), %%rsp"
                     : "=a"(result)
                     : "0"(word), "i"(FUTEX_WAKE), "i"(SYS_futex)
                     : "memory", "cc");
    return result > 0;
#else
    return syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0) > 0;
#endif
}

/* The nanoseconds that the program's threads have spent in dw_spin(), past its first iterations,
 * and in dw_futex_wait(). They are counted from the first call of this on. */
uint64_t dw_waited(void);

/* Bracket a wait that counts as a whole, since it polls as well as spins. */
uint64_t dw_wait_begin(void);
void dw_wait_end(uint64_t began);

/* Leave the calling thread out of that. */
void dw_waits_ignore(void);

/* poll() until a dw_now() deadline. Returns 0, -ETIMEDOUT or -errno, and sets no message. */
int dw_poll(struct pollfd *fds, size_t count, uint64_t deadline);

#endif
