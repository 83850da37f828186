/* Slurm passes a caller's whole environment on, so a step's variables reach later steps and jobs.
 */
#ifndef DW_BOOT_SLURM_H
#define DW_BOOT_SLURM_H

#include <stdbool.h>

/* Whether this process is part of a batch script, which got these variables from whoever called
 * sbatch. The list ends with NULL. */
bool dw_slurm_from_submitter(const char *const *names);

/* Whether the variable is the prefix and then JOB.STEP, for another step than this process's. */
bool dw_slurm_names_other_step(const char *variable, const char *prefix);

/* Whether this process was started from the shell that `srun --pty` gives its first task. */
bool dw_slurm_typed_at_prompt(void);

#endif
