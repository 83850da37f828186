/* Atomics between pairs of ranks, and every kind of update from all ranks on the same bytes. */
#include <string.h>

#include "steps.h"
#include "watchdog.h"

struct words {
    int64_t wide;
    int32_t narrow;
    int32_t untouched;
};

static struct words first_words(const struct checker *checker, int rank)
{
    const uint64_t word = data_word(checker, rank, PART_DATA, 0);

    return (struct words){(int64_t)(word >> 2), (int32_t)(word >> 34), (int32_t)(word >> 33)};
}

/* Leaves the word at its first value plus 3. */
static void try_wide(struct checker *checker, uint64_t offset, int64_t first)
{
    struct dowel_gmem *const gmem = checker->gmem;
    int64_t before = 0;

    succeeded(checker, dowel_fetch_add(gmem, offset, 1, &before));
    verify_number(checker, "the word before dowel_fetch_add", before, first);
    succeeded(checker, dowel_swap(gmem, offset, first + 2, &before));
    verify_number(checker, "the word before dowel_swap", before, first + 1);
    for (int64_t expected = first + 1; expected <= first + 2; expected++) {
        succeeded(checker, dowel_compare_swap(gmem, offset, expected, first + 3, &before));
        verify_number(checker, "the word before dowel_compare_swap", before, first + 2);
    }
}

static void try_narrow(struct checker *checker, uint64_t offset, int32_t first)
{
    struct dowel_gmem *const gmem = checker->gmem;
    int32_t before = 0;

    succeeded(checker, dowel_fetch_add32(gmem, offset, 1, &before));
    verify_number(checker, "the word before dowel_fetch_add32", before, first);
    succeeded(checker, dowel_swap32(gmem, offset, first + 2, &before));
    verify_number(checker, "the word before dowel_swap32", before, first + 1);
    for (int32_t expected = first + 1; expected <= first + 2; expected++) {
        succeeded(checker, dowel_compare_swap32(gmem, offset, expected, first + 3, &before));
        verify_number(checker, "the word before dowel_compare_swap32", before, first + 2);
    }
}

static int64_t changed(int64_t word, const struct dowel_change *change)
{
    switch (change->op) {
    case DOWEL_ATOMIC_ADD:
        return word + change->value;
    case DOWEL_ATOMIC_SWAP:
        return change->value;
    case DOWEL_ATOMIC_COMPARE_SWAP:
        return word == change->expected ? change->value : word;
    case DOWEL_ATOMIC_AND:
        return word & change->value;
    case DOWEL_ATOMIC_OR:
        return word | change->value;
    case DOWEL_ATOMIC_XOR:
        return word ^ change->value;
    case DOWEL_ATOMIC_FETCH:
        break;
    }
    return word;
}

enum style { WAITING, REQUESTING, NOT_FETCHING, STYLES };

static void apply_change(struct checker *checker, uint64_t offset,
                         const struct dowel_change *change, enum style style, int64_t expected)
{
    struct dowel_request request;
    union {
        int64_t wide;
        int32_t narrow;
    } before = {0};

    if (!succeeded(checker, dowel_atomic(checker->gmem, checker->target, offset, change,
                                         style == NOT_FETCHING ? NULL : &before,
                                         style == REQUESTING ? &request : NULL)))
        return;
    if (style == REQUESTING)
        succeeded(checker, dowel_wait(checker->gmem, request));
    if (style != NOT_FETCHING)
        verify_number(checker, "the word before dowel_atomic",
                      change->width == sizeof(int64_t) ? before.wide : before.narrow, expected);
}

