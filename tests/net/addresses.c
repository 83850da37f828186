/* Which addresses and ports a job takes, on three hosts that a switch joins. */
#include "support/hosts.h"

#include "job/job.h"
#include "net/state.h"

enum { HOSTS = 3 };

/* Each rank's address must start so; or else dowel_init must fail with these. */
static const char *wanted_address;
static int wanted_err;
static const char *wanted_message;

static void check_ports(void)
{
    const struct dw_keepalive_address *const own = &world->net->addresses[rank].keepalive;

    EXPECT(own->port >= 20000 && own->port <= 20003);
    EXPECT(own->provider_port >= 20000 && own->provider_port <= 20003);
}

static void join_and_talk(void)
{
    const struct dowel_init_opts opts = job_opts();
    char text[INET6_ADDRSTRLEN];

    enter_host();
    if (wanted_err) {
        FAILS(dowel_init(&opts, &world), wanted_err, wanted_message);
        return;
    }
    OK(dowel_init(&opts, &world));
    dw_ip_format(&world->net->addresses[rank].keepalive.ip, text);
    if (strncmp(text, wanted_address, strlen(wanted_address)) != 0)
        fprintf(stderr, "rank %d took %s\n", rank, text);
    EXPECT_EQ(strncmp(text, wanted_address, strlen(wanted_address)), 0);
    if (getenv("FI_TCP_PORT_LOW_RANGE"))
        check_ports();

    struct dowel_gmem *const gmem = create(8);

    for (int owner = 0; owner < nranks; owner++)
        OK(dowel_fetch_add(gmem, 8 * (uint64_t)owner, 1, NULL));
    OK(dowel_sync(gmem));
    EXPECT_EQ(*(int64_t *)dowel_gmem_local(gmem), nranks);
}

static void expect_address(int count, const char *start)
{
    wanted_address = start;
    wanted_err = 0;
    await_links(HOSTS);
    run_processes(count, join_and_talk);
}

static void expect_failure(int err, const char *message)
{
    wanted_err = err;
    wanted_message = message;
    await_links(HOSTS);
    setenv("DOWEL_TIMEOUT", "100ms", 1);
    run_processes(HOSTS, join_and_talk);
    unsetenv("DOWEL_TIMEOUT");
}

/* On each host, $h, and $n is one more. spare0 and spare1 come before wire1, and lead nowhere. */
#define ON_EACH(commands) \
    shell("for h in 0 1 2; do n=$((h + 1)); ip -n host$h -batch - <<END\n%s\nEND\ndone", commands)

static int add_interfaces(void **state)
{
    (void)state;
    ranks_per_node = -HOSTS;
    ON_EACH("link add spare0 up type veth peer name end0\nlink set end0 up\n"
            "link add spare1 up type veth peer name end1\nlink set end1 up\n"
            "link del wire0");
    shell("for h in 0 1 2; do ip -n switch link add later$h up master switch type veth peer name "
          "wire1 index 99 netns host$h; ip -n host$h link set wire1 up; done");
    return 0;
}

static int clear(void **state)
{
    static const char *const settings[] = {"DOWEL_INTERFACE", "FI_TCP_IFACE",
                                           "FI_TCP_PORT_LOW_RANGE", "FI_TCP_PORT_HIGH_RANGE"};

    (void)state;
    for (size_t i = 0; i < COUNT(settings); i++)
        unsetenv(settings[i]);
    ON_EACH("address flush scope global\nroute flush table main");
    return 0;
}

static void interfaces_that_lead_nowhere_are_passed_over(void **state)
{
    (void)state;
    ON_EACH("address add 10.91.$n.1/24 dev spare0\naddress add 10.92.0.$n/24 dev spare1\n"
            "address add 10.78.0.$n/24 dev wire1");
    expect_address(2 * HOSTS, "10.78.0.");
    shell("for h in 0 1 2; do for i in $(seq 28); do echo address add 10.93.$i.$((h + 1))/24 dev "
          "spare0; done | ip -n host$h -batch -; done");
    expect_address(HOSTS, "10.78.0.");
}

static void an_address_that_hosts_share_is_passed_over(void **state)
{
    (void)state;
    ON_EACH("address add 172.17.0.1/16 dev spare0");
    ON_EACH("address add 172.18.0.1/16 dev spare1");
    expect_failure(-EHOSTUNREACH, "other hosts have the same addresses as this one (172.1");
    ON_EACH("address add 10.78.0.$n/24 dev wire1");
    expect_address(HOSTS, "10.78.0.");
}

static void a_subnet_that_only_some_hosts_have_is_passed_over(void **state)
{
    (void)state;
    shell("for h in 0 1; do ip -n host$h address add 10.70.0.$((h + 1))/24 dev wire1; done");
    ON_EACH("address add 10.78.0.$n/24 dev wire1");
    expect_address(HOSTS, "10.78.0.");
}

