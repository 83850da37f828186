/* The PMI-1 client, for `dowel run`, MPICH's mpiexec and `srun --mpi=pmi2`. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "boot/boot.h"
#include "boot/launcher.h"
#include "boot/pmi_wire.h"
#include "os/wait.h"
#include "util/error.h"
#include "util/parse.h"

static const char hex_digits[] = "0123456789abcdef";

static struct {
    int fd;
    ino_t inode;
    int rank;
    char space[DW_PMI_NAME_MAX + 1];
    struct dw_pmi_input input;
    char reply[DW_PMI_LINE_MAX];
    const struct dw_service *service; /* Of the request under way, or NULL. */
} pmi;

/* An MPI library in this process closes the same descriptor when it finishes. */
static bool still_ours(void)
{
    struct stat now;

    return fstat(pmi.fd, &now) == 0 && S_ISSOCK(now.st_mode) && now.st_ino == pmi.inode;
}

static int exchange(const char *request, uint64_t deadline)
{
    int err = still_ours() ? dw_pmi_send(pmi.fd, request) : -ECONNRESET;

    while (!err && !dw_pmi_take_line(&pmi.input, pmi.reply)) {
        struct pollfd polled[] = {{.fd = pmi.fd, .events = POLLIN},
                                  {.fd = pmi.service ? *pmi.service->fd : -1, .events = POLLIN}};

        err = dw_poll(polled, pmi.service ? 2 : 1, deadline);
        if (!err && pmi.service && polled[1].revents) {
            pmi.service->serve(pmi.service->ctx);
            err = dw_now() < deadline ? 0 : -ETIMEDOUT;
        }
        if (!err)
            err = dw_pmi_fill(&pmi.input, pmi.fd);
    }
    return err;
}

/* Leaves the answer in pmi.reply. */
DW_PRINTF(3, 4) static int ask(uint64_t deadline, const char *answer, const char *format, ...)
{
    char request[DW_PMI_LINE_MAX];
    char rc[16];
    va_list args;

    va_start(args, format);
    vsnprintf(request, sizeof(request), format, args);
    va_end(args);

    const int err = exchange(request, deadline);
    const int verb = (int)strcspn(request, " \n");
    char gone[16];

    if (err == -ETIMEDOUT)
        return dw_fail(err,
                       "the launcher did not answer %.*s in time; does every rank call "
                       "dowel_init?",
                       verb, request);
    if (err)
        return dw_fail(err, "lost the launcher on PMI_FD %d during %.*s", pmi.fd, verb, request);
    /* An extension that `dowel run` sends. */
    if (dw_pmi_field(pmi.reply, "gone", gone, sizeof(gone)))
        return dw_fail(-ECONNRESET, "rank %s ended before the job had started", gone);
    if (!dw_pmi_field_is(pmi.reply, "cmd", answer) ||
        (dw_pmi_field(pmi.reply, "rc", rc, sizeof(rc)) && strcmp(rc, "0") != 0))
        return dw_fail(-EPROTO, "the launcher answered %.*s with \"%.200s\"", verb, request,
                       pmi.reply);
    return 0;
}

static int read_variable(const char *name, int low, int high, int *value)
{
    const char *const text = getenv(name);

    if (!dw_parse_int(text, low, high, value))
        return dw_fail(-EINVAL, "%s is \"%s\", not a number from %d to %d", name, text ? text : "",
                       low, high);
    return 0;
}

static int pmi_connect(int *rank, int *size, uint64_t deadline)
{
    struct stat socket_stat;
    int err = read_variable("PMI_FD", 0, INT32_MAX, &pmi.fd);

    if (!err)
        err = read_variable("PMI_SIZE", 1, INT32_MAX, size);
    if (!err)
        err = read_variable("PMI_RANK", 0, *size - 1, rank);
    if (err)
        return err;
    if (fstat(pmi.fd, &socket_stat) || !S_ISSOCK(socket_stat.st_mode))
        return dw_fail(-EINVAL,
                       "PMI_FD is %d, which is not an open socket; was it inherited from a rank? "
                       "To run this as a job of its own, start it with `dowel run`",
                       pmi.fd);
    pmi.inode = socket_stat.st_ino;
    pmi.rank = *rank;
    /* A program that this rank starts must not speak in its name. */
    fcntl(pmi.fd, F_SETFD, FD_CLOEXEC);

    err = ask(deadline, "response_to_init", "cmd=init pmi_version=1 pmi_subversion=1\n");
    if (!err)
        err = ask(deadline, "maxes", "cmd=get_maxes\n");
    if (!err)
        err = ask(deadline, "my_kvsname", "cmd=get_my_kvsname\n");
    if (!err && !dw_pmi_field(pmi.reply, "kvsname", pmi.space, sizeof(pmi.space)))
        err = dw_fail(-EPROTO, "the launcher named no key space in \"%.200s\"", pmi.reply);
    return err;
}

static int pmi_put(const char *key, const void *value, size_t len, uint64_t deadline)
{
    const unsigned char *const bytes = value;
    char text[2 * DW_BOOT_MAX_BYTES + 1] = {0};

    for (size_t i = 0; i < len; i++) {
        text[2 * i] = hex_digits[bytes[i] >> 4];
        text[2 * i + 1] = hex_digits[bytes[i] & 0xf];
    }
    return ask(deadline, "put_result", "cmd=put kvsname=%s key=%s-%d value=%s\n", pmi.space, key,
               pmi.rank, text);
}

static int pmi_fence(uint64_t deadline)
{
    return ask(deadline, "barrier_out", "cmd=barrier_in\n");
}

static int pmi_fence_and_serve(const struct dw_service *service, uint64_t deadline)
{
    pmi.service = service;

    const int err = pmi_fence(deadline);

    pmi.service = NULL;
    return err;
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static int pmi_get(int rank, const char *key, void *value, size_t len, uint64_t deadline)
{
    unsigned char *const bytes = value;
    char text[2 * DW_BOOT_MAX_BYTES + 1];
    const int err =
        ask(deadline, "get_result", "cmd=get kvsname=%s key=%s-%d\n", pmi.space, key, rank);

    if (err)
        return err;
    if (!dw_pmi_field(pmi.reply, "value", text, sizeof(text)) || strlen(text) != 2 * len ||
        strspn(text, hex_digits) != 2 * len)
        return dw_fail(-EPROTO, "rank %d's %s is not %zu bytes; does it run another release?", rank,
                       key, len);
    for (size_t i = 0; i < len; i++)
        bytes[i] = (unsigned char)(hex_value(text[2 * i]) << 4 | hex_value(text[2 * i + 1]));
    return 0;
}

static void pmi_disconnect(uint64_t deadline)
{
    exchange("cmd=finalize\n", deadline);
}

/* MPICH's mpiexec would kill the other ranks, and then often report success. */
static void pmi_report_failure(void)
{
    if (still_ours())
        dw_pmi_send(pmi.fd, "cmd=abort exitcode=1 cause=unfinished\n");
}

const struct dw_launcher dw_launcher_pmi = {
    .name = "PMI-1",
    .variable = "PMI_FD",
    .identity = (const char *const[]){"PMI_FD", "PMI_RANK", "PMI_SIZE", NULL},
    .connect = pmi_connect,
    .put = pmi_put,
    .fence = pmi_fence,
    .fence_and_serve = pmi_fence_and_serve,
    .get = pmi_get,
    .disconnect = pmi_disconnect,
    .report_failure = pmi_report_failure,
};
