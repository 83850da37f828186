#include "pool/banks.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "os/cancel.h"
#include "os/fork.h"
#include "util/alloc.h"
#include "util/error.h"
#include "util/opts.h"

/* A bank's phase is PHASES times its generation, plus one of these. */
enum { OPEN, CLAIMED, STEPPING, PHASES };

/* A search this short is cheaper to repeat than to record. */
enum { SHORT_SEARCH = 16 };

static bool all_released(const struct dowel_banks *banks, uint32_t bank, uint64_t generation)
{
    const uint64_t count = banks->opts.buffers_per_bank;
    const struct dw_bank_slot *const slots = &banks->slots[bank * count];
    const uint64_t earlier = generation * count;
    const uint64_t known = atomic_load_explicit(&banks->known_back[bank], memory_order_acquire);
    const uint64_t first = dw_max(known, earlier) - earlier;
    uint64_t next = first;

    while (next < count &&
           atomic_load_explicit(&slots[next].uses, memory_order_acquire) >= 2 * generation + 2)
        next++;
    if (next - first > SHORT_SEARCH)
        atomic_store_explicit(&banks->known_back[bank], earlier + next, memory_order_release);
    return next >= count;
}

/* Run a callback if the bank is in phase `from`, and on success move it to `to`. */
static int run_step(struct dowel_banks *banks, uint32_t bank, uint64_t generation, uint64_t from,
                    uint64_t to)
{
    _Atomic uint64_t *const phase = &banks->phases[bank];
    const uint64_t base = PHASES * generation;
    uint64_t expected = base + from;

    if (*phase != expected || !atomic_compare_exchange_strong(phase, &expected, base + CLAIMED))
        return 0;

    const int cancel_state = banks->user_steps ? dw_cancel_disable() : 0;
    const int result =
        (from == OPEN ? banks->opts.start : banks->opts.test)(banks->opts.ctx, bank, generation);

    if (banks->user_steps)
        dw_cancel_restore(cancel_state);
    /* Release: a taker who finds the bank open also finds the step's work done. */
    atomic_store_explicit(phase, base + (result ? from : to), memory_order_release);
    if (!result || result == -EAGAIN)
        return 0;
    return dw_fail(result < 0 ? result : -EIO,
                   "the step of bank %u, generation %" PRIu64 ", failed with %d", bank, generation,
                   result);
}

int dw_bank_close(struct dowel_banks *banks, uint32_t bank, uint64_t generation)
{
    return all_released(banks, bank, generation) ? run_step(banks, bank, generation, OPEN, STEPPING)
                                                 : 0;
}

/* Closes too, since start may have failed. */
int dw_bank_reopen(struct dowel_banks *banks, uint32_t bank, uint64_t generation)
{
    if (!banks->opts.start)
        return all_released(banks, bank, generation - 1) ? 0 : -EAGAIN;

    int err = dw_bank_close(banks, bank, generation - 1);

    if (!err)
        err = run_step(banks, bank, generation - 1, STEPPING, PHASES);
    return err || banks->phases[bank] >= PHASES * generation ? err : -EAGAIN;
}

static int check_geometry(const struct dowel_banks_opts *opts)
{
    size_t count;
    size_t bytes;

    if (!opts->banks || !opts->buffers_per_bank || !opts->buffer_size)
        return dw_fail(-EINVAL, "%zu banks of %zu buffers of %zu bytes: none of these may be 0",
                       opts->banks, opts->buffers_per_bank, opts->buffer_size);
    if (opts->header_size >= opts->buffer_size)
        return dw_fail(-EINVAL, "a header of %zu bytes leaves no room in a buffer of %zu",
                       opts->header_size, opts->buffer_size);
    if (__builtin_mul_overflow(opts->banks, opts->buffers_per_bank, &count) ||
        count > 1U << DW_GENERATION_SHIFT || opts->buffer_size > PTRDIFF_MAX ||
        __builtin_mul_overflow(count, dw_round_up(opts->buffer_size, DW_LINE), &bytes) ||
        bytes > PTRDIFF_MAX)
        return dw_fail(-ERANGE, "%zu banks of %zu buffers of %zu bytes are too many, or too large",
                       opts->banks, opts->buffers_per_bank, opts->buffer_size);
    if (opts->flags & ~(uint64_t)DOWEL_BANKS_ONE_TAKER)
        return dw_fail(-EINVAL, "the flags %#" PRIx64 " are not all DOWEL_BANKS_*", opts->flags);
    if ((uintptr_t)opts->memory % DW_LINE)
        return dw_fail(-EINVAL, "the memory at %p is not 64 B-aligned", opts->memory);
    return !opts->start == !opts->test ? 0 : dw_fail(-EINVAL, "a step needs both start and test");
}

