#include "cache/index.h"

#include "util/error.h"

enum { FIRST_SHIFT = 64 - 8 };

static size_t bucket_count(unsigned shift)
{
    return (size_t)1 << (64 - shift);
}

static bool add_table(struct dw_index *index, unsigned shift)
{
    struct dw_buckets *const buckets = dw_store_take(
        index->store, sizeof(*buckets) + bucket_count(shift) * sizeof(buckets->heads[0]));

    if (!buckets)
        return false;
    buckets->shift = shift;

    atomic_store_explicit(&index->buckets, buckets, memory_order_release);
    return true;
}

int dw_index_init(struct dw_index *index, struct dw_store *store, size_t granule)
{
    index->store = store;
    index->granule_mask = granule - 1;
    dw_list_init(&index->all);
    return add_table(index, FIRST_SHIFT) ? 0 : dw_fail_alloc("the cache's index");
}

static unsigned class_of(const struct dw_index *index, const struct dw_cached *entry)
{
    return dw_index_class(index, entry->lo, entry->hi);
}

static struct dw_cached *_Atomic *bucket_of(const struct dw_index *index,
                                            const struct dw_cached *entry)
{
    const unsigned size_class = class_of(index, entry);

    return dw_index_bucket(index, size_class, entry->lo >> size_class);
}

static void push(const struct dw_index *index, struct dw_cached *entry)
{
    struct dw_cached *_Atomic *const head = bucket_of(index, entry);

    atomic_store_explicit(&entry->next, *head, memory_order_release);
    atomic_store_explicit(head, entry, memory_order_release);
}

static void count_in_class(struct dw_index *index, const struct dw_cached *entry, size_t change)
{
    const unsigned size_class = class_of(index, entry);
    const uint64_t bit = (uint64_t)1 << size_class;

    index->count += change;
    index->in_class[size_class] += change;

    const uint64_t classes =
        index->in_class[size_class] ? index->classes | bit : index->classes & ~bit;

    /* Only when it changes, because every hit reads this line. */
    if (classes != index->classes)
        atomic_store_explicit(&index->classes, classes, memory_order_relaxed);
}

void dw_index_insert(struct dw_index *index, struct dw_cached *entry)
{
    const unsigned shift = index->buckets->shift;

    /* Without memory for a larger table, the chains just get longer. */
    if (2 * index->count >= bucket_count(shift) && add_table(index, shift - 1))
        for (struct dw_link *link = index->all.next; link != &index->all; link = link->next)
            push(index, dw_cached_at(link));
    push(index, entry);
    dw_list_append(&index->all, &entry->link);
    count_in_class(index, entry, 1);
}

void dw_index_remove(struct dw_index *index, struct dw_cached *entry)
{
    struct dw_cached *_Atomic *link = bucket_of(index, entry);

    while (*link != entry)
        link = &(*link)->next;
    atomic_store_explicit(link, entry->next, memory_order_release);
    dw_list_remove(&entry->link);
    count_in_class(index, entry, (size_t)-1);
}

struct dw_cached *dw_index_find(const struct dw_index *index, const struct dw_want *want,
                                bool locked)
{
    const size_t steps = locked ? SIZE_MAX : DW_UNLOCKED_STEPS;
    uint64_t tag;

    for (uint64_t left = dw_index_classes_for(index, want->lo, want->hi); left; left &= left - 1) {
        const unsigned size_class = (unsigned)__builtin_ctzll(left);

        for (uintptr_t back = 0; back < 2; back++) {
            struct dw_cached *const entry =
                dw_chain_find(dw_index_bucket(index, size_class, (want->lo >> size_class) - back),
                              want, steps, &tag);

            if (entry)
                return entry;
        }
    }
    return NULL;
}

static bool overlaps(const struct dw_cached *entry, uintptr_t lo, uintptr_t hi)
{
    return entry->lo < hi && lo < entry->hi;
}

static uint64_t buckets_to_search(const struct dw_index *index, uintptr_t lo, uintptr_t hi)
{
    uint64_t total = 0;

    for (uint64_t left = index->classes; left && total <= index->count; left &= left - 1)
        total += ((hi - lo) >> __builtin_ctzll(left)) + 2;
    return total;
}

bool dw_index_overlaps(struct dw_index *index, uintptr_t lo, uintptr_t hi,
                       bool (*visit)(struct dw_cached *entry, void *ctx), void *ctx)
{
    if (buckets_to_search(index, lo, hi) > index->count) {
        for (struct dw_link *link = index->all.next, *next; link != &index->all; link = next) {
            next = link->next;
            if (overlaps(dw_cached_at(link), lo, hi) && visit(dw_cached_at(link), ctx))
                return true;
        }
        return false;
    }
    for (uint64_t left = index->classes; left; left &= left - 1) {
        const unsigned size_class = (unsigned)__builtin_ctzll(left);

        for (uintptr_t granule = dw_max(lo >> size_class, 1) - 1; granule <= (hi - 1) >> size_class;
             granule++) {
            for (struct dw_cached *entry = *dw_index_bucket(index, size_class, granule), *next;
                 entry; entry = next) {
                next = entry->next;
                if (overlaps(entry, lo, hi) && visit(entry, ctx))
                    return true;
            }
        }
    }
    return false;
}
