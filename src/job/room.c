#include "job/room.h"

#include <inttypes.h>
#include <unistd.h>

#include "coll/collective.h"
#include "os/memfd.h"
#include "util/clock.h"
#include "util/error.h"
#include "util/hash.h"

/* Left for the kernel's own records of the pages. */
#define HEADROOM(bytes) ((bytes) / 128)

/* How long a creation that does not fit beside others waits for them to end. */
#define PATIENCE (30 * DW_SECOND)

#define SMALLEST_MEASURED (4 * DW_KIB)
#define SMALLEST_STEP (256 * DW_KIB)
#define LARGEST_STEP (256 * DW_MIB)

enum outcome { FITS, CONTENDED, REFUSED };

/* What the ranks under one limit draw on it. */
struct demand {
    uint64_t asked;   /* By the program, of this team. */
    uint64_t wanted;  /* By this team's claims. */
    uint64_t claimed; /* By other teams'. */
    uint64_t owed;
};

static struct dw_node_account *own_account(const struct dw_job *job)
{
    return &job->node.accounts[job->node.rank];
}

void dw_room_promise_tables(struct dw_job *job, uint64_t bytes)
{
    pthread_mutex_lock(&job->lock);
    job->tables_promised += bytes;
    own_account(job)->tables_owed += bytes;
    pthread_mutex_unlock(&job->lock);
}

void dw_room_forget_tables(struct dw_job *job, uint64_t bytes)
{
    if (!bytes)
        return;
    pthread_mutex_lock(&job->lock);
    job->tables_promised -= bytes;
    own_account(job)->tables_owed = dw_min(own_account(job)->tables_owed, job->tables_promised);
    pthread_mutex_unlock(&job->lock);
}

/* The tables that exist are already in the limits' figures. */
static void update_account(struct dw_job *job, const struct dw_memory_limits *room)
{
    struct dw_node_account *const account = own_account(job);
    const uint64_t present = account->tables_owed ? dw_shared_page_tables("/proc") : UINT64_MAX;

    pthread_mutex_lock(&job->lock);
    if (present != UINT64_MAX)
        account->tables_owed = job->tables_promised - dw_min(job->tables_promised, present);
    for (size_t i = 0; i < DW_MAX_LIMITS; i++)
        account->limit_ids[i] = room->limits[i].id;
    pthread_mutex_unlock(&job->lock);
}

void dw_room_end_claim(const struct dw_job *job, const struct dw_claimed_room *claimed)
{
    if (!claimed->bytes)
        return;
    /* In this order: whoever misses the claim then knows that its figures are stale. */
    job->node.control->claims_ended++;
    own_account(job)->claimed -= claimed->bytes;
}

static bool on_this_machine(const struct dowel_team *team, int rank)
{
    const struct dw_peer_info *const peers = team->job->layout.peers;

    return !team->hierarchy || peers[team->members[rank].job_rank].where.machine ==
                                   peers[team->job->boot.rank].where.machine;
}

/* Asking the kernel who lives takes a system call for each rank. */
static struct demand demand_on(const struct dowel_team *team, const struct dw_placement *placements,
                               uint64_t id, bool only_living)
{
    const struct dw_node *const node = team->node;
    struct demand demand = {0};
    uint64_t in_accounts = 0;

    for (int rank = 0; rank < team->size; rank++) {
        const struct dw_room_request *const request = &placements[rank].room;

        for (size_t i = 0; i < DW_MAX_LIMITS; i++) {
            if (request->limit_ids[i] == id && on_this_machine(team, rank)) {
                demand.asked += placements[rank].asked;
                demand.wanted += request->bytes;
                in_accounts += team->members[rank].local_rank >= 0 ? request->bytes : 0;
                break;
            }
        }
    }
    for (int rank = 0; rank < node->size; rank++) {
        const struct dw_node_account *const account = &node->accounts[rank];

        for (size_t i = 0; i < DW_MAX_LIMITS; i++) {
            if (account->limit_ids[i] == id && (!only_living || dw_node_alive(node, rank))) {
                demand.claimed += account->claimed;
                demand.owed += account->tables_owed;
                break;
            }
        }
    }
    demand.claimed -= dw_min(demand.claimed, in_accounts);
    return demand;
}

static const char *name_of(struct dw_limit limit)
{
    return limit.id == DW_LIMIT_MACHINE ? "the machine" : "the cgroup";
}

