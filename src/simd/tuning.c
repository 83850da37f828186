#include "simd/tuning.h"

#include <pthread.h>

#include "util/clock.h"

/* Each cost is the least of several rounds, which leaves out page faults, preemption, and the tens
 * of microseconds that Intel's CPUs take to power their wide units. */
enum { ROUNDS = 12, BYTES_PER_ROUND = 64 << 10 };

/* Two buffers of the longest fit any first-level cache. */
enum { SHORTEST_TIMED = 1 << 10, LONGEST_TIMED = 8 << 10, TYPICAL = 4 << 10 };

/* Of bulk copies. Those that are timed start at 2^17 bytes, where a shared count costs little. */
enum { TRIAL_COPIES = 8, COPIES_PER_TRIAL = 512, FIRST_CLASS = 17, CLASSES = 10 };

_Atomic size_t dw_shortest_string = SIZE_MAX;

static alignas(DW_LINE) char buffers[2 * LONGEST_TIMED];
static const struct dw_kernels *fastest;

/* Noise alone must not displace the usual way. */
static bool clearly_less(uint64_t cost, uint64_t usual)
{
    return cost < usual - usual / 16;
}

enum work { COPY, COPY_STRING, ADD };

/* With a fence after each, as a write and its flush have. */
static uint64_t time_round(const struct dw_kernels *kernels, enum work work, size_t len)
{
    const uint64_t start = dw_now();
    static _Atomic uint32_t fence;

    for (size_t done = 0; done < BYTES_PER_ROUND; done += len) {
        if (work == COPY)
            kernels->copy(buffers + LONGEST_TIMED, buffers, len);
        else if (work == COPY_STRING)
            dw_copy_string(buffers + LONGEST_TIMED, buffers, len);
        else
            kernels->add[DOWEL_INT64](buffers + LONGEST_TIMED, buffers, len, NULL);
        fence++;
    }
    return dw_now() - start;
}

static uint64_t time_kernels(const struct dw_kernels *kernels)
{
    return time_round(kernels, COPY, TYPICAL) + time_round(kernels, ADD, TYPICAL);
}

static bool beats_fastest(const struct dw_kernels *rival)
{
    uint64_t least[2] = {UINT64_MAX, UINT64_MAX};

    for (int round = 0; round < ROUNDS; round++) {
        least[0] = dw_min(least[0], time_kernels(fastest));
        least[1] = dw_min(least[1], time_kernels(rival));
    }
    return clearly_less(least[1], least[0]);
}

static bool strings_win(size_t len)
{
    uint64_t least[2] = {UINT64_MAX, UINT64_MAX};

    for (int round = 0; round < ROUNDS; round++) {
        least[0] = dw_min(least[0], time_round(fastest, COPY, len));
        least[1] = dw_min(least[1], time_round(fastest, COPY_STRING, len));
    }
    return least[1] < least[0];
}

static void tune(void)
{
    size_t shortest = SIZE_MAX;

    fastest = dw_kernels_usable(0);
    /* Pages that have never been written are all one page. */
    memset(buffers, 1, sizeof(buffers));
    for (size_t i = 1; dw_kernels_usable(i); i++)
        if (beats_fastest(dw_kernels_usable(i)))
            fastest = dw_kernels_usable(i);
    /* A string is slow to start, so where it loses it also loses at every shorter length. */
    for (size_t len = LONGEST_TIMED; len >= SHORTEST_TIMED && strings_win(len); len /= 2)
        shortest = len;
    atomic_store_explicit(&dw_shortest_string, shortest, memory_order_relaxed);
}

const struct dw_kernels *dw_kernels_tune(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, tune);
    return fastest;
}

struct dw_trial_step dw_trial_next(struct dw_trial *trial)
{
    const uint32_t copies = atomic_load_explicit(&trial->copies, memory_order_relaxed);

    atomic_store_explicit(&trial->copies, (copies + 1) % COPIES_PER_TRIAL, memory_order_relaxed);
    for (size_t way = 0; !copies && way < 2; way++)
        atomic_store_explicit(&trial->least[way], UINT64_MAX, memory_order_relaxed);
    /* In pairs, or a program that alternates two buffers would give each way one of them. */
    if (copies < TRIAL_COPIES)
        return (struct dw_trial_step){.second = copies / 2 % 2, .timed = true};
    return (struct dw_trial_step){
        .second = clearly_less(atomic_load_explicit(&trial->least[1], memory_order_relaxed),
                               atomic_load_explicit(&trial->least[0], memory_order_relaxed))};
}

void dw_trial_record(struct dw_trial *trial, bool second, uint64_t cost)
{
    if (cost < atomic_load_explicit(&trial->least[second], memory_order_relaxed))
        atomic_store_explicit(&trial->least[second], cost, memory_order_relaxed);
}

/* glibc chooses by vendor and by the sizes of the caches, and so gives up strings where newer CPUs
 * are fastest with them. */
void dw_copy_bulk(char *dst, const char *src, size_t len)
{
    static struct dw_trial trials[CLASSES];

    if (len >> FIRST_CLASS == 0 || dw_strings_stall(dst, src)) {
        memcpy(dst, src, len);
        return;
    }

    const uint64_t class = (uint64_t)(63 - FIRST_CLASS - __builtin_clzll(len));
    struct dw_trial *const trial = &trials[dw_min(class, CLASSES - 1)];
    const struct dw_trial_step step = dw_trial_next(trial);
    const uint64_t start = step.timed ? dw_now() : 0;

    if (step.second)
        dw_copy_string(dst, src, len);
    else
        memcpy(dst, src, len);
    if (step.timed)
        dw_trial_record(trial, step.second, (dw_now() - start) * DW_MIB / len);
}
