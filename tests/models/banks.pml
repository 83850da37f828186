/* A ring of two banks of two buffers, for three generations: one taker, two releasers, and a step
 * that finishes when it likes. Its start may fail once.
 *
 * Follows src/pool/banks.[ch].
 *
 * Checks that a bank is reused only when all its buffers are back and its step has finished, that
 * start succeeds once for each generation, that releases alone start it, and that the ring never
 * gets stuck. After -EAGAIN the taker waits for a change, so a stuck ring comes to rest.
 *
 * Leaves out several takers, banks without a step, errors from test, and weak memory. */

#define BANKS 2
#define PER_BANK 2
#define COUNT (BANKS * PER_BANK)
#define GENERATIONS 3

#define OPEN 0
#define CLAIMED 1
#define STEPPING 2
#define PHASES 3

byte cursor;
byte uses[COUNT];
byte phases[BANKS];

bool handed[COUNT]; /* Taken, and not yet picked up by a releaser. */
byte released[BANKS], started[BANKS], finished[BANKS];
bool failed;  /* A start has failed. */
bool changed; /* Since the taker last began to try. */

inline claim(gen, from)
{
#ifdef BREAK_NO_COMPARE_SWAP
    ok = phases[bank] == PHASES * (gen) + from;
    phases[bank] = (ok -> PHASES * (gen) + CLAIMED : phases[bank])
#else
    d_step {
        ok = phases[bank] == PHASES * (gen) + from;
        phases[bank] = (ok -> PHASES * (gen) + CLAIMED : phases[bank])
    }
#endif
}

/* dw_bank_close(). */
inline close(gen)
{
    do
    :: d_step { i < PER_BANK && uses[bank * PER_BANK + i] >= 2 * (gen) + 2 -> i++ }
    :: atomic { else -> ok = (i == PER_BANK); i = 0 }; break
    od;
    if
    :: ok -> claim(gen, OPEN)
    :: else
    fi;
    if
    :: ok ->
        atomic {
            assert(released[bank] == PER_BANK * (gen + 1) && started[bank] == gen);
            if
            :: started[bank]++
            :: !failed -> failed = true; err = true
            fi
        };
        d_step {
            phases[bank] = PHASES * (gen) + (err -> OPEN : STEPPING);
            changed = true;
            ok = false
        }
    :: else
    fi
}

/* dw_bank_reopen(). */
inline reopen()
{
    close(generation - 1);
    if
    :: !err -> claim(generation - 1, STEPPING)
    :: else
    fi;
    if
    :: ok ->
#ifndef BREAK_NO_TEST
        ok = finished[bank] == generation;
#endif
        phases[bank] = PHASES * (generation - 1) + (ok -> PHASES : STEPPING)
    :: else
    fi;
    d_step { err = err || phases[bank] < PHASES * generation; ok = false }
}

active proctype taker()
{
    byte index, bank, generation, i;
    bool ok, err;

    do
    :: d_step {
           cursor < COUNT * GENERATIONS ->
           index = cursor % COUNT;
           bank = index / PER_BANK;
           generation = cursor / COUNT;
           changed = false
       };
        if
        :: index % PER_BANK == 0 && generation -> reopen()
        :: else
        fi;
        if
        :: d_step { err && changed -> err = false }
        :: d_step {
               !err ->
               assert(released[bank] >= PER_BANK * generation && finished[bank] == generation);
               cursor++
           };
            d_step { uses[index] = 2 * generation + 1; handed[index] = true }
        fi
    :: else -> break
    od
}

#define pick(n) handed[n] -> handed[n] = false; index = n

/* dw_banks_release(). */
active [2] proctype releaser()
{
    byte index, bank, generation, i;
    bool ok, err;

end:
    do
    :: atomic {
           if
           :: pick(0)
           :: pick(1)
           :: pick(2)
           :: pick(3)
           fi;
           bank = index / PER_BANK;
           generation = uses[index] / 2;
           uses[index] = 2 * generation + 2;
           released[bank]++;
           changed = true;
           index = 0
       };
        if
        :: uses[(bank + 1) * PER_BANK - 1] > 2 * generation -> close(generation)
        :: else
        fi;
        d_step { bank = 0; generation = 0; err = false }
    od
}

active proctype steps()
{
    do
    :: d_step { finished[0] < started[0] -> finished[0]++; changed = true }
    :: d_step { finished[1] < started[1] -> finished[1]++; changed = true }
    :: timeout -> break
    od;
    /* No taker comes back for the last generation, so only a failure excuses a missing start. */
    assert(cursor == COUNT * GENERATIONS);
    assert(started[0] + started[1] + failed >= BANKS * GENERATIONS)
}