/* Other claims may be counted twice, in part, or may yet be withdrawn. */
static enum outcome judge(const struct dowel_team *team, const struct dw_placement *placements,
                          struct dw_limit limit, bool patient)
{
    struct demand demand = demand_on(team, placements, limit.id, false);

    if (demand.wanted + demand.owed + demand.claimed > limit.left)
        demand = demand_on(team, placements, limit.id, true);
    if (demand.wanted + demand.owed + demand.claimed <= limit.left)
        return FITS;
    if (patient && demand.claimed && demand.wanted + demand.owed <= limit.left + demand.claimed)
        return CONTENDED;
    dw_explain("a part of %" PRIu64 " bytes, with %" PRIu64 " asked by all ranks, needs %" PRIu64
               " more bytes of memory and page tables, and %s has %" PRIu64 " left; ask for less%s",
               placements[team->rank].asked, demand.asked, demand.wanted, name_of(limit),
               limit.left - dw_min(limit.left, demand.owed + demand.claimed),
               limit.id == DW_LIMIT_MACHINE ? "" : ", or raise the job's memory limit");
    return REFUSED;
}

static enum outcome judge_all(const struct dowel_team *team, const struct dw_placement *placements,
                              const struct dw_memory_limits *room, bool patient)
{
    enum outcome worst = FITS;

    for (size_t i = 0; worst != REFUSED && i < DW_MAX_LIMITS; i++)
        if (room->limits[i].id)
            worst = (enum outcome)dw_max(worst, judge(team, placements, room->limits[i], patient));
    return worst;
}

static struct dw_limit tightest_of(const struct dw_memory_limits *room)
{
    struct dw_limit tightest = room->limits[0];

    for (size_t i = 1; i < DW_MAX_LIMITS; i++)
        if (room->limits[i].left < tightest.left)
            tightest = room->limits[i];
    return tightest;
}

/* Every rank measures before any reserves, or some would count the others' blocks twice. Returns
 * the team's outcome, or an error. The claim stays in the account either way. */
static int try_claim(struct dowel_team *team, struct dw_placement *placements, bool patient,
                     struct dw_claimed_room *claimed)
{
    const _Atomic uint64_t *const ended = &team->node->control->claims_ended;
    const uint64_t ended_before = *ended;
    struct dw_room_request request = {.bytes = claimed->bytes};
    struct dw_node_account *const account = own_account(team->job);
    /* Reading the limits takes 0.1 ms, which a rank that needs no page spares itself. */
    const bool measures = claimed->bytes >= SMALLEST_MEASURED || !account->limit_ids[0];
    struct dw_memory_limits room;
    enum outcome own = FITS;

    if (measures) {
        dw_memory_limits_read("/proc", &room);
        update_account(team->job, &room);
    }
    account->claimed += claimed->bytes;
    for (size_t i = 0; i < DW_MAX_LIMITS; i++)
        request.limit_ids[i] = account->limit_ids[i];

    int err = dw_allgather(team, &request, &placements->room, sizeof(request), sizeof(*placements));

    if (err)
        return err;
    /* A claim that ended meanwhile may be neither in the accounts nor in the figures. */
    for (uint64_t seen = ended_before, tries = 0; measures && claimed->bytes; tries++) {
        own = judge_all(team, placements, &room, patient);
        if (*ended == seen || tries == 2)
            break;
        seen = *ended;
        dw_memory_limits_read("/proc", &room);
    }
    claimed->left = measures ? tightest_of(&room).left : UINT64_MAX;

    const struct dw_reduction worst = {team->kernels->combine[DOWEL_INT32][DOWEL_MAX],
                                       DW_EVERY_RANK, true};
    int32_t outcome = (int32_t)own;

    err = dw_reduce(team, &worst, (char *)&outcome, (char *)&outcome, sizeof(outcome));
    if (!err && outcome == REFUSED)
        err = dw_agree(team, own == REFUSED ? -ENOMEM : 0);
    return err ? err : outcome;
}

