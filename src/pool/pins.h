/* The pins of one range, one for each domain. Readers need no lock. */
#ifndef DW_POOL_PINS_H
#define DW_POOL_PINS_H

#include <pthread.h>

#include "domain/domain.h"

struct dw_pin {
    struct dowel_region region;
    struct dw_pin *next;
    bool charged; /* To a memlock limit. */
};

/* Lets one thread at a time change an object's domains or ranges. Unlike the object's mutex, it
 * stays held during callbacks. */
struct dw_pin_lock {
    pthread_cond_t released;
    bool taken;
};

/* Both need the object's mutex. -EDEADLK inside a callback, which its holder may be running. */
int dw_pin_lock_take(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock);
void dw_pin_lock_release(struct dw_pin_lock *pin_lock);

/* With the mutex. False if it is taken, and inside any callback. */
bool dw_pin_lock_try(struct dw_pin_lock *pin_lock);

/* Take and release, for a caller that does not have the mutex. */
int dw_pin_lock_take_alone(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock);
void dw_pin_lock_release_alone(struct dw_pin_lock *pin_lock, pthread_mutex_t *lock);

/* Turn a call's domains into pins of no range, for dw_pins_make(). They count as the domains' users
 * until dw_pins_drop_request(). */
int dw_pins_request(struct dowel_domain *const *domains, size_t count, unsigned access,
                    const struct dw_pin *attached, struct dw_pin **wanted);
void dw_pins_drop_request(struct dw_pin *wanted);

/* Pin a range as each of wanted says, in order; or undo them all. If it evicts, other caches and
 * pools make room for a pin that gives -ENOMEM. */
int dw_pins_make(const struct dw_pin *wanted, char *addr, size_t len, bool evicts,
                 struct dw_pin **made);

/* After a fork the pins are the parent's, and are only forgotten. */
void dw_pins_undo(struct dw_pin *pins, bool inherited);

/* Put more in front of a list. */
void dw_pins_publish(struct dw_pin *_Atomic *list, struct dw_pin *more);

/* 0, or -ENOENT with a message. */
int dw_pins_find(struct dw_pin *_Atomic const *list, const struct dowel_domain *domain,
                 const struct dowel_region **region);

#endif
