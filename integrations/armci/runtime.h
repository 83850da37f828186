/* What the files of the ARMCI layer share. Its internal names begin with dwa_. */
#ifndef DOWEL_ARMCI_RUNTIME_H
#define DOWEL_ARMCI_RUNTIME_H

#include <dowel/dowel.h>

#include <stdatomic.h>
#include <stdbool.h>

#include "armcix.h"

#define DWA_INLINE static inline __attribute__((always_inline))
#define DWA_HIDDEN __attribute__((visibility("hidden")))
#define dwa_unlikely(x) __builtin_expect(!!(x), 0)

/* Defines the name that a profiler may replace. */
#define DWA_ALIAS(name) \
    extern __typeof__(PARMCI_##name) ARMCI_##name __attribute__((weak, alias("PARMCI_" #name)))

struct dwa_allocation;

/* What all copies of an ARMCI_Group share. Their grp_to_abs leads here. */
struct dwa_group {
    struct dowel_team *team;
    void *allocations; /* A tsearch() tree, by serial. */
    int64_t allocations_ever;
    int size;
    int64_t id;           /* The same on all its ranks, and no other group's. */
    bool freed;           /* By this rank. */
    _Atomic size_t users; /* Its allocations and sets of mutexes. */
    struct dwa_group *next;
    int procs[]; /* grp_to_abs, and then abs_to_grp. */
};

struct dwa_runtime {
    int depth; /* Of nested calls of ARMCI_Init(). */
    int rank;
    int size;
    bool threaded;  /* Several threads may call at once. */
    bool unordered; /* A put could overtake an operation since the last fence. Always, if threaded.
                     */
    ARMCI_Group world;
    ARMCI_Group preferred;
};

extern struct dwa_runtime dwa DWA_HIDDEN;

/* Print a sentence, with this rank. */
__attribute__((cold, format(printf, 1, 2))) void dwa_complain(const char *format, ...);

/* The same, and abort the job. */
__attribute__((cold, noreturn, format(printf, 1, 2))) void dwa_die(const char *format, ...);

/* err is from Dowel. */
DWA_INLINE void dwa_check(const char *call, int err)
{
    if (dwa_unlikely(err))
        dwa_die("%s: %s", call, dowel_last_error());
}

/* Zeroed, or the job is aborted. */
void *dwa_calloc(size_t count, size_t size);

/* group.c */

/* Takes comm and team, which may be MPI_COMM_NULL and NULL. */
void dwa_group_open(ARMCI_Group *group, MPI_Comm comm, struct dowel_team *team);
void dwa_groups_close(void);

/* Aborts unless this rank is in the group. */
struct dwa_group *dwa_group_of(const char *call, const ARMCI_Group *group);

/* Likewise, unless proc is. */
int dwa_rank_in(const char *call, const ARMCI_Group *group, int proc);

/* memory.c */
void dwa_allocations_close(struct dwa_group *group);

/* mpi_check.c */

/* Exits unless the program's MPI has the ABI that this library was built for. */
void dwa_check_mpi_library(void);

/* Aborts if a launcher has started several processes, and MPI takes this one for the whole job. */
void dwa_check_launcher(void);

/* mutex.c */
void dwa_mutexes_close(void);

#endif
