#include "base/helper.h"

#include <pthread.h>
#include <signal.h>

#include "base/error.h"

int dw_helper_start(const char *name, void *(*body)(void *))
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    const int code = pthread_create(&thread, NULL, body, NULL);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        errno = code;
        return dw_fail_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return 0;
}
