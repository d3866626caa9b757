/* A ring is a byte stream each way between two processes, in circular buffers that both map.
 *
 * Each direction is mapped twice in a row, so any run of it is contiguous and can be read in
 * place. Nothing here blocks. An end that is about to sleep says so with `ring_arm`. The other end
 * learns of it from `ring_claim_wakeup`, and wakes it by some other means.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "nontemporal.h"
#include "single_copy.h"

enum { RING_CONTROL_BYTES = 64 << 10 }; /* A multiple of every page size. */

/* What one end tells the other. The counts only grow, and give positions modulo `capacity`. */
typedef struct {
    _Alignas(128) _Atomic uint64_t written;
    copy_offer offer; /* Of the stream that this end writes. The reader changes it too. */
    _Alignas(128) _Atomic uint64_t read;
    _Alignas(128) atomic_bool asleep;
    atomic_int core; /* Where this end last waited. */
} ring_counters;

typedef struct {
    char *mapping, *outgoing, *incoming;
    size_t capacity; /* Of each direction: a power of two. */
    ring_counters *mine, *theirs;
    /* Private copies, since every look at the other end's counters is a cache miss. */
    uint64_t written, read, reported_read, their_written, their_read;
    copy_timings writer;
} ring;

/* Maps RING_CONTROL_BYTES + 2 * capacity bytes of `fd`. The two ends give different sides. */
bool ring_map(ring *self, int fd, size_t capacity, bool side);
void ring_unmap(ring *self);

/* Copies in what fits, and returns how much that was. The reader sees it after `ring_commit`. */
size_t ring_write(ring *self, const char *from, size_t bytes);
void ring_commit(ring *self);

/* Returns how many bytes are at `ring_data`, looking for more only if fewer than `wanted` are. */
size_t ring_readable(ring *self, size_t wanted);
/* Returns whether the writer was told of the room, which is not done for every few bytes. */
bool ring_consume(ring *self, size_t bytes);

static inline char *ring_data(const ring *self) {
    return self->incoming + (self->read & (self->capacity - 1));
}

/* A reader may wait for this many bytes without consuming any: the writer is sure to have room. */
static inline size_t ring_max_wait(const ring *self) { return self->capacity / 2; }

void ring_arm(ring *self);
bool ring_claim_wakeup(ring *self);
