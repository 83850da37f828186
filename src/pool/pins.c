#include "pool/pins.h"

#include <search.h>
#include <stdlib.h>

#include "cache/shortage.h"
#include "domain/memlock.h"
#include "os/cancel.h"
#include "util/error.h"

int dw_pin_lock_take(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock)
{
    while (pin_lock->taken) {
        if (dw_in_callback())
            return dw_fail(-EDEADLK,
                           "a domain's callback cannot pin or unpin more of the same memory");

        DW_NO_CANCEL();

        pthread_cond_wait(&pin_lock->released, lock);
    }
    pin_lock->taken = true;
    return 0;
}

bool dw_pin_lock_try(struct dw_pin_lock *pin_lock)
{
    if (pin_lock->taken || dw_in_callback())
        return false;
    pin_lock->taken = true;
    return true;
}

void dw_pin_lock_release(struct dw_pin_lock *pin_lock)
{
    pin_lock->taken = false;
    pthread_cond_broadcast(&pin_lock->released);
}

int dw_pin_lock_take_alone(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);

    const int err = dw_pin_lock_take(pin_lock, lock);

    pthread_mutex_unlock(lock);
    return err;
}

void dw_pin_lock_release_alone(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);
    dw_pin_lock_release(pin_lock);
    pthread_mutex_unlock(lock);
}

static const struct dw_pin *pin_in(const struct dw_pin *pin, const struct dowel_domain *domain)
{
    while (pin && pin->region.domain != domain)
        pin = pin->next;
    return pin;
}

static int compare_addresses(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void keep(void *domain)
{
    (void)domain;
}

/* Add a domain to the search tree of those that have been seen. */
static int check_domain(const struct dowel_domain *domain, void **seen)
{
    if (!domain)
        return dw_fail_null("a domain");
    if (domain->ops.flags & DOWEL_DOMAIN_DEVICE)
        return dw_fail(-EINVAL, "\"%s\" is a device domain, and this memory is the host's",
                       domain->name);
    if (tfind(domain, seen, compare_addresses))
        return dw_fail(-EEXIST, "the domain \"%s\" is attached already", domain->name);
    return tsearch(domain, seen, compare_addresses) ? 0 : dw_fail_alloc("a list of domains");
}

static int check_domains(struct dowel_domain *const *domains, size_t count,
                         const struct dw_pin *attached)
{
    void *seen = NULL;
    int err = 0;

    while (!err && count--)
        err = check_domain(domains[count], &seen);
    for (; !err && attached; attached = attached->next)
        if (tfind(attached->region.domain, &seen, compare_addresses))
            err = check_domain(attached->region.domain, &seen);
    tdestroy(seen, keep);
    return err;
}

int dw_pins_request(struct dowel_domain *const *domains, size_t count, unsigned access,
                    const struct dw_pin *attached, struct dw_pin **wanted)
{
    struct dw_pin *list = NULL;

    if (count && !domains)
        return dw_fail_null("domains");
    if (access & ~(unsigned)DW_RIGHTS)
        return dw_fail(-EINVAL, "the flags %#x are not all access rights", access);

    const int err = check_domains(domains, count, attached);

    if (err)
        return err;
    while (count--) {
        struct dw_pin *const pin = malloc(sizeof(*pin));

        if (!pin) {
            dw_pins_drop_request(list);
            return dw_fail_alloc("a list of domains");
        }
        *pin =
            (struct dw_pin){.region = {.domain = domains[count], .access = access}, .next = list};
        domains[count]->users++;
        list = pin;
    }
    *wanted = list;
    return 0;
}

void dw_pins_drop_request(struct dw_pin *wanted)
{
    for (struct dw_pin *next; wanted; wanted = next) {
        next = wanted->next;
        wanted->region.domain->users--;
        free(wanted);
    }
}

/* Only the kernel knows which domains it charges: not CUDA's, and only some of libfabric's. Half of
 * the rise will do, since other threads may be unpinning. */
static int pin_and_measure(struct dw_pin *pin, size_t limit)
{
    const size_t before = limit == SIZE_MAX ? 0 : dw_memlock_pinned();
    const int err = dw_region_pin(&pin->region);

    pin->charged = !err && limit != SIZE_MAX && dw_memlock_pinned() > before + pin->region.len / 2;
    return err;
}

/* Whether a range's pins exceed the limit by themselves, so that other domains cannot help. */
static bool exceeds_limit(const struct dw_pin *pin, size_t limit)
{
    size_t bytes = pin->region.len;

    while ((pin = pin->next))
        bytes += pin->charged ? pin->region.len : 0;
    return bytes > limit;
}

static int evict_and_pin(struct dw_pin *pin, size_t limit)
{
    const struct dowel_domain *const domain = pin->region.domain;
    const bool of_memlock = (domain->backend || limit != SIZE_MAX) && !exceeds_limit(pin, limit);
    struct dw_shortage shortage = {domain, of_memlock, pin->region.len, 0};
    int err = -ENOMEM;

    for (int round = 0;
         err == -ENOMEM && round < DW_MOST_PIN_ROUNDS && dw_shortage_relieve(&shortage); round++)
        err = pin_and_measure(pin, limit);
    return err;
}

static int make_pin(const struct dw_pin *wanted, uintptr_t addr, size_t len, bool evicts,
                    size_t limit, struct dw_pin **list)
{
    const struct dowel_domain *const domain = wanted->region.domain;
    const uintptr_t start = dw_round_down(addr, domain->ops.alignment);
    struct dw_pin *const pin = malloc(sizeof(*pin));

    if (!pin)
        return dw_fail_alloc("a pin");
    *pin = (struct dw_pin){.region = wanted->region, .next = *list};
    pin->region.addr = (char *)start;
    pin->region.len = dw_round_up(addr + len, domain->ops.alignment) - start;

    int err = dw_region_check_len(&pin->region);

    if (!err)
        err = pin_and_measure(pin, limit);
    if (err == -ENOMEM && evicts)
        err = evict_and_pin(pin, limit);
    if (err)
        free(pin);
    else
        *list = pin;
    return err;
}

int dw_pins_make(const struct dw_pin *wanted, char *addr, size_t len, bool evicts,
                 struct dw_pin **made)
{
    const size_t limit = wanted ? dw_memlock_limit() : SIZE_MAX;
    struct dw_pin *list = NULL;

    for (; wanted; wanted = wanted->next) {
        const int err = make_pin(wanted, (uintptr_t)addr, len, evicts, limit, &list);

        if (err) {
            dw_pins_undo(list, false);
            return err;
        }
    }
    *made = list;
    return 0;
}

void dw_pins_undo(struct dw_pin *pins, bool inherited)
{
    for (struct dw_pin *next; pins; pins = next) {
        next = pins->next;
        if (!inherited)
            dw_region_unpin(&pins->region);
        free(pins);
    }
}

void dw_pins_publish(struct dw_pin *_Atomic *list, struct dw_pin *more)
{
    struct dw_pin **end = &more;

    while (*end)
        end = &(*end)->next;
    *end = *list;
    *list = more;
}

int dw_pins_find(struct dw_pin *_Atomic const *list, const struct dowel_domain *domain,
                 const struct dowel_region **region)
{
    if (!domain || !region)
        return dw_fail_null(domain ? "region" : "domain");

    const struct dw_pin *const pin = pin_in(*list, domain);

    if (!pin)
        return dw_fail(-ENOENT, "the domain \"%s\" is not attached", domain->name);
    *region = &pin->region;
    return 0;
}
