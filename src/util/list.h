/* Circular lists through a member of each item, with a head that is no item. */
#ifndef DW_UTIL_LIST_H
#define DW_UTIL_LIST_H

#include <stdbool.h>

struct dw_link {
    struct dw_link *next;
    struct dw_link *prev;
};

static inline void dw_list_init(struct dw_link *head)
{
    head->next = head->prev = head;
}

static inline bool dw_list_empty(const struct dw_link *head)
{
    return head->next == head;
}

static inline void dw_list_append(struct dw_link *head, struct dw_link *link)
{
    *link = (struct dw_link){.next = head, .prev = head->prev};
    head->prev->next = link;
    head->prev = link;
}

static inline void dw_list_remove(struct dw_link *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
}

static inline void dw_list_move(struct dw_link *head, struct dw_link *link)
{
    dw_list_remove(link);
    dw_list_append(head, link);
}

/* Move all items of `from` to the end of head's list. */
static inline void dw_list_splice(struct dw_link *head, struct dw_link *from)
{
    if (dw_list_empty(from))
        return;
    from->next->prev = head->prev;
    head->prev->next = from->next;
    from->prev->next = head;
    head->prev = from->prev;
    dw_list_init(from);
}

#endif
