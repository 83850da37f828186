/* What every file of the layer shares: the job, failing, and the way that a call is defined. */
#ifndef DWS_RUNTIME_H
#define DWS_RUNTIME_H

#include <dowel/dowel.h>
#include <pshmem.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#define DWS_INLINE static inline __attribute__((always_inline))
#define DWS_NOINLINE __attribute__((noinline))
#define dws_likely(x) __builtin_expect(!!(x), 1)
#define dws_unlikely(x) __builtin_expect(!!(x), 0)
#define DWS_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Begins the definition of pNAME, of which NAME is a weak alias that a profiler may replace. */
#define DWS_DEFINE(R, NAME, ...)                                             \
    extern __typeof__(p##NAME) NAME __attribute__((weak, alias("p" #NAME))); \
    R p##NAME(__VA_ARGS__)

/* In such a function, its name for messages. */
#define DWS_CALL (&__func__[1])

/* Defines a call on a PE, which BODY finds in pe, and its twin that takes a context. */
#define DWS_DEFINE_PAIR(R, N, BODY, ...)                                 \
    DWS_DEFINE(R, shmem##N, __VA_ARGS__, int pe)                         \
    {                                                                    \
        BODY;                                                            \
    }                                                                    \
    DWS_DEFINE(R, shmem_ctx##N, shmem_ctx_t ctx, __VA_ARGS__, int index) \
    {                                                                    \
        const int pe = dws_context_pe(DWS_CALL, ctx, index);             \
        BODY;                                                            \
    }

/* Returns the state to restore. Slow paths call it before they may reach a cancellation point. */
static inline int dws_cancel_disable(void)
{
    int state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

static inline void dws_cancel_restore(const int *state)
{
    int unused;

    pthread_setcancelstate(*state, &unused);
}

/* Disables cancellation until the end of the enclosing block. */
#define DWS_NO_CANCEL() \
    __attribute__((cleanup(dws_cancel_restore), unused)) const int cancel_ = dws_cancel_disable()

enum { DWS_LOCK_SLOTS = 512 };

/* Each PE's part of the layer's own memory. */
struct dws_control {
    int64_t exit_claim;   /* On PE 0: the order of the first PE to call shmem_global_exit. */
    int64_t exit_order;   /* That order, once it has reached this PE. */
    int64_t exit_replies; /* On that PE: how many others are ready to end. */
    int64_t surveyor;     /* On PE 0. It and the next two are stall.c's. */
    int64_t activity;
    _Alignas(64) int64_t collective;
    struct {
        _Alignas(64) int64_t key; /* On one PE: which static lock has this slot. */
        int64_t lock;
    } locks[DWS_LOCK_SLOTS];
};

struct dws_runtime {
    int npes; /* 0 unless the job is running. */
    int pe;
    int size; /* As npes, but it outlasts the job. */
    int thread_level;
    bool debug;
    bool exited; /* The exit handler has finished the job. Older handlers run after it. */
    pid_t pid;   /* Tells a forked child from the PE. */
    struct dowel_team *world;
    struct dowel_gmem *control;
    struct dws_control *own; /* This PE's part of it. */
};

extern struct dws_runtime dws __attribute__((visibility("hidden")));

/* ending.c */
_Noreturn void dws_die(const char *call, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));
_Noreturn void dws_die_of_dowel(const char *call) __attribute__((cold));
_Noreturn void dws_die_of_pe(const char *call, const void *address, int pe) __attribute__((cold));
void dws_require_job(const char *call);
bool dws_is_ending(void);
void dws_watcher_start(const char *call);
void dws_watcher_stop(void);

/* thread.c. No signal reaches the thread. Returns as pthread_create does. */
int dws_thread_create(pthread_t *thread, void *(*run)(void *), void *argument);

/* launcher.c */
void dws_launcher_note(void);
void dws_launcher_leave(void);

/* settings.c. False, with a message, if a variable cannot be read. */
bool dws_settings_read(size_t *heap_size);
void dws_settings_print(void);
void dws_debug(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* heap.c and lock.c */
void dws_heap_open(const char *call, size_t size);
void dws_heap_close(void);
void dws_locks_close(void);

/* context.c */
int dws_context_translate(const char *call, shmem_ctx_t ctx, int index);

/* Zeroed memory of this process's; it ends the job if there is none. */
void *dws_calloc(const char *call, size_t count, size_t size);

DWS_INLINE void dws_check(const char *call, int err)
{
    if (dws_unlikely(err))
        dws_die_of_dowel(call);
}

DWS_INLINE int dws_context_pe(const char *call, shmem_ctx_t ctx, int index)
{
    return ctx == SHMEM_CTX_DEFAULT ? index : dws_context_translate(call, ctx, index);
}

/* On overflow it is SIZE_MAX, which no segment has room for. */
DWS_INLINE size_t dws_bytes(size_t count, size_t width)
{
    size_t bytes;

    return __builtin_mul_overflow(count, width, &bytes) ? SIZE_MAX : bytes;
}

#endif
