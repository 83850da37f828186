/* A memory cgroup for a test's ranks. */
#ifndef TESTS_CGROUP_H
#define TESTS_CGROUP_H

#include "job.h"

/* Below the test's own cgroup, so that it only tightens the limits. */
bool make_cgroup(size_t limit);

/* A cmocka teardown. */
int remove_cgroup(void **state);

void enter_cgroup(void);

#define NEED_CGROUP(limit)                                                             \
    do {                                                                               \
        if (SANITIZED)                                                                 \
            SKIP_BECAUSE("a sanitizer's shadow memory would count against the limit"); \
        if (!make_cgroup(limit))                                                       \
            SKIP_BECAUSE("this user cannot create a memory cgroup");                   \
    } while (0)

#endif
