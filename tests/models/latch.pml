/* Three ranks take a latch, one of them twice. A drop has no fence, and wakes one sleeper.
 *
 * Follows src/shm/latch.[ch]. A sleep has no time limit here, so a lost wake-up is a deadlock.
 *
 * A drop's store waits in a store buffer, so the load after it may come first. The model assumes
 * what the code does: a store that was in a buffer when a sleeper took its key has left by the end
 * of STORE_DELAY. Leaves out deaths, a count that wraps, and `wanted`, which only delays takers. */

#define N 3

bool held;
bool buffered; /* The store that frees the latch. */
byte count;
bool asleep[N];
byte inside;

active [N] proctype rank()
{
    byte takes = (_pid == 0 -> 2 : 1);
    byte key, seen;
    bool slept, swapped;

    do
    :: takes ->
        do
        :: atomic { !held -> held = true; inside++; assert(inside == 1); break }
        :: held ->
            d_step { count = count | 1; key = count; slept = true };
#ifndef BREAK_NO_DELAY
            !buffered;
#endif
            if
            :: held -> asleep[_pid] = count == key; !asleep[_pid]
            :: else
            fi;
            key = 0
        od;
#ifndef BREAK_NO_KEY_FOR_THE_REST
        count = count | slept;
#else
        skip;
#endif
        d_step { slept = false; takes--; inside--; buffered = true };
        seen = count;
        d_step { held = false; buffered = false };
        d_step {
            swapped = seen % 2 && count == seen;
            count = count + swapped;
            seen = 0
        };
        if
        :: atomic { swapped && asleep[0] -> asleep[0] = false }
        :: atomic { swapped && asleep[1] -> asleep[1] = false }
        :: atomic { swapped && asleep[2] -> asleep[2] = false }
        :: else
        fi
    :: else -> break
    od
}
