#include "forwarder.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/helper.h"

/* A longer line is passed on in pieces. */
enum { LINE_MAX_BYTES = 64 * 1024 };

struct stream {
    int target;
    size_t len;
    char bytes[LINE_MAX_BYTES];
};

struct forwarder {
    struct pollfd *polled; /* One for each stream, then finish_fd. */
    struct stream *streams;
    size_t count;
    bool forwarded[2];
    bool merged; /* Both go to one place, so one pipe keeps their order. */
    int finish_fd;
    int done_fd;
    _Atomic int error;
};

static bool same_file(int a, int b)
{
    struct stat first;
    struct stat second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

struct forwarder *forwarder_create(int nranks)
{
    struct forwarder *const forwarder = calloc(1, sizeof(*forwarder));

    if (!forwarder)
        return NULL;
    forwarder->polled = calloc(2 * (size_t)nranks + 1, sizeof(*forwarder->polled));
    forwarder->streams = calloc(2 * (size_t)nranks, sizeof(*forwarder->streams));
    forwarder->finish_fd = eventfd(0, EFD_CLOEXEC);
    forwarder->done_fd = eventfd(0, EFD_CLOEXEC);
    if (!forwarder->polled || !forwarder->streams || forwarder->finish_fd < 0 ||
        forwarder->done_fd < 0) {
        free(forwarder->polled);
        free(forwarder->streams);
        free(forwarder);
        return NULL;
    }
    forwarder->merged = same_file(STDOUT_FILENO, STDERR_FILENO);
    forwarder->forwarded[0] = !isatty(STDOUT_FILENO);
    forwarder->forwarded[1] = !isatty(STDERR_FILENO) && !forwarder->merged;
    return forwarder;
}

bool forwarder_connect(struct forwarder *forwarder, int output[2])
{
    output[0] = output[1] = -1;
    for (int i = 0; i < 2; i++) {
        int ends[2];

        if (!forwarder->forwarded[i])
            continue;
        if (pipe2(ends, O_CLOEXEC))
            return false;
        forwarder->polled[forwarder->count] = (struct pollfd){.fd = ends[0], .events = POLLIN};
        forwarder->streams[forwarder->count++].target = STDOUT_FILENO + i;
        output[i] = ends[1];
    }
    if (forwarder->merged)
        output[1] = output[0];
    return true;
}

/* Write the first len bytes that the stream holds. */
static bool pass_on(struct forwarder *forwarder, struct stream *stream, size_t len)
{
    for (size_t done = 0; done < len;) {
        const ssize_t written = write(stream->target, stream->bytes + done, len - done);
        struct pollfd writable = {.fd = stream->target, .events = POLLOUT};

        if (written >= 0) {
            done += (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&writable, 1, -1);
        } else if (errno != EINTR) {
            if (errno != EPIPE)
                forwarder->error = errno;
            stream->len = 0;
            return false;
        }
    }
    stream->len -= len;
    memmove(stream->bytes, stream->bytes + len, stream->len);
    return true;
}

/* If the reader has gone, this gives the rank the broken pipe that it would have had alone. */
static void close_stream(struct forwarder *forwarder, size_t index)
{
    pass_on(forwarder, &forwarder->streams[index], forwarder->streams[index].len);
    close(forwarder->polled[index].fd);
    forwarder->polled[index].fd = -1;
}

/* One read, which does not block. Returns the bytes read, or 0 once the stream is closed. */
static size_t pump(struct forwarder *forwarder, size_t index)
{
    struct stream *const stream = &forwarder->streams[index];
    const ssize_t got = read(forwarder->polled[index].fd, stream->bytes + stream->len,
                             sizeof(stream->bytes) - stream->len);

    if (got > 0) {
        size_t whole = stream->len += (size_t)got;

        while (whole && stream->bytes[whole - 1] != '\n' && stream->bytes[whole - 1] != '\r')
            whole--;
        if (pass_on(forwarder, stream,
                    !whole && stream->len == LINE_MAX_BYTES ? stream->len : whole))
            return (size_t)got;
    }
    close_stream(forwarder, index);
    return 0;
}

/* Does not wait for the end of the pipe: a process beyond our reach may hold it open. */
static void drain(struct forwarder *forwarder, size_t index)
{
    int left = 0;

    ioctl(forwarder->polled[index].fd, FIONREAD, &left);
    while (left > 0 && forwarder->polled[index].fd >= 0)
        left -= (int)pump(forwarder, index);
    if (forwarder->polled[index].fd >= 0)
        close_stream(forwarder, index);
}

static void *forwarder_lines(void *ctx)
{
    struct forwarder *const forwarder = ctx;

    while (!forwarder->polled[forwarder->count].revents) {
        if (poll(forwarder->polled, forwarder->count + 1, -1) < 0)
            continue;
        for (size_t i = 0; i < forwarder->count; i++)
            if (forwarder->polled[i].revents)
                pump(forwarder, i);
    }
    for (size_t i = 0; i < forwarder->count; i++)
        if (forwarder->polled[i].fd >= 0)
            drain(forwarder, i);
    eventfd_write(forwarder->done_fd, 1);
    return NULL;
}

bool forwarder_start(struct forwarder *forwarder)
{
    pthread_t thread;

    forwarder->polled[forwarder->count] =
        (struct pollfd){.fd = forwarder->finish_fd, .events = POLLIN};
    errno = -dw_helper_create("dowel-output", forwarder_lines, forwarder, &thread);
    return !errno && pthread_detach(thread) == 0;
}

int forwarder_done_fd(const struct forwarder *forwarder)
{
    return forwarder->done_fd;
}

void forwarder_finish(struct forwarder *forwarder)
{
    eventfd_write(forwarder->finish_fd, 1);
}

int forwarder_error(const struct forwarder *forwarder)
{
    return forwarder->error;
}
