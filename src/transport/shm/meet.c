#include "transport/shm/meet.h"

#include <stdio.h>

#include "base/error.h"
#include "base/wait.h"

/* Each rank adds one word to control->arrivals: 1, FAILURE if it failed, and its topic's hash in
 * the high half. The last to arrive can then judge the meeting from the sum alone. */
#define COUNT_MASK ((uint64_t)0xffff)
#define FAILURE ((uint64_t)1 << 16)

/* control->verdict holds the number of finished steps above these flags. */
enum { SLEEPERS = 1, FAILED = 2, MISMATCHED = 4, STEP_SHIFT = 3 };

static struct dw_post *post_of(const struct dw_node *node, int rank, uint64_t step)
{
    return &node->control->posts[2 * (size_t)rank + step % 2];
}

void *dw_meet_outbox(struct dw_node *node)
{
    return post_of(node, node->rank, node->step + 1)->bytes;
}

const void *dw_meet_inbox(const struct dw_node *node, int rank)
{
    return post_of(node, rank, node->step)->bytes;
}

bool dw_meet_broken(const struct dw_node *node)
{
    return node->mismatched || atomic_load_explicit(&node->control->dead, memory_order_acquire);
}

static int fail_broken(const struct dw_node *node)
{
    if (node->mismatched)
        return dw_fail(-EPROTO, "the ranks made different collective calls, or made them on "
                                "different objects; all must make the same ones in one order");
    return dw_fail(-ECONNRESET, "rank %u has died, or left without dowel_finalize",
                   atomic_load(&node->control->dead) - 1);
}

/* Not linear, or the sum of different topics could pass for that of equal ones. */
static uint64_t hash(uint64_t topic)
{
    topic *= 0x9e3779b97f4a7c15U;
    topic ^= topic >> 29;
    return topic * 0x9e3779b97f4a7c15U >> 32 << 32;
}

static uint32_t conclude(struct dw_node *node, uint64_t sum, uint64_t topic_hash)
{
    struct dw_control *const control = node->control;
    uint32_t verdict = (uint32_t)node->step << STEP_SHIFT;

    if (sum / FAILURE & COUNT_MASK)
        verdict |= FAILED;
    if (sum >> 32 != topic_hash * (uint64_t)node->size >> 32)
        verdict |= MISMATCHED;
    /* Nobody arrives again before seeing the verdict. */
    atomic_store_explicit(&control->arrivals, 0, memory_order_relaxed);
    /* Release: passes on all that the arrivals acquired. Pairs with concluded(). */
    if (atomic_exchange_explicit(&control->verdict, verdict, memory_order_release) & SLEEPERS)
        dw_futex_wake(&control->verdict);
    return verdict;
}

static bool concluded(const struct dw_node *node, uint32_t *verdict)
{
    *verdict = atomic_load_explicit(&node->control->verdict, memory_order_acquire);
    return (*verdict ^ (uint32_t)node->step << STEP_SHIFT) >> STEP_SHIFT == 0;
}

static int await_verdict(struct dw_node *node, uint32_t *verdict)
{
    _Atomic uint32_t *const word = &node->control->verdict;
    struct dw_spin spin = {.crowded = node->crowded};

    do {
        if (concluded(node, verdict))
            return 0;
    } while (dw_spin(&spin));

    for (bool napped = false; !concluded(node, verdict); napped = true) {
        if (napped)
            dw_node_roll_call(node);
        if (dw_meet_broken(node)) {
            /* The dead rank may have passed this meeting and left. */
            if (concluded(node, verdict))
                break;
            dw_futex_wake(word);
            return fail_broken(node);
        }
        if (atomic_compare_exchange_strong(word, verdict, *verdict | SLEEPERS))
            dw_futex_wait(word, *verdict | SLEEPERS, DW_NAP);
    }
    return 0;
}

static void post_failure(const struct dw_node *node, int err)
{
    struct dw_post *const post = post_of(node, node->rank, node->step);

    post->failed_step = node->step;
    post->err = err;
    snprintf(post->why, sizeof(post->why), "%s", dowel_last_error());
}

static int adopt_failure(const struct dw_node *node)
{
    int rank = 0;

    while (rank < node->size - 1 && post_of(node, rank, node->step)->failed_step != node->step)
        rank++;

    const struct dw_post *const post = post_of(node, rank, node->step);

    return dw_fail((int)post->err, "on rank %d, %s", rank, post->why);
}

int dw_meet(struct dw_node *node, uint64_t topic, int err)
{
    const uint64_t topic_hash = hash(topic);
    const uint64_t mine = topic_hash + (err ? FAILURE : 0) + 1;
    uint32_t verdict;

    if (dw_unlikely(dw_meet_broken(node)))
        return fail_broken(node);
    node->step++;
    if (err)
        post_failure(node, err);

    /* Release for what this rank wrote; acquire, in the last rank, for what all the others did. */
    const uint64_t sum =
        mine + atomic_fetch_add_explicit(&node->control->arrivals, mine, memory_order_acq_rel);

    if ((sum & COUNT_MASK) == (uint64_t)node->size) {
        verdict = conclude(node, sum, topic_hash);
    } else {
        const int lost = await_verdict(node, &verdict);

        if (lost)
            return lost;
    }
    if (dw_unlikely(verdict & MISMATCHED)) {
        node->mismatched = true;
        return fail_broken(node);
    }
    return !err && (verdict & FAILED) ? adopt_failure(node) : err;
}
