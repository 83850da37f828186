/* Read-write views on one part and on two, and updates. Three threads make four claims.
 *
 * Follows src/lock/range.[ch], line.c and guard.[ch], and lock() in src/gmem/view.c.
 *
 * Checks that overlapping ranges exclude each other, that no thread is left waiting, that a claim is
 * woken only when it waits in no table, and that equal ranges are served in turn.
 * For ranges on two parts, that last holds only until a different range
 * competes with them: define STRICT_TURNS to see one overtaken.
 *
 * Leaves out deaths, other nodes, running out of cells, and weak memory. A sleep has no time-out,
 * which would hide a lost wake-up. A latch is a plain mutex (see latch.pml), and the trees are
 * one list. Updates are in part 0 only. The inline fast paths are taken as cases of the general
 * ones. */

#define N 3
#define me _pid

/* A range is a set of three bytes: two in part 0, and one in part 1. Part 0 has one stripe. */
#define FIRST 1
#define SECOND 2
#define LOW 3
#define HIGH 4
#define BOTH 6
#define touches(p) (range[me] & (p == 0 -> LOW : HIGH))

#define UNUSED 0
#define WAITING 1
#define IDLE 2
#define OFFERED 3
#define HELD 4

typedef Table {
    bool latch;
    byte count;
    byte list[N]; /* Threads, oldest first. */
    byte state[N] /* By thread. */
};

Table table[2];
bool stripe;
byte range[N];
bool is_view[N];
byte clear; /* What part 0's stripe knows to have no view. */

/* A claimant's cell. It has one sleeper, so its event count need only tell whether the last key is good. */
byte missing[N];
bool keyed[N];
bool in_futex[N];

byte in_use; /* The bytes that are being changed. */
bool mixed;  /* A range has been claimed that overlaps BOTH and differs from it. */

/* These live within one d_step. */
hidden byte p, i, j, other, was, round;

#define blocks(p, t, u) (t != u && table[p].state[u] >= OFFERED && (range[t] & range[u]))
#define in_the_way(p, t) (blocks(p, t, 0) || blocks(p, t, 1) || blocks(p, t, 2))
#define granted(u) (table[0].state[u] >= OFFERED -> range[u] : 0)
#define all_granted (granted(0) | granted(1) | granted(2))
#define view_blocks(u) (is_view[u] && blocks(0, me, u))

inline take(word)
{
    d_step { !word -> word = true }
}

inline enter()
{
    if
    :: d_step { touches(0) && !table[0].latch -> table[0].latch = true }
    :: !touches(0)
    fi;
    if
    :: d_step { touches(1) && !table[1].latch -> table[1].latch = true }
    :: !touches(1)
    fi
}

inline offer()
{
    for (j : 0 .. table[p].count - 1) {
        other = table[p].list[j];
        if
        :: table[p].state[other] == WAITING && !in_the_way(p, other) ->
            table[p].state[other] = OFFERED;
            missing[other]--;
            if
            :: missing[other] -> offers = offers | 1 << (N * p + other)
            :: else ->
                assert(table[1 - p].state[other] != WAITING);
                to_wake = to_wake | 1 << other
            fi
        :: else
        fi
    }
}

/* One round of settle_offers(). */
inline settle()
{
    round = offers;
    offers = 0;
#ifndef BREAK_OFFERS_STAY
    for (i : 0 .. 2 * N - 1) {
        if
        :: (round >> i & 1) && missing[i % N] ->
            p = i / N;
            table[p].state[i % N] = IDLE;
            offer()
        :: else
        fi
    };
#endif
    /* No claim keeps bytes from others while it waits. */
    for (i : 0 .. N - 1) {
        for (p : 0 .. 1) {
            assert(!(round >> (N * p + i) & 1) || table[p].state[i] != OFFERED || !missing[i])
        }
    };
    skip
}

inline leave()
{
    do
    :: d_step { offers -> settle() }
    :: else -> break
    od;
    table[1].latch = (touches(1) -> false : table[1].latch);
    d_step { table[0].latch = (touches(0) -> false : table[0].latch) };
    do
    :: d_step {
           to_wake ->
           other = (to_wake & 4 -> 2 : (to_wake & 2 -> 1 : 0));
           to_wake = to_wake & ~(1 << other);
           in_futex[other] = in_futex[other] && !keyed[other];
           keyed[other] = false
       }
    :: else -> break
    od
}

/* Whoever waits has something in its way, whose going will wake it. */
inline check_waiters()
{
    for (p : 0 .. 1) {
        for (i : 0 .. N - 1) {
            assert(table[p].state[i] != WAITING || in_the_way(p, i))
        }
    }
}

/* No older entry for the same range is still in line. */
inline check_turn()
{
    p = (touches(0) -> 0 : 1);
    i = 0;
    do
    :: table[p].list[i] == me -> break
    :: else ->
#ifdef STRICT_TURNS
        assert(range[table[p].list[i]] != range[me]);
#else
        assert(range[table[p].list[i]] != range[me] || (range[me] == BOTH && mixed));
#endif
        i++
    od
}

