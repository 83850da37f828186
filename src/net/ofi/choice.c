#include "net/ofi/choice.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net/ofi/port_range.h"

struct offer {
    const struct dw_fi_info *info;
    const struct dw_traits *traits;
    const char *passed_over; /* Why; or NULL while it may yet be tried. */
    bool refused;            /* The provider is at fault, and no setting. */
};

struct offers {
    const struct dw_choice *choice;
    struct offer *all;
    size_t count;
};

static const char *provider_of(const struct offer *offer)
{
    return offer->info->fabric_attr->prov_name;
}

static const char *domain_of(const struct offer *offer)
{
    return offer->info->domain_attr->name ? offer->info->domain_attr->name : "";
}

static struct dw_fi_link_attr link_of(const struct offer *offer)
{
    const struct dw_fid_nic *const nic = offer->info->nic;

    return nic && nic->link_attr ? *nic->link_attr : (struct dw_fi_link_attr){0};
}

/* A filter that starts with ^ names only what it leaves out. */
static bool user_names_providers(void)
{
    const char *const filter = getenv("FI_PROVIDER");

    return filter && *filter && *filter != '^';
}

static void screen(const struct dw_choice *choice, const struct dw_fi_info *list,
                   struct offer *offer)
{
    const struct dw_traits *const traits = offer->traits;

    if (traits->unfit) {
        offer->passed_over = traits->unfit;
    } else if (traits->only_if_named && !user_names_providers()) {
        offer->passed_over = "it can lose messages, and FI_PROVIDER does not name it";
        offer->refused = true;
    } else if (!dw_interface_allows(choice->interface, list, offer->info, traits->over_ip)) {
        offer->passed_over = "not on the chosen interface";
    } else if (choice->no_hardware && dw_traits_hardware(traits)) {
        offer->passed_over = "another rank cannot use hardware";
    } else if (link_of(offer).state == DW_FI_LINK_DOWN && !traits->over_ip) {
        offer->passed_over = "its link is down";
        offer->refused = true;
    } else if (offer->info->ep_attr->max_msg_size < choice->message_len) {
        offer->passed_over = "its messages are too short";
        offer->refused = true;
    }
}

