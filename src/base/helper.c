#include "base/helper.h"

#include <signal.h>

#include "base/error.h"

int dw_helper_create(const char *name, void *(*body)(void *), void *arg, pthread_t *thread)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    const int code = pthread_create(thread, NULL, body, arg);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) {
        errno = code;
        return dw_fail_errno("cannot start the thread %s", name);
    }
    pthread_setname_np(*thread, name);
    return 0;
}

int dw_helper_start(const char *name, void *(*body)(void *))
{
    pthread_t thread;
    const int err = dw_helper_create(name, body, NULL, &thread);

    if (!err)
        pthread_detach(thread);
    return err;
}
