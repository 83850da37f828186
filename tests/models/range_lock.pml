/* Read-write views on one part and on two, and updates. Three threads make four claims.
 *
 * Follows src/gmem/range_lock.[ch], guard.[ch], lock() in view.c, and src/transport/shm/latch.[ch].
 *
 * Checks that overlapping ranges exclude each other, that no thread is left waiting, and that equal
 * ranges are served in turn. For ranges on two parts, that last holds only until a different range
 * competes with them: define STRICT_TURNS to see one overtaken.
 *
 * Leaves out deaths, other nodes, running out of cells, and weak memory. A bell has no timed nap,
 * which would hide a lost wake-up. A latch is a plain mutex, since its sleepers do rely on naps.
 * Updates are in part 0 only. The inline fast paths are taken as cases of the general ones. */

#define N 3
#define me _pid

/* A range is a set of three bytes: two in part 0, and one in part 1. Each part has one stripe. */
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

#define QUIET 0
#define ASLEEP 1
#define RUNG 2

typedef Table {
    bool latch;
    byte count;
    byte list[N]; /* Threads, oldest first. */
    byte state[N] /* By thread. */
};

Table table[2];
bool stripe[2];
byte range[N];
bool is_view[N];
byte bell[N];
bool in_futex[N];

byte in_use; /* The bytes that are being changed. */
bool mixed;  /* A range has been claimed that overlaps BOTH and differs from it. */

/* These live within one d_step. */
hidden byte p, i, j, other, was;

#define blocks(p, t, u) (t != u && table[p].state[u] >= OFFERED && (range[t] & range[u]))
#define in_the_way(p, t) (blocks(p, t, 0) || blocks(p, t, 1) || blocks(p, t, 2))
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

inline leave()
{
    d_step { table[0].latch = (touches(0) -> false : table[0].latch) };
    d_step { table[1].latch = (touches(1) -> false : table[1].latch) };
    do
    :: d_step {
           sleepers ->
           other = (sleepers & 4 -> 2 : (sleepers & 2 -> 1 : 0));
           sleepers = sleepers & ~(1 << other);
           in_futex[other] = false
       }
    :: else -> break
    od
}

inline offer()
{
    for (j : 0 .. table[p].count - 1) {
        other = table[p].list[j];
        if
        :: table[p].state[other] == WAITING && (range[other] & range[me]) &&
           !in_the_way(p, other) ->
            table[p].state[other] = OFFERED;
            sleepers = sleepers | (bell[other] == ASLEEP) << other;
            bell[other] = RUNG
        :: else
        fi
    }
}

/* Whoever waits has something in its way, whose going will ring it. */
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
    bell[me] = QUIET;
    held = true
}

inline stand_back()
{
    bell[me] = QUIET;
    for (p : 0 .. 1) {
        if
        :: touches(p) ->
            was = table[p].state[me];
            table[p].state[me] = (in_the_way(p, me) -> WAITING : IDLE);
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

inline await_bell()
{
    if
    :: d_step { bell[me] == QUIET -> bell[me] = ASLEEP };
        d_step { in_futex[me] = (bell[me] == ASLEEP) };
        !in_futex[me]
    :: bell[me] != QUIET
    fi
}

/* dw_range_acquire(). A late wake-up, meant for an earlier sleep, leads to another look. */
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
        await_bell();
        if
        :: d_step { bell[me] == RUNG && range[me] != BOTH -> accept() };
            break
        :: bell[me] != RUNG || range[me] == BOTH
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

inline drain(part)
{
    if
    :: touches(part) && stripe[part] -> take(stripe[part]); stripe[part] = false
    :: else
    fi
}

/* dw_guard_try(), in part 0. dw_table_quiet() is two loads. */
inline guard_try()
{
    take(stripe[0]);
    guarded = !table[0].latch;
    guarded = guarded && table[0].count == 0;
    if
    :: !guarded ->
        take(table[0].latch);
        d_step {
            guarded = !(view_blocks(0) || view_blocks(1) || view_blocks(2));
            table[0].latch = false
        };
        stripe[0] = guarded
    :: else
    fi
}

active [N] proctype thread()
{
    byte claims = (_pid == 0 -> 2 : 1);
    byte sleepers;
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
            drain(0);
            drain(1);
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
        :: guarded -> change_bytes(); stripe[0] = false
        :: else
        fi;
        d_step { range[me] = 0; is_view[me] = false; guarded = false }
    :: else -> break
    od
}
