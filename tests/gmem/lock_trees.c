/* The search trees behind range locks, against searches of every entry. */
#include "lock/tree.h"
#include "support/job.h"
#include "util/interval_tree.h"

enum { ITEMS = 200, SPACE = 2000, ROUNDS = 20000 };

static uint64_t seed;

static struct dw_range random_range(void)
{
    const uint64_t lo = random_below(&seed, SPACE);

    return (struct dw_range){lo, lo + 1 + random_below(&seed, random_below(&seed, 8) ? 20 : SPACE)};
}

static alignas(DW_LINE) struct dw_waiter waiters[ITEMS];

static const struct dw_entry *lowest_granted(struct dw_range range)
{
    const struct dw_entry *lowest = NULL;

    for (size_t i = 0; i < ITEMS; i++) {
        const struct dw_entry *const entry = &waiters[i].entry;

        if (entry->state >= DW_OFFERED && dw_ranges_meet(dw_entry_range(entry), range) &&
            (!lowest || entry->lo < lowest->lo))
            lowest = entry;
    }
    return lowest;
}

static void check_searches(struct dw_trees trees, struct dw_range range)
{
    const struct dw_waiter *oldest = NULL;
    size_t watchers = 0;

    for (const struct dw_waiter *waiter = waiters; waiter < waiters + ITEMS; waiter++) {
        const struct dw_entry *const entry = &waiter->entry;

        if (entry->state == DW_WAITING && dw_range_covers(range, dw_entry_range(entry)) &&
            (!oldest || waiter->ticket < oldest->ticket))
            oldest = waiter;
        watchers += (entry->state == DW_WAITING || entry->state == DW_IDLE) && entry->flags &&
                    dw_ranges_meet(range, dw_entry_range(entry));
    }
    assert_ptr_equal(dw_tree_granted_in(trees, range), lowest_granted(range));
    assert_ptr_equal(dw_tree_oldest_within(trees, range), oldest);
    for (struct dw_entry *entry = NULL; (entry = dw_tree_next_watcher(trees, range, entry));) {
        assert_true(entry->flags && dw_ranges_meet(range, dw_entry_range(entry)));
        watchers--;
    }
    assert_int_equal(watchers, 0);
}

static void a_table_finds_what_a_scan_finds(void **state)
{
    static const uint8_t states[] = {DW_WAITING, DW_WAITING, DW_IDLE, DW_HELD};
    const struct dw_node node = {.cells = (char *)waiters};
    struct dw_range_table table = {0};
    const struct dw_trees trees = {&node, &table};

    (void)state;
    for (uint64_t round = 1; round <= (uint64_t)affordable(ROUNDS); round++) {
        struct dw_waiter *const waiter = &waiters[random_below(&seed, ITEMS)];
        struct dw_entry *const entry = &waiter->entry;
        const struct dw_range range = random_range();
        const uint8_t next = states[random_below(&seed, COUNT(states))];

        if (entry->state != DW_UNUSED) {
            assert_ptr_equal(dw_tree_find(trees, entry), entry);
            dw_tree_remove(trees, entry);
            assert_null(dw_tree_find(trees, entry));
            dw_entry_set(entry, DW_UNUSED);
        } else if (next != DW_HELD || !lowest_granted(range)) {
            *waiter = (struct dw_waiter){.entry = {.lo = range.lo,
                                                   .hi = range.hi,
                                                   .thread = round,
                                                   .origin = (int32_t)random_below(&seed, 3),
                                                   .state = next,
                                                   .flags = round % 3 ? 0 : DW_WATCHES},
                                         .ticket = random_next(&seed)};
            dw_tree_insert(trees, entry);
        }
        check_searches(trees, random_range());
    }
}

static size_t height_of(const struct dw_interval *top)
{
    return top ? 1 + dw_max(height_of(top->children[0]), height_of(top->children[1])) : 0;
}

static void an_interval_tree_finds_what_a_scan_finds(void **state)
{
    static struct dw_interval items[ITEMS];
    struct dw_interval_tree tree = {0};

    (void)state;
    for (int round = 0; round < affordable(ROUNDS); round++) {
        struct dw_interval *const item = &items[random_below(&seed, ITEMS)];
        struct dw_range range = random_range();
        size_t count = 0;
        dw_point last = 0;

        if (item->hi) {
            dw_interval_remove(&tree, item);
            item->hi = 0;
        } else {
            dw_interval_insert(&tree, item, range.lo, range.hi);
        }
        range = random_range();
        for (size_t i = 0; i < ITEMS; i++)
            count += items[i].lo < range.hi && range.lo < items[i].hi;
        for (struct dw_interval *found = NULL;
             (found = dw_interval_next(&tree, range.lo, range.hi, found)); count--) {
            assert_true(found->lo < range.hi && range.lo < found->hi && found->lo >= last);
            last = found->lo;
        }
        assert_int_equal(count, 0);
    }
}

static void an_interval_tree_stays_low_when_filled_in_order(void **state)
{
    static struct dw_interval items[60000];
    struct dw_interval_tree tree = {0};

    (void)state;
    for (size_t i = 0; i < COUNT(items); i++)
        dw_interval_insert(&tree, &items[i], i, i + 1);
    assert_in_range(height_of(tree.root), 16, 80);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_table_finds_what_a_scan_finds),
        cmocka_unit_test(an_interval_tree_finds_what_a_scan_finds),
        cmocka_unit_test(an_interval_tree_stays_low_when_filled_in_order),
    };

    seed = test_seed();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
