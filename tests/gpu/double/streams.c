/* Streams and events. Work stays queued until somebody waits for it, in this process or another. */
#include "double.h"

/* Shared between processes. Each counts records. */
struct marks {
    _Atomic uint64_t recorded;
    _Atomic uint64_t reached;
    _Atomic uint64_t wanted;
};

struct event {
    struct event *next;
    struct context *context;
    struct marks *marks;
    int fd;
    bool interprocess;
    struct stream *stream; /* Of its latest record in this process. */
};

struct work {
    struct work *next;
    enum { COPY, FILL, LAUNCH, RECORD, WAIT } kind;
    uint64_t dst;
    uint64_t src; /* Or the byte, or the number of the record. */
    size_t len;
    char *staged;
    struct event *event;
    struct launch launch;
};

struct stream {
    struct stream *next;
    struct context *context;
    struct work *first;
    struct work *last;
    bool running;
};

static struct stream *streams;
static struct event *events;
static bool serving;

static struct stream *new_stream(void)
{
    struct stream *const stream = calloc(1, sizeof(*stream));

    *stream = (struct stream){.next = streams, .context = current()};
    return streams = stream;
}

/* NULL if it is dead, or another context's. */
static struct stream *resolve(struct stream *given)
{
    if (!given && !current()->null_stream)
        current()->null_stream = new_stream();
    for (struct stream *stream = streams; given && stream; stream = stream->next)
        if (stream == given)
            return stream->context == current() ? stream : NULL;
    return given ? NULL : current()->null_stream;
}

static int enqueue(struct stream *given, struct work work)
{
    struct stream *const stream = resolve(given);

    if (!stream) {
        free(work.staged);
        return INVALID_HANDLE;
    }

    struct work *const queued = memcpy(malloc(sizeof(work)), &work, sizeof(work));

    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    return 0;
}

static void pause_unlocked(void)
{
    leave(0);
    usleep(100);
    pthread_mutex_lock(&big_lock);
}

static void move(const struct work *work)
{
    for (size_t done = 0, len; done < work->len; done += len) {
        len = work->len - done;

        char *const dst = locate(work->dst + done, &len);

        if (work->kind == FILL) {
            memset(dst, (int)work->src, len);
        } else {
            const char *const src =
                work->staged ? work->staged + done : locate(work->src + done, &len);

            memcpy(dst, src, len);
        }
    }
}

static void settle(struct stream *stream)
{
    while (stream->running)
        pause_unlocked();
    stream->running = true;
    for (struct work *work; (work = stream->first); free(work)) {
        stream->first = work->next;
        if (work->kind == LAUNCH)
            launch_run(&work->launch);
        else if (work->kind == RECORD && work->event->marks->reached < work->src)
            work->event->marks->reached = work->src;
        else if (work->kind == COPY || work->kind == FILL)
            move(work);
        while (work->kind == WAIT && work->event->marks->reached < work->src) {
            if (work->event->stream == stream)
                break;
            work->event->marks->wanted = work->src;
            pause_unlocked();
        }
        free(work->staged);
    }
    stream->running = false;
}

void settle_all(void)
{
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (!stream->running)
            settle(stream);
}

void finish_blocking_calls(struct context *context)
{
    if (context->unfinished)
        settle(context->null_stream);
    context->unfinished = false;
}

/* Stands in for the GPU, which works while its process does something else. */
static void *serve_waiters(void *unused)
{
    for (pthread_mutex_lock(&big_lock); events; pause_unlocked()) {
        for (struct event *event = events; event; event = event->next) {
            if (event->stream && !event->stream->running &&
                event->marks->wanted > event->marks->reached && !is_set("DOUBLE_STALLED")) {
                settle(event->stream);
                break;
            }
        }
    }
    serving = false;
    leave(0);
    return unused;
}

API int cuStreamCreate(struct stream **stream, unsigned flags)
{
    (void)flags;
    ENTER(true);
    *stream = new_stream();
    live_objects++;
    return leave(0);
}

/* It stays in the list, where no context matches it. */
API int cuStreamDestroy_v2(struct stream *stream)
{
    ENTER(true);
    REQUIRE(stream && resolve(stream));
    settle(stream);
    stream->context = NULL;
    live_objects--;
    return leave(0);
}

API int cuStreamSynchronize(struct stream *given)
{
    const int code = enter(__func__, true);
    struct stream *const stream = current() ? resolve(given) : NULL;

    /* Even when it fails, no work is left to touch the caller's buffers. */
    if (stream)
        settle(stream);
    return leave(code ? code : stream ? 0 : INVALID_HANDLE);
}

/* Work is done by the time of the next query. */
API int cuStreamQuery(struct stream *given)
{
    ENTER(true);

    struct stream *const stream = resolve(given);

    if (!stream || (!stream->first && !stream->running))
        return leave(stream ? 0 : INVALID_HANDLE);
    if (!is_set("DOUBLE_STALLED"))
        settle(stream);
    return leave(DW_CUDA_ERROR_NOT_READY);
}

/* The driver finds its own way to plain memory of any context, but not to the other kinds. */
static bool can_copy(const struct context *context, uint64_t address, size_t len)
{
    const struct range *range = range_at(address);

    if (!range || range->kind == HOST)
        return true;
    for (; range && range->kind == MAPPED && reaches(context, range->base);
         range = range_at(range->base + range->size))
        if (len <= range->base + range->size - address)
            return true;
    return range && range->base <= address && len <= range->base + range->size - address &&
           (range->context || reaches(context, address));
}