inline accept()
{
    check_turn();
    table[0].state[me] = (touches(0) -> HELD : UNUSED);
    table[1].state[me] = (touches(1) -> HELD : UNUSED);
    keyed[me] = false;
    held = true
}

inline stand_back()
{
    missing[me] = 0;
    for (p : 0 .. 1) {
        if
        :: touches(p) ->
            was = table[p].state[me];
            table[p].state[me] = (in_the_way(p, me) -> WAITING : IDLE);
            missing[me] = missing[me] + (table[p].state[me] == WAITING);
#ifndef BREAK_NO_HANDING_ON
            if
            :: was == OFFERED -> offer()
            :: else
            fi
#endif
        :: else
        fi
    }
}

inline append()
{
    mixed = mixed || (range[me] != BOTH && (range[me] & BOTH));
    for (p : 0 .. 1) {
        if
        :: touches(p) && table[p].state[me] == UNUSED ->
            table[p].list[table[p].count] = me;
            table[p].count++;
            table[p].state[me] = IDLE
        :: else
        fi
    }
}

/* A late wake-up, meant for an earlier sleep, leads to another look at the cell. */
inline await_offers()
{
    do
    :: !missing[me] -> break
    :: else ->
        keyed[me] = true;
#ifndef BREAK_NO_SECOND_LOOK
        if
        :: !missing[me] -> break
        :: else
        fi;
#endif
        in_futex[me] = keyed[me];
        !in_futex[me]
    od
}

/* dw_range_acquire(). */
inline acquire()
{
    do
    :: enter();
        d_step {
            append();
            if
            :: (touches(0) && in_the_way(0, me)) || (touches(1) && in_the_way(1, me)) ->
                stand_back()
            :: else -> accept()
            fi;
            check_waiters();
            skip /* A d_step cannot end with a loop. */
        };
        leave();
        if
        :: held -> break
        :: else
        fi;
        await_offers();
        if
        :: atomic { range[me] != BOTH -> d_step { accept() } };
            break
        :: range[me] == BOTH
        fi
    od
}

/* dw_range_release(). */
inline release()
{
    enter();
    d_step {
        for (p : 0 .. 1) {
            if
            :: touches(p) ->
                j = 0;
                for (i : 0 .. table[p].count - 1) {
                    table[p].list[j] = table[p].list[i];
                    j = j + (table[p].list[i] != me)
                };
                table[p].count--;
                table[p].list[table[p].count] = 0;
                table[p].state[me] = UNUSED;
                offer()
            :: else
            fi
        };
        check_waiters();
        held = false
    };
    leave()
}

inline change_bytes()
{
    d_step { assert(!(in_use & range[me])); in_use = in_use | range[me] };
    in_use = in_use & ~range[me]
}

inline cut()
{
#ifndef BREAK_NO_CUT
    clear = clear & ~range[me];
#endif
    stripe = false
}

inline drain()
{
    if
    :: touches(0) ->
        if
        :: stripe -> take(stripe); cut()
        :: else ->
            if
            :: clear & range[me] -> take(stripe); cut()
            :: else
            fi
        fi
    :: else
    fi
}

/* dw_guard_try(), in part 0. dw_table_quiet() is two loads. */
inline guard_try()
{
    take(stripe);
    if
    :: clear & range[me] -> guarded = true
    :: else ->
        guarded = !table[0].latch;
        guarded = guarded && !all_granted
    fi;
    if
    :: !guarded ->
        take(table[0].latch);
        d_step {
            guarded = !(view_blocks(0) || view_blocks(1) || view_blocks(2));
            clear = (guarded -> LOW & ~all_granted | range[me] : clear);
            table[0].latch = false
        };
        stripe = guarded
    :: else
    fi
}

active [N] proctype thread()
{
    byte claims = (_pid == 0 -> 2 : 1);
    byte offers, to_wake;
    bool held, guarded;

    do
    :: atomic {
           claims ->
           claims--;
           if
           :: range[me] = LOW; is_view[me] = true
           :: range[me] = BOTH; is_view[me] = true
           :: me == 2 -> range[me] = HIGH; is_view[me] = true
           :: me == 2 -> range[me] = FIRST; is_view[me] = true
           :: me != 0 -> range[me] = SECOND
           fi
       };
        if
        :: !is_view[me] -> guard_try()
        :: else
        fi;
        if
        :: !guarded -> acquire()
        :: else
        fi;
        if
        :: is_view[me] ->
#ifndef BREAK_NO_DRAIN
            drain();
#endif
            change_bytes()
        :: !is_view[me] && held -> guard_try(); assert(guarded)
        :: else
        fi;
        if
        :: held -> release()
        :: else
        fi;
        if
        :: guarded -> change_bytes(); stripe = false
        :: else
        fi;
        d_step { range[me] = 0; is_view[me] = false; guarded = false }
    :: else -> break
    od
}
