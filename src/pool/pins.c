#include "pool/pins.h"

#include <stdlib.h>

#include "base/error.h"

int dw_turn_take(struct dw_turn *turn, pthread_mutex_t *lock)
{
    while (turn->taken) {
        if (dw_in_callback())
            return dw_fail(-EDEADLK,
                           "a domain's callback cannot pin or unpin more of the same memory");
        pthread_cond_wait(&turn->over, lock);
    }
    turn->taken = true;
    return 0;
}

void dw_turn_end(struct dw_turn *turn)
{
    turn->taken = false;
    pthread_cond_broadcast(&turn->over);
}

int dw_turn_take_alone(struct dw_turn *turn, pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);

    const int err = dw_turn_take(turn, lock);

    pthread_mutex_unlock(lock);
    return err;
}

void dw_turn_end_alone(struct dw_turn *turn, pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);
    dw_turn_end(turn);
    pthread_mutex_unlock(lock);
}

static const struct dw_pin *pin_in(const struct dw_pin *pin, const struct dowel_domain *domain)
{
    while (pin && pin->region.domain != domain)
        pin = pin->next;
    return pin;
}

static int check_domain(const struct dowel_domain *domain, const struct dw_pin *attached,
                        const struct dw_pin *listed)
{
    if (!domain)
        return dw_fail_null("a domain");
    if (domain->ops.flags & DOWEL_DOMAIN_DEVICE)
        return dw_fail(-EINVAL, "\"%s\" is a device domain, and this memory is the host's",
                       domain->name);
    if (pin_in(attached, domain) || pin_in(listed, domain))
        return dw_fail(-EEXIST, "the domain \"%s\" is attached already", domain->name);
    return 0;
}

int dw_pins_enlist(struct dowel_domain *const *domains, size_t count, unsigned access,
                   const struct dw_pin *attached, struct dw_pin **wanted)
{
    struct dw_pin *list = NULL;

    if (count && !domains)
        return dw_fail_null("domains");
    if (access & ~(unsigned)DW_RIGHTS)
        return dw_fail(-EINVAL, "the flags %#x are not all access rights", access);
    while (count--) {
        const int err = check_domain(domains[count], attached, list);
        struct dw_pin *const pin = err ? NULL : malloc(sizeof(*pin));

        if (!pin) {
            dw_pins_dismiss(list);
            return err ? err : dw_fail_alloc("a list of domains");
        }
        *pin = (struct dw_pin){{.domain = domains[count], .access = access}, list};
        domains[count]->users++;
        list = pin;
    }
    *wanted = list;
    return 0;
}

void dw_pins_dismiss(struct dw_pin *wanted)
{
    for (struct dw_pin *next; wanted; wanted = next) {
        next = wanted->next;
        wanted->region.domain->users--;
        free(wanted);
    }
}

static int make_pin(const struct dw_pin *wanted, uintptr_t addr, size_t len, struct dw_pin **list)
{
    const struct dowel_domain *const domain = wanted->region.domain;
    const uintptr_t start = dw_round_down(addr, domain->ops.alignment);
    struct dw_pin *const pin = malloc(sizeof(*pin));

    if (!pin)
        return dw_fail_alloc("a pin");
    *pin = (struct dw_pin){wanted->region, *list};
    pin->region.addr = (char *)start;
    pin->region.len = dw_round_up(addr + len, domain->ops.alignment) - start;

    int err = dw_region_check_len(&pin->region);

    if (!err)
        err = dw_region_pin(&pin->region);

    if (err)
        free(pin);
    else
        *list = pin;
    return err;
}

int dw_pins_make(const struct dw_pin *wanted, char *addr, size_t len, struct dw_pin **made)
{
    struct dw_pin *list = NULL;

    for (; wanted; wanted = wanted->next) {
        const int err = make_pin(wanted, (uintptr_t)addr, len, &list);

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
