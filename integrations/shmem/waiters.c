#include "waiters.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_THREADS = 1024 };

struct listing {
    int count; /* -1 if that is unknown or too many. */
    pid_t ids[MOST_THREADS];
};

static struct listing before_init;
static struct listing library_threads;

static void list_threads(struct listing *listing)
{
    DIR *const tasks = opendir("/proc/self/task");
    int count = tasks ? 0 : -1;

    for (const struct dirent *entry; count >= 0 && (entry = readdir(tasks));) {
        if (count == MOST_THREADS)
            count = -1;
        else if (entry->d_name[0] != '.')
            listing->ids[count++] = (pid_t)strtol(entry->d_name, NULL, 10);
    }
    if (tasks)
        closedir(tasks);
    listing->count = count;
}

void dws_threads_note_before(void)
{
    list_threads(&before_init);
    library_threads.count = 0;
}

/* If the program had no other thread to start them, the new ones are all the libraries'. */
void dws_threads_note_after(void)
{
    if (before_init.count == 1)
        list_threads(&library_threads);
}

bool dws_libraries_have_threads(void)
{
    return library_threads.count > 1;
}

static bool read_line(pid_t id, const char *name, char *text, int size)
{
    snprintf(text, (size_t)size, "/proc/self/task/%d/%s", id, name);

    /* fopen would wait for a thread that flushes all streams, which may take for ever. */
    const int fd = open(text, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;

    const ssize_t got = read(fd, text, (size_t)size - 1);

    close(fd);
    text[got > 0 ? got : 0] = '\0';
    return got > 0;
}

static bool is_library_thread(pid_t id)
{
    /* In full, since a program's threads take its name, which may begin likewise. An endpoint's are
     * not among them: through it, a process outside the job may end a wait. */
    static const char *const names[] = {"dowel-alive\n",   "dowel-exports\n",  "dowel-gpu-sweep\n",
                                        "dowel-net\n",     "dowel-pmix\n",     "dowel-shmem\n",
                                        "dowel-signals\n", "dowel-unpinner\n", "dowel-watcher\n"};
    char name[64];

    for (int i = 0; i < library_threads.count; i++)
        if (library_threads.ids[i] == id && id != before_init.ids[0])
            return true;
    if (id == dws.pid || !read_line(id, "comm", name, sizeof(name)))
        return false;
    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

struct dws_waiter dws_waiter_self(void)
{
    uint64_t word = 0;

    /* The kernel clears it and wakes its sleepers when the thread ends. Not all tell where. */
    prctl(PR_GET_TID_ADDRESS, &word, 0, 0, 0);
    return (struct dws_waiter){.id = (pid_t)syscall(SYS_gettid), .join_word = (uintptr_t)word};
}

/* The futex on which it sleeps with no time limit, or 0. */
static uintptr_t futex_of(pid_t id)
{
    enum { NUMBER, WORD, OPERATION, VALUE, TIMEOUT, FIELDS };
    unsigned long fields[FIELDS];
    char text[192];
    char *next = text;

    if (!read_line(id, "syscall", text, sizeof(text)) || text[0] < '0' || text[0] > '9')
        return 0;
    for (int i = 0; i < FIELDS; i++)
        fields[i] = strtoul(next, &next, 0);

    const int command = (int)fields[OPERATION] & FUTEX_CMD_MASK;
    const bool sleeps = command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET;

    return fields[NUMBER] == SYS_futex && sleeps && !fields[TIMEOUT] ? fields[WORD] : 0;
}

/* A sleep on any other futex may be ended by a library's thread, a signal handler or a process. */
static bool waits_or_joins(pid_t id, const struct dws_waiter *waiters)
{
    for (const struct dws_waiter *waiter = waiters; waiter; waiter = waiter->next)
        if (waiter->id == id)
            return true;

    const uintptr_t word = futex_of(id);

    for (const struct dws_waiter *waiter = waiters; word && waiter; waiter = waiter->next)
        if (waiter->join_word == word)
            return true;
    return false;
}

/* The kernel lists it until the process ends. */
static bool main_thread_has_ended(void)
{
    char text[128];

    /* The link goes with the thread. Reading it takes none of the program's descriptors. */
    snprintf(text, sizeof(text), "/proc/self/task/%d/exe", dws.pid);
    if (readlink(text, &(char){0}, 1) >= 0 || !read_line(dws.pid, "stat", text, sizeof(text)))
        return false;

    const char *const name_end = strrchr(text, ')');

    return name_end && strncmp(name_end, ") Z", 3) == 0;
}

static bool all_threads_wait(const struct dws_waiter *waiters, struct listing *first,
                             struct listing *again)
{
    /* Asked first, so that the listing has every thread that it started. */
    const pid_t ended = main_thread_has_ended() ? dws.pid : 0;

    list_threads(first);
    for (int i = 0; i < first->count; i++) {
        const pid_t id = first->ids[i];

        if (id != ended && !waits_or_joins(id, waiters) && !is_library_thread(id))
            return false;
    }
    /* One may have been started meanwhile, and a listing can miss a thread if another ends. */
    list_threads(again);
    return first->count > 0 && again->count == first->count &&
           memcmp(first->ids, again->ids, (size_t)first->count * sizeof(*first->ids)) == 0;
}

bool dws_only_waiters_left(const struct dws_waiter *waiters)
{
    static struct listing first;
    static struct listing again;
    siginfo_t child;

    return all_threads_wait(waiters, &first, &again) &&
           waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0;
}

bool dws_program_has_ended(void)
{
    static struct listing first;
    static struct listing again;

    return main_thread_has_ended() && all_threads_wait(NULL, &first, &again);
}
