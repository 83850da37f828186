/* Makes one call of the library's into libc fail. The linker sends them all here. */
#ifndef TESTS_PROOF_FAULTS_H
#define TESTS_PROOF_FAULTS_H

#include <stddef.h>

/* Fail the nth such call from now, of any thread. */
void fault_arm(long nth);

/* Around calls of the test's own. */
long fault_pause(void);
void fault_resume(long paused);

/* The function that failed, or NULL if there were too few calls. */
const char *fault_disarm(void);

/* By the wrapped calls. */
long mapped_bytes(void);

#endif
