/* For tests that are MPI programs. */
#ifndef TESTS_ARMCI_CHECK_H
#define TESTS_ARMCI_CHECK_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 16 };

static int me;
static int nproc;

static inline void check(int holds, const char *text, int line)
{
    if (holds)
        return;
    printf("line %d: rank %d of %d: %s is false\n", line, me, nproc, text);
    fflush(stdout);
    MPI_Abort(MPI_COMM_WORLD, 9);
    exit(9);
}

#define CHECK(condition) check(!!(condition), #condition, __LINE__)

static inline void start_mpi(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &nproc);
    CHECK(nproc <= MOST_RANKS);
}

static inline int pass(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (me == 0)
        printf("passed on %d ranks\n", nproc);
    fflush(stdout);
    return MPI_Finalize();
}

#endif
