/* The report of `dowel check`. Rank 0 prints it as it goes, so a crash leaves its beginning. Other
 * ranks print to standard error only what rank 0 cannot know. */
#ifndef CLI_CHECK_REPORT_H
#define CLI_CHECK_REPORT_H

#include "steps.h"

/* Before dowel_init(): versions, the launcher and settings. */
void report_begin(void);

/* After it: the hosts and the provider. */
void report_job(struct dowel_team *world);

/* outcome may be NULL. */
void report_step(const struct checker *checker, const char *name, const struct outcome *outcome,
                 uint64_t ns);

struct totals {
    int failed;
    int not_run;
    bool shortened; /* Some step left trials out. */
};

void report_end(const struct totals *totals, uint64_t ns);

/* With dowel_last_error(). Returns the exit status. */
int report_call_failed(const char *name);

/* From the watchdog's thread. rank is -1 before it is known. */
void report_stuck(int rank, const char *step, size_t len, int target);

#endif
