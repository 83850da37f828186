/* Two signals each add 1 to a word, while two threads of its owner's wait for it to reach 1 and 2.
 * A view may hold a signal until its release.
 *
 * Follows sleep_until() in src/gmem/wait.c, and start() in signal.c with the later try of
 * part/near.c. The owner's server takes the same steps. A sleep may end early, but need not, so a
 * lost wake-up is a deadlock.
 *
 * Leaves out puts and atomics, which wake nobody, deaths, and weak memory, as event_count does. */

byte word;
byte count;
bool viewed = true;
bool asleep[2];

#define ready (word > _pid)

active [2] proctype waiter()
{
    byte key;
    byte early_ends = 1;

    do
    :: ready -> break
    :: else ->
        d_step { count = count | 1; key = count };
        if
#ifndef BREAK_NO_LOOK_AFTER_KEY
        :: ready -> break
#endif
        :: else
        fi;
        /* The futex. */
        asleep[_pid] = count == key;
        if
        :: !asleep[_pid]
        :: d_step { early_ends -> early_ends--; asleep[_pid] = false }
        fi
    od
}

inline wake_rank()
{
    seen = count;
    d_step {
        swapped = seen % 2 && count == seen;
        count = count + swapped
    };
    if
    :: swapped -> d_step { asleep[0] = false; asleep[1] = false }
    :: else
    fi
}

active [2] proctype signaller()
{
    byte seen;
    bool swapped;

    if
    :: d_step { !viewed -> word++ };
        wake_rank()
    :: viewed ->
#ifdef BREAK_WAKE_WHEN_HELD
        wake_rank();
        d_step { !viewed -> word++ }
#else
        d_step { !viewed -> word++ };
        wake_rank()
#endif
    fi
}

active proctype viewer()
{
    viewed = false
}
