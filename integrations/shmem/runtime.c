/* Starting and finishing, and questions about the job. */
#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ordering.h"
#include "stall.h"
#include "waiters.h"

struct dws_runtime dws;

static unsigned starts; /* That no shmem_finalize has matched. */

void *dws_calloc(const char *call, size_t count, size_t size)
{
    void *const memory = calloc(count, size);

    if (!memory)
        dws_die(call, "there is no memory for %zu items of %zu bytes", count, size);
    return memory;
}

static void finish(const char *call)
{
    DWS_NO_CANCEL();
    uint8_t unused = 0;

    dws_leave(call);
    /* Until all are here, one may yet use this PE's memory, or call shmem_global_exit. A barrier
     * would pass for a shmem_barrier_all of theirs. */
    dws_check(call, dowel_allreduce(dws.world, &unused, &unused, 1, DOWEL_UINT8, DOWEL_PRODUCT));
    dws_watcher_stop();
    dws_stall_close();
    dws_locks_close();
    dws_heap_close();
    dws_teams_close();
    dws_segments_close();
    dws.own = NULL;
    dws.npes = 0;
    starts = 0;
    dws_check(call, dowel_finalize(dws.world));
}

/* A PE that fails just goes, and the others find it dead. */
static void finish_at_exit(int status, void *unused)
{
    (void)unused;
    if (dws.npes && status % 256 == 0 && dws.pid == getpid() && !dws_is_ending()) {
        finish("exit without shmem_finalize");
        dws.exited = true;
    }
}

static bool start(const char *call, int thread_level)
{
    static const struct dowel_gmem_opts opts = {.size = sizeof(opts), .name = "control"};
    const bool first = !dws.size;
    size_t heap_size;

    if (starts) {
        starts++;
        return true;
    }
    if (!dws_settings_read(&heap_size))
        return false;
    dws_threads_note_before();
    if (dowel_init(NULL, &dws.world)) {
        fprintf(stderr, "OpenSHMEM: %s: %s\n", call, dowel_last_error());
        return false;
    }
    dws.pe = dowel_team_rank(dws.world);
    dws.size = dws.npes = dowel_team_size(dws.world);
    dws.thread_level = thread_level;
    dws.pid = getpid();
    dws_launcher_note();
    if (dws.pe == 0)
        dws_settings_print();

    dws_check(call, dowel_gmem_create(dws.world, sizeof(*dws.own), &opts, &dws.control));
    dws.own = dowel_gmem_local(dws.control);
    dws_statics_attach(call);
    dws_teams_open(call);
    dws_heap_open(call, heap_size);
    dws_threads_note_after();
    dws_watcher_start(call);
    /* After dowel_init's handler, so that it runs before it. */
    if (first && on_exit(finish_at_exit, NULL))
        dws_die(call, "there is no memory for an exit handler");
    starts = 1;
    return true;
}

DWS_DEFINE(void, shmem_init, void)
{
    DWS_NO_CANCEL();
    if (!start(DWS_CALL, SHMEM_THREAD_SERIALIZED))
        exit(EXIT_FAILURE);
}

DWS_DEFINE(void, start_pes, int npes)
{
    DWS_NO_CANCEL();
    (void)npes;
    if (!starts && !start(DWS_CALL, SHMEM_THREAD_SERIALIZED))
        exit(EXIT_FAILURE);
}

DWS_DEFINE(int, shmem_init_thread, int requested, int *provided)
{
    DWS_NO_CANCEL();
    if (requested < SHMEM_THREAD_SINGLE || requested > SHMEM_THREAD_MULTIPLE) {
        fprintf(stderr, "OpenSHMEM: %s: %d is none of SHMEM_THREAD_*\n", DWS_CALL, requested);
        return -1;
    }
    if (!start(DWS_CALL, requested))
        return -1;
    if (requested > dws.thread_level)
        dws.thread_level = requested;
    if (provided)
        *provided = dws.thread_level;
    return 0;
}

/* An exit handler of the program's may call it once the job is over, or in a forked child. */
DWS_DEFINE(void, shmem_finalize, void)
{
    if (!dws.size)
        dws_require_job(DWS_CALL);
    if (!dws.npes || dws.pid != getpid() || dws_is_ending())
        return;
    if (--starts == 0) {
        finish(DWS_CALL);
        return;
    }
    dws_complete(DWS_CALL);
    dws_check(DWS_CALL, dowel_barrier(dws_enter(&dws_world.group)));
}

/* Programs often print these after shmem_finalize. */
DWS_INLINE int once_started(const char *call, int value)
{
    if (dws_unlikely(!dws.size))
        dws_require_job(call);
    return value;
}

DWS_DEFINE(int, shmem_my_pe, void)
{
    return once_started(DWS_CALL, dws.pe);
}

DWS_DEFINE(int, _my_pe, void)
{
    return once_started(DWS_CALL, dws.pe);
}

DWS_DEFINE(int, shmem_n_pes, void)
{
    return once_started(DWS_CALL, dws.size);
}

DWS_DEFINE(int, _num_pes, void)
{
    return once_started(DWS_CALL, dws.size);
}

DWS_DEFINE(void, shmem_query_thread, int *provided)
{
    *provided = once_started(DWS_CALL, dws.thread_level);
}

DWS_DEFINE(int, shmem_pe_accessible, int pe)
{
    dws_require_job(DWS_CALL);
    return pe >= 0 && pe < dws.npes;
}

DWS_DEFINE(void, shmem_info_get_version, int *major, int *minor)
{
    *major = SHMEM_MAJOR_VERSION;
    *minor = SHMEM_MINOR_VERSION;
}

DWS_DEFINE(void, shmem_info_get_name, char *name)
{
    memcpy(name, SHMEM_VENDOR_STRING, sizeof(SHMEM_VENDOR_STRING));
}

/* It is there for a profiler to replace. */
DWS_DEFINE(void, shmem_pcontrol, int level, ...)
{
    (void)level;
}
