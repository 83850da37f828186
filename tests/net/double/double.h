/* A double of libfabric, over the real one's TCP provider on the loopback interface. It offers the
 * cards that DOWEL_TEST_CARDS lists, ahead of the real offers, and gives each the traits that its
 * provider has in libfabric 2.6's source. It aborts on a use that the provider would not bear.
 *
 * It is no hardware: nothing is pinned, and RMA needs progress at its target. */
#ifndef TESTS_NET_DOUBLE_H
#define TESTS_NET_DOUBLE_H

#include <stdatomic.h>
#include <stdint.h>

/* Exported under this name. */
struct double_counts {
    _Atomic uint64_t pins;       /* Registrations, and buffers that cxi maps by itself. */
    _Atomic uint64_t large_pins; /* Those of 256 KiB or more. */
    _Atomic uint64_t sends;
    _Atomic uint64_t polls;
    _Atomic uint64_t longest_rma;
    _Atomic uint64_t unread_events;
    _Atomic int shares_receives;
};

#endif
