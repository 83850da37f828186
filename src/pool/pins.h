/* The pins of one range, one for each domain. Readers need no lock. */
#ifndef DW_POOL_PINS_H
#define DW_POOL_PINS_H

#include <pthread.h>

#include "domain/domain.h"

struct dw_pin {
    struct dowel_region region;
    struct dw_pin *next;
};

/* Lets one thread at a time change an object's domains or ranges, with no lock held meanwhile. */
struct dw_turn {
    pthread_cond_t over;
    bool taken;
};

/* Both need the object's lock. -EDEADLK inside a callback, which may be part of that very turn. */
int dw_turn_take(struct dw_turn *turn, pthread_mutex_t *lock);
void dw_turn_end(struct dw_turn *turn);

/* The same, for a caller that does not have the lock. */
int dw_turn_take_alone(struct dw_turn *turn, pthread_mutex_t *lock);
void dw_turn_end_alone(struct dw_turn *turn, pthread_mutex_t *lock);

/* Turn a call's domains into pins of no range, for dw_pins_make(). They count as the domains' users
 * until dw_pins_dismiss(). */
int dw_pins_enlist(struct dowel_domain *const *domains, size_t count, unsigned access,
                   const struct dw_pin *attached, struct dw_pin **wanted);
void dw_pins_dismiss(struct dw_pin *wanted);

/* Pin a range as each of wanted says, in order; or undo them all. */
int dw_pins_make(const struct dw_pin *wanted, char *addr, size_t len, struct dw_pin **made);

/* After a fork the pins are the parent's, and are only forgotten. */
void dw_pins_undo(struct dw_pin *pins, bool inherited);

/* Put more in front of a list. */
void dw_pins_publish(struct dw_pin *_Atomic *list, struct dw_pin *more);

/* 0, or -ENOENT with a message. */
int dw_pins_find(struct dw_pin *_Atomic const *list, const struct dowel_domain *domain,
                 const struct dowel_region **region);

#endif
