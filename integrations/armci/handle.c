/*
 * Handles. One has no room for a memory and a request, so it holds a ticket: the name of an entry
 * in the ring of the thread that issued the operation. An entry is only overwritten once it is
 * complete, so a ticket that names none is complete. A handle may thus be copied, reused, dropped,
 * or never initialised.
 */
#include <string.h>

#include "memory.h"
#include "threads.h"

enum { RING = 8192 };

struct dwa_request {
    uint64_t ticket;  /* Its number in the ring * DWA_THREADS + the ring's index; 0 if complete. */
    uint64_t earlier; /* What the same handle already stood for. */
    struct dowel_gmem *gmem;
    struct dowel_request request;
};

typedef int ask_fn(struct dowel_gmem *gmem, struct dowel_request request);

static struct dwa_thread *issuer_of(uint64_t ticket)
{
    return &dwa_threads[ticket % DWA_THREADS];
}

/* Under the issuer's lock. NULL if it is complete. */
static struct dwa_request *entry_of(uint64_t ticket)
{
    const struct dwa_thread *const issuer = issuer_of(ticket);
    const uint64_t number = ticket / DWA_THREADS;

    if (number <= issuer->retired || number > issuer->issued)
        return NULL;

    struct dwa_request *const entry = &issuer->requests[number % RING];

    return entry->ticket == ticket ? entry : NULL;
}

/* A copy, whose ticket is 0 if it is complete. */
static struct dwa_request look_up(uint64_t ticket)
{
    if (!ticket)
        return (struct dwa_request){0};
    dwa_lock(&issuer_of(ticket)->lock);

    const struct dwa_request *const entry = entry_of(ticket);
    const struct dwa_request copy = entry ? *entry : (struct dwa_request){0};

    dwa_unlock(&issuer_of(ticket)->lock);
    return copy;
}

/* Returns whether all that the ticket stands for is complete. */
static bool finish(const char *call, uint64_t ticket, ask_fn *ask)
{
    struct dwa_thread *const self = dwa_thread_self();
    int err = 0;

    if (dwa.threaded)
        pthread_rwlock_rdlock(&self->asking);
    for (struct dwa_request entry = look_up(ticket); entry.ticket && !err;
         entry = look_up(entry.earlier))
        err = ask(entry.gmem, entry.request);
    if (dwa.threaded)
        pthread_rwlock_unlock(&self->asking);
    if (err == -EAGAIN)
        return false;
    dwa_check(call, err);
    dwa_lock(&issuer_of(ticket)->lock);

    struct dwa_request *const entry = entry_of(ticket);

    if (entry)
        entry->ticket = 0;
    dwa_unlock(&issuer_of(ticket)->lock);
    return true;
}

static uint64_t ticket_in(const armci_hdl_t *handle)
{
    uint64_t ticket;

    memcpy(&ticket, handle, sizeof(ticket));
    return ticket;
}

/* Locks the thread, and gives the next entry. In a full ring, that waits for the oldest request. */
static struct dwa_request *take_entry(const char *call, struct dwa_thread *self)
{
    dwa_lock(&self->lock);
    if (!self->requests)
        self->requests = dwa_calloc(RING, sizeof(*self->requests));
    for (;;) {
        struct dwa_request *const entry = &self->requests[(self->issued + 1) % RING];
        const uint64_t oldest = entry->ticket;

        if (!oldest || !entry_of(oldest)) {
            entry->ticket = ++self->issued * DWA_THREADS + (uint64_t)(self - dwa_threads);
            return entry;
        }
        dwa_unlock(&self->lock);
        finish(call, oldest, dowel_wait);
        dwa_lock(&self->lock);
    }
}

void dwa_remember(const char *call, armci_hdl_t *handle, struct dowel_gmem *gmem,
                  struct dowel_request request)
{
    /* Checked now, since rubbish could equal a later ticket, and close a cycle. */
    const uint64_t earlier = look_up(ticket_in(handle)).ticket;
    struct dwa_thread *const self = dwa_thread_self();
    struct dwa_request *const entry = take_entry(call, self);

    *entry = (struct dwa_request){entry->ticket, earlier, gmem, request};
    memcpy(handle, &entry->ticket, sizeof(entry->ticket));
    dwa_unlock(&self->lock);
}

void dwa_retire_requests(void)
{
    const size_t count = dwa_thread_count;
    uint64_t issued[DWA_THREADS];

    for (size_t i = 0; i < count; i++) {
        dwa_lock(&dwa_threads[i].lock);
        issued[i] = dwa_threads[i].issued;
        dwa_unlock(&dwa_threads[i].lock);
    }
    PARMCI_AllFence();
    for (size_t i = 0; i < count; i++) {
        dwa_lock(&dwa_threads[i].lock);
        if (dwa_threads[i].retired < issued[i])
            dwa_threads[i].retired = issued[i];
        dwa_unlock(&dwa_threads[i].lock);
    }
    /* Outlast the threads that have looked one up before that. */
    for (size_t i = 0; dwa.threaded && i < dwa_thread_count; i++) {
        pthread_rwlock_wrlock(&dwa_threads[i].asking);
        pthread_rwlock_unlock(&dwa_threads[i].asking);
    }
}

void ARMCI_INIT_HANDLE(armci_hdl_t *handle)
{
    if (handle)
        *handle = (armci_hdl_t){0};
}

/* Every handle can stand for several operations. */
void ARMCI_SET_AGGREGATE_HANDLE(armci_hdl_t *handle)
{
    (void)handle;
}

void ARMCI_UNSET_AGGREGATE_HANDLE(armci_hdl_t *handle)
{
    (void)handle;
}

/* Returns 0 once it is complete. */
static int ask_about(const char *call, armci_hdl_t *handle, ask_fn *ask)
{
    if (!handle) {
        PARMCI_AllFence();
        return 0;
    }
    if (ticket_in(handle) && !finish(call, ticket_in(handle), ask))
        return 1;
    *handle = (armci_hdl_t){0};
    return 0;
}

int PARMCI_Wait(armci_hdl_t *handle)
{
    return ask_about("ARMCI_Wait", handle, dowel_wait);
}
DWA_ALIAS(Wait);

int PARMCI_Test(armci_hdl_t *handle)
{
    dwa_polled();
    return ask_about("ARMCI_Test", handle, dowel_test);
}
DWA_ALIAS(Test);
