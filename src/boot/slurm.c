#include "boot/slurm.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "os/process.h"
#include "util/parse.h"

/* The process that Slurm started, or 0. */
static pid_t task(void)
{
    int pid;

    return dw_parse_int(getenv("SLURM_TASK_PID"), 1, INT32_MAX, &pid) ? pid : 0;
}

/* No variable marks a batch script, but its parent's title is "slurmstepd: [JOB.batch]". */
bool dw_slurm_from_submitter(const char *const *names)
{
    const pid_t script = task();

    return script && dw_process_has_argument(dw_process_parent(script), ".batch]") &&
           dw_process_shares_variables(script, names);
}

bool dw_slurm_names_other_step(const char *variable, const char *prefix)
{
    const char *const name = getenv(variable);
    const char *const dot = name ? strrchr(name, '.') : NULL;
    int named, own;

    return dot && strncmp(name, prefix, strlen(prefix)) == 0 &&
           dw_parse_int(dot + 1, INT32_MIN, INT32_MAX, &named) &&
           dw_parse_int(getenv("SLURM_STEP_ID"), 0, INT32_MAX, &own) && named != own;
}

/* A shell at a terminal gives each command a process group. Should the other tasks run the program
 * after all, they are refused, and the step fails. */
bool dw_slurm_typed_at_prompt(void)
{
    int rank;

    return getenv("SLURM_PTY_PORT") && dw_parse_int(getenv("SLURM_PROCID"), 0, 0, &rank) &&
           getpgrp() != task();
}
