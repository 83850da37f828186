/* Runs part of a cmocka test as a job: one forked process for each rank. cmocka's assertions cannot
 * leave a child or a thread, so ranks use the EXPECT macros, and the parent asserts how they end.
 */
#ifndef TESTS_JOB_H
#define TESTS_JOB_H

#include <dowel/dowel.h>

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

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

/* In a rank. A body that finalizes by itself sets world to NULL. */
extern struct dowel_team *world;
extern int rank;
extern int nranks;

/* Each rank joins, runs body and finalizes. */
void run_job(int count, void (*body)(void));

/* As run_job(), but body joins, if it wishes to, with job_opts(). */
void run_processes(int count, void (*body)(void));
struct dowel_init_opts job_opts(void);

#define JOB_TEST(name, count)        \
    static void name##_rank(void);   \
    static void name(void **state)   \
    {                                \
        (void)state;                 \
        run_job(count, name##_rank); \
    }                                \
    static void name##_rank(void)

#define PROCESS_TEST(name, count)          \
    static void name##_rank(void);         \
    static void name(void **state)         \
    {                                      \
        (void)state;                       \
        run_processes(count, name##_rank); \
    }                                      \
    static void name##_rank(void)

#define SKIP_BECAUSE(why)                    \
    do {                                     \
        print_message("skipped: %s\n", why); \
        skip();                              \
        return;                              \
    } while (0)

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

/* Flags that ranks and threads share outside Dowel, cleared for each job. */
enum { FLAGS = 16 };
void raise_flag(int flag);
bool flag_raised(int flag);
void await_flag(int flag);

/* Zeroed memory that later jobs share with the caller. */
void *shared_alloc(size_t len);

/* SIGKILL this rank, as the test intends. Safe in a signal handler. */
_Noreturn void die(void);
/* Wait until a rank that called die() is gone. */
void await_death(void);
/* The rank has seen the death within the 2 s that Dowel promises. */
void expect_prompt(void);
/* Expect finalize to report a dead rank. */
void finalize_bereaved(void);

struct dowel_gmem *create(size_t local_size);
uint64_t total_of(const struct dowel_gmem *gmem);
struct dowel_view *obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode);
int64_t read_word(struct dowel_gmem *gmem, uint64_t offset);
void expect_filled(const void *bytes, size_t len, int value);

pthread_t start_thread(void *(*body)(void *), void *arg);
/* Start a thread, and return once it is in line for a lock on gmem. */
pthread_t start_waiter(const struct dowel_gmem *gmem, void *(*body)(void *), void *arg);
void join_thread(pthread_t thread);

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
