/* For forked ranks under hosts.sh: moving them to its hosts, and changing the network there. */
#ifndef TESTS_HOSTS_H
#define TESTS_HOSTS_H

#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>

#include "job.h"

/* Those of hosts.sh are the only networks that these tests may change. */
static inline void require_hosts(void)
{
    if (getenv("HOSTS_DIR"))
        return;
    printf("skipped: it runs under tests/support/hosts.sh\n");
    exit(77);
}

/* Commands for sh, in which `on NUMBER COMMAND...` runs one on a host. */
__attribute__((format(printf, 1, 2))) static inline void shell(const char *format, ...)
{
    char commands[2048] = "set -e; on() { h=host$1; shift; ip netns exec $h \"$@\"; }; ";
    va_list args;

    va_start(args, format);
    vsnprintf(commands + strlen(commands), sizeof(commands) - strlen(commands), format, args);
    va_end(args);
    EXPECT_EQ(system(commands), 0);
}

static inline void enter_host_number(int number)
{
    char path[64];

    snprintf(path, sizeof(path), "/run/netns/host%d", number);

    const int fd = open(path, O_RDONLY | O_CLOEXEC);

    EXPECT(fd >= 0);
    OK(setns(fd, CLONE_NEWNET));
    close(fd);
}

/* To the host with the number of the rank's node. */
static inline void enter_host(void)
{
    enter_host_number(node_of(rank));
}

/* An interface says that it is running a moment after it is set up. */
static inline void await_links(int hosts)
{
    shell("for h in $(seq 0 %d); do for i in $(seq 200); do ip -n host$h link show up type veth | "
          "grep -v 'state UP' | grep -q state || break; sleep 0.02; done; done",
          hosts - 1);
}

#endif
