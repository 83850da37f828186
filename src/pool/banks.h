#ifndef DW_POOL_BANKS_H
#define DW_POOL_BANKS_H

#include <dowel/banks.h>

#include "pool/pins.h"

/* The cursor has the next buffer's index below this bit, and its generation above. */
enum { DW_GENERATION_SHIFT = 20 };

struct dw_bank_slot {
    /* Twice the generations that have released it, plus one while it is out. Relaxed when taken.
     * Release when given back, acquire by whoever finds the bank empty: hands over the contents. */
    _Atomic uint64_t uses;
    uint32_t advance; /* From the cursor at this buffer to the next one. */
    bool opens_bank;
    struct dowel_buffer buffer;
};

DW_INLINE uint32_t dw_cursor_index(uint64_t cursor)
{
    return (uint32_t)cursor & ((1U << DW_GENERATION_SHIFT) - 1);
}

struct dowel_banks {
    /* Release and acquire between takers: passes on that the bank is open. A lone taker's store is
     * relaxed. */
    _Atomic uint64_t cursor;
    struct dowel_banks_opts opts;
    size_t stride;
    uint32_t count;
    bool user_steps; /* The callbacks are the program's, and may reach a cancellation point. */
    struct dw_bank_slot *slots;
    /* Of each bank's step (banks.c). A step ends with a release, which publishes its work. The rest
     * is sequentially consistent, so that one of the last two releasers sees the other. */
    _Atomic uint64_t *phases;
    /* For each bank, how many of its buffers in a row, over all generations, are known to be back.
     * A stale value only costs time. Release and acquire: passes on what `uses` handed over. */
    _Atomic uint64_t *known_back;

    size_t mapped; /* The bytes of opts.memory, unless it is the caller's. */
    uint32_t fork_depth;
    pthread_mutex_t lock; /* Guards the pin lock, whose holder alone changes the lists. */
    struct dw_pin_lock pin_lock;
    /* Sequentially consistent: these publish new pins to readers with no lock. */
    struct dw_pin *_Atomic domains;
    struct dw_pin *_Atomic pins;
};

/* Sets no operation's name. They are ready once they have been given their memory. */
int dw_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks);
void dw_banks_lay_out(struct dowel_banks *banks, void *memory);

/* Even with buffers out. */
void dw_banks_free(struct dowel_banks *banks);

/* 0 once a bank's last generation is over, -EAGAIN, or the error of a step. */
int dw_bank_reopen(struct dowel_banks *banks, uint32_t bank, uint64_t generation);

/* Start the bank's step if all buffers of this generation are back. */
int dw_bank_close(struct dowel_banks *banks, uint32_t bank, uint64_t generation);

/* Take the buffer at the cursor, whose bank is open. False if another thread got there first. alone
 * says that none can, which saves an atomic instruction. */
DW_INLINE bool dw_banks_claim(struct dowel_banks *banks, uint64_t cursor,
                              struct dowel_buffer *buffer, bool alone)
{
    const uint32_t index = dw_cursor_index(cursor);
    const uint64_t generation = cursor >> DW_GENERATION_SHIFT;
    struct dw_bank_slot *const slot = &banks->slots[index];
    const uint64_t next = cursor + slot->advance;

    /* Release: later takers rely on this one's having seen the bank's earlier users finish. */
    if (alone)
        atomic_store_explicit(&banks->cursor, next, memory_order_relaxed);
    else if (dw_unlikely(!atomic_compare_exchange_strong_explicit(
                 &banks->cursor, &cursor, next, memory_order_release, memory_order_relaxed)))
        return false;
    atomic_store_explicit(&slot->uses, 2 * generation + 1, memory_order_relaxed);
    *buffer = slot->buffer;
    buffer->generation = generation;
    return true;
}

DW_INLINE int dw_banks_take(struct dowel_banks *banks, struct dowel_buffer *buffer, bool alone)
{
    for (;;) {
        const uint64_t cursor = atomic_load_explicit(&banks->cursor, memory_order_acquire);
        const uint64_t generation = cursor >> DW_GENERATION_SHIFT;
        const struct dw_bank_slot *const slot = &banks->slots[dw_cursor_index(cursor)];
        const int err = dw_unlikely(slot->opens_bank) && generation
                            ? dw_bank_reopen(banks, slot->buffer.bank, generation)
                            : 0;

        if (err || dw_banks_claim(banks, cursor, buffer, alone))
            return err;
    }
}

DW_INLINE void dw_bank_slot_release(struct dw_bank_slot *slot, uint64_t generation)
{
    /* Pairs with the loads that find a bank empty. */
    atomic_store_explicit(&slot->uses, 2 * generation + 2, memory_order_release);
}

/* The buffer is out. alone says that no other thread releases. */
DW_INLINE int dw_banks_release(struct dowel_banks *banks, uint32_t index, uint64_t generation,
                               bool alone)
{
    struct dw_bank_slot *const slot = &banks->slots[index];

    dw_bank_slot_release(slot, generation);
    if (!banks->opts.start)
        return 0;
    /* Of two threads that release the last two buffers, one must see the other's. */
    if (!alone)
        atomic_fetch_add(&banks->phases[slot->buffer.bank], 0);

    const struct dw_bank_slot *const last =
        &banks->slots[(slot->buffer.bank + 1) * banks->opts.buffers_per_bank - 1];

    return atomic_load_explicit(&last->uses, memory_order_relaxed) > 2 * generation
               ? dw_bank_close(banks, slot->buffer.bank, generation)
               : 0;
}

#endif
