#include "cache/watch.h"

#include <dlfcn.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/helper.h"
#include "base/wait.h"

/* From Linux 5.7 to 5.13, which older headers lack. USER_MODE_ONLY needs no privilege. */
struct protect_request {
    uint64_t start, len, mode;
};

#define WRITEPROTECT _IOWR(UFFDIO, 0x06, struct protect_request)

#define CONTINUE _IOWR(UFFDIO, 0x07, uint64_t[4])

enum { MODE_WRITEPROTECT = 2, USER_MODE_ONLY = 1 };

enum { LOG_EVENTS = 16384, CENSUS_INTERVAL = 8192 };

/* For other threads' unmaps, which may never stop. After waiting that long in vain, look-ups wait
 * only briefly for a while, since a pin is then the cheaper way. */
#define PATIENCE (50 * DW_MS)
#define BRIEF_PATIENCE (50 * DW_US)
#define IMPATIENT_FOR (500 * DW_MS)
/* For the watcher to log what it has read. It blocks on nothing, so it only needs a CPU. */
#define GATE_PATIENCE (2000 * DW_MS)

static struct dw_signals own_signals;

static struct {
    pthread_mutex_t lock; /* Guards starting. */
    int fd;
    bool tested;
    struct dw_hooks *hooks;
    struct dw_signals *signals;
    /* These four are sequentially consistent, though they publish nothing. */
    _Atomic int first_probe; /* What the watcher got while the first event was unread. */
    _Atomic uint64_t impatient_until;
    _Atomic int64_t watches_until_census;
    _Atomic bool crowded; /* The process is near its limit of mappings. */
} watch = {.lock = PTHREAD_MUTEX_INITIALIZER, .fd = -1};

/* Written by the watcher alone. */
static struct {
    /* Odd from before an event is read, which lets its thread go on, until it is in the log.
     * Sequentially consistent: whoever sees it move on also sees the event. */
    alignas(DW_LINE) _Atomic uint64_t gate;
    /* Release by the watcher, acquire by readers: publishes the events below it. */
    _Atomic uint64_t count;
    struct {
        /* Release and acquire: a reader of overwritten values then finds the count too far on. */
        _Atomic uintptr_t lo, hi;
    } events[LOG_EVENTS];
} journal;

/* EAGAIN while a thread is inside a call that sends an event; EINVAL, for the length, if not. */
static int probe(void)
{
    struct protect_request nothing = {0};

    return ioctl(watch.fd, WRITEPROTECT, &nothing) ? errno : 0;
}

static void log_event(const struct uffd_msg *message)
{
    const bool moved = message->event == UFFD_EVENT_REMAP;
    const uint64_t number = atomic_load_explicit(&journal.count, memory_order_relaxed);

    /* Release: a reader who sees these also sees a count that tells it what they overwrote. */
    atomic_store_explicit(&journal.events[number % LOG_EVENTS].lo,
                          moved ? message->arg.remap.from : message->arg.remove.start,
                          memory_order_release);
    atomic_store_explicit(&journal.events[number % LOG_EVENTS].hi,
                          moved ? message->arg.remap.from + message->arg.remap.len
                                : message->arg.remove.end,
                          memory_order_release);
    atomic_store_explicit(&journal.count, number + 1, memory_order_release);
}

static bool read_events(void)
{
    struct dw_signals *const signals = watch.signals;
    struct uffd_msg messages[32];

    /* The gate first: a cache that takes in this epoch then waits for these events too. */
    journal.gate++;
    signals->epoch++;

    const ssize_t got = read(watch.fd, messages, sizeof(messages));
    /* Whatever went wrong, a thread that is blocked in an unmap needs another try. */
    const bool alive =
        got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR || probe() == EAGAIN));

    for (ssize_t i = 0; i < got / (ssize_t)sizeof(*messages); i++)
        log_event(&messages[i]);
    journal.gate++;
    if (!atomic_exchange(&signals->bell, 1))
        dw_futex_wake(&signals->bell);
    return alive;
}

/* Ends only if the descriptor fails. Probes then fail too, so nothing watched is trusted. */
static void *watch_events(void *unused)
{
    struct pollfd readable = {.fd = watch.fd, .events = POLLIN};

    for (;;) {
        if (poll(&readable, 1, -1) <= 0)
            continue;
        if (!watch.first_probe)
            watch.first_probe = probe();
        if (!read_events())
            return unused;
    }
}

/* Write-protect mode with nothing protected causes no faults. Missing mode would make the kernel's
 * own accesses to fresh pages fail. */
static bool register_range(uintptr_t lo, uintptr_t hi)
{
    struct uffdio_register request = {.range = {lo, hi - lo}, .mode = MODE_WRITEPROTECT};

    return ioctl(watch.fd, UFFDIO_REGISTER, &request) == 0;
}

