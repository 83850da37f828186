/* What a reader keeps for each owner. */
#include <stdlib.h>

#include "job/alone.h"
#include "share/opened.h"

enum { GATE_WORDS = DW_GATES / 64 };

static struct dw_share_owner *create_owner(const struct dowel_endpoint *endpoint, int peer,
                                           bool local)
{
    struct dw_share_owner *const owner =
        calloc(1, sizeof(*owner) + (local ? GATE_WORDS * sizeof(*owner->gates_taken) : 0));

    if (!owner)
        return NULL;
    owner->peer = peer;
    pthread_mutex_init(&owner->maps.lock, NULL);
    dw_list_init(&owner->imports);
    owner->first_free = local ? 0 : GATE_WORDS;
    owner->team = dw_alone_peer_team(endpoint->team, peer);
    if (owner->team)
        return owner;
    free(owner);
    return NULL;
}

static uint32_t take_gate(struct dw_share_owner *owner)
{
    while (owner->first_free < GATE_WORDS && owner->gates_taken[owner->first_free] == UINT64_MAX)
        owner->first_free++;
    if (owner->first_free == GATE_WORDS)
        return DW_NO_GATE;

    uint64_t *const word = &owner->gates_taken[owner->first_free];
    const uint32_t bit = (uint32_t)__builtin_ctzll(~*word);

    *word |= (uint64_t)1 << bit;
    return (uint32_t)owner->first_free * 64 + bit;
}

int dw_share_owner_join(struct dw_opened *opened, int peer)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;
    const bool local = !dw_net_has_rma(endpoint->net, peer);

    pthread_mutex_lock(&endpoint->lock);
    if (!endpoint->owners[peer])
        endpoint->owners[peer] = create_owner(endpoint, peer, local);
    opened->owner = endpoint->owners[peer];
    if (opened->owner) {
        opened->owner->nopenings++;
        opened->gate_number = take_gate(opened->owner);
    }
    pthread_mutex_unlock(&endpoint->lock);
    return opened->owner ? 0 : dw_fail_alloc("the record of an owner");
}

void dw_share_owner_leave(struct dw_opened *opened)
{
    struct dowel_endpoint *const endpoint = opened->endpoint;
    struct dw_share_owner *const owner = opened->owner;
    const uint32_t gate = opened->gate_number;

    pthread_mutex_lock(&endpoint->lock);
    if (gate != DW_NO_GATE) {
        owner->gates_taken[gate / 64] &= ~((uint64_t)1 << gate % 64);
        owner->first_free = dw_min(owner->first_free, gate / 64);
    }
    if (!--owner->nopenings) {
        endpoint->owners[owner->peer] = NULL;
        free(owner->team);
        free(owner);
    }
    pthread_mutex_unlock(&endpoint->lock);
}
