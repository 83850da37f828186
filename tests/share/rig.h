/* Owners and readers as processes that come and go, in each of the ways to reach a share. A test's
 * body has no endpoint itself: it starts the others, and ends them. */
#ifndef TESTS_SHARE_RIG_H
#define TESTS_SHARE_RIG_H

#include <errno.h>
#include <signal.h>

#include "support/job.h"

#define ALL_RIGHTS (DOWEL_REMOTE_READ | DOWEL_REMOTE_WRITE | DOWEL_REMOTE_ATOMIC)

enum memory { FROM_MALLOC, FROM_POOL, FROM_MEMFD, FROM_FILE, FROM_DEVICE };

struct way {
    const char *name;
    const char *words; /* In dowel_gmem_describe(). */
    enum memory memory;
    bool denied;  /* No process may use the kernel's copies. */
    bool network; /* Under hosts.sh, readers are on the second host. */
    bool direct;  /* A reader writes the owner's bytes itself. */
};

extern const struct way *way;
extern uint64_t seed;

/* Runs the tests in each way that argv names. With none: over the network if over_fabric()
 * holds, and otherwise in every way that host memory has on one machine. */
int run_in_ways(int argc, char **argv, const struct CMUnitTest *tests, size_t count);

/* It ends with its parent, and has its number as its rank. */
pid_t spawn(void (*body)(void), int number);
void expect_success(pid_t pid);
/* It must not have ended by itself. */
void kill_process(pid_t pid);

enum role { OWNER, READER };

/* A process's one endpoint. opts may be NULL. */
extern struct dowel_endpoint *endpoint;
void start_endpoint(enum role role, const struct dowel_endpoint_opts *opts);
void stop_endpoint(void);

/* In shared memory. */
struct mailbox {
    _Atomic int posted; /* How many tickets it has had. */
    char ticket[DOWEL_TICKET_MAX];
};

struct dowel_gmem *share_and_post(void *addr, size_t len, struct mailbox *mailbox);
/* Waits for the mailbox's nth ticket, from 1, and expects the test's way to be in use. */
struct dowel_gmem *open_posted(struct mailbox *mailbox, int nth);

/* The way's kind of memory, off a page's boundary, between checked bytes. */
struct range {
    char *bytes;
    size_t len;
    struct dowel_pool *pool;
    int fd;
};

struct range create_range(size_t len);
void write_range(const struct range *range, const void *contents);
/* Its first len bytes, and the guards. */
void expect_range(const struct range *range, const void *contents, size_t len);
void destroy_range(const struct range *range);

/* Up to most_us, and far longer in the guest. */
void pause_at_random(uint64_t *random, size_t most_us);
int64_t now_ms(void);

#endif
