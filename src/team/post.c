/* The post between leaders. Each letter carries its sender's history, as a post on a node does. A
 * sender runs ahead of a receiver by no more than its credit. */
#include <stdlib.h>

#include "team/levels.h"

#define LETTER_MAX DW_BODY_BULK
#define LEAST_CHARGE ((uint64_t)256)
#define CREDIT (4 * DW_PASS)
/* A wait this long makes it worth asking whether the other rank is in the same call. */
#define FIRST_PROBE (10 * DW_MS)

struct dw_letter {
    struct dw_letter *next;
    size_t len;
    uint64_t history;
    const char *bytes;
    struct dw_op *buffer; /* That it came in; or NULL, and the bytes are a copy that follows. */
};

static void free_letter(const struct dw_levels *levels, struct dw_letter *letter)
{
    if (letter->buffer)
        dw_op_drop(levels->net, letter->buffer);
    free(letter);
}

static uint32_t charge_for(size_t len)
{
    return (uint32_t)dw_max(len, LEAST_CHARGE);
}

static struct dw_mailbox *mailbox_from(const struct dowel_team *team, int job_rank)
{
    for (int node = 0; node < team->levels->nnodes; node++)
        if (team->members[dw_leader_of(team, node)].job_rank == job_rank)
            return &team->levels->mailboxes[node];
    return NULL;
}

static int keep_letter(const struct dowel_team *team, struct dw_mailbox *box,
                       const struct dw_call *call)
{
    const size_t len = call->len - sizeof(uint64_t);
    const char *const bytes = call->body + sizeof(uint64_t);
    struct dw_op *const buffer = len > LETTER_MAX / 2 ? dw_call_keep(team->levels->net) : NULL;
    struct dw_letter *const letter = malloc(sizeof(*letter) + (buffer ? 0 : len));

    if (!letter) {
        if (buffer)
            dw_op_drop(team->levels->net, buffer);
        dw_levels_break(team, team->rank + 1);
        return dw_fail_alloc("a collective's data");
    }
    *letter = (struct dw_letter){.len = len, .buffer = buffer};
    memcpy(&letter->history, call->body, sizeof(uint64_t));
    letter->bytes = buffer ? bytes : memcpy(letter + 1, bytes, len);
    *(box->first ? &box->last->next : &box->first) = letter;
    box->last = letter;
    return 0;
}

int dw_post_serve(struct dowel_team *team, const struct dw_call *call)
{
    struct dw_mailbox *const box = mailbox_from(team, call->source);
    uint32_t credit;

    if (box && call->verb == DW_TEAM_DATA && call->len >= sizeof(uint64_t))
        return keep_letter(team, box, call);
    if (!box || call->verb != DW_TEAM_CREDIT || call->len != sizeof(credit))
        return dw_fail(-EPROTO, "a team's message is malformed");
    memcpy(&credit, call->body, sizeof(credit));
    box->sent -= (uint32_t)dw_min(credit, box->sent);
    return 0;
}

void dw_post_discard(struct dw_levels *levels)
{
    if (levels->probe)
        levels->probe->done = NULL;
    for (struct dw_mailbox *box = levels->mailboxes; box < levels->mailboxes + levels->nnodes;
         box++)
        for (struct dw_letter *letter; (letter = box->first); free_letter(levels, letter))
            box->first = letter->next;
}

static struct dw_levels *levels_of(struct dw_op *op)
{
    return *(struct dw_levels **)dw_op_own(op);
}

static int create_op(struct dw_levels *levels, size_t room, dw_done_fn *done, struct dw_op **op)
{
    const int err = dw_op_create(levels->net, sizeof(struct dw_levels *), room, op);

    if (!err) {
        *(struct dw_levels **)dw_op_own(*op) = levels;
        (*op)->done = done;
    }
    return err;
}

static void probe_done(struct dw_op *op, int status, const char *body, size_t len)
{
    struct dw_levels *const levels = levels_of(op);

    levels->probe = NULL;
    levels->answered = !status && len == sizeof(levels->standing);
    if (levels->answered)
        memcpy(&levels->standing, body, len);
}

void dw_post_probe(struct dowel_team *team, int rank)
{
    struct dw_levels *const levels = team->levels;
    struct dw_op *op;

    if (levels->probe || create_op(levels, 0, probe_done, &op))
        return;
    levels->probe = op;
    levels->probed = rank;
    levels->answered = false;
    dw_net_request(levels->net, op, dw_team_target(team, rank, DW_TEAM_PROBE), 0,
                   sizeof(levels->standing));
}

struct wish {
    struct dowel_team *team;
    const struct dw_mailbox *box;
    bool for_letter; /* Or for credit. */
    int leader;
    bool asked;
};

