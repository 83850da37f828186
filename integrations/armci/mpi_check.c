/* Two mistakes in building and starting a program, which would end in a crash or a wrong answer. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

/* The other family's names are listed, since a vendor's build of this one may have any name. */
#ifdef OPEN_MPI
#define BUILT_FOR "Open MPI"
#define OWN_SIZE "OMPI_COMM_WORLD_SIZE"
static const char *const foreign[] = {"MPICH", "MVAPICH", "Intel(R) MPI"};
#else
#define BUILT_FOR "MPICH"
#define OWN_SIZE "PMI_SIZE"
static const char *const foreign[] = {"Open MPI"};
#endif

/* It passes no handle to MPI, since those are what differs. */
static void check_library(void)
{
    /* MPICH's MPI_MAX_LIBRARY_VERSION_STRING is the longer. */
    static char version[8192 + MPI_MAX_LIBRARY_VERSION_STRING];
    int len;

    MPI_Get_library_version(version, &len);
    version[strcspn(version, ",\n")] = '\0';
    for (size_t i = 0; i < sizeof(foreign) / sizeof(foreign[0]); i++) {
        if (!strstr(version, foreign[i]))
            continue;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &(int){0});
        fprintf(stderr,
                "ARMCI Error: libdowel-armci was built for " BUILT_FOR
                ", but the program is linked "
                "with %s; link it with " BUILT_FOR ", or build Dowel with -DMPI_C_COMPILER set to "
                "the program's mpicc\n",
                foreign[i]);
        fflush(NULL);
        /* Exit handlers could call ARMCI again. */
        _Exit(1);
    }
}

void dwa_check_mpi_library(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, check_library);
}

static long number_in(const char *variable)
{
    const char *const text = getenv(variable);

    return text ? strtol(text, NULL, 10) : 0;
}

void dwa_check_launcher(void)
{
    /* The variables by which dowel_init() knows one of several tasks, with the least value that
     * tells. tests/support/several_tasks.txt holds both lists to the same cases. */
    static const struct {
        const char *variable;
        long least;
    } signs[] = {{"OMPI_COMM_WORLD_SIZE", 2}, {"PMI_SIZE", 2},
                 {"SLURM_STEP_NUM_TASKS", 2}, {"PALS_LOCAL_SIZE", 2},
                 {"PALS_RANKID", 1},          {"ALPS_APP_PE", 1},
                 {"FLUX_JOB_SIZE", 2},        {"MV2_COMM_WORLD_SIZE", 2},
                 {"JSM_NAMESPACE_SIZE", 2}};
    int size;

    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* If MPI's own launcher or `dowel run` started one process, the rest is an enclosing job's. */
    if (size > 1 || number_in(OWN_SIZE) == 1 || number_in("PMI_SIZE") == 1)
        return;
    for (size_t i = 0; i < sizeof(signs) / sizeof(signs[0]); i++)
        if (number_in(signs[i].variable) >= signs[i].least)
            dwa_die("ARMCI_Init: %s is %ld, so this is one of several tasks, but " BUILT_FOR
                    " does not see their launcher, and each would run alone; use " BUILT_FOR
                    "'s own mpirun, or srun with a --mpi= that it supports. To run it as a job of "
                    "its own, start it with `dowel run`",
                    signs[i].variable, number_in(signs[i].variable));
}
