/* Doubly linked lists whose nodes live inside their items. A list is a ring through its head. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct node {
    struct node *previous, *next;
} node;

#define ITEM(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define EACH_NODE(at, list) for (node *at = (list)->next; at != (list); at = at->next)

static inline void list_init(node *list) { list->previous = list->next = list; }
static inline bool list_is_empty(const node *list) { return list->next == list; }

static inline void list_append(node *list, node *item) {
    *item = (node){list->previous, list};
    list->previous = list->previous->next = item;
}

static inline void list_remove(node *item) {
    item->previous->next = item->next;
    item->next->previous = item->previous;
    list_init(item);
}
