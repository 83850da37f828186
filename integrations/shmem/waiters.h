/* Whether anything in this process, other than its waiting threads, could end a wait. */
#ifndef DWS_WAITERS_H
#define DWS_WAITERS_H

#include "runtime.h"

/* A thread that is in a long wait. */
struct dws_waiter {
    struct dws_waiter *next;
    pid_t id;
    uintptr_t join_word; /* Where a thread that joins it sleeps; or 0. */
    int64_t looked;      /* The activity during which it last had a whole round. */
};

/* Around the part of shmem_init that may start the threads of Dowel and its libraries. */
void dws_threads_note_before(void);
void dws_threads_note_after(void);
bool dws_libraries_have_threads(void);

/* The calling thread. */
struct dws_waiter dws_waiter_self(void);

/* Whether each of the program's threads is in this list or joins one that is, and there is no
 * child, which would share the heap. The caller keeps them in the list, and other callers out. */
bool dws_only_waiters_left(const struct dws_waiter *waiters);

/* Whether the main thread has called pthread_exit, and only the libraries' threads are left. For
 * the watcher alone. */
bool dws_program_has_ended(void);

#endif
