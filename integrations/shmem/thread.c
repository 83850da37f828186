/* Starting a thread by the rules of docs/embedding.md. Dowel has no public call for that. */
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"

enum { STACK_BYTES = 1 << 20, MOST_CPUS = 8192 };

/* Both are set at load, before the program binds its threads. */
static cpu_set_t process_cpus[MOST_CPUS / CPU_SETSIZE];
static size_t (*least_stack)(const pthread_attr_t *);

__attribute__((constructor)) static void look_at_process(void)
{
    /* glibc takes the process's static TLS out of each stack, and only this tells how much. */
    void *const symbol = dlsym(RTLD_DEFAULT, "__pthread_get_minstack");

    if (!symbol)
        dlerror();
    memcpy(&least_stack, &symbol, sizeof(least_stack));
    sched_getaffinity(getpid(), sizeof(process_cpus), process_cpus);
}

static void place(pthread_attr_t *attributes)
{
    const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    const bool real_time = policy == SCHED_FIFO || policy == SCHED_RR;
    cpu_set_t cpus[MOST_CPUS / CPU_SETSIZE];

    if (real_time || policy != sched_getscheduler(getpid())) {
        pthread_attr_setinheritsched(attributes, PTHREAD_EXPLICIT_SCHED);
        pthread_attr_setschedpolicy(attributes, SCHED_OTHER);
        pthread_attr_setschedparam(attributes, &(struct sched_param){0});
    }
    memcpy(cpus, process_cpus, sizeof(cpus));
    /* A real-time thread would starve it on their one CPU. */
    if (real_time && CPU_COUNT_S(sizeof(cpus), cpus) == 1)
        memset(cpus, 0xff, sizeof(cpus));
    if (CPU_COUNT_S(sizeof(cpus), cpus))
        pthread_attr_setaffinity_np(attributes, sizeof(cpus), cpus);
}

static int create(bool places, pthread_t *thread, void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes,
                              STACK_BYTES + (least_stack ? least_stack(&attributes) : 0));
    if (places)
        place(&attributes);

    const int err = pthread_create(thread, &attributes, run, argument);

    pthread_attr_destroy(&attributes);
    return err;
}

int dws_thread_create(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int err = create(true, thread, run, argument);

    /* A seccomp filter, a limit or a changed cpuset may refuse the policy or the CPUs. */
    if (err)
        err = create(false, thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return err;
}
