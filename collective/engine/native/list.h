/* Circular, doubly linked lists whose pointers live inside their items, like Linux's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct list_head {
    struct list_head *previous, *next;
} list_head;

#define ITEM(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define EACH_ENTRY(at, list) for (list_head *at = (list)->next; at != (list); at = at->next)

static inline void list_init(list_head *list) { list->previous = list->next = list; }
static inline bool list_is_empty(const list_head *list) { return list->next == list; }

static inline void list_append(list_head *list, list_head *item) {
    *item = (list_head){list->previous, list};
    list->previous = list->previous->next = item;
}

static inline void list_remove(list_head *item) {
    item->previous->next = item->next;
    item->next->previous = item->previous;
    list_init(item);
}