/* The kernel does not promise to check for events before it checks the probe's length. */
static int self_test(void)
{
    const size_t len = (size_t)sysconf(_SC_PAGESIZE);
    void *const page = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page == MAP_FAILED)
        return dw_fail_errno("cannot map a page to test userfaultfd on");

    const int err = register_range((uintptr_t)page, (uintptr_t)page + len)
                        ? 0
                        : dw_fail_errno("userfaultfd cannot watch in write-protect mode");
    const int idle = probe();

    munmap(page, len);
    if (!err && (idle != EINVAL || watch.first_probe != EAGAIN))
        return dw_fail(-ENOTSUP,
                       "userfaultfd failed its self-test: the probe gave error %d when idle "
                       "and %d during an unmap",
                       idle, (int)watch.first_probe);
    return err;
}

static int open_and_listen(void)
{
    struct uffdio_api api = {.api = UFFD_API,
                             .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                         UFFD_FEATURE_EVENT_REMAP};
    int err = 0;

    watch.fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | USER_MODE_ONLY);
    if (watch.fd < 0 || !dw_fd_lift(&watch.fd) || ioctl(watch.fd, UFFDIO_API, &api))
        err =
            dw_fail_errno("userfaultfd is unavailable (it needs Linux 5.11, and a seccomp profile "
                          "that allows it)");
    if (!err)
        err = dw_helper_start("dowel-watcher", watch_events);
    if (err)
        dw_close(&watch.fd);
    return err;
}

/* A child has no watches and no watcher, and another thread may have held the lock. */
DW_IN_FORKED_CHILD(forget_parent)
{
    dw_close(&watch.fd);
    pthread_mutex_init(&watch.lock, NULL);
    watch.tested = false;
    watch.first_probe = 0;
    watch.impatient_until = 0;
    watch.watches_until_census = 0;
    journal.gate = 0;
}

int dw_watch_start(struct dw_hooks **hooks, struct dw_signals **signals)
{
    /* Outside the lock, which a library's constructor may want while it holds the loader's. */
    struct dw_hooks *const found = dlsym(RTLD_DEFAULT, DW_HOOKS_SYMBOL);
    int err = forget_parent_register();

    if (err)
        return err;
    pthread_mutex_lock(&watch.lock);
    if (!watch.signals) {
        watch.hooks = found;
        watch.signals = found ? &found->signals : &own_signals;
    }
    if (watch.fd < 0)
        err = open_and_listen();
    if (!err && !watch.tested)
        err = self_test();
    watch.tested = !err;
    *hooks = watch.hooks;
    *signals = watch.signals;
    pthread_mutex_unlock(&watch.lock);
    return err;
}

/* This request does not apply to anonymous memory, and says so only if the mapping is watched. */
static bool watched_already(uintptr_t addr)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uint64_t request[4] = {dw_round_down(addr, page), page};

    return ioctl(watch.fd, CONTINUE, request) && errno == EINVAL;
}

/* A watched mapping no longer merges with new neighbours, so each watch may cost the process one
 * more mapping. They are counted again whenever the watches could have used up the spare ones. */
static bool may_add_watch(void)
{
    if (atomic_fetch_sub(&watch.watches_until_census, 1) == 0) {
        const size_t spare = dw_mappings_spare();

        watch.crowded = spare < CENSUS_INTERVAL;
        watch.watches_until_census = (int64_t)dw_max(spare, CENSUS_INTERVAL);
    }
    return !watch.crowded;
}

/* Whole mappings, because watching part of one splits it, and the program's mremap() then fails. */
bool dw_watch_add(const struct dw_extent *extent, uintptr_t range)
{
    return (may_add_watch() || watched_already(range)) && register_range(extent->lo, extent->hi);
}

static void let_a_moment_pass(struct dw_spin *spin)
{
    if (!dw_spin(spin))
        dw_sleep(20 * DW_US);
}

/* Until every event that has freed an address has been read. */
static bool await_unmaps(struct dw_spin *spin)
{
    uint64_t deadline = 0;
    int answer;

    while ((answer = probe()) == EAGAIN) {
        const uint64_t now = dw_now();
        const bool impatient = now < watch.impatient_until;

        if (!deadline)
            deadline = now + (impatient ? BRIEF_PATIENCE : PATIENCE);
        if (now >= deadline) {
            if (!impatient)
                watch.impatient_until = now + IMPATIENT_FOR;
            return false;
        }
        let_a_moment_pass(spin);
    }
    return answer == EINVAL;
}

/* The last event that was read may still be on its way to the log. */
static bool await_gate(struct dw_spin *spin)
{
    const uint64_t gate = journal.gate;

    if (gate % 2 == 0)
        return true;
    for (const uint64_t began = dw_now(); journal.gate == gate; let_a_moment_pass(spin))
        if (dw_now() - began >= GATE_PATIENCE)
            return false;
    return true;
}

bool dw_watch_settle(void)
{
    struct dw_spin spin = {0};

    return await_unmaps(&spin) && await_gate(&spin);
}

uint64_t dw_watch_count(void)
{
    return atomic_load_explicit(&journal.count, memory_order_acquire);
}

bool dw_watch_event(uint64_t number, uintptr_t *lo, uintptr_t *hi)
{
    *lo = atomic_load_explicit(&journal.events[number % LOG_EVENTS].lo, memory_order_acquire);
    *hi = atomic_load_explicit(&journal.events[number % LOG_EVENTS].hi, memory_order_acquire);
    return dw_watch_count() - number < LOG_EVENTS;
}