/* Every operation in every style, each followed by a fetch. It ends as try_wide() does. */
static void try_changes(struct checker *checker, uint64_t offset, uint32_t width, int64_t first)
{
    const struct dowel_change fetch = {.op = DOWEL_ATOMIC_FETCH, .width = width};
    const struct dowel_change last = {.op = DOWEL_ATOMIC_SWAP, .width = width, .value = first + 3};
    int64_t word = first;
    size_t index = 0;

    for (enum dowel_atomic_op op = DOWEL_ATOMIC_ADD; op <= DOWEL_ATOMIC_XOR; op++) {
        for (enum style style = 0; style < STYLES; style++) {
            /* So short that no sum overflows. */
            const uint64_t value =
                data_word(checker, checker->rank, BUFFER_DATA, index++) >> (68 - 8 * width);
            const struct dowel_change change = {op, width, (int64_t)value,
                                                word + (style == REQUESTING)};

            apply_change(checker, offset, &change, style, word);
            word = changed(word, &change);
            apply_change(checker, offset, &fetch, WAITING, word);
        }
    }
    apply_change(checker, offset, &last, NOT_FETCHING, word);
}

void try_atomics(struct checker *checker, const struct step *step)
{
    const uint64_t offset = dowel_gmem_offset(checker->gmem, checker->target);
    const struct words theirs = first_words(checker, checker->target);
    struct words own = first_words(checker, checker->rank);

    memcpy(checker->part, &own, sizeof(own));
    meet(checker);
    watchdog_set_target(checker->target);
    if (step->flags & CHANGES) {
        try_changes(checker, 0, sizeof(theirs.wide), theirs.wide);
        try_changes(checker, offsetof(struct words, narrow), sizeof(theirs.narrow), theirs.narrow);
    } else {
        try_wide(checker, offset, theirs.wide);
        try_narrow(checker, offset + offsetof(struct words, narrow), theirs.narrow);
    }
    meet(checker);
    own.wide += 3;
    own.narrow += 3;
    memcpy(checker->expected, &own, sizeof(own));
    verify(checker, "the part with atomics", checker->origin, checker->part, sizeof(own));
}

/* More would only queue for the lock, one at a time. */
enum { MOST_VIEWS = 32, WORDS = 64 };

static void add_through_view(struct checker *checker, uint64_t offset)
{
    struct dowel_view *view;

    if (!succeeded(checker, dowel_obtain(checker->gmem, offset, WORDS * sizeof(int64_t),
                                         DOWEL_READWRITE, &view)))
        return;
    for (size_t i = 0; i < WORDS; i++)
        ((int64_t *)dowel_view_data(view))[i]++;
    succeeded(checker, dowel_release(view));
}

/* The words lie across two parts, unless there is only one. A counter comes just before them. */
void try_contention(struct checker *checker, const struct step *step)
{
    const int64_t size = checker->size;
    const int64_t apart = (size + MOST_VIEWS - 1) / MOST_VIEWS;
    const uint64_t offset =
        size > 1 ? dowel_gmem_offset(checker->gmem, 1 + (int)(checker->serial % (size - 1))) -
                       WORDS / 2 * sizeof(int64_t)
                 : sizeof(int64_t);
    int64_t words[WORDS + 1] = {0};
    int64_t ticket = 0;

    (void)step;
    if (checker->rank == 0)
        succeeded(checker, dowel_put(checker->gmem, offset - sizeof(*words), words, sizeof(words)));
    meet(checker);
    for (size_t i = 0; i < WORDS; i++)
        words[i] = 1;
    succeeded(checker, dowel_accumulate(checker->gmem, offset, words, WORDS, DOWEL_INT64));
    if (checker->rank % apart == 0)
        add_through_view(checker, offset);
    succeeded(checker, dowel_fetch_add(checker->gmem, offset - sizeof(*words), 1, &ticket));
    meet(checker);
    succeeded(checker, dowel_get(checker->gmem, offset, words, WORDS * sizeof(*words)));
    for (size_t i = 0; i < WORDS; i++)
        verify_number(checker, "a word that all ranks added to", words[i],
                      size + (size + apart - 1) / apart);
    succeeded(checker,
              dowel_allreduce(checker->world, &ticket, &ticket, 1, DOWEL_INT64, DOWEL_SUM));
    verify_number(checker, "the sum of what all ranks fetched from a counter", ticket,
                  size * (size - 1) / 2);
}