void dw_banks_free(struct dowel_banks *banks)
{
    dw_pins_undo(banks->pins, banks->fork_depth != dw_fork_depth);
    dw_pins_drop_request(banks->domains);
    if (banks->mapped)
        munmap(banks->opts.memory, banks->mapped);
    free(banks);
}

int dw_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks)
{
    int err = check_geometry(opts);

    if (!err)
        err = dw_fork_watch();
    if (err)
        return err;

    const size_t count = opts->banks * opts->buffers_per_bank;
    struct dowel_banks *const created =
        dw_alloc_lines(sizeof(*created) + count * sizeof(*created->slots) +
                       2 * opts->banks * sizeof(*created->phases));

    if (!created)
        return dw_fail_alloc("the banks' bookkeeping");
    created->opts = *opts;
    created->stride = dw_round_up(opts->buffer_size, DW_LINE);
    created->count = (uint32_t)count;
    created->slots = (void *)(created + 1);
    created->phases = (void *)(created->slots + count);
    created->known_back = created->phases + opts->banks;
    created->fork_depth = dw_fork_depth;
    pthread_mutex_init(&created->lock, NULL);
    pthread_cond_init(&created->pin_lock.released, NULL);
    *banks = created;
    return 0;
}

void dw_banks_lay_out(struct dowel_banks *banks, void *memory)
{
    const struct dowel_banks_opts *const opts = &banks->opts;

    banks->opts.memory = memory;
    for (uint32_t index = 0; index < banks->count; index++) {
        struct dw_bank_slot *const slot = &banks->slots[index];
        char *const header = (char *)memory + index * banks->stride;

        slot->advance = index + 1 < banks->count ? 1 : (1U << DW_GENERATION_SHIFT) - index;
        slot->opens_bank = index % opts->buffers_per_bank == 0;
        slot->buffer = (struct dowel_buffer){header,
                                             header + opts->header_size,
                                             opts->buffer_size - opts->header_size,
                                             index,
                                             (uint32_t)(index / opts->buffers_per_bank),
                                             0};
    }
}

static int create(const struct dowel_banks_opts *given, struct dowel_banks **out)
{
    struct dowel_banks_opts opts;
    struct dowel_banks *banks;
    int err = given && out ? dw_opts_copy(&opts, sizeof(opts), given)
                           : dw_fail_null(given ? "banks" : "opts");

    if (!err)
        err = dw_banks_create(&opts, &banks);
    if (err)
        return err;
    if (!opts.memory) {
        const size_t bytes = banks->count * banks->stride;

        opts.memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (opts.memory == MAP_FAILED) {
            err = dw_fail_errno("cannot map %zu bytes for the banks", bytes);
            dw_banks_free(banks);
            return err;
        }
        banks->mapped = bytes;
    }
    banks->user_steps = true;
    dw_banks_lay_out(banks, opts.memory);
    *out = banks;
    return 0;
}

int dowel_banks_create(const struct dowel_banks_opts *opts, struct dowel_banks **banks)
{
    return dw_report(__func__, create(opts, banks));
}

int dowel_banks_destroy(struct dowel_banks *banks)
{
    if (!banks)
        return dw_report(__func__, dw_fail_null("banks"));
    for (uint32_t i = 0; banks->fork_depth == dw_fork_depth && i < banks->count; i++)
        if (banks->slots[i].uses % 2)
            return dw_report(__func__,
                             dw_fail(-EBUSY, "buffer %u is still out; release it first", i));
    dw_banks_free(banks);
    return 0;
}

