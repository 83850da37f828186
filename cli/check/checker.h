/* What every trial of `dowel check` works with. A trial is one step at one size. It makes the same
 * collective calls on every rank, whatever it finds, and leaves its first failure here. */
#ifndef CLI_CHECK_CHECKER_H
#define CLI_CHECK_CHECKER_H

#include <dowel/dowel.h>

#include <stdbool.h>

#include "net/net.h"
#include "util/error.h"

#define LARGEST_LIMIT DW_RMA_PINNED_MAX

/* Of each part and buffer: the largest size, with the gaps of a strided transfer. */
#define ROOM (LARGEST_LIMIT + DW_MIB)

/* Bytes on either side of a transfer, which must stay as they are. */
enum { MARGIN = 64 };

struct failure {
    bool of_call;                    /* It may explain another rank's wrong bytes. */
    char text[DW_MESSAGE_MAX + 128]; /* Empty if there is none. */
};

struct checker {
    struct dowel_team *world;
    int rank;
    int size;

    uint64_t deadline;              /* No step begins after this dw_now()... */
    bool late;                      /* ...as all ranks have agreed. */
    bool broken;                    /* The ranks can no longer agree on anything. */
    struct dowel_gmem *memories[2]; /* The second borrows sources. */
    char *buffers[2];               /* The second is from the team's pool. */
    char *attachable;               /* The part of a step that attaches one. */
    char *scratch;
    char *expected;
    size_t *lens; /* One for each rank. */

    /* Of the step. */
    struct dowel_gmem *gmem;
    char *part;
    char *buffer;
    struct failure failure;

    /* Of the trial. Each rank works on its target's part, so each part has one origin. */
    uint32_t serial;
    size_t len; /* 0 if the step has no sizes. */
    int target;
    int origin;
};

DW_PRINTF(2, 3) void note_failure(struct checker *checker, const char *format, ...);

/* Whether a call of Dowel's returned 0. If not, its message is the failure. */
bool succeeded(struct checker *checker, int err);

/* Compare bytes with checker->expected. peer is the rank that they came from, or -1. */
void verify(struct checker *checker, const char *what, int peer, const char *bytes, size_t len);

void verify_number(struct checker *checker, const char *what, int64_t found, int64_t expected);

/* dowel_sync(), with its flush watched as a transfer. */
void meet(struct checker *checker);

/* Data differs between trials, ranks and these. */
enum data { PART_DATA, BUFFER_DATA };

uint64_t data_word(const struct checker *checker, int rank, enum data data, size_t index);

/* len is rounded up to 8. A floating-point type gets whole numbers, whose sums are exact. */
void fill(const struct checker *checker, int rank, enum data data, enum dowel_type type, void *to,
          size_t len);

#endif
