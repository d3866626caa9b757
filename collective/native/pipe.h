/* A byte stream in each direction between two processes, in memory that both have mapped.
 *
 * Nothing here blocks. An end that is about to sleep says so with `pipe_arm`; the other end
 * learns of it from `pipe_claim_wakeup`, and wakes it by some other means.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "publish.h"

typedef struct {
    char *memory;
    size_t capacity; /* Of each direction. */
    int side;        /* 0 or 1. */
    publisher writer;
} pipe_end;

size_t pipe_bytes(size_t capacity);

/* Each moves as much as it can, and returns how much that was. */
size_t pipe_write(pipe_end *self, const char *from, size_t bytes);
size_t pipe_read(const pipe_end *self, char *into, size_t bytes);

void pipe_arm(const pipe_end *self);
bool pipe_claim_wakeup(const pipe_end *self);
