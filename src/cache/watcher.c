#include "cache/watcher.h"

#include <linux/userfaultfd.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "os/fd.h"
#include "os/fork.h"
#include "os/helper.h"
#include "os/wait.h"
#include "util/error.h"

enum { LOG_EVENTS = 16384, EVENTS_PER_READ = 32 };

/* For other threads' unmaps, which may never stop. After waiting that long in vain, look-ups wait
 * only briefly for a while, since a pin is then the cheaper way. */
#define UNMAP_TIMEOUT (50 * DW_MS)
#define SHORT_UNMAP_TIMEOUT (50 * DW_US)
#define SHORT_TIMEOUT_PERIOD (500 * DW_MS)
/* For the watcher to log what it has read. It blocks on nothing, so it only needs a CPU. */
#define LOG_TIMEOUT (2000 * DW_MS)

/* The atomics are sequentially consistent, though they publish nothing. */
static struct {
    _Atomic int fd;
    _Atomic int stop_fd; /* Wakes the thread, once it is stopping. */
    _Atomic bool stopping;
    pthread_t thread;
    struct dw_signals *signals;
    _Atomic uint64_t short_timeout_until;
    /* The page that the self-test is moving, or 0; and what probes said of it, before each event
     * was read. */
    _Atomic uintptr_t test_page;
    _Atomic int busy_probes;
    _Atomic int other_probes;
} watcher = {.fd = -1, .stop_fd = -1};

/* Written by the watcher alone. */
static struct {
    /* Odd from before an event is read, which lets its thread go on, until it is in the log.
     * Sequentially consistent: whoever sees it move on also sees the event. */
    alignas(DW_LINE) _Atomic uint64_t sequence;
    /* Release by the watcher, acquire by readers: publishes the events below it. */
    _Atomic uint64_t count;
    struct {
        /* Release and acquire: a reader of overwritten values then finds the count too far on. */
        _Atomic uintptr_t lo, hi;
    } events[LOG_EVENTS];
} event_log;

static enum dw_probe probe(uintptr_t lo, uintptr_t hi)
{
    return dw_uffd_probe(watcher.fd, lo, hi);
}

/* In this order, a forked child never closes a number that has been reused. */
static void close_shared(_Atomic int *shared)
{
    int fd = atomic_exchange(shared, -1);

    dw_close(&fd);
}

static void log_range(uintptr_t lo, uintptr_t hi)
{
    const uint64_t number = atomic_load_explicit(&event_log.count, memory_order_relaxed);

    /* Release: a reader who sees these also sees a count that tells it what they overwrote. */
    atomic_store_explicit(&event_log.events[number % LOG_EVENTS].lo, lo, memory_order_release);
    atomic_store_explicit(&event_log.events[number % LOG_EVENTS].hi, hi, memory_order_release);
    atomic_store_explicit(&event_log.count, number + 1, memory_order_release);
}

static void log_event(const struct uffd_msg *message)
{
    if (message->event != UFFD_EVENT_REMAP) {
        log_range(message->arg.remove.start, message->arg.remove.end);
        return;
    }
    log_range(message->arg.remap.from, message->arg.remap.from + message->arg.remap.len);
    /* The watch moves too, and would make an entry at its new address look intact. */
    log_range(message->arg.remap.to, message->arg.remap.to + message->arg.remap.len);
}

static bool read_events(size_t most)
{
    struct uffd_msg messages[EVENTS_PER_READ];

    /* The sequence first: a cache that takes in this epoch then waits for these events too. */
    event_log.sequence++;
    watcher.signals->epoch++;

    const ssize_t got = read(watcher.fd, messages, most * sizeof(*messages));
    /* Whatever went wrong, a thread that is blocked in an unmap needs another try. */
    const bool alive =
        got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR || probe(0, 0) == DW_PROBE_BUSY));

    for (ssize_t i = 0; i < got / (ssize_t)sizeof(*messages); i++)
        log_event(&messages[i]);
    event_log.sequence++;
    dw_signals_wake(watcher.signals);
    return alive;
}

static bool serve(void)
{
    const uintptr_t page = watcher.test_page;

    if (!page)
        return read_events(EVENTS_PER_READ);

    const bool busy = probe(0, 0) == DW_PROBE_BUSY &&
                      probe(page, page + (uintptr_t)sysconf(_SC_PAGESIZE)) == DW_PROBE_BUSY;

    ++*(busy ? &watcher.busy_probes : &watcher.other_probes);
    return read_events(1);
}

/* If the descriptor fails, probes fail too, so nothing watched is trusted. */
static void *watch_events(void *unused)
{
    struct pollfd fds[] = {{watcher.fd, POLLIN, 0}, {watcher.stop_fd, POLLIN, 0}};

    for (;;) {
        if (poll(fds, DW_COUNT(fds), -1) <= 0)
            continue;
        if (fds[0].revents) {
            if (serve())
                continue;
            watcher.fd = -1;
            return unused;
        }
        /* An unmap that has begun still needs its event read. */
        if (watcher.stopping && probe(0, 0) != DW_PROBE_BUSY)
            break;
        dw_sleep(DW_MS);
    }
    /* Here, since the end of a thread discards its stack, which nobody must be asked about. */
    close_shared(&watcher.fd);
    return unused;
}

/* Moving one watched page onto another sends three events, which are all outstanding at first.
 * Before Linux 5.15, the probe cleared as soon as one of them had been read. */
