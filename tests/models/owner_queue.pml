/* An owner's queue of kept updates, against releases and credits. One thread of a sender makes four
 * calls on a word, each a blocking accumulate, a non-blocking one or a get, and then completes them.
 * Another thread of the sender's takes a view of the word, and so does a thread of the owner's.
 *
 * Follows src/gmem/part/server.c, kept.c, backlog.c, waiter_for() in pack.c, retry() in remote.c,
 * and src/net/send.c, ack.c and port.c. A record takes one unit of the window, and one of credit
 * while it is kept.
 *
 * Checks that nobody is left waiting, that each update is applied once and outside every view, that
 * a get sees its thread's blocking accumulates, and that what the owner keeps is bounded.
 *
 * Leaves out other words and senders, a record that is kept in part, a window that changes, the
 * outbox's backlog, and deaths. */

#define CALLS 4
#define WINDOW 2
#define CREDIT 1
/* Less than the credit, a window that was sent before the news came, and one awaited record. */
#define MOST_KEPT (CREDIT - 1 + WINDOW + 1)
#define HOLDER CALLS

mtype = { ORDERED, REFUSABLE, FORCED, GET, JOIN, RELEASE, REPLY, DEFERRAL, LATE_REPLY, REFUSAL };

/* A kind, a call, and the word's value, in which each accumulate has a bit of its own. */
chan records = [WINDOW] of { mtype, byte, byte };
chan replies = [2 * CALLS] of { mtype, byte, byte };

/* The sender's. */
byte window_used;
byte deferred;
bool pending[CALLS + 1];
byte refused;
byte answer[2];
bool has_view;
byte issued;

/* The owner's. */
byte word;
bool held;
bool view_in_line;
bool due;
chan stream = [CALLS + 1] of { mtype, byte };
chan others = [CALLS] of { mtype, byte };

#define KEPT (len(stream) + len(others))
#define BIT(call) (1 << (call))

inline send(kind, call, value)
{
    window_used++;
    pending[call] = true;
    records ! kind, call, value
}

inline send_and_wait(kind, call, value)
{
    atomic { window_used < WINDOW; send(kind, call, value) };
    !pending[call]
}

inline serve(ending)
{
    if
    :: kind == GET -> replies ! ending, call, word
    :: else ->
        assert(!(word & BIT(call)));
        word = word | BIT(call);
        replies ! ending, call, 0
    fi
}

inline keep(queue)
{
    queue ! kind, call;
    assert(KEPT <= MOST_KEPT);
    replies ! DEFERRAL, call, 0
}

inline release()
{
    held = false;
#ifndef BREAK_NO_WAKE_UP
    due = true
#endif
}

#ifdef BREAK_GET_PASSES_STREAM
#define GET_WAITS false
#elif defined(BREAK_ONE_STREAM_FOR_ALL_THREADS)
#define GET_WAITS (len(stream) > 0)
#else
#define GET_WAITS (len(stream) > 0 && call != HOLDER)
#endif

#ifdef BREAK_UPDATE_IGNORES_VIEW
#define ADD_WAITS (len(stream) > 0)
#else
#define ADD_WAITS (len(stream) > 0 || held)
#endif

#ifdef BREAK_NEVER_REFUSE
#define REFUSES false
#else
#define REFUSES (kind == REFUSABLE && KEPT >= CREDIT)
#endif

#ifdef BREAK_RELEASE_QUEUES_BEHIND_UPDATE
#define RECEIVES (KEPT == 0)
#else
#define RECEIVES true
#endif

inline take_update()
{
    if
    :: !ADD_WAITS -> serve(REPLY)
    :: ADD_WAITS && REFUSES ->
#ifdef BREAK_KEEP_WHAT_IS_REFUSED
        others ! kind, call;
#endif
        replies ! REFUSAL, call, 0
    :: ADD_WAITS && !REFUSES && (kind == ORDERED || len(stream) > 0) -> keep(stream)
    :: else -> keep(others)
    fi
}

