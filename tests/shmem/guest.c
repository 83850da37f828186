/* The layer inside a program with habits of its own, which the argument names. */
#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <shmem.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

/* More than the stack of the layer's thread, out of which glibc takes it. */
_Thread_local char large_variable[2 << 20];

static const char *part;
static long lock;
static long sync_words[SHMEM_BARRIER_SYNC_SIZE];
static bool finished;
static pthread_t main_thread;

static _Noreturn void fail(const char *text)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    fprintf(stderr, "not so: %s\n", text);
    _exit(2);
}

static bool is(const char *name)
{
    return strcmp(part, name) == 0;
}

static pid_t find_watcher(void)
{
    DIR *const tasks = opendir("/proc/self/task");
    pid_t id = 0;

    CHECK(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));) {
        char text[300];

        snprintf(text, sizeof(text), "/proc/self/task/%s/comm", entry->d_name);

        FILE *const file = fopen(text, "r");

        if (file && fgets(text, sizeof(text), file) && strcmp(text, "dowel-shmem\n") == 0)
            id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (file)
            fclose(file);
    }
    closedir(tasks);
    CHECK(id);
    return id;
}

/* Without the right to a real-time policy, it takes another that is not the main thread's. */
static void *start_bound(void *unused)
{
    cpu_set_t all;
    cpu_set_t cpus;

    CHECK(sched_getaffinity(0, sizeof(all), &all) == 0);
    CPU_ZERO(&cpus);
    CPU_SET((size_t)sched_getcpu(), &cpus);
    CHECK(sched_setaffinity(0, sizeof(cpus), &cpus) == 0);
    if (pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}))
        CHECK(pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0}) == 0);
    shmem_init();
    CHECK(sched_getscheduler(find_watcher()) == SCHED_OTHER);
    CHECK(sched_getaffinity(find_watcher(), sizeof(cpus), &cpus) == 0);
    CPU_AND(&cpus, &cpus, &all);
    CHECK(CPU_EQUAL(&cpus, &all));
    shmem_finalize();
    return unused;
}

/* Long enough that the other PE's wait counts as a long one. */
static void delay_pe_0(void)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (shmem_my_pe() == 0)
        usleep(300000);
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
}

static void *call_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    CHECK(shmem_init_thread(-1, NULL) != 0);
    shmem_init();
    if (is("cancel_mistake"))
        shmem_clear_lock(&lock);
    if (is("cancel_exit"))
        shmem_global_exit(7);
    shmem_free(shmem_malloc(4 << 20));
    if (shmem_my_pe() == 0)
        shmem_set_lock(&lock);
    shmem_barrier_all();
    delay_pe_0();
    if (shmem_my_pe() == 1)
        shmem_set_lock(&lock);
    shmem_clear_lock(&lock);
    delay_pe_0();
    shmem_barrier(0, 0, 2, sync_words);
    shmem_finalize();
    finished = true;
    pthread_testcancel();
    return unused;
}

static void say_goodbye(void)
{
    sigset_t mask;

    CHECK(pthread_sigmask(SIG_SETMASK, NULL, &mask) == 0 && !sigismember(&mask, SIGTERM));
    CHECK(finished);
    shmem_barrier_all();
    printf("goodbye\n");
}

static void *outlive_main_thread(void *unused)
{
    CHECK(pthread_join(main_thread, NULL) == 0);
    delay_pe_0();
    if (is("leave_waiter") && shmem_my_pe() == 1)
        shmem_long_wait_until(sync_words, SHMEM_CMP_EQ, 1);
    finished = true;
    return unused;
}

static void leave(void)
{
    pthread_t thread;

    main_thread = pthread_self();
    CHECK(is("leave_waiter") || atexit(say_goodbye) == 0);
    CHECK(pthread_create(&thread, NULL, outlive_main_thread, NULL) == 0);
    pthread_exit(NULL);
}

static void *in_thread(void *(*run)(void *))
{
    pthread_t thread;
    void *result;

    CHECK(pthread_create(&thread, NULL, run, NULL) == 0 && pthread_join(thread, &result) == 0);
    return result;
}

int main(int argc, char **argv)
{
    part = argc > 1 ? argv[1] : "";
    if (is("bound")) {
        in_thread(start_bound);
        return 0;
    }
    if (strncmp(part, "cancel", 6) == 0) {
        CHECK(in_thread(call_while_cancelled) == PTHREAD_CANCELED && finished);
        return 0;
    }
    shmem_init();
    if (strncmp(part, "leave", 5) == 0)
        leave();
    return 0;
}