static int check_banks(const struct dowel_banks *banks)
{
    if (!banks)
        return dw_fail_null("banks");
    if (banks->fork_depth != dw_fork_depth)
        return dw_fail(-EPERM,
                       "these banks' pins are the parent's; a forked child creates its own");
    return 0;
}

static int attach(struct dowel_banks *banks, struct dowel_domain *const *domains, size_t count,
                  unsigned access)
{
    struct dw_pin *wanted = NULL;
    struct dw_pin *made = NULL;
    int err = dw_pins_request(domains, count, access, banks->domains, &wanted);

    if (!err)
        err = dw_pins_make(wanted, banks->opts.memory, banks->count * banks->stride, true, &made);
    if (err) {
        dw_pins_drop_request(wanted);
        return err;
    }
    dw_pins_publish(&banks->domains, wanted);
    dw_pins_publish(&banks->pins, made);
    return 0;
}

int dowel_banks_attach(struct dowel_banks *banks, struct dowel_domain *const *domains, size_t count,
                       unsigned access)
{
    int err = check_banks(banks);

    if (!err)
        err = dw_pin_lock_take_alone(&banks->pin_lock, &banks->lock);
    if (!err) {
        err = attach(banks, domains, count, access);
        dw_pin_lock_release_alone(&banks->pin_lock, &banks->lock);
    }
    return dw_report(__func__, err);
}

int dowel_banks_region(const struct dowel_banks *banks, const struct dowel_domain *domain,
                       const struct dowel_region **region)
{
    const int err = check_banks(banks);

    return dw_report(__func__, err ? err : dw_pins_find(&banks->pins, domain, region));
}

DW_INLINE bool one_taker(const struct dowel_banks *banks)
{
    return banks->opts.flags & DOWEL_BANKS_ONE_TAKER;
}

DW_NOINLINE static int take_slowly(struct dowel_banks *banks, struct dowel_buffer *buffer)
{
    const int err = banks && buffer ? dw_banks_take(banks, buffer, one_taker(banks))
                                    : dw_fail_null(banks ? "buffer" : "banks");

    return err == -EAGAIN ? err : dw_report("dowel_banks_take", err);
}

int dowel_banks_take(struct dowel_banks *banks, struct dowel_buffer *buffer)
{
    if (dw_likely(banks) && dw_likely(buffer)) {
        const uint64_t cursor = atomic_load_explicit(&banks->cursor, memory_order_acquire);

        if (dw_likely(!banks->slots[dw_cursor_index(cursor)].opens_bank) &&
            dw_likely(dw_banks_claim(banks, cursor, buffer, one_taker(banks))))
            return 0;
    }
    return take_slowly(banks, buffer);
}

DW_INLINE bool is_out(const struct dowel_banks *banks, const struct dowel_buffer *buffer)
{
    return dw_likely(buffer->index < banks->count) &&
           dw_likely(buffer->header == banks->slots[buffer->index].buffer.header) &&
           dw_likely(atomic_load_explicit(&banks->slots[buffer->index].uses,
                                          memory_order_relaxed) == 2 * buffer->generation + 1);
}

DW_NOINLINE static int release_slowly(struct dowel_banks *banks, const struct dowel_buffer *buffer)
{
    int err = banks && buffer ? 0 : dw_fail_null(banks ? "buffer" : "banks");

    if (!err && !is_out(banks, buffer))
        err = dw_fail(-EINVAL,
                      "buffer %u of generation %" PRIu64 ", at %p, is not out from these banks",
                      buffer->index, buffer->generation, buffer->header);
    return dw_report("dowel_banks_release",
                     err ? err : dw_banks_release(banks, buffer->index, buffer->generation, false));
}

int dowel_banks_release(struct dowel_banks *banks, const struct dowel_buffer *buffer)
{
    if (dw_unlikely(!banks) || dw_unlikely(!buffer) || dw_unlikely(banks->opts.start) ||
        !is_out(banks, buffer))
        return release_slowly(banks, buffer);
    dw_bank_slot_release(&banks->slots[buffer->index], buffer->generation);
    return 0;
}