API int cuMemcpyAsync(uint64_t dst, uint64_t src, size_t len, struct stream *stream)
{
    struct work work = {.kind = COPY, .dst = dst, .src = src, .len = len};

    ENTER(true);
    if (!can_copy(current(), dst, len) || !can_copy(current(), src, len))
        return leave(INVALID_VALUE);
    REQUIRE(dst - src >= len && src - dst >= len);
    /* Pageable memory is read at once. */
    if (!range_at(src))
        work.staged = memcpy(malloc(len), locate(src, &len), work.len);
    return leave(enqueue(stream, work));
}

API int cuMemcpyPeerAsync(uint64_t dst, const struct context *to, uint64_t src,
                          const struct context *from, size_t len, struct stream *stream)
{
    ENTER(true);
    if (!reaches(to, dst) || !reaches(from, src) || !can_copy(to, dst, len) ||
        !can_copy(from, src, len))
        return leave(INVALID_VALUE);
    return leave(enqueue(stream, (struct work){.kind = COPY, .dst = dst, .src = src, .len = len}));
}

static int fill(uint64_t dst, unsigned char byte, size_t len, struct stream *stream)
{
    if (!range_at(dst) || !can_copy(current(), dst, len))
        return INVALID_VALUE;
    return enqueue(stream, (struct work){.kind = FILL, .dst = dst, .src = byte, .len = len});
}

API int cuMemsetD8Async(uint64_t dst, unsigned char byte, size_t len, struct stream *stream)
{
    ENTER(true);
    return leave(fill(dst, byte, len, stream));
}

/* Though it is a blocking call, it returns early unless SYNC_MEMOPS is set. */
API int cuMemsetD8_v2(uint64_t dst, unsigned char byte, size_t len)
{
    ENTER(true);

    const int code = fill(dst, byte, len, NULL);

    current()->unfinished |= !code;
    if (!code && (range_at(dst)->sync_memops || current()->flags & DW_CU_CTX_SYNC_MEMOPS))
        finish_blocking_calls(current());
    return leave(code);
}

API int cuLaunchKernel(const struct kernel *kernel, unsigned gx, unsigned gy, unsigned gz,
                       unsigned bx, unsigned by, unsigned bz, unsigned shared,
                       struct stream *stream, void **arguments, void **extra)
{
    struct work work = {.kind = LAUNCH, .launch = {kernel, gx, bx, {0}}};

    ENTER(true);
    REQUIRE(gx && bx <= 1024 && gy * gz * by * bz == 1 && !shared && !extra);
    launch_capture(&work.launch, arguments);
    for (int i = 0; i < 2; i++)
        REQUIRE(reaches(current(), work.launch.arguments[i]));
    return leave(enqueue(stream, work));
}

static struct event *new_event(int fd, bool interprocess)
{
    struct event *const event = calloc(1, sizeof(*event));

    REQUIRE(ftruncate(fd, sizeof(struct marks)) == 0);
    *event =
        (struct event){events,
                       current(),
                       mmap(NULL, sizeof(struct marks), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0),
                       fd,
                       interprocess,
                       NULL};
    live_objects++;
    return events = event;
}

static struct event **link_to(const struct event *event)
{
    struct event **link = &events;

    while (*link && *link != event)
        link = &(*link)->next;
    REQUIRE(*link);
    return link;
}

API int cuEventCreate(struct event **event, unsigned flags)
{
    pthread_t server;

    ENTER(true);
    if (flags == DW_CU_EVENT_INTERPROCESS)
        return leave(INVALID_VALUE);
    if (!serving)
        REQUIRE(!pthread_create(&server, NULL, serve_waiters, NULL) && !pthread_detach(server));
    serving = true;
    *event = new_event(memfd_create("event", MFD_CLOEXEC), flags & DW_CU_EVENT_INTERPROCESS);
    return leave(0);
}

API int cuEventDestroy_v2(struct event *event)
{
    ENTER(true);
    settle_all();
    *link_to(event) = event->next;
    munmap(event->marks, sizeof(struct marks));
    close(event->fd);
    free(event);
    live_objects--;
    return leave(0);
}

API int cuEventRecord(struct event *event, struct stream *stream)
{
    ENTER(true);
    if ((*link_to(event))->context != current() || !resolve(stream))
        return leave(INVALID_HANDLE);
    event->stream = resolve(stream);
    return leave(enqueue(
        stream, (struct work){.kind = RECORD, .event = event, .src = ++event->marks->recorded}));
}

API int cuEventQuery(struct event *event)
{
    ENTER(true);

    struct marks *const marks = (*link_to(event))->marks;

    marks->wanted = marks->recorded;
    return leave(marks->reached < marks->wanted ? DW_CUDA_ERROR_NOT_READY : 0);
}

API int cuStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags)
{
    ENTER(true);
    REQUIRE(!flags);
    return leave(enqueue(
        stream,
        (struct work){.kind = WAIT, .event = event, .src = (*link_to(event))->marks->recorded}));
}

API int cuIpcGetEventHandle(struct dw_ipc_handle *out, struct event *event)
{
    ENTER(true);

    const uint64_t words[8] = {(uint64_t)getpid(), (uint64_t)event->fd, inode_of(event->fd)};

    memcpy(out, words, sizeof(words));
    return leave(event->interprocess ? 0 : INVALID_VALUE);
}

API int cuIpcOpenEventHandle(struct event **event, struct dw_ipc_handle in)
{
    uint64_t words[8];

    ENTER(true);
    memcpy(words, &in, sizeof(words));
    if (words[0] == (uint64_t)getpid())
        return leave(INVALID_CONTEXT);
    if (is_set("DOUBLE_NO_SHM"))
        return leave(205);

    const int fd = borrow_fd((int)words[0], (int)words[1], words[2]);

    if (fd >= 0)
        *event = new_event(fd, true);
    return leave(fd < 0 ? INVALID_HANDLE : 0);
}