int dw_room_claim(struct dowel_team *team, struct dw_placement *placements, uint64_t pages,
                  uint64_t tables, struct dw_claimed_room *claimed)
{
    const uint64_t deadline = dw_now() + PATIENCE;

    *claimed = (struct dw_claimed_room){.bytes = pages + HEADROOM(pages) + tables};
    for (uint64_t attempt = 0;; attempt++) {
        const int outcome = try_claim(team, placements, dw_now() < deadline, claimed);

        if (outcome == FITS)
            return 0;
        own_account(team->job)->claimed -= claimed->bytes;
        if (outcome < 0) {
            claimed->bytes = 0;
            return outcome;
        }

        /* All of a team's ranks pause alike, and two teams differently, so one gets in first. */
        const uint64_t seed[] = {attempt, (uint64_t)team->members[0].job_rank,
                                 placements[0].block.at, team->history};
        const uint64_t pause = dw_hash(seed, sizeof(seed)) % (DW_MS << dw_min(attempt + 1, 7));

        dw_sleep(dw_idle_hook_run(team->idle_hook, pause));
    }
}

static uint64_t missing_of(struct dw_job *job, struct dw_block block)
{
    pthread_mutex_lock(&job->lock);

    const uint64_t missing = dw_heap_missing(&job->heap, block);

    pthread_mutex_unlock(&job->lock);
    return missing;
}

static int measure_again(struct dw_job *job, struct dw_block rest, uint64_t *left)
{
    const uint64_t missing = missing_of(job, rest);
    struct dw_memory_limits room;

    if (!missing)
        return 0;
    dw_memory_limits_read("/proc", &room);

    const struct dw_limit limit = tightest_of(&room);

    *left = limit.left;
    if (missing + HEADROOM(missing) <= limit.left)
        return 0;
    return dw_fail(-ENOMEM,
                   "a part lacks %" PRIu64 " more bytes of memory, and %s has only %" PRIu64
                   " left now that others have taken some; ask for less",
                   missing, name_of(limit), limit.left);
}

static uint64_t ranks_nearby(const struct dw_job *job)
{
    return dw_max((uint64_t)job->layout.machine_ranks, (uint64_t)job->node.size);
}

/* Together the ranks take at most a quarter of what is left before they look again. */
static uint64_t step_for(uint64_t left, uint64_t ranks)
{
    return dw_floor_pow2(dw_min(dw_max(left / (4 * ranks), SMALLEST_STEP), LARGEST_STEP));
}

int dw_room_back(struct dw_job *job, struct dw_block block, char *base, uint64_t left)
{
    const uint64_t ranks = ranks_nearby(job);
    const uint64_t end = block.at + block.len;
    int err = 0;

    for (uint64_t at = block.at, next; !err && at < end; at = next) {
        const uint64_t step = step_for(left, ranks);
        /* Huge pages fill the block's last steps too, as long as each rank can have one. */
        const uint64_t len = left / ranks >= DW_HUGE_PAGE ? dw_max(step, DW_HUGE_PAGE) : step;

        next = end - at <= len ? end : dw_round_down(at + len, dw_min(len, DW_HUGE_PAGE));
        pthread_mutex_lock(&job->lock);
        err = dw_heap_back(&job->heap, (struct dw_block){at, next - at},
                           block.len >= DW_LARGE_BLOCK ? base + (at - block.at) : NULL);
        pthread_mutex_unlock(&job->lock);
        if (!err && next < end)
            err = measure_again(job, (struct dw_block){next, end - next}, &left);
    }
    return err;
}

static void take_pages(char *base, size_t len)
{
    const size_t page = (size_t)getpagesize();
    const size_t before = (uintptr_t)base % page;

    /* Before Linux 5.14, one fault at a time. */
    if (madvise(base - before, before + len, MADV_POPULATE_WRITE))
        for (size_t at = 0; at < len; at += page)
            ((volatile char *)base)[at] = 0;
}

int dw_room_fill(const struct dw_job *job, char *base, size_t len)
{
    const uint64_t ranks = ranks_nearby(job);
    /* For the steps that others may be taking, and the tables of the parts that it is a copy of. */
    const uint64_t margin = ranks * SMALLEST_STEP + dw_page_tables_for(len);

    for (size_t at = 0, step; at < len; at += step) {
        const uint64_t rest = len - at;
        const uint64_t needed = rest + HEADROOM(rest) + dw_page_tables_for(rest) + margin;
        struct dw_memory_limits room;

        dw_memory_limits_read("/proc", &room);

        const struct dw_limit limit = tightest_of(&room);

        if (needed > limit.left)
            return dw_fail(-ENOMEM,
                           "it needs %" PRIu64 " more bytes of memory, and %s has %" PRIu64
                           " left; ask for less",
                           needed, name_of(limit), limit.left);
        step = dw_min(rest, step_for(limit.left, ranks));
        take_pages(base + at, step);
    }
    return 0;
}
