#include "util/thread.h"

#include <pthread.h>
#include <stdalign.h>

#include "util/alloc.h"

static struct dw_thread unregistered;

__attribute__((used)) DW_THREAD_LOCAL struct dw_tls dw_tls_block = {.self = &unregistered};

#ifdef DW_OWN_TLS_DESCRIPTOR
intptr_t dw_tls_offset;
intptr_t dw_tls_index_offset = sizeof(void *) - sizeof(uint16_t);

/* For static TLS, a descriptor's second word is the offset, which is negative; otherwise it is an
 * address. In a program, the linker puts the offset in place of the descriptor's address. */
__attribute__((constructor(101))) static void find_tls_offset(void)
{
    const intptr_t *descriptor;

    __asm__("lea dw_tls_block@tlsdesc(%%rip), %%rax" : "=a"(descriptor));

    const intptr_t word = (intptr_t)descriptor < 0 ? (intptr_t)descriptor : descriptor[1];

    if (word < 0) {
        dw_tls_offset = word;
        dw_tls_index_offset = word + (intptr_t)offsetof(struct dw_tls, index);
    }
}
#endif

/* No lock, which a fork could leave held, or the program's allocator wait for. All are sequentially
 * consistent, as is the counter: a new thread's next look at it sees the change. */
static struct dw_thread *_Atomic records;
static _Atomic uint64_t serials;
static _Atomic uint64_t *_Atomic registrations;

static pthread_key_t exit_key;
static bool have_handlers;
static _Atomic bool key_deleted; /* Sequentially consistent: true before the key can be reused. */

static void forget_self(void)
{
    dw_self = &unregistered;
    dw_thread_index = 0;
}

static void on_thread_exit(void *record)
{
    forget_self();
    ((struct dw_thread *)record)->taken = false;
}

/* The parent's records would let the child's calls take fast paths on the parent's objects, where
 * the slow paths refuse them. They stay reachable, for leak checkers. */
static void in_forked_child(void)
{
    static struct dw_thread *_Atomic inherited;
    struct dw_thread *_Atomic *end = &inherited;

    while (*end)
        end = &(*end)->next;
    *end = atomic_exchange(&records, NULL);
    forget_self();
}

static void install_handlers(void)
{
    have_handlers = pthread_key_create(&exit_key, on_thread_exit) == 0 &&
                    pthread_atfork(NULL, NULL, in_forked_child) == 0;
}

/* At load, because a fork that is under way skips later handlers. */
__attribute__((constructor)) static void install_handlers_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, install_handlers);
}

/* A plug-in that holds the static library may be closed before its threads end. glibc drops the
 * fork handlers itself. The priority puts this after the plug-in's own destructors. */
__attribute__((destructor(101))) static void delete_key(void)
{
    key_deleted = true;
    if (have_handlers)
        pthread_key_delete(exit_key);
}

/* The first records are static, so that they go with such a plug-in. */
static struct dw_thread *new_record(void)
{
    static struct {
        alignas(DW_LINE) struct dw_thread record;
    } first[64];
    static _Atomic size_t used; /* It orders nothing. */
    const size_t next = used++;

    return next < DW_COUNT(first) ? &first[next].record : dw_alloc_lines(sizeof(struct dw_thread));
}

/* The record at link, which is added if the list ends there. NULL if that fails. */
static struct dw_thread *record_at(struct dw_thread *_Atomic *link)
{
    struct dw_thread *const added = *link ? NULL : new_record();
    struct dw_thread *found = NULL;

    /* If another thread came first, this one goes behind that. */
    for (struct dw_thread *_Atomic *end = link;
         added && !atomic_compare_exchange_strong(end, &found, added); found = NULL)
        end = &found->next;
    return *link;
}

bool dw_thread_register(void)
{
    if (dw_self != &unregistered)
        return true;
    install_handlers_once();

    struct dw_thread *record = have_handlers ? record_at(&records) : NULL;
    uint32_t position = 1;

    for (; record && (record->taken || atomic_exchange(&record->taken, true)); position++)
        record = record_at(&record->next);
    if (!record)
        return false;
    if (!key_deleted && pthread_setspecific(exit_key, record)) {
        record->taken = false;
        return false;
    }
    if (registrations)
        ++*registrations;
    record->serial = ++serials;
    dw_thread_count_reset(&record->posted_adds, (uint32_t)record->serial);
    dw_thread_count_reset(&record->deferred_adds, (uint32_t)record->serial);
    dw_thread_count_reset(&record->followers, (uint32_t)record->serial);
    record->message[0] = '\0';
    dw_self = record;
    dw_thread_index = position < DW_THREAD_INDICES ? (uint16_t)position : 0;
    return true;
}

void dw_threads_count_in(_Atomic uint64_t *counter)
{
    registrations = counter;
}