/* The port's callbacks, which run one at a time. A turn keeps later views out. */
active proctype owner()
{
    mtype kind;
    byte call, value;

end:
    do
    :: d_step {
            RECEIVES && len(records) > 0;
            records ? kind, call, value;
            if
            :: kind == JOIN -> view_in_line = true; replies ! DEFERRAL, call, 0
            :: kind == RELEASE -> word = value; release(); replies ! REPLY, call, 0
            :: kind == GET && GET_WAITS -> keep(stream)
            :: kind == GET && !GET_WAITS -> serve(REPLY)
            :: else -> take_update()
            fi;
            kind = 0; call = 0; value = 0
        }
    :: d_step {
            due;
            due = false;
            do
            :: !held && len(stream) > 0 -> stream ? kind, call; serve(LATE_REPLY)
            :: !held && len(others) > 0 -> others ? kind, call; serve(LATE_REPLY)
            :: else -> break
            od;
            kind = 0; call = 0
        }
    :: d_step {
            view_in_line && !held && KEPT == 0;
            view_in_line = false;
            held = true;
            replies ! LATE_REPLY, HOLDER, word
        }
    od
}

active proctype owners_holder()
{
    byte copy;

    d_step { !held && KEPT == 0; held = true; copy = word };
    d_step { word = copy; copy = 0; release() }
}

/* The sender's helper. A view that is in line holds no credit. */
active proctype helper()
{
    mtype kind;
    byte call, value;

end:
    do
    :: d_step {
            replies ? kind, call, value;
#ifdef BREAK_KEPT_UPDATE_HOLDS_WINDOW
            window_used = window_used - (kind != DEFERRAL);
#else
            window_used = window_used - (kind != LATE_REPLY);
#endif
            deferred = deferred + (call != HOLDER) * ((kind == DEFERRAL) - (kind == LATE_REPLY));
#ifndef BREAK_FORGET_WHAT_IS_REFUSED
            refused = refused | (kind == REFUSAL) << call;
#endif
            pending[call] = kind == DEFERRAL;
            answer[call == HOLDER] = answer[call == HOLDER] | value;
            kind = 0; call = 0; value = 0
        }
    od
}

active proctype holder()
{
    byte copy;

    has_view = true;
    send_and_wait(JOIN, HOLDER, 0);
    copy = answer[1];
    send_and_wait(GET, HOLDER, 0);
    atomic { window_used < WINDOW; send(RELEASE, HOLDER, copy); has_view = false; copy = 0 }
}

#ifdef BREAK_POST_WITHOUT_CREDIT
#define POSTS (!has_view)
#else
#define POSTS (!has_view && deferred < CREDIT)
#endif

active proctype updater()
{
    byte call, ordered;
    bool waits, gets;

    for (call : 0 .. CALLS - 1) {
        atomic {
            window_used < WINDOW;
            if
            :: waits = !POSTS; ordered = ordered | BIT(call); send(ORDERED, call, 0)
            :: send(REFUSABLE, call, 0)
            :: waits = true; gets = true; send(GET, call, 0)
            fi;
            issued = issued | (gets -> 0 : BIT(call))
        };
        atomic {
            !waits || !pending[call];
            assert(!gets || (answer[0] & ordered) == ordered);
            waits = false; gets = false; answer[0] = 0
        }
    }
    ordered = 0;

    /* The flush. */
    for (call : 0 .. CALLS - 1) {
        !pending[call];
        if
        :: refused & BIT(call) -> refused = refused & ~BIT(call); send_and_wait(FORCED, call, 0)
        :: else
        fi
    }
    assert(word == issued)
}

/* No write-back erases an update afterwards either. */
active proctype at_the_end()
{
    timeout;
    assert(word == issued && KEPT == 0 && deferred == 0 && window_used == 0)
}
