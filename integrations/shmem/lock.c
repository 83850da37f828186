/*
 * MCS locks, which serve PEs in turn, and in which each waits on its own memory. The first half of
 * the lock's word, on one PE, names the last in line. The second half is each PE's place in line.
 */
#include <string.h>

#include "ordering.h"
#include "stall.h"

/* A place in line. Its other bits hold the next PE's number plus 1. */
enum { IN_USE = 1, GRANTED = 2, NEXT_SHIFT = 2 };

/* A static lock that finds this many slots taken by others stays where it is. */
enum { PROBES = 8 };

struct lock {
    struct dowel_gmem *gmem;
    struct dws_place place; /* With no segment, the offset is in the control memory. */
    int home;
    uint32_t *state;
    const long *address; /* It and the next are set for a wait in line. */
    int ahead;
};

/* What this PE has learnt of the slots' keys, which never change once they are set. */
static _Atomic int64_t known_keys[DWS_LOCK_SLOTS];

void dws_locks_close(void)
{
    for (size_t i = 0; i < DWS_LOCK_SLOTS; i++)
        known_keys[i] = 0;
}

static size_t slot_offset(const int64_t *word)
{
    return (size_t)((const char *)word - (const char *)dws.own);
}

static int64_t claim_slot(const char *call, size_t slot, int64_t key)
{
    const struct dowel_change claim = {DOWEL_ATOMIC_COMPARE_SWAP, sizeof(key), key, 0};
    int64_t owner = known_keys[slot];

    if (owner)
        return owner;
    dws_check(call, dowel_atomic(dws.control, (int)slot % dws.npes,
                                 slot_offset(&dws.own->locks[slot].key), &claim, &owner, NULL));
    if (!owner)
        owner = key;
    known_keys[slot] = owner;
    return owner;
}

/* An atomic on another PE's static variable needs that PE's helper, so such a lock is replaced by
 * one in the control memory. */
static struct lock find_lock(const char *call, long *address)
{
    const struct dws_place place = dws_locate(call, address, sizeof(*address), dws.pe);
    const int64_t key = ((place.segment - dws_segments + 1) << 56) + (int64_t)place.offset;
    const uint64_t hash = (uint64_t)key / sizeof(long) * 0x9e3779b97f4a7c15U >> 32;
    const int home = (int)(hash * (uint64_t)dws.npes >> 32);

    if (place.offset % sizeof(long))
        dws_die(call, "the lock at address %p is not aligned", (void *)address);
    for (size_t i = 0; !place.segment->is_heap && i < PROBES; i++) {
        const size_t slot = (hash + i) % DWS_LOCK_SLOTS;
        int64_t *const word = &dws.own->locks[slot].lock;

        if (claim_slot(call, slot, key) == key)
            return (struct lock){.gmem = dws.control,
                                 .place = {NULL, slot_offset(word)},
                                 .home = home,
                                 .state = (uint32_t *)word + 1};
    }
    return (struct lock){.gmem = place.segment->gmem,
                         .place = place,
                         .home = home,
                         .state = (uint32_t *)address + 1};
}

static uint64_t offset_on(const struct lock *lock, int pe)
{
    return lock->place.segment ? dws_offset(lock->place, pe) : lock->place.offset;
}

/* The tail is a PE's number plus 1, or 0. Returns what it was. */
static int32_t change_tail(const char *call, const struct lock *lock, enum dowel_atomic_op op,
                           int32_t expected, int32_t value)
{
    const struct dowel_change change = {op, sizeof(value), value, expected};
    int32_t before;

    dws_check(call, dowel_atomic(lock->gmem, lock->home, offset_on(lock, lock->home), &change,
                                 &before, NULL));
    return before;
}

/* A signal wakes the PE, but changes a whole word. */
static void add_to_state(const char *call, const struct lock *lock, int pe, uint32_t addend)
{
    const uint32_t halves[2] = {0, addend};
    int64_t word;

    memcpy(&word, halves, sizeof(word));
    dws_check(call,
              dowel_signal(lock->gmem, dowel_gmem_offset(lock->gmem, pe) + offset_on(lock, pe),
                           DOWEL_SIGNAL_ADD, word));
}

