/* The registry of the threads that use Dowel. A record is never freed: when its thread ends it goes
 * to the next new thread, with its index, its statistics and its spare views. */
#ifndef DW_UTIL_THREAD_H
#define DW_UTIL_THREAD_H

#include <stdatomic.h>
#include <stdbool.h>

#include "util/error.h"
#include "util/thread_count.h"
#include "util/tls.h"

enum { DW_THREAD_INDICES = 512, DW_SPARE_VIEWS = 16 };

struct dw_thread {
    /* Global memory keeps these here, so that its fast paths reach them with one load. */
    struct dw_counter_slot *counters;
    uint64_t serial; /* Never the same for two threads of a process. */
    /* Its posted accumulates that have not ended, those of them that an owner keeps, and the
     * network that has them. */
    struct dw_thread_count posted_adds;
    struct dw_thread_count deferred_adds;
    struct dw_net *posted_to;
    size_t nspares;
    struct dowel_view *spares[DW_SPARE_VIEWS];
    uint64_t signal_time;      /* Of its next write (gmem/part/stragglers.h). */
    bool writes_to_near_peers; /* It has sent records to a rank of its own node. */
    /* Its requests that may be kept behind those accumulates. */
    struct dw_thread_count followers;

    char message[DW_MESSAGE_MAX]; /* For dowel_last_error(). */

    struct dw_thread *_Atomic next; /* Sequentially consistent: publishes a zeroed record. */
    /* Sequentially consistent: hands over the record, and all state under its index. */
    _Atomic bool taken;
};

/* Until a thread registers, this points to a shared, zeroed record that nobody writes. */
#define dw_self (dw_tls()->self)

/* dw_self where that takes no call, and otherwise an address that is no record's. */
DW_INLINE const void *dw_self_if_static(void)
{
#ifdef DW_OWN_TLS_DESCRIPTOR
    _Static_assert(offsetof(struct dw_tls, self) == 0, "an offset of 0 reads the thread pointer");
    return ((struct dw_tls *)(void *)((char *)__builtin_thread_pointer() + dw_tls_offset))->self;
#else
    return dw_self;
#endif
}

/* The position of the thread's record, from 1 and below DW_THREAD_INDICES. It is 0 for a thread
 * that has no record, or a later one. */
#define dw_thread_index (dw_tls()->index)

/* Give the calling thread a record, unless it has one. May allocate; false if that fails. Sets no
 * message. A forked child starts with an empty registry. */
bool dw_thread_register(void);

/* From now on, advance this counter whenever a thread registers. */
void dw_threads_count_in(_Atomic uint64_t *counter);

#endif
