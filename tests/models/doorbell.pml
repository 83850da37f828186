/* A writer of three messages, and a reader that may stop polling whenever it finds none.
 *
 * Follows src/net/local/ring.c and link.c. A sleep has no time limit here, so a lost doorbell is a
 * deadlock.
 *
 * Leaves out a full ring, and weak memory, for which BREAK_FLAG_BEFORE_FRAME and
 * BREAK_LOOK_BEFORE_CLEAR stand in: they are what a missing fence would allow. */

#define MESSAGES 3

byte written;
byte doorbells;
bool attended;

active proctype writer()
{
    bool seen;

    do
    :: written < MESSAGES ->
#ifdef BREAK_FLAG_BEFORE_FRAME
        seen = attended;
        written++;
#else
        written++;
        seen = attended;
#endif
        if
        :: !seen -> d_step { seen = attended; attended = true }
        :: else
        fi;
        doorbells = doorbells + (seen -> 0 : 1)
    :: else -> break
    od
}

active proctype reader()
{
    byte taken;
    bool polls;
    bool waiting;

    do
    :: taken == MESSAGES -> break
    :: doorbells > 0 -> doorbells--; attended = true; polls = true
    :: polls && taken < written -> taken++
    :: polls && taken == written ->
#ifdef BREAK_LOOK_BEFORE_CLEAR
        waiting = taken < written;
        attended = false;
#else
        attended = false;
        waiting = taken < written;
#endif
        if
        :: waiting -> attended = true
        :: else -> polls = false
        fi
    od
}
