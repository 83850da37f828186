#include "os/helper.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "util/error.h"

/* Dowel's own frames take a few KiB. The rest is for providers, drivers and callbacks. */
#define STACK_BYTES DW_MIB
#define GUARD_BYTES (64 * DW_KIB)

enum { MOST_CPUS = 8192 };

struct cpus {
    cpu_set_t sets[MOST_CPUS / CPU_SETSIZE];
};

/* Both are set at load. The CPUs are those that a launcher or taskset gave the process, before the
 * program bound its threads; none if they are not known. */
static struct cpus process_cpus;
static size_t (*least_stack)(const pthread_attr_t *);

__attribute__((constructor(101))) static void look_at_process(void)
{
    struct cpus loader;

    if (sched_getaffinity(getpid(), sizeof(process_cpus), process_cpus.sets) == 0 &&
        sched_getaffinity(0, sizeof(loader), loader.sets) == 0)
        CPU_OR_S(sizeof(loader), process_cpus.sets, process_cpus.sets, loader.sets);
    /* glibc takes the process's static TLS out of each stack, and only this tells how much. */
    least_stack =
        __extension__(__typeof__(least_stack)) dlsym(RTLD_DEFAULT, "__pthread_get_minstack");
    if (!least_stack)
        dlerror();
}

static bool is_real_time(int policy)
{
    policy &= ~SCHED_RESET_ON_FORK;
    return policy == SCHED_FIFO || policy == SCHED_RR;
}

/* The main thread's policy, unless that is a real-time one. */
static void choose_policy(pthread_attr_t *attributes)
{
    const int own = sched_getscheduler(0);

    if (own != SCHED_OTHER && (is_real_time(own) || own != sched_getscheduler(getpid()))) {
        pthread_attr_setinheritsched(attributes, PTHREAD_EXPLICIT_SCHED);
        pthread_attr_setschedpolicy(attributes, SCHED_OTHER);
        pthread_attr_setschedparam(attributes, &(struct sched_param){0});
    }
}

/* A real-time thread would starve a helper on its CPU. So the helper starts on another, and if the
 * process has no other, may use any in the cpuset. True if it is to be given all of cpus then. */
static bool choose_cpus(pthread_attr_t *attributes, struct cpus *cpus)
{
    const int count = CPU_COUNT_S(sizeof(process_cpus), process_cpus.sets);
    const bool avoids = count && is_real_time(sched_getscheduler(0));
    const size_t here = (size_t)sched_getcpu();

    *cpus = process_cpus;
    if (avoids && count == 1)
        memset(cpus, 0xff, sizeof(*cpus));

    struct cpus first = *cpus;

    if (avoids)
        CPU_CLR_S(here, sizeof(first), first.sets);
    if (count)
        pthread_attr_setaffinity_np(attributes, sizeof(first), first.sets);
    return avoids;
}

enum { OWN_POLICY = 1, OWN_CPUS = 2 };

/* The new thread cannot make these changes itself: behind a real-time starter, it would not run. */
static int create(unsigned own, void *(*body)(void *), void *arg, pthread_t *thread)
{
    pthread_attr_t attributes;
    int code = pthread_attr_init(&attributes);

    if (code)
        return code;
    pthread_attr_setguardsize(&attributes, GUARD_BYTES);
    pthread_attr_setstacksize(&attributes,
                              STACK_BYTES + (least_stack ? least_stack(&attributes) : 0));
    if (own & OWN_POLICY)
        choose_policy(&attributes);

    struct cpus cpus;
    const bool widens = own & OWN_CPUS && choose_cpus(&attributes, &cpus);

    code = pthread_create(thread, &attributes, body, arg);
    if (!code && widens)
        pthread_setaffinity_np(*thread, sizeof(cpus), cpus.sets);
    pthread_attr_destroy(&attributes);
    return code;
}

int dw_helper_create(const char *name, void *(*body)(void *), void *arg, pthread_t *thread)
{
    unsigned own = OWN_POLICY | OWN_CPUS;
    sigset_t all;
    sigset_t before;
    int code;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    /* A seccomp filter, a limit or a changed cpuset may refuse either. */
    while ((code = create(own, body, arg, thread)) && code != EAGAIN && own)
        own--;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        errno = code;
        return dw_fail_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return 0;
}
