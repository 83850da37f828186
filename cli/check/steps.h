/* The steps of `dowel check`, and how one is run. */
#ifndef CLI_CHECK_STEPS_H
#define CLI_CHECK_STEPS_H

#include "checker.h"

enum operation { PUT, GET, ACCUMULATE };

enum {
    /* Shapes. A step tries each that it has. */
    CONTIGUOUS = 1,
    STRIDED = 2,
    SCATTERED = 4,
    STREAM = 8, /* A call for each run, and no wait in between. */
    VIEW = 16,
    SHAPES = 31,

    NONBLOCKING = 32,
    BORROWED = 64,
    POOLED = 128,   /* The buffer is the team's pool's. */
    ATTACHED = 256, /* The parts are from malloc(). */
    SIGNALED = 512, /* The target looks at its part once a signal has come. */
    CHANGES = 1024, /* Atomics go through dowel_atomic(). */
};

/* What a step's trials go through. */
enum series {
    SIZES,
    SIZES_BY_RANK, /* Those of which every rank's fit in a buffer together. */
    DISTANCES,     /* From a rank to its target. */
    ROUNDS,
};

struct step {
    const char *name;
    void (*trial)(struct checker *checker, const struct step *step);
    enum series series;
    enum operation operation;
    unsigned flags;
};

extern const struct step steps[];
extern const size_t nsteps;

struct outcome {
    size_t tried;
    size_t planned;
    const char *unit;
    size_t largest; /* 0 unless it tries sizes. */
};

/* Collective. Make the memories, which end with the job, and the buffers. */
bool prepare_steps(struct checker *checker);
void free_buffers(struct checker *checker);

/* Collective. It stops at the deadline or at a failure, which all ranks then have. */
struct outcome run_step(struct checker *checker, const struct step *step, uint64_t deadline);

/* transfers.c */
void try_transfer(struct checker *checker, const struct step *step);

/* atomics.c */
void try_atomics(struct checker *checker, const struct step *step);
void try_contention(struct checker *checker, const struct step *step);

/* collectives.c */
void try_barrier(struct checker *checker, const struct step *step);
void try_broadcast(struct checker *checker, const struct step *step);
void try_reduce(struct checker *checker, const struct step *step);
void try_allreduce(struct checker *checker, const struct step *step);
void try_allgather(struct checker *checker, const struct step *step);
void try_allgatherv(struct checker *checker, const struct step *step);
void try_alltoall(struct checker *checker, const struct step *step);
void try_split(struct checker *checker, const struct step *step);
void try_resize(struct checker *checker, const struct step *step);

#endif
