/* Peers on two hosts, whose first interfaces lead nowhere. */
#include "listener.h"
#include "support/hosts.h"

static struct dw_contact *contacts;

static void dial_each_other(void)
{
    static struct listener own, without_network;
    int peer;

    enter_host();
    start_listener(&own, true, 0);
    start_listener(&without_network, false, 0);
    EXPECT_EQ(own.contact.nips, 3);
    contacts[rank] = own.contact;
    count_to(0, 2);
    FAILS(dw_net_dial(without_network.net, &contacts[!rank], &good, &peer), -EHOSTUNREACH,
          "this endpoint lacks");
    peer = dial(&own, &contacts[!rank]);
    EXPECT(dw_net_has_rma(own.net, peer));
    count_to(1, 2);
    if (rank == 0)
        die();
    EVENTUALLY(!dw_net_alive(own.net, peer));
    EVENTUALLY(dw_net_gone(own.net, peer));
    FAILS(dw_net_dial(own.net, contacts, &good, &peer), -ECONNRESET, "has died");
    end_listener(&without_network);
    end_listener(&own);
}

static void the_address_that_leads_there_is_found(void **state)
{
    (void)state;
    shell("ip -n host0 link add good type veth peer name good netns host1; "
          "for h in 0 1; do ip -n host$h address flush dev wire0; "
          "ip -n host$h address add 10.79.$h.1/24 dev wire0; "
          "ip -n host$h address add 172.17.0.1/16 dev wire0; "
          "ip -n host$h address add 10.80.0.1$h/24 dev good; ip -n host$h link set good up; "
          "ip -n host$h route add 10.79.0.0/16 dev good; "
          "ip -n host$h neigh add 10.79.$((1 - h)).1 lladdr 02:00:00:00:00:01 dev good; done");
    await_links(2);
    run_processes(2, dial_each_other);
}

/* Of host 0, which is the owner's, and of host 1. */
static const char *settings[2];
static int offered;
static const char *refusal;

/* Two links, wire0 and good, with only the addresses that the commands give to each host $h. */
static void lay_out(const char *commands)
{
    shell("ip -n host0 link delete good 2>/dev/null || :; "
          "ip -n host0 link add good type veth peer name good netns host1; "
          "for h in 0 1; do ip -n host$h address flush dev wire0; ip -n host$h link set good up; "
          "add() { ip -n host$h address add \"$@\"; }; %s; done",
          commands);
    await_links(2);
}

static void meet(struct listener *own)
{
    enter_host();
    OK(setenv("DOWEL_INTERFACE", settings[rank], 1));
    start_listener(own, true, 0);
    contacts[rank] = own->contact;
    count_to(0, 2);
    EXPECT_EQ(contacts->nips, offered);
}

static void part(const struct listener *own)
{
    count_to(1, 2);
    end_listener(own);
}

static void dial_owner(void)
{
    static struct listener own;
    int peer;

    meet(&own);
    if (rank == 1 && refusal)
        FAILS(dw_net_dial(own.net, contacts, &good, &peer), -EHOSTUNREACH, refusal);
    else if (rank == 1)
        dial(&own, contacts);
    part(&own);
}

static void run_with(const char *owners, const char *readers, int addresses, const char *error,
                     void (*body)(void))
{
    settings[0] = owners;
    settings[1] = readers;
    offered = addresses;
    refusal = error;
    run_processes(2, body);
}

static void every_named_address_is_tried(void **state)
{
    (void)state;
    lay_out("add 10.79.$h.1/24 dev wire0; add 10.80.0.1$h/24 dev good");
    run_with("wire0,good", "10.0.0.0/8", 2, NULL, dial_owner);
}

static void the_last_of_32_addresses_is_tried(void **state)
{
    (void)state;
    lay_out("for i in $(seq 31); do echo address add 10.$((81 + h)).$i.1/24 dev wire0; done | "
            "ip -n host$h -batch -; add 10.80.0.1$h/24 dev good");
    run_with("", "", 32, NULL, dial_owner);
}

static void dial_owner_on_good(void)
{
    static struct listener own;
    int peer, bits;

    meet(&own);
    if (rank == 1) {
        struct dw_contact on_good = *contacts;

        on_good.nips = 1;
        EXPECT(dw_ip_parse_subnet("10.80.0.10", on_good.ips, &bits));
        EXPECT_EQ(dw_net_dial(own.net, &on_good, &good, &peer), -ECONNRESET);
    }
    part(&own);
    EXPECT_EQ(own.admitted, 0);
}

static void an_interface_that_is_not_named_is_not_used(void **state)
{
    (void)state;
    lay_out("add 10.79.$h.1/24 dev wire0; add 10.78.$h.1/24 dev wire0; "
            "add 10.80.0.1$h/24 dev good");
    run_with("wire0", "", 2, NULL, dial_owner_on_good);
    run_with("", "wire0", 3, "cannot reach", dial_owner);
}

static void stay_on_one_address(void)
{
    static struct listener own;

    meet(&own);
    EXPECT(dw_ip_equal(&own.net->addresses->keepalive.ip, own.contact.ips));
    part(&own);
}

static void errors_say_how_to_choose_the_other_family(void **state)
{
    (void)state;
    if (access("/proc/net/if_inet6", F_OK))
        SKIP_BECAUSE("the kernel has no IPv6");
    lay_out("add 10.79.$h.1/24 dev good; add fd00::1$h/64 dev good nodad");
    run_with("good", "good", 1, NULL, stay_on_one_address);
    run_with("", "", 1, "only IPv4, and the value ::/0 chooses IPv6", dial_owner);
    run_with("", "::/0", 1, "only IPv4 (10.79.0.1), and this endpoint uses only IPv6", dial_owner);
    run_with("::/0", "::/0", 2, NULL, dial_owner);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_address_that_leads_there_is_found),
        cmocka_unit_test(every_named_address_is_tried),
        cmocka_unit_test(the_last_of_32_addresses_is_tried),
        cmocka_unit_test(an_interface_that_is_not_named_is_not_used),
        cmocka_unit_test(errors_say_how_to_choose_the_other_family),
    };

    require_hosts();
    ranks_per_node = -2;
    contacts = shared_alloc(2 * sizeof(*contacts));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