static int order(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

/* Beside InfiniBand, a port that can do RoCE is most often for management. */
static bool is_infiniband(const struct offer *offer)
{
    const char *const type = link_of(offer).network_type;

    return type && strcasecmp(type, "InfiniBand") == 0;
}

/* Positive if a is better. */
static int compare(const struct offer *a, const struct offer *b)
{
    if (a->traits->tier != b->traits->tier)
        return order(a->traits->tier, b->traits->tier);
    if (is_infiniband(a) != is_infiniband(b))
        return order(is_infiniband(a), is_infiniband(b));
    return order(link_of(a).speed, link_of(b).speed);
}

static struct offer *best(const struct offers *offers)
{
    const struct dw_interface *const interface = offers->choice->interface;
    struct offer *found = NULL;

    for (struct offer *offer = offers->all; offer < offers->all + offers->count; offer++) {
        if (offer->passed_over)
            continue;

        const int merit = found ? compare(offer, found) : 1;

        if (merit > 0 || (merit == 0 && dw_interface_is_source(interface, offer->info) &&
                          !dw_interface_is_source(interface, found->info)))
            found = offer;
    }
    return found;
}

static bool source_of(const struct offer *offer, struct dw_ip *ip)
{
    return dw_fi_has_ip(offer->info) && dw_ip_from_sockaddr(offer->info->src_addr, ip);
}

/* Cards that connect by IP addresses of different subnets may be on different networks. Naming
 * both says that they are not. */
static bool same_network(const struct dw_interface *interface, const struct offer *a,
                         const struct offer *b)
{
    struct dw_ip first;
    struct dw_ip second;
    int prefix = 128;

    if (a->info->addr_format != b->info->addr_format)
        return false;
    if (*interface->setting || !source_of(a, &first) || !source_of(b, &second))
        return true;
    for (int i = 0; i < interface->count; i++)
        if (dw_ip_equal(&interface->candidates[i].ip, &first))
            prefix = interface->candidates[i].prefix;
    return dw_ip_common_bits(&first, &second) >= prefix;
}

static bool is_like(const struct offers *offers, const struct offer *offer,
                    const struct offer *model)
{
    return !offer->passed_over && strcmp(provider_of(offer), provider_of(model)) == 0 &&
           compare(offer, model) == 0 && same_network(offers->choice->interface, model, offer);
}

/* A card may have several offers, of which the first stands for it. */
static bool is_other_card(const struct offers *offers, const struct offer *offer,
                          const struct offer *model)
{
    if (!is_like(offers, offer, model) || strcmp(domain_of(offer), domain_of(model)) == 0)
        return false;
    for (const struct offer *earlier = offers->all; earlier < offer; earlier++)
        if (is_like(offers, earlier, model) && strcmp(domain_of(earlier), domain_of(offer)) == 0)
            return false;
    return true;
}

/* This process's turn among the cards that are as good as the first. */
static struct offer *spread(const struct offers *offers, struct offer *first)
{
    int cards = 1;

    if (!dw_traits_hardware(first->traits) || first->traits->picks_card)
        return first;
    for (size_t i = 0; i < offers->count; i++)
        cards += is_other_card(offers, &offers->all[i], first);

    int turn = offers->choice->place % cards;

    for (size_t i = 0; turn && i < offers->count; i++)
        if (is_other_card(offers, &offers->all[i], first) && !--turn)
            return &offers->all[i];
    return first;
}

static void widen(const struct offer *offer)
{
    struct dw_ip ip;

    if (offer->traits->over_ip && offer->traits->accepts_unknown_peers &&
        dw_fi_has_ip(offer->info) && dw_ip_from_sockaddr(offer->info->src_addr, &ip)) {
        const struct dw_ip any = dw_ip_any(dw_ip_is_v4(&ip));
        union dw_sockaddr address;

        memcpy(offer->info->src_addr, &address, dw_ip_to_sockaddr(&any, 0, &address));
    }
}

static const struct offer *open_best(const struct offers *offers, struct dw_endpoint *endpoint)
{
    for (struct offer *offer; (offer = best(offers));) {
        offer = spread(offers, offer);
        if (offers->choice->any_address)
            widen(offer);

        const int err = dw_endpoint_open_in_range(endpoint, offer->info, offers->choice->nranks);

        if (!err)
            return offer;
        offer->passed_over = dw_fi.strerror(-err);
        offer->refused = true;
    }
    return NULL;
}

static void report(const struct offers *offers, const struct offer *taken)
{
    for (const struct offer *offer = offers->all; offer < offers->all + offers->count; offer++) {
        char why[DW_MESSAGE_MAX];

        if (offer == taken)
            snprintf(why, sizeof(why), "the best that opens");
        else if (offer->passed_over)
            snprintf(why, sizeof(why), "%s%s", offer->refused ? "refused: " : "",
                     offer->passed_over);
        else if (dw_traits_hardware(taken->traits) && !taken->traits->picks_card &&
                 is_other_card(offers, offer, taken))
            snprintf(why, sizeof(why), "as good, and taken by other ranks of the node in turn");
        else
            snprintf(why, sizeof(why), "%s on %s %s", provider_of(taken), domain_of(taken),
                     compare(taken, offer) > 0 ? "is better" : "comes first");
        offers->choice->report(offers->choice->ctx, offer->info, offer == taken, why);
    }
}

/* Each provider once for each reason, so that one with many cards hides no other. */
static void list_refusals(const struct offers *offers, bool only_hardware, char *text, size_t len)
{
    *text = '\0';
    for (const struct offer *offer = offers->all; offer < offers->all + offers->count; offer++) {
        const struct offer *first = offers->all;
        const size_t used = strlen(text);

        if (!offer->refused || (only_hardware && !dw_traits_hardware(offer->traits)))
            continue;
        while (!first->refused || strcmp(provider_of(first), provider_of(offer)) != 0 ||
               strcmp(first->passed_over, offer->passed_over) != 0)
            first++;
        if (first == offer)
            snprintf(text + used, len - used, "%s%s on %s: %s", used ? "; " : "",
                     provider_of(offer), domain_of(offer), offer->passed_over);
    }
}

static void explain_fall(const struct offers *offers, char refusal[DW_MESSAGE_MAX])
{
    const char *const filter = getenv("FI_PROVIDER");
    char card[64];

    list_refusals(offers, true, refusal, DW_MESSAGE_MAX);
    for (size_t i = 0; i < offers->count; i++)
        if (dw_traits_hardware(offers->all[i].traits))
            return;
    if (!(filter && *filter) && dw_active_card(card, sizeof(card)))
        snprintf(refusal, DW_MESSAGE_MAX,
                 "libfabric offers nothing for %s, which needs its provider, and under verbs an "
                 "IP address",
                 card);
}

static int fail(const struct offers *offers)
{
    const char *const filter = getenv("FI_PROVIDER");
    char tried[DW_MESSAGE_MAX / 2];

    list_refusals(offers, false, tried, sizeof(tried));
    return dw_fail(-ENODEV,
                   "no libfabric provider works on %s, with FI_PROVIDER %s%s%s; set "
                   "DOWEL_INTERFACE to a domain that `dowel info` lists",
                   dw_interface_name(offers->choice->interface), filter ? filter : "unset",
                   *tried ? "; " : "", tried);
}

static int choose_among(const struct dw_choice *choice, const struct dw_fi_info *list,
                        struct dw_endpoint *endpoint, char refusal[DW_MESSAGE_MAX])
{
    struct offers offers = {.choice = choice, .count = 1};

    for (const struct dw_fi_info *info = list->next; info; info = info->next)
        offers.count++;
    offers.all = calloc(offers.count, sizeof(*offers.all));
    if (!offers.all)
        return dw_fail_alloc("libfabric's offers");

    struct offer *offer = offers.all;

    for (const struct dw_fi_info *info = list; info; info = info->next, offer++) {
        *offer = (struct offer){.info = info, .traits = dw_traits_of(info)};
        screen(choice, list, offer);
    }

    const struct offer *const taken = open_best(&offers, endpoint);
    const int err = taken ? 0 : fail(&offers);

    if (choice->report)
        report(&offers, taken);
    if (taken && !dw_traits_hardware(taken->traits))
        explain_fall(&offers, refusal);
    free(offers.all);
    return err;
}

int dw_choose_endpoint(const struct dw_choice *choice, struct dw_endpoint *endpoint,
                       char refusal[DW_MESSAGE_MAX])
{
    struct dw_fi_info *list;
    int err = dw_providers_list(choice->nranks, &list);

    *refusal = '\0';
    if (err)
        return err;
    err = choose_among(choice, list, endpoint, refusal);
    dw_fi.freeinfo(list);
    return err;
}
