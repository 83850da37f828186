/* The time for a cache line to go to another CPU and back, which bounds every exchange. */
#include <pthread.h>
#include <sched.h>

#include "curves.h"
#include "os/wait.h"
#include "util/compiler.h"

enum { TRIPS = 200, BATCHES = 100 };

#define TIMEOUT (200 * DW_MS)
#define STOP UINT64_MAX

/* Odd on the way out, even on the way back. Relaxed: it carries nothing else. */
static struct {
    _Alignas(128) _Atomic uint64_t turn;
} line;

static uint64_t peek(void)
{
    return atomic_load_explicit(&line.turn, memory_order_relaxed);
}

static void *echo(void *unused)
{
    for (uint64_t turn; (turn = peek()) != STOP;)
        if (turn % 2)
            atomic_store_explicit(&line.turn, turn + 1, memory_order_relaxed);
    return unused;
}

static bool start_echo(int own_cpu, pthread_t *thread)
{
    pthread_attr_t attributes;
    cpu_set_t others;

    /* A launcher may have bound the process to one CPU. */
    CPU_ZERO(&others);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (cpu != (size_t)own_cpu)
            CPU_SET(cpu, &others);
    pthread_attr_init(&attributes);
    /* The default is `ulimit -s`, which may be more than can be mapped. */
    pthread_attr_setstacksize(&attributes, DW_MIB);

    const bool started = !pthread_attr_setaffinity_np(&attributes, sizeof(others), &others) &&
                         !pthread_create(thread, &attributes, echo, NULL);

    pthread_attr_destroy(&attributes);
    return started;
}

/* 0 if the other thread stops answering. */
static uint64_t time_batch(uint64_t deadline)
{
    const uint64_t began = dw_now();

    for (uint64_t turn = peek(), end = turn + (uint64_t)2 * TRIPS; turn < end; turn += 2) {
        atomic_store_explicit(&line.turn, turn + 1, memory_order_relaxed);
        for (uint32_t looks = 1; peek() != turn + 2; looks++)
            if (looks % 65536 == 0 && dw_now() > deadline)
                return 0;
    }
    return dw_now() - began;
}

double measure_line_and_back(void)
{
    const uint64_t deadline = dw_now() + TIMEOUT;
    const int cpu = sched_getcpu();
    uint64_t best = 0;
    cpu_set_t before;
    cpu_set_t own;
    pthread_t thread;

    if (cpu < 0 || sched_getaffinity(0, sizeof(before), &before) || !start_echo(cpu, &thread))
        return 0;
    CPU_ZERO(&own);
    CPU_SET((size_t)cpu, &own);
    sched_setaffinity(0, sizeof(own), &own);
    for (uint64_t i = 0, took; i < BATCHES && (took = time_batch(deadline)); i++)
        best = best ? dw_min(best, took) : took;
    /* An answer may still be on its way, and would overwrite the word. */
    do
        atomic_store_explicit(&line.turn, STOP, memory_order_relaxed);
    while (dw_sleep(DW_MS), pthread_tryjoin_np(thread, NULL));
    sched_setaffinity(0, sizeof(before), &before);
    return (double)best / TRIPS;
}