static void hosts_in_different_subnets_meet_through_routes(void **state)
{
    (void)state;
    ON_EACH("address add 10.91.0.$n/24 dev spare0\naddress add 10.78.$n.1/24 dev wire1\n"
            "route add 10.78.0.0/16 dev wire1");
    expect_address(HOSTS, "10.78.");
}

static void ipv6_is_enough(void **state)
{
    (void)state;
    if (access("/proc/net/if_inet6", F_OK))
        SKIP_BECAUSE("the kernel has no IPv6");
    ON_EACH("address add fd78::$n/64 dev wire1 nodad");
    expect_address(2 * HOSTS, "fd78::");
    ON_EACH("address add 10.91.0.$n/24 dev spare0\naddress add fd91::$n/64 dev spare1 nodad");
    expect_address(HOSTS, "fd78::");
}

static void a_setting_chooses_among_networks_that_all_work(void **state)
{
    static const char *const choices[][2] = {
        {"10.79.0.0/24", "10.79.0."},
        {" SPARE0, eth7 ,Wire1 ", "10.78.0."},
        {"mlx5_0 10.79.0.0/16,10.78.0.0/16", "10.79.0."},
    };

    (void)state;
    ON_EACH("address add 10.91.0.$n/24 dev spare0\naddress add 10.78.0.$n/24 dev wire1\n"
            "address add 10.79.0.$n/24 dev wire1");
    for (size_t i = 0; i < COUNT(choices); i++) {
        setenv("DOWEL_INTERFACE", choices[i][0], 1);
        expect_address(HOSTS, choices[i][1]);
    }
    setenv("DOWEL_INTERFACE", "wire1,10.79.0.0/33", 1);
    expect_failure(-EINVAL, "\"10.79.0.0/33\", which is no subnet");
}

static void the_fastest_is_taken_unless_libfabric_has_been_told_another(void **state)
{
    (void)state;
    shell("for h in 0 1 2; do ip -n switch link add fast$h up master switch type veth peer name "
          "wire2 index 100 netns host$h; ip -n host$h link set wire2 up; done");
    ON_EACH("address add 10.78.0.$n/24 dev wire1\naddress add 10.79.0.$n/24 dev wire2");
    /* Within the mount namespace of hosts.sh. */
    shell("mount -t tmpfs speeds /sys/class/net; cd /sys/class/net; mkdir wire1 wire2; "
          "echo 1000 > wire1/speed; echo 25000 > wire2/speed");
    expect_address(HOSTS, "10.79.0.");
    setenv("FI_TCP_IFACE", "wire1", 1);
    expect_address(HOSTS, "10.78.0.");
    shell("umount /sys/class/net");
}

static void hosts_that_cannot_meet_say_what_was_tried(void **state)
{
    (void)state;
    ON_EACH("address add 10.91.0.$n/24 dev spare0\naddress add 10.92.$n.1/24 dev spare1");
    expect_failure(-EHOSTUNREACH, ".1, from 10.91.0.");
}

/* With no port to spare, and twice, since none may linger. */
static void every_port_is_in_the_range(void **state)
{
    (void)state;
    ON_EACH("address add 10.91.0.$n/24 dev spare0\naddress add 10.78.0.$n/24 dev wire1");
    setenv("FI_TCP_PORT_LOW_RANGE", "20000", 1);
    setenv("FI_TCP_PORT_HIGH_RANGE", "20003", 1);
    expect_address(2 * HOSTS, "10.78.0.");
    expect_address(2 * HOSTS, "10.78.0.");
    setenv("FI_TCP_PORT_HIGH_RANGE", "20000", 1);
    expect_failure(-EADDRINUSE, "no port is free from 20000 to 20000");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(interfaces_that_lead_nowhere_are_passed_over, clear),
        cmocka_unit_test_setup(an_address_that_hosts_share_is_passed_over, clear),
        cmocka_unit_test_setup(a_subnet_that_only_some_hosts_have_is_passed_over, clear),
        cmocka_unit_test_setup(hosts_in_different_subnets_meet_through_routes, clear),
        cmocka_unit_test_setup(ipv6_is_enough, clear),
        cmocka_unit_test_setup(a_setting_chooses_among_networks_that_all_work, clear),
        cmocka_unit_test_setup(the_fastest_is_taken_unless_libfabric_has_been_told_another, clear),
        cmocka_unit_test_setup(hosts_that_cannot_meet_say_what_was_tried, clear),
        cmocka_unit_test_setup(every_port_is_in_the_range, clear),
    };

    require_hosts();
    return cmocka_run_group_tests(tests, add_interfaces, NULL);
}