static int self_test(void)
{
    const size_t len = (size_t)sysconf(_SC_PAGESIZE);
    char *const pages =
        mmap(NULL, 2 * len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const uintptr_t lo = (uintptr_t)pages;

    if (pages == MAP_FAILED)
        return dw_fail_errno("cannot map pages to test userfaultfd on");

    /* The second page first, so that the range is watched only in part. */
    const bool registered = dw_uffd_register(watcher.fd, lo + len, lo + 2 * len);
    bool sees_mappings = registered && probe(lo, lo + 2 * len) == DW_PROBE_UNWATCHED;
    int err = registered && dw_uffd_register(watcher.fd, lo, lo + 2 * len)
                  ? 0
                  : dw_fail_errno("userfaultfd cannot watch in write-protect mode");

    sees_mappings &= probe(lo, lo + len) == DW_PROBE_WATCHED && probe(0, 0) == DW_PROBE_WATCHED;
    watcher.busy_probes = watcher.other_probes = 0;
    watcher.test_page = lo;
    /* Not through libc's function, which UCX 1.13 replaces with one that drops the last argument.
     */
    if (!err &&
        syscall(SYS_mremap, pages, len, len, MREMAP_MAYMOVE | MREMAP_FIXED, pages + len) == -1)
        err = dw_fail_errno("cannot move a page to test userfaultfd");
    watcher.test_page = 0;
    munmap(err ? pages : pages + len, err ? 2 * len : len);
    if (!err && (!sees_mappings || watcher.busy_probes < 2 || watcher.other_probes))
        return dw_fail(-ENOTSUP,
                       "userfaultfd failed its self-test, as it does before Linux 5.15: "
                       "the probe misses %s",
                       sees_mappings ? "unread events" : "changes of mapping");
    return err;
}

/* A child has no watches and no watcher. */
DW_IN_FORKED_CHILD(forget_parent)
{
    close_shared(&watcher.fd);
    close_shared(&watcher.stop_fd);
    watcher.test_page = 0;
    event_log.sequence = 0;
}

static int open_descriptors(void)
{
    int fd = -1;
    const int err = dw_uffd_open(&fd);

    watcher.fd = fd;
    if (err)
        return err;
    fd = eventfd(0, EFD_CLOEXEC);

    const bool opened = fd >= 0 && dw_fd_lift(&fd);

    watcher.stop_fd = fd;
    return opened ? 0 : dw_fail_errno("cannot open an eventfd for the watcher");
}

int dw_watcher_start(struct dw_signals *signals)
{
    int err = forget_parent_register();

    watcher.signals = signals;
    watcher.stopping = false;
    watcher.short_timeout_until = 0;
    if (!err)
        err = open_descriptors();
    if (!err)
        err = dw_helper_create("dowel-watcher", watch_events, NULL, &watcher.thread);
    if (err) {
        close_shared(&watcher.fd);
        close_shared(&watcher.stop_fd);
        return err;
    }
    err = self_test();
    if (err)
        dw_watcher_stop();
    return err;
}

void dw_watcher_stop(void)
{
    watcher.stopping = true;
    /* If the program has closed the descriptors, their numbers may be its own by now, and nothing
     * can wake the thread. */
    if ((probe(0, 0) == DW_PROBE_FAILED && (errno == EBADF || errno == ENOTTY)) ||
        eventfd_write(watcher.stop_fd, 1)) {
        watcher.fd = watcher.stop_fd = -1;
        pthread_detach(watcher.thread);
        return;
    }
    pthread_join(watcher.thread, NULL);
    close_shared(&watcher.stop_fd);
}

int dw_watcher_fd(void)
{
    return watcher.fd;
}

static void let_a_moment_pass(struct dw_spin *spin)
{
    if (!dw_spin(spin))
        dw_sleep(20 * DW_US);
}

/* Until every event that has freed an address has been read. */
static enum dw_probe await_unmaps(uintptr_t lo, uintptr_t hi, struct dw_spin *spin)
{
    uint64_t deadline = 0;
    enum dw_probe answer;

    while ((answer = probe(lo, hi)) == DW_PROBE_BUSY) {
        const uint64_t now = dw_now();
        const bool brief = now < watcher.short_timeout_until;

        if (!deadline)
            deadline = now + (brief ? SHORT_UNMAP_TIMEOUT : UNMAP_TIMEOUT);
        if (now >= deadline) {
            if (!brief)
                watcher.short_timeout_until = now + SHORT_TIMEOUT_PERIOD;
            return DW_PROBE_FAILED;
        }
        let_a_moment_pass(spin);
    }
    return answer;
}

/* The last event that was read may still be on its way to the log. */
static bool await_log(struct dw_spin *spin)
{
    const uint64_t sequence = event_log.sequence;

    if (sequence % 2 == 0)
        return true;
    for (const uint64_t began = dw_now(); event_log.sequence == sequence; let_a_moment_pass(spin))
        if (dw_now() - began >= LOG_TIMEOUT)
            return false;
    return true;
}

enum dw_probe dw_watcher_sync(uintptr_t lo, uintptr_t hi)
{
    struct dw_spin spin = {0};
    const enum dw_probe answer = await_unmaps(lo, hi, &spin);

    return answer != DW_PROBE_FAILED && await_log(&spin) ? answer : DW_PROBE_FAILED;
}

uint64_t dw_watcher_count(void)
{
    return atomic_load_explicit(&event_log.count, memory_order_acquire);
}

bool dw_watcher_event(uint64_t number, uintptr_t *lo, uintptr_t *hi)
{
    *lo = atomic_load_explicit(&event_log.events[number % LOG_EVENTS].lo, memory_order_acquire);
    *hi = atomic_load_explicit(&event_log.events[number % LOG_EVENTS].hi, memory_order_acquire);
    return dw_watcher_count() - number < LOG_EVENTS;
}
