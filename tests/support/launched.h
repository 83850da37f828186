/* Has a launcher start a test's jobs, if DOWEL_TEST_LAUNCH gives a command that takes a count and a
 * program. Each rank is this program again, which passes over the earlier jobs to reach its own. */
#ifndef TESTS_LAUNCHED_H
#define TESTS_LAUNCHED_H

#include <stdbool.h>
#include <stddef.h>

/* Each rank loads libfabric anew, so larger jobs are forked. */
enum { LAUNCHED_MOST = 6 };

bool launched_jobs(void);
bool launched_as_rank(void);

/* A file of zeros that the ranks' same call also gets; or -1 if there is no launcher. */
int launched_share(size_t len);

/* Run the next job, and assert that it succeeds. In a rank, tell instead whether it is its own. */
bool launched_job(int count);

#endif
