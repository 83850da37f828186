#ifndef DW_POOL_BANKS_H
#define DW_POOL_BANKS_H

#include <dowel/banks.h>

#include "pool/pins.h"

/* The cursor has the next buffer's index below this bit, and its generation above. */
enum { DW_GENERATION_SHIFT = 20 };

struct dw_bank_slot {
    /* Twice the generations that have released it, plus one while it is out. */
    _Atomic uint64_t uses;
    uint32_t bank;
    bool opens_bank;
};

struct dowel_banks {
    _Atomic uint64_t cursor;
    struct dowel_banks_opts opts;
    size_t stride;
    uint32_t count;
    struct dw_bank_slot *slots;
    _Atomic uint64_t *phases; /* Of each bank's step (banks.c). */

    size_t mapped; /* The bytes of opts.memory, unless it is the caller's. */
    uint32_t fork_depth;
    pthread_mutex_t lock; /* Guards the turn, whose taker alone changes the lists. */
    struct dw_turn turn;
    struct dw_pin *_Atomic domains;
    struct dw_pin *_Atomic pins;
};

/* Sets no operation's name. opts->memory is used as it is, and may be set later. */
int dw_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks);

/* Even with buffers out. */
void dw_banks_free(struct dowel_banks *banks);

/* 0 once a bank's last generation is over, -EAGAIN, or the error of a step. */
int dw_bank_reopen(struct dowel_banks *banks, uint32_t bank, uint64_t generation);

/* Start the bank's step if all buffers of this generation are back. */
int dw_bank_close(struct dowel_banks *banks, uint32_t bank, uint64_t generation);

/* alone says that no other thread is taking, which saves an atomic instruction. */
DW_INLINE int dw_banks_take(struct dowel_banks *banks, struct dowel_buffer *buffer, bool alone)
{
    /* Acquire and release: whoever opened the bank has seen its earlier users finish. */
    uint64_t cursor = atomic_load_explicit(&banks->cursor, memory_order_acquire);

    for (;;) {
        const uint32_t index = (uint32_t)cursor & ((1U << DW_GENERATION_SHIFT) - 1);
        const uint64_t generation = cursor >> DW_GENERATION_SHIFT;
        const uint64_t next =
            index + 1 < banks->count ? cursor + 1 : (generation + 1) << DW_GENERATION_SHIFT;
        struct dw_bank_slot *const slot = &banks->slots[index];
        char *const header = (char *)banks->opts.memory + index * banks->stride;
        const struct dowel_buffer taken = {header,
                                           header + banks->opts.header_size,
                                           banks->opts.buffer_size - banks->opts.header_size,
                                           index,
                                           slot->bank,
                                           generation};

        if (dw_unlikely(slot->opens_bank) && generation) {
            const int err = dw_bank_reopen(banks, slot->bank, generation);

            if (err)
                return err;
        }
        if (alone)
            atomic_store_explicit(&banks->cursor, next, memory_order_relaxed);
        else if (dw_unlikely(!atomic_compare_exchange_weak_explicit(
                     &banks->cursor, &cursor, next, memory_order_acq_rel, memory_order_acquire)))
            continue;
        atomic_store_explicit(&slot->uses, 2 * generation + 1, memory_order_relaxed);
        *buffer = taken;
        return 0;
    }
}

/* The buffer is out. */
DW_INLINE int dw_banks_release(struct dowel_banks *banks, uint32_t index, uint64_t generation)
{
    struct dw_bank_slot *const slot = &banks->slots[index];

    /* Pairs with the loads that find a bank empty. */
    atomic_store_explicit(&slot->uses, 2 * generation + 2, memory_order_release);
    if (!banks->opts.start)
        return 0;

    const struct dw_bank_slot *const last =
        &banks->slots[(slot->bank + 1) * banks->opts.buffers_per_bank - 1];

    return atomic_load_explicit(&last->uses, memory_order_relaxed) > 2 * generation
               ? dw_bank_close(banks, slot->bank, generation)
               : 0;
}

#endif