static uint32_t state_of(const struct lock *lock)
{
    return __atomic_load_n(lock->state, __ATOMIC_ACQUIRE);
}

/* Threads of one PE share its place. No signal comes to a place that is not in use. */
static bool take_place(const struct lock *lock)
{
    uint32_t unused = 0;

    return __atomic_compare_exchange_n(lock->state, &unused, IN_USE, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
}

static void leave_place(const struct lock *lock)
{
    __atomic_store_n(lock->state, 0, __ATOMIC_RELEASE);
}

static int is_unused(void *lock)
{
    return !state_of(lock);
}

static int is_granted(void *lock)
{
    return (state_of(lock) & GRANTED) != 0;
}

static int has_next(void *lock)
{
    return state_of(lock) >> NEXT_SHIFT != 0;
}

static bool is_in_line(const char *call, const struct lock *lock, int pe)
{
    const struct dowel_change fetch = {DOWEL_ATOMIC_FETCH, sizeof(uint32_t), 0, 0};
    uint32_t state;

    dws_check(call, dowel_atomic(lock->gmem, pe, offset_on(lock, pe) + sizeof(state), &fetch,
                                 &state, NULL));
    return state & IN_USE;
}

static void check_holder(const char *call, void *ctx)
{
    const struct lock *const lock = ctx;

    if (dws_has_left(lock->ahead) && is_in_line(call, lock, lock->ahead))
        dws_die(call,
                "PE %d has exited or called shmem_finalize while holding the lock at "
                "address %p",
                lock->ahead, (const void *)lock->address);
}

DWS_DEFINE(void, shmem_set_lock, long *address)
{
    struct lock lock = find_lock(DWS_CALL, address);

    while (!take_place(&lock))
        dws_wait_for(DWS_CALL, is_unused, NULL, &lock);

    const int32_t ahead = change_tail(DWS_CALL, &lock, DOWEL_ATOMIC_SWAP, 0, dws.pe + 1);

    if (ahead < 0 || ahead > dws.npes)
        dws_die(DWS_CALL, "the lock at address %p was not 0 on PE %d before its first use",
                (void *)address, lock.home);
    if (ahead) {
        add_to_state(DWS_CALL, &lock, ahead - 1, (uint32_t)(dws.pe + 1) << NEXT_SHIFT);
        lock.address = address;
        lock.ahead = ahead - 1;
        dws_wait_for(DWS_CALL, is_granted, check_holder, &lock);
    }
}

DWS_DEFINE(int, shmem_test_lock, long *address)
{
    const struct lock lock = find_lock(DWS_CALL, address);

    if (!take_place(&lock))
        return 1;
    if (!change_tail(DWS_CALL, &lock, DOWEL_ATOMIC_COMPARE_SWAP, 0, dws.pe + 1))
        return 0;
    leave_place(&lock);
    return 1;
}

DWS_DEFINE(void, shmem_clear_lock, long *address)
{
    struct lock lock = find_lock(DWS_CALL, address);

    if (!(state_of(&lock) & IN_USE))
        dws_die(DWS_CALL, "this PE does not hold the lock at address %p", (void *)address);
    dws_complete(DWS_CALL);
    if (!has_next(&lock)) {
        if (change_tail(DWS_CALL, &lock, DOWEL_ATOMIC_COMPARE_SWAP, dws.pe + 1, 0) == dws.pe + 1) {
            leave_place(&lock);
            return;
        }
        dws_check(DWS_CALL, dowel_wait_for(dws.world, has_next, &lock, -1));
    }

    const int next = (int)(state_of(&lock) >> NEXT_SHIFT) - 1;

    leave_place(&lock);
    add_to_state(DWS_CALL, &lock, next, GRANTED);
}