static bool granted(const struct wish *wish)
{
    return wish->for_letter ? wish->box->first != NULL : wish->box->sent < CREDIT;
}

/* Its answer comes after all that it had sent by then. */
static bool diverged(const struct wish *wish)
{
    const struct dw_levels *const levels = wish->team->levels;

    return wish->asked && levels->answered && levels->probed == wish->leader &&
           dw_position_diverges(wish->team, levels->standing.position, wish->team->calls);
}

static bool settled(void *ctx)
{
    const struct wish *const wish = ctx;

    return granted(wish) || dw_team_broken(wish->team) || diverged(wish);
}

static int break_team(const struct dowel_team *team, int32_t failure)
{
    dw_net_leave(team->levels->net);

    const int err = dw_team_break(team, failure);

    dw_net_enter(team->levels->net);
    return err;
}

static int await(struct dowel_team *team, int node, bool for_letter)
{
    struct dw_levels *const levels = team->levels;
    struct wish wish = {team, &levels->mailboxes[node], for_letter, dw_leader_of(team, node),
                        false};

    /* A rank that has done its part may be gone before that part arrives, so give it a nap. */
    for (int32_t dead = 0;;) {
        dw_net_wait(levels->net, settled, &wish, wish.asked ? DW_NAP : FIRST_PROBE, !wish.asked);
        if (granted(&wish))
            return 0;
        if (settled(&wish) || dead)
            return break_team(team, dead ? dead : DW_MISMATCH);
        dead = dw_team_find_lost(team) + 1;
        dw_post_probe(team, wish.leader);
        wish.asked = true;
    }
}

static void letter_sent(struct dw_op *op, int status, const char *body, size_t len)
{
    (void)status, (void)body, (void)len;
    levels_of(op)->unsent--;
}

static int send_letter(struct dowel_team *team, int node, const char *bytes, size_t len)
{
    struct dw_levels *const levels = team->levels;
    const int err = levels->mailboxes[node].sent < CREDIT ? 0 : await(team, node, false);
    struct dw_op *op;

    if (err)
        return err;
    if (create_op(levels, sizeof(team->history) + len, letter_sent, &op))
        return break_team(team, team->rank + 1);
    memcpy(op->body, &team->history, sizeof(team->history));
    memcpy(op->body + sizeof(team->history), bytes, len);
    levels->mailboxes[node].sent += charge_for(len);
    levels->unsent++;
    dw_net_note(levels->net, op, dw_team_target(team, dw_leader_of(team, node), DW_TEAM_DATA),
                sizeof(team->history) + len);
    return 0;
}

int dw_post_send(struct dowel_team *team, int node, const char *bytes, size_t len)
{
    int err = 0;

    for (size_t done = 0; !err && done < len; done += LETTER_MAX)
        err = send_letter(team, node, bytes + done, dw_min(len - done, LETTER_MAX));
    return err;
}

static int receive_letter(struct dowel_team *team, int node, dw_combine_fn *combine, char *bytes,
                          size_t len)
{
    struct dw_mailbox *const box = &team->levels->mailboxes[node];
    const int err = box->first ? 0 : await(team, node, true);
    struct dw_letter *const letter = box->first;

    if (err || !letter)
        return err;
    if (letter->history != team->history || letter->len != len)
        return break_team(team, DW_MISMATCH);
    if (!combine)
        memcpy(bytes, letter->bytes, len);
    else if (team->levels->node < node)
        combine(bytes, bytes, letter->bytes, len);
    else
        combine(bytes, letter->bytes, bytes, len);
    box->first = letter->next;
    free_letter(team->levels, letter);
    box->used += charge_for(len);
    if (box->used >= DW_PASS) {
        dw_net_tell(team->levels->net,
                    dw_team_target(team, dw_leader_of(team, node), DW_TEAM_CREDIT), &box->used,
                    sizeof(box->used));
        box->used = 0;
    }
    return 0;
}

int dw_post_absorb(struct dowel_team *team, int node, dw_combine_fn *combine, char *bytes,
                   size_t len)
{
    int err = 0;

    for (size_t done = 0; !err && done < len; done += LETTER_MAX)
        err = receive_letter(team, node, combine, bytes + done, dw_min(len - done, LETTER_MAX));
    return err;
}

int dw_post_receive(struct dowel_team *team, int node, char *bytes, size_t len)
{
    return dw_post_absorb(team, node, NULL, bytes, len);
}

static bool drained(void *levels)
{
    return !((const struct dw_levels *)levels)->unsent;
}

void dw_post_drain(struct dowel_team *team)
{
    dw_net_wait(team->levels->net, drained, team->levels, DW_FOREVER, true);
}
