#include "threads.h"

#include <stdlib.h>
#include <string.h>

struct dwa_thread dwa_threads[DWA_THREADS];
_Atomic size_t dwa_thread_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Lets one thread choose at a time. */
static pthread_key_t key;

/* What it has under way stays, for fences and for other threads' waits. */
static void leave(void *thread)
{
    ((struct dwa_thread *)thread)->users--;
}

void dwa_threads_open(void)
{
    const int err = pthread_key_create(&key, leave);

    if (err)
        dwa_die("ARMCI_Init: cannot create a thread key: %s", strerror(err));
    for (struct dwa_thread *thread = dwa_threads; thread < dwa_threads + DWA_THREADS; thread++) {
        pthread_mutex_init(&thread->lock, NULL);
        pthread_rwlock_init(&thread->asking, NULL);
    }
    dwa_thread_count = 1;
}

/* The counts of requests go on, so that a handle stays complete after the next ARMCI_Init(). */
void dwa_threads_close(void)
{
    pthread_key_delete(key);
    for (struct dwa_thread *thread = dwa_threads; thread < dwa_threads + DWA_THREADS; thread++) {
        pthread_mutex_destroy(&thread->lock);
        pthread_rwlock_destroy(&thread->asking);
        free(thread->unfenced.items);
        free(thread->requests);
        *thread = (struct dwa_thread){.issued = thread->issued, .retired = thread->issued};
    }
    dwa_thread_count = 0;
}

static struct dwa_thread *choose_least_used(void)
{
    size_t best = 0;

    pthread_mutex_lock(&lock);
    for (size_t i = 1; i < DWA_THREADS; i++)
        if (dwa_threads[i].users < dwa_threads[best].users)
            best = i;
    dwa_threads[best].users++;
    if (best >= dwa_thread_count)
        dwa_thread_count = best + 1;
    pthread_mutex_unlock(&lock);
    return &dwa_threads[best];
}

struct dwa_thread *dwa_thread_find(void)
{
    struct dwa_thread *thread = pthread_getspecific(key);

    if (dwa_unlikely(!thread)) {
        thread = choose_least_used();
        if (pthread_setspecific(key, thread))
            dwa_die("out of memory for a thread's state");
    }
    return thread;
}
