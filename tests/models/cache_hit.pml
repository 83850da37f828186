/* Two threads hit and release one entry with no lock, while a third ends it, pins it anew, and ends
 * it again. Stores made without an atomic instruction wait in store buffers (TSO).
 *
 * Follows src/cache/lookup.c, holds.[ch] and retire.c, and the last steps of miss.c.
 *
 * Checks that a held region is never unpinned, and that an ended one is unpinned exactly once. A
 * hit may come by a stale pointer at any time, and its hold may be released from another thread.
 *
 * Leaves out the index, the range and the tag's generation, the watcher, slots that entries
 * share, hits under the lock, live entries without DW_KEPT, and any reordering beyond TSO.
 *
 * It ends the entry even if held, which covers eviction and invalidation. */

#define HITTERS 2
#define ENDER HITTERS
#define me _pid

#define FREE 0
#define INDEXED 1
#define ORPHANED 2
#define ENDING 3

/* Each thread buffers stores to one word: a hitter to its slot, and the ender to the tag, whose
 * DW_LIVE and DW_KEPT it clears together. */
byte memory[HITTERS + 1] = { 0, 0, 1 };
chan buffer[HITTERS + 1] = [2] of { byte };
#define live memory[ENDER]

bool locked;
byte stage = INDEXED;
short holds;

byte users;
byte pins = 1, unpins;

#define drained(t) (len(buffer[t]) == 0)

inline lock()
{
    d_step { !locked && drained(me) -> locked = true }
}

inline unlock()
{
    d_step { drained(me) -> locked = false }
}

/* Unpin the entry if is_idle(). The threads' slots are read one at a time. */
inline settle()
{
    if
    :: stage == ORPHANED ->
        sum = holds + memory[0];
        sum = sum + memory[1];
        if
        :: d_step { sum <= 0 -> stage = ENDING; sum = 0 };
            unlock();
            d_step { assert(users == 0); unpins++; assert(unpins == pins) };
            lock();
            stage = FREE
        :: d_step { sum > 0 -> sum = 0 }
        fi
    :: else
    fi
}

inline release_slowly(change)
{
    lock();
    holds = holds + (stage == INDEXED || stage == ORPHANED -> change : 0);
    settle();
    unlock()
}

active [HITTERS] proctype hitter()
{
    byte hits = 2;
    byte slot; /* As this thread sees it. */
    short sum;
    bool hit, elsewhere;

    do
    :: atomic { hits && len(buffer[me]) < 2 -> hits--; slot++; buffer[me]!slot };
        d_step { hit = live; users = users + hit; assert(!hit || unpins < pins) };
        atomic {
            users = users - hit;
            if
            :: hit -> elsewhere = true
            :: skip
            fi;
            hit = false
        };
        /* A thread with no hold in its slot takes the lock. Handing over drains the buffer too. */
        if
        :: d_step { elsewhere -> elsewhere = false };
            release_slowly(-1)
        :: atomic { !elsewhere && len(buffer[me]) < 2 -> slot--; buffer[me]!slot };
#ifndef BREAK_NO_SECOND_LOOK
            if
            :: !live -> release_slowly(0)
            :: else
            fi
#endif
        fi
    :: !hits -> break
    od
}

/* end_entry(), close_batch() and unpin_batch(). */
inline end_entry()
{
    lock();
    atomic { buffer[me]!false; stage = ORPHANED };
    drained(me);
#ifndef BREAK_NO_MEMBARRIER
    drained(0);
    drained(1);
#endif
    settle();
    unlock()
}

active proctype ender()
{
    short sum;

    end_entry();

    /* dw_cache_pin() reuses the entry, and its caller releases it. */
    stage == FREE;
    lock();
    d_step { stage = INDEXED; holds++ };
    unlock();
    d_step { pins++; users++ };
    lock();
    buffer[me]!true;
    unlock();
    users--;
    release_slowly(-1);

    end_entry();
    timeout;
    assert(stage == FREE && unpins == pins)
}

active proctype hardware()
{
end:
    do
    :: buffer[0]?memory[0]
    :: buffer[1]?memory[1]
    :: buffer[ENDER]?live
    od
}
