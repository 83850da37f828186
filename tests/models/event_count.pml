/* Two waiters, each for a condition of its own, and two signallers, each of which makes one true.
 *
 * Follows src/shm/event_count.h. A sleep has no time limit here, so a lost wake-up is a deadlock.
 *
 * Leaves out a count that wraps, and weak memory, for which BREAK_TEST_BEFORE_KEY and
 * BREAK_SIGNAL_FIRST stand in: they are what a missing fence would allow. */

byte count;
bool condition[2];
bool asleep[2];

active [2] proctype waiter()
{
    byte key;
    bool holds;

    do
    :: !holds ->
#ifdef BREAK_TEST_BEFORE_KEY
        holds = condition[_pid];
        d_step { count = count | 1; key = count };
#else
        d_step { count = count | 1; key = count };
        holds = condition[_pid];
#endif
        /* The futex. */
        asleep[_pid] = !holds && count == key;
        !asleep[_pid]
    :: else -> break
    od
}

active [2] proctype signaller()
{
    byte seen;
    bool swapped;

#ifdef BREAK_SIGNAL_FIRST
    seen = count;
    condition[_pid - 2] = true;
#else
    condition[_pid - 2] = true;
    seen = count;
#endif
    d_step {
        swapped = seen % 2 && count == seen;
#ifdef BREAK_FLAG_FOR_COUNT
        count = (swapped -> 0 : count)
#else
        count = (swapped -> seen + 1 : count)
#endif
    };
    if
    :: swapped -> d_step { asleep[0] = false; asleep[1] = false }
    :: else
    fi
}
