/* A process that is not in the job calls on rank 0 while it hands out the segments. It is forked
 * from rank 1, which gives it the socket's name and the secret to use or to spoil. */
#include <inttypes.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "os/unix.h"
#include "os/wait.h"
#include "shm/rendezvous.h"
#include "support/job.h"

enum { NOBODY = 65534, SEGMENTS = 3 };

static enum { INSIDER, OTHER_JOB, OTHER_USER, NOISE } kind;

/* Not the library's connect, which would itself refuse another user's listener. */
static int call(const struct dw_peer_info *info)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int len = snprintf(address.sun_path + 1, 64, "dowel-%016" PRIx64, info->socket);
    const int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    OK(connect(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + 1 + len));
    return fd;
}

static bool obtains_segments(const struct dw_peer_info *info)
{
    struct dw_hello hello = {DW_PROTOCOL, 1, {info->secret[0], info->secret[1]}};
    int fds[SEGMENTS];
    char token;

    if (kind == OTHER_USER)
        OK(setuid(NOBODY));
    if (kind == OTHER_JOB)
        hello.secret[1] ^= 1;

    const int fd = call(info);

    send(fd, &hello, sizeof(hello) - (kind == NOISE), MSG_NOSIGNAL);

    const int err = dw_unix_receive(fd, &token, 1, fds, SEGMENTS, dw_now() + 10000 * DW_MS);

    EXPECT(err == 0 || err == -ECONNRESET);
    return err == 0;
}

static int gather_then_intrude(void *ctx, const void *mine, void *all, size_t len)
{
    int status;

    OK(job_opts().allgather(ctx, mine, all, len));
    if (rank == 0)
        return 0;
    /* Callers that never speak, and more of them than rank 0 keeps. */
    for (int i = 0; kind == NOISE && i < 40; i++)
        call(all);
    if (fork() == 0)
        _exit(obtains_segments(all) ? 10 : 11);
    EXPECT(wait(&status) > 0 && WIFEXITED(status));
    EXPECT_EQ(WEXITSTATUS(status), kind == INSIDER ? 10 : 11);
    return 0;
}

static void start_with_intruder(void)
{
    struct dowel_init_opts opts = job_opts();

    opts.allgather = gather_then_intrude;
    EXPECT_EQ(dowel_init(&opts, &world), kind == INSIDER ? -ECONNRESET : 0);
}

/* Shows that the intruder's request is good in every other way. */
static void the_right_user_with_the_secret_gets_the_segments(void **state)
{
    (void)state;
    kind = INSIDER;
    run_processes(2, start_with_intruder);
}

static void another_job_gets_nothing(void **state)
{
    (void)state;
    kind = OTHER_JOB;
    run_processes(2, start_with_intruder);
}

static void another_user_gets_nothing_even_with_the_secret(void **state)
{
    (void)state;
    if (geteuid() != 0)
        SKIP_BECAUSE("only root can become another user");
    kind = OTHER_USER;
    run_processes(2, start_with_intruder);
}

static void silent_and_garbled_callers_do_not_stop_the_job(void **state)
{
    (void)state;
    kind = NOISE;
    run_processes(2, start_with_intruder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_right_user_with_the_secret_gets_the_segments),
        cmocka_unit_test(another_job_gets_nothing),
        cmocka_unit_test(another_user_gets_nothing_even_with_the_secret),
        cmocka_unit_test(silent_and_garbled_callers_do_not_stop_the_job),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
