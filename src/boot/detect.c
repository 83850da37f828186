#include "boot/detect.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "boot/slurm.h"
#include "os/process.h"
#include "util/error.h"
#include "util/parse.h"

#define USE_SRUN "use srun --mpi=pmix or srun --mpi=pmi2"
#define USE_PALS "set PALS_PMI=pmix for Cray's mpiexec or aprun, or " USE_SRUN
#define RUN_ALONE "To run it as a job of its own, start it with `dowel run`"

/* Bounds a walk through processes that come and go. */
enum { MOST_ANCESTORS = 64 };

/* Variables that show a launch of several tasks. Not SLURM_NTASKS, which a batch script's single
 * process has too. PALS and ALPS give no count of the whole job. libdowel-armci has the same list,
 * and tests/support/several_tasks.txt holds both to it. */
static const struct {
    const char *variable;
    int least;
    const char *remedy;
} several_tasks[] = {
    {"SLURM_STEP_NUM_TASKS", 2, USE_SRUN},
    {"FLUX_JOB_SIZE", 2, "use flux run -o pmi=simple"},
    {"PALS_LOCAL_SIZE", 2, USE_PALS},
    {"PALS_RANKID", 1, USE_PALS},
    {"ALPS_APP_PE", 1, "use the mpirun of Open MPI or MPICH"},
    {"OMPI_COMM_WORLD_SIZE", 2, "use Open MPI 4 or later, and pass its PMIX_ variables on"},
    {"MV2_COMM_WORLD_SIZE", 2, "use MVAPICH's mpiexec"},
    {"JSM_NAMESPACE_SIZE", 2, "pass jsrun's PMIX_ variables on"},
    {"PMI_SIZE", 2, "on a Cray, " USE_PALS},
};

static bool is_current(const char *variable)
{
    if (strcmp(variable, "SLURM_STEP_NUM_TASKS") == 0 && dw_slurm_typed_at_prompt())
        return false;
    return !dw_slurm_from_submitter((const char *const[]){variable, NULL});
}

/* Each copy would otherwise believe itself to be the whole job. */
int dw_launcher_check_alone(void)
{
    int value;

    if (getenv("PMI_PORT") && is_current("PMI_PORT"))
        return dw_fail(-EINVAL, "the launcher set PMI_PORT; have it pass PMI_FD instead, as "
                                "MPICH's mpiexec does without -pmi-port");
    for (size_t i = 0; i < DW_COUNT(several_tasks); i++)
        if (dw_parse_int(getenv(several_tasks[i].variable), several_tasks[i].least, INT32_MAX,
                         &value) &&
            is_current(several_tasks[i].variable))
            return dw_fail(-EINVAL,
                           "%s is %d, so this is one of several tasks, but the launcher set "
                           "neither PMIX_RANK nor PMI_FD; %s. " RUN_ALONE,
                           several_tasks[i].variable, value, several_tasks[i].remedy);
    return 0;
}

/* The process that made the socket of PMI_FD; 0 if it is in another PID namespace; or -1 if that is
 * no launcher's socket. */
static pid_t pmi_server(void)
{
    struct ucred peer;
    socklen_t len = sizeof(peer);
    int fd;

    if (!dw_parse_int(getenv(dw_launcher_pmi.variable), 0, INT32_MAX, &fd) ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len))
        return -1;
    /* Other sockets than Unix ones have no user. */
    return peer.uid == (uid_t)-1 || peer.pid == getpid() ? -1 : peer.pid;
}

/* One launcher ran inside the other, as mpiexec does inside the srun that starts its proxies. The
 * inner one's variables are the first to be missing, going up through the ancestors. */
static const struct dw_launcher *innermost(pid_t server)
{
    pid_t pid = getppid();

    for (int i = 0; pid > 0 && i < MOST_ANCESTORS; i++, pid = dw_process_parent(pid)) {
        const bool pmi = dw_process_shares_variables(pid, dw_launcher_pmi.identity);
        const bool pmix = dw_process_shares_variables(pid, dw_launcher_pmix.identity);

        if (pid == server || (!pmi && !pmix))
            break;
        if (pmi != pmix)
            return pmi ? &dw_launcher_pmix : &dw_launcher_pmi;
    }
    return server < 0 ? &dw_launcher_pmix : &dw_launcher_pmi;
}

/* A script or a debugger between the launcher and the rank has the rank's variables too, and may
 * have had an MPI preloaded. An MPI or PMIx that has started also has a thread or shared memory. */
static bool uses_launcher(pid_t pid)
{
    if (dw_process_maps(pid, " rw-s ", "/memfd:dowel-control"))
        return true;
    return (dw_process_maps(pid, " r-xp ", "/libpmix") ||
            dw_process_maps(pid, " r-xp ", "/libmpi")) &&
           (dw_process_threads(pid) > 1 || dw_process_maps(pid, " rw-s ", ""));
}

/* Another process that has this one's place in the job already, or 0. */
static pid_t find_rank(const struct dw_launcher *launcher, pid_t server)
{
    pid_t pid = getppid();

    for (int i = 0; pid > 0 && i < MOST_ANCESTORS; i++, pid = dw_process_parent(pid)) {
        if (pid == server)
            return 0;
        if (!dw_process_shares_variables(pid, launcher->identity))
            break;
        if (uses_launcher(pid))
            return pid;
    }
    /* A child that was put in the background has lost its ancestors, but not its process group. */
    pid = getpgrp();
    if (pid == getpid() || !dw_process_shares_variables(pid, launcher->identity))
        return 0;
    return uses_launcher(pid) ? pid : 0;
}

static bool pmi_present(void)
{
    return getenv(dw_launcher_pmi.variable) &&
           (pmi_server() >= 0 || (!dw_slurm_from_submitter(dw_launcher_pmi.identity) &&
                                  !dw_slurm_names_other_step("PMI_JOBID", "")));
}

static bool pmix_present(void)
{
    return getenv(dw_launcher_pmix.variable) &&
           !dw_slurm_from_submitter(dw_launcher_pmix.identity) &&
           !dw_slurm_names_other_step("PMIX_NAMESPACE", "slurm.pmix.");
}

bool dw_launcher_present(void)
{
    return pmi_present() || pmix_present();
}

int dw_launcher_choose(const struct dw_launcher **launcher)
{
    const pid_t server = pmi_server();
    const struct dw_launcher *const found = !pmi_present()    ? &dw_launcher_pmix
                                            : !pmix_present() ? &dw_launcher_pmi
                                                              : innermost(server);
    const pid_t rank = find_rank(found, server);

    if (rank)
        return dw_fail(-EPERM,
                       "this process inherited %s from process %d, which is that rank of the "
                       "job. " RUN_ALONE,
                       found->variable, (int)rank);
    *launcher = found;
    return 0;
}
