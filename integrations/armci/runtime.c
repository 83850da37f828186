/* Starting, ending and failing. */
#include "runtime.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "directory.h"
#include "threads.h"

struct dwa_runtime dwa;

/* Nothing is ever sent on it, so that a probe always has to make progress. */
static MPI_Comm silence;
static pthread_t starter;
static bool any_thread_may_probe;

static void print(const char *format, va_list args) __attribute__((format(printf, 1, 0)));

static void print(const char *format, va_list args)
{
    char text[768];
    int cancel_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    vsnprintf(text, sizeof(text), format, args);
    fprintf(stderr, "[%d] ARMCI Error: %s\n", armci_msg_me(), text);
    fflush(NULL);
    pthread_setcancelstate(cancel_state, &cancel_state);
}

void dwa_complain(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print(format, args);
    va_end(args);
}

void dwa_die(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print(format, args);
    va_end(args);
    armci_msg_abort(1);
    abort();
}

void ARMCI_Error(const char *message, int code)
{
    dwa_complain("%s (%d)", message, code);
    armci_msg_abort(code);
}

static bool mpi_is_running(void)
{
    int started;
    int ended;

    dwa_check_mpi_library();
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    return started && !ended;
}

/* A launcher sees only the low byte, and takes 0 for success. */
void armci_msg_abort(int code)
{
    const int status = code % 256 ? code : 1;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &(int){0});
    if (mpi_is_running())
        MPI_Abort(MPI_COMM_WORLD, status);
    exit(status);
}

int armci_msg_me(void)
{
    int rank = dwa.rank;

    if (!dwa.depth && mpi_is_running())
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

int armci_msg_nproc(void)
{
    int size = dwa.size;

    if (!dwa.depth && mpi_is_running())
        MPI_Comm_size(MPI_COMM_WORLD, &size);
    return size;
}

void *dwa_calloc(size_t count, size_t size)
{
    void *const memory = calloc(count ? count : 1, size);

    if (!memory)
        dwa_die("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

static void keep_mpi_moving(void *unused)
{
    int found;

    (void)unused;
    if (any_thread_may_probe || pthread_equal(pthread_self(), starter))
        MPI_Iprobe(MPI_ANY_SOURCE, 0, silence, &found, MPI_STATUS_IGNORE);
}

void ARMCIX_Progress(void)
{
    if (dwa.depth)
        keep_mpi_moving(NULL);
}

static int allgather(void *unused, const void *mine, void *all, size_t len)
{
    (void)unused;
    return MPI_Allgather(mine, (int)len, MPI_BYTE, all, (int)len, MPI_BYTE, silence);
}

int PARMCI_Init_thread_comm(int level, MPI_Comm comm)
{
    struct dowel_init_opts opts = {
        .size = sizeof(opts), .allgather = allgather, .idle = keep_mpi_moving};
    struct dowel_team *team;
    MPI_Comm own;
    int provided;

    if (dwa.depth) {
        dwa.depth++;
        return 0;
    }
    if (!mpi_is_running())
        dwa_die("ARMCI_Init: MPI must be initialised first");
    dwa_check_launcher();
    MPI_Query_thread(&provided);
    any_thread_may_probe = provided == MPI_THREAD_MULTIPLE;
    starter = pthread_self();
    MPI_Comm_dup(comm, &own);
    MPI_Comm_dup(comm, &silence);
    MPI_Comm_rank(comm, &opts.rank);
    MPI_Comm_size(comm, &opts.nranks);
    dwa_check("ARMCI_Init", dowel_init(&opts, &team));

    dwa = (struct dwa_runtime){.depth = 1,
                               .rank = opts.rank,
                               .size = opts.nranks,
                               .threaded = level == MPI_THREAD_MULTIPLE || any_thread_may_probe};
    dwa.unordered = dwa.threaded;
    dwa_group_open(&dwa.world, own, team);
    dwa.preferred = dwa.world;
    dwa_directories_open();
    dwa_threads_open();
    return 0;
}
DWA_ALIAS(Init_thread_comm);

int PARMCI_Init_thread(int level)
{
    return PARMCI_Init_thread_comm(level, MPI_COMM_WORLD);
}
DWA_ALIAS(Init_thread);

int PARMCI_Init(void)
{
    return PARMCI_Init_thread(MPI_THREAD_SINGLE);
}
DWA_ALIAS(Init);

int PARMCI_Init_args(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    return PARMCI_Init();
}
DWA_ALIAS(Init_args);

int PARMCI_Init_mpi_comm(MPI_Comm comm)
{
    return comm != MPI_COMM_NULL && PARMCI_Init_thread_comm(MPI_THREAD_SINGLE, comm) == 0;
}
DWA_ALIAS(Init_mpi_comm);

int PARMCI_Initialized(void)
{
    return dwa.depth > 0;
}
DWA_ALIAS(Initialized);

int PARMCI_Finalize(void)
{
    if (dwa.depth != 1) {
        dwa.depth -= dwa.depth > 0;
        return 0;
    }
    dwa_mutexes_close();
    PARMCI_AllFence();
    dwa_check("ARMCI_Finalize", dowel_finalize(dwa_group_of("ARMCI_Finalize", &dwa.world)->team));
    dwa_threads_close();
    dwa_directories_close();
    dwa_groups_close();
    MPI_Comm_free(&dwa.world.comm);
    MPI_Comm_free(&silence);
    dwa = (struct dwa_runtime){0};
    return 0;
}
DWA_ALIAS(Finalize);

/* The kernel takes back all that Dowel has, however the process ends. */
void ARMCI_Cleanup(void)
{
}
