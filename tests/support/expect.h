/* Checks that end the process when they fail, so that they work in any thread or forked child. */
#ifndef TESTS_EXPECT_H
#define TESTS_EXPECT_H

#include <dowel/dowel.h>

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define SANITIZED 0
#endif

#ifdef __SANITIZE_THREAD__
#define UNDER_TSAN 1
#else
#define UNDER_TSAN 0
#endif

/* Which process of a job this is. */
extern int rank;
extern int nranks;

_Noreturn void rank_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline void expect_equal(int64_t got, int64_t wanted, const char *text, const char *file,
                                int line)
{
    if (got != wanted)
        rank_fail(file, line, "%s is %lld, not %lld", text, (long long)got, (long long)wanted);
}

#define EXPECT(condition) \
    ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, "%s is false", #condition))
#define EXPECT_EQ(got, wanted) \
    expect_equal((int64_t)(got), (int64_t)(wanted), #got, __FILE__, __LINE__)
#define OK(call) EXPECT_EQ(call, 0)
/* The call fails with this code, and its message holds this text. */
#define FAILS(call, code, text) \
    (EXPECT_EQ(call, code), EXPECT(strstr(dowel_last_error(), text) != NULL))

/* Poll for up to 20 s. */
#define EVENTUALLY(condition)                    \
    for (int tries_ = 0; !(condition); tries_++) \
    EXPECT(tries_ < 20000 && #condition && usleep(1000) <= 0)

/* A read that is meant to race with the helper's write, and so is hidden from TSan. */
__attribute__((no_sanitize("thread"))) static inline int64_t poll_word(const void *word)
{
    return *(const volatile int64_t *)word;
}

void expect_filled(const void *bytes, size_t len, int value);

pthread_t start_thread(void *(*body)(void *), void *arg);
void join_thread(pthread_t thread);

/* Run body in a thread that has been cancelled. Expects it to return, and the thread to end at the
 * next cancellation point. */
void run_cancelled(void (*body)(void));

/* Private, anonymous and writable; at addr unless that is NULL. */
char *map_pages(void *addr, size_t len);

/* Leaves 0 or 1 free; or, with NO_SPARE, makes even Dowel's spare one useless. Returns the limit
 * that there was. */
enum { NO_SPARE = -1 };
struct rlimit use_up_descriptors(int left);

/* From now on, this thread's and its children's calls of this number fail with that errno. */
void deny_system_call(int number, int code);
/* From now on, any system call of this thread's but _exit() kills the process. */
void allow_only_exit(void);

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;

    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static inline size_t random_below(uint64_t *state, size_t bound)
{
    return bound ? random_next(state) % bound : 0;
}

/* DOWEL_TEST_SEED, or a fixed one. Prints it. */
uint64_t test_seed(void);

#endif
