#include "relay.h"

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

/* A longer line is passed on in pieces. */
enum { LINE_MAX_BYTES = 64 * 1024 };

struct stream {
    int target;
    size_t len;
    char bytes[LINE_MAX_BYTES];
};

struct relay {
    struct pollfd *polled; /* One for each stream, then finish_fd. */
    struct stream *streams;
    size_t count;
    bool relayed[2];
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

struct relay *relay_create(int nranks)
{
    struct relay *const relay = calloc(1, sizeof(*relay));

    if (!relay)
        return NULL;
    relay->polled = calloc(2 * (size_t)nranks + 1, sizeof(*relay->polled));
    relay->streams = calloc(2 * (size_t)nranks, sizeof(*relay->streams));
    relay->finish_fd = eventfd(0, EFD_CLOEXEC);
    relay->done_fd = eventfd(0, EFD_CLOEXEC);
    if (!relay->polled || !relay->streams || relay->finish_fd < 0 || relay->done_fd < 0) {
        free(relay->polled);
        free(relay->streams);
        free(relay);
        return NULL;
    }
    relay->merged = same_file(STDOUT_FILENO, STDERR_FILENO);
    relay->relayed[0] = !isatty(STDOUT_FILENO);
    relay->relayed[1] = !isatty(STDERR_FILENO) && !relay->merged;
    return relay;
}

bool relay_connect(struct relay *relay, int output[2])
{
    output[0] = output[1] = -1;
    for (int i = 0; i < 2; i++) {
        int ends[2];

        if (!relay->relayed[i])
            continue;
        if (pipe2(ends, O_CLOEXEC))
            return false;
        relay->polled[relay->count] = (struct pollfd){.fd = ends[0], .events = POLLIN};
        relay->streams[relay->count++].target = STDOUT_FILENO + i;
        output[i] = ends[1];
    }
    if (relay->merged)
        output[1] = output[0];
    return true;
}

/* Write the first len bytes that the stream holds. */
static bool pass_on(struct relay *relay, struct stream *stream, size_t len)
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
                relay->error = errno;
            stream->len = 0;
            return false;
        }
    }
    stream->len -= len;
    memmove(stream->bytes, stream->bytes + len, stream->len);
    return true;
}

/* If the reader has gone, this gives the rank the broken pipe that it would have had alone. */
static void close_stream(struct relay *relay, size_t index)
{
    pass_on(relay, &relay->streams[index], relay->streams[index].len);
    close(relay->polled[index].fd);
    relay->polled[index].fd = -1;
}

/* One read, which does not block. Returns the bytes read, or 0 once the stream is closed. */
static size_t pump(struct relay *relay, size_t index)
{
    struct stream *const stream = &relay->streams[index];
    const ssize_t got = read(relay->polled[index].fd, stream->bytes + stream->len,
                             sizeof(stream->bytes) - stream->len);

    if (got > 0) {
        size_t whole = stream->len += (size_t)got;

        while (whole && stream->bytes[whole - 1] != '\n' && stream->bytes[whole - 1] != '\r')
            whole--;
        if (pass_on(relay, stream, !whole && stream->len == LINE_MAX_BYTES ? stream->len : whole))
            return (size_t)got;
    }
    close_stream(relay, index);
    return 0;
}

/* Does not wait for the end of the pipe: a process beyond our reach may hold it open. */
static void drain(struct relay *relay, size_t index)
{
    int left = 0;

    ioctl(relay->polled[index].fd, FIONREAD, &left);
    while (left > 0 && relay->polled[index].fd >= 0)
        left -= (int)pump(relay, index);
    if (relay->polled[index].fd >= 0)
        close_stream(relay, index);
}

static void *relay_lines(void *ctx)
{
    struct relay *const relay = ctx;

    while (!relay->polled[relay->count].revents) {
        if (poll(relay->polled, relay->count + 1, -1) < 0)
            continue;
        for (size_t i = 0; i < relay->count; i++)
            if (relay->polled[i].revents)
                pump(relay, i);
    }
    for (size_t i = 0; i < relay->count; i++)
        if (relay->polled[i].fd >= 0)
            drain(relay, i);
    eventfd_write(relay->done_fd, 1);
    return NULL;
}

bool relay_start(struct relay *relay)
{
    pthread_t thread;

    relay->polled[relay->count] = (struct pollfd){.fd = relay->finish_fd, .events = POLLIN};
    errno = pthread_create(&thread, NULL, relay_lines, relay);
    return !errno && pthread_detach(thread) == 0;
}

int relay_done_fd(const struct relay *relay)
{
    return relay->done_fd;
}

void relay_finish(struct relay *relay)
{
    eventfd_write(relay->finish_fd, 1);
}

int relay_error(const struct relay *relay)
{
    return relay->error;
}
