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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_address_that_leads_there_is_found)};

    require_hosts();
    ranks_per_node = -2;
    contacts = shared_alloc(2 * sizeof(*contacts));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
