/* The layer's calls to Dowel, which the linker's --wrap leads through spy.c. */
#ifndef TESTS_ARMCI_SPY_H
#define TESTS_ARMCI_SPY_H

struct spy {
    _Atomic long flushes;
    _Atomic long waits;
    _Atomic long allreduces;
    _Atomic long teams; /* Split off, and not yet destroyed. */

    /* Non-blocking contiguous gets and puts then do nothing until they are waited for or flushed,
     * and have ids that use all 64 bits. Only for one thread. */
    int defers;
    long deferred;

    void (*_Atomic before_flush)(void);
};

extern struct spy spy;

#endif
