/* Nothing outlasts its owner: no thread, and no wait for an exporter that has forked. */
#include <sys/wait.h>

#include "gpu/fixture.h"
#include "gpu/source.h"
#include "os/unix.h"
#include "os/wait.h"

enum { LISTENING, DONE, HELD_TO_THE_END };

/* Starts every thread that the GPU code has. */
static void use_everything(void)
{
    const struct dowel_init_opts init = job_opts();
    const struct dowel_gmem_opts opts = {.size = sizeof(opts), .flags = DOWEL_GMEM_ON_DEVICE};
    struct dowel_ticket ticket;
    struct dowel_export *exported;
    struct dowel_import *imported;
    struct dowel_domain *domain;
    struct dowel_cache *cache;
    struct dowel_region *region;
    struct dowel_gmem *gmem;
    void *host;

    start_gpu(0);

    char *const device = device_alloc(MIB);

    OK(dowel_export_create(gpu, device, 8, &ticket, &exported));
    OK(dowel_import_create(gpu, &ticket, sizeof(ticket), &imported));
    OK(dowel_import_destroy(imported));
    OK(dowel_export_destroy(exported));
    OK(dowel_gpu_map(gpu, device, 8, &host, &region));
    dowel_gpu_unmap(gpu, region);
    OK(dowel_domain_create_gdrcopy(&domain));
    OK(dowel_cache_create(domain, NULL, &cache));
    OK(dowel_cache_acquire(cache, device, 8, 0, &region));
    dowel_cache_release(cache, region);
    OK(dowel_init(&init, &world));
    OK(dowel_gmem_create(world, 8, &opts, &gmem));
    OK(dowel_finalize(world));
    OK(dowel_cache_destroy(cache));
    OK(dowel_domain_destroy(domain));
    OK(dowel_gpu_destroy(gpu));
}

/* A leak check would blame cmocka's blocks, to which only the main thread's stack pointed. */
static void skip_leak_check(void)
{
    _exit(0);
}

/* In a child, since no alarm could end a process that has only threads which block signals. */
GPU_TEST_IF(on_double && !UNDER_TSAN, "a real driver and TSan keep threads of their own",
            pthread_exit_ends_the_process_after_the_last_object, 2)
{
    const pid_t child = fork();
    int status = -1;

    EXPECT(child >= 0);
    if (!child) {
        use_everything();
        OK(atexit(skip_leak_check));
        pthread_exit(NULL);
    }
    for (int tries = 0; !waitpid(child, &status, WNOHANG); tries++, usleep(10000))
        if (tries == 3000)
            kill(child, SIGKILL);
    EXPECT_EQ(status, 0);
}

/* A child that keeps its parent's descriptors until DONE is raised. */
static pid_t fork_holder(void)
{
    const pid_t child = fork();

    EXPECT(child >= 0);
    if (!child) {
        alarm(60);
        await_flag(DONE);
        raise_flag(HELD_TO_THE_END);
        _exit(0);
    }
    return child;
}

PROCESS_TEST(an_exporter_that_has_forked_still_hangs_up_on_a_late_caller, 1)
{
    struct dowel_export *exported;
    struct dw_ticket ticket;
    char byte;
    int link;

    start_gpu(0);

    char *const device = device_alloc(MIB);

    OK(dowel_export_create(gpu, device, 8, tickets, &exported));
    OK(dw_ticket_read(tickets, sizeof(*tickets), &ticket));
    OK(dw_unix_connect(ticket.socket, UINT64_MAX, &link));
    usleep(200000); /* For the thread to accept it. */

    const pid_t holder = fork_holder();
    const int err = dw_unix_receive(link, &byte, 1, NULL, 0, dw_now() + 20000 * DW_MS);

    raise_flag(DONE);
    EXPECT_EQ(waitpid(holder, NULL, 0), holder);
    EXPECT_EQ(err, -ECONNRESET);
    close(link);
    OK(dowel_export_destroy(exported));
    device_free(device);
    stop_gpu();
}

/* Rank 0 stands in for an exporter that forks while it serves a read, and then ends. */
PROCESS_TEST(a_copy_ends_with_its_exporter_though_a_child_holds_the_connection, 2)
{
    struct dw_ticket *const ticket = (void *)tickets;
    struct pollfd listener = {.events = POLLIN};
    char bytes[8];
    int link;

    if (rank) {
        await_flag(LISTENING);

        const int err = dw_exporter_ask(
            ticket,
            &(struct dw_question){.topic = DW_ASK_READ, .len = sizeof(bytes), .dst = bytes});

        raise_flag(DONE);
        EXPECT_EQ(err, -ECONNRESET);
        await_flag(HELD_TO_THE_END);
        return;
    }
    ticket->socket = dw_now() ^ (uint64_t)getpid() << 40;
    OK(dw_unix_listen(ticket->socket, &listener.fd));
    raise_flag(LISTENING);
    OK(dw_poll(&listener, 1, UINT64_MAX));
    OK(dw_unix_accept(listener.fd, &link));
    close(listener.fd);
    fork_holder();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pthread_exit_ends_the_process_after_the_last_object),
        cmocka_unit_test(an_exporter_that_has_forked_still_hangs_up_on_a_late_caller),
        cmocka_unit_test(a_copy_ends_with_its_exporter_though_a_child_holds_the_connection),
    };

    find_gpu();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
