/* Runs part of a cmocka test as a job: one forked process for each rank. cmocka's assertions cannot
 * leave a child or a thread, so ranks use the EXPECT macros, and the parent asserts how they end.
 */
#ifndef TESTS_JOB_H
#define TESTS_JOB_H

#include "expect.h"

#include <setjmp.h>

#include <cmocka.h>

/* In a rank. A body that finalizes by itself sets world to NULL. */
extern struct dowel_team *world;

/* Gives the ranks of later jobs the names of several hosts, so that they use libfabric on the
 * loopback interface. A negative number deals them out over that many nodes instead. It starts as
 * DOWEL_TEST_RANKS_PER_NODE. */
extern int ranks_per_node;
int node_of(int some_rank);

/* That is set, or DOWEL_TRANSPORT is fabric, or a launcher starts the jobs. */
bool over_fabric(void);

/* Each rank joins, runs body and finalizes. */
void run_job(int count, void (*body)(void));

/* Even where a launcher would start it (launched.h). For a job in which a rank dies. */
void run_forked_job(int count, void (*body)(void));

/* As run_job(), but body joins, if at all, with job_opts(). */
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

#define ONE_NODE_TEST(name, count)                                                          \
    static void name##_rank(void);                                                          \
    static void name(void **state)                                                          \
    {                                                                                       \
        (void)state;                                                                        \
        if (over_fabric())                                                                  \
            SKIP_BECAUSE("it needs a dead rank's part, which only that rank's node keeps"); \
        run_job(count, name##_rank);                                                        \
    }                                                                                       \
    static void name##_rank(void)

#define FATAL_TEST(name, count)             \
    static void name##_rank(void);          \
    static void name(void **state)          \
    {                                       \
        (void)state;                        \
        run_forked_job(count, name##_rank); \
    }                                       \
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

/* Whether a forked job's teams work as on a crowded node. The machine does not decide that, or a
 * small one would never test the trees. DOWEL_TEST_CROWDED sets it. */
extern bool crowded_teams;

/* A job fails if a nap in it ends with its condition true, and no wake-up follows in this time. */
extern int wakeup_grace_ms;

/* How many of those the job has had. They no longer fail it. */
int take_lost_wakeups(void);

bool in_guest(void);

/* A pass that repeats a suite on another provider, launcher or build runs every case, but with
 * fewer repeats and ranks. This is DOWEL_TEST_THINNING, which is 10 by default under a sanitizer;
 * or 1 if DOWEL_TEST_WHOLE is set. */
extern int thinning;

/* A number of repeats, divided by that. */
int affordable(int repeats);

/* Flags that ranks and threads share outside Dowel, cleared for each job. */
enum { FLAGS = 16 };
void raise_flag(int flag);
bool flag_raised(int flag);
void await_flag(int flag);

/* Add one to such a counter, and wait until it reaches the goal. */
void count_to(int counter, int goal);

/* A barrier that all ranks have left when it returns, so that a death cannot fail it. A job calls
 * it once, or else pid_of(). */
void strict_barrier(void);

pid_t pid_of(int some_rank);

/* Returns once all of its threads have stopped. */
void stop_process(pid_t pid);
/* Expects it to be stopped. Sent to one that is exiting, SIGCONT can cancel the stop for which
 * LeakSanitizer waits, and so hang it. */
void continue_process(pid_t pid);
/* Until this process's other threads sleep. One that has just joined a line may hold a latch. */
void await_sleeping_threads(void);

/* Sets SO_SNDBUF or SO_RCVBUF on all of this process's, so that a transfer fills its connection. */
void shrink_tcp_buffers(int which, int len);

/* Zeroed memory that later jobs share with the caller. */
void *shared_alloc(size_t len);

/* SIGKILL this rank, as the test intends. Safe in a signal handler. */
_Noreturn void die(void);
/* Another rank will send this one SIGKILL. */
void expect_to_be_killed(void);
/* Wait until a rank that called die() is gone. */
void await_death(void);
/* The rank has seen the death within the 2 s that Dowel promises. */
void expect_prompt(void);
/* Expect finalize to report a dead rank. */
void finalize_after_death(void);

/* Has create() attach fresh pages, in place of creating a part. DOWEL_TEST_ATTACHED sets it. */
extern bool attaches;

struct dowel_gmem *create(size_t local_size);
struct dowel_gmem *create_with(size_t local_size, const struct dowel_gmem_opts *opts);
uint64_t total_of(const struct dowel_gmem *gmem);
struct dowel_view *obtain(struct dowel_gmem *gmem, uint64_t offset, size_t len, unsigned mode);
int64_t read_word(struct dowel_gmem *gmem, uint64_t offset);

/* Start a thread, and return once it is in line for a lock on gmem. */
pthread_t start_waiter(const struct dowel_gmem *gmem, void *(*body)(void *), void *arg);

#endif
