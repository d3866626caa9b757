#include "pipe.h"

#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

enum { PAGE = 4096 };

/* What one side publishes. The counts only grow; a position in the ring is a count's remainder. */
typedef struct {
    _Alignas(128) _Atomic uint64_t written;
    _Alignas(128) _Atomic uint64_t read;
    _Alignas(128) atomic_bool asleep;
} counters;

size_t pipe_bytes(size_t capacity) { return PAGE + 2 * capacity; }

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static counters *mine(const pipe_end *self) { return (counters *)self->memory + self->side; }
static counters *theirs(const pipe_end *self) { return (counters *)self->memory + !self->side; }
static char *ring_of(const pipe_end *self, int writer) {
    return self->memory + PAGE + writer * self->capacity;
}

/* The other process writes one of the counts, so it must not be able to lead outside the ring. */
static size_t filled(const pipe_end *self, uint64_t written, uint64_t read) {
    return smaller(written - read, self->capacity);
}

size_t pipe_write(pipe_end *self, const char *from, size_t bytes) {
    uint64_t written = atomic_load(&mine(self)->written);
    bytes = smaller(bytes, self->capacity - filled(self, written, atomic_load(&theirs(self)->read)));
    if (!bytes) return 0;
    size_t at = written % self->capacity, before_wrap = smaller(bytes, self->capacity - at);
    publish(&self->writer, ring_of(self, self->side) + at, from, before_wrap);
    publish(&self->writer, ring_of(self, self->side), from + before_wrap, bytes - before_wrap);
    atomic_store(&mine(self)->written, written + bytes);
    return bytes;
}

size_t pipe_read(const pipe_end *self, char *into, size_t bytes) {
    uint64_t read = atomic_load(&mine(self)->read);
    bytes = smaller(bytes, filled(self, atomic_load(&theirs(self)->written), read));
    if (!bytes) return 0;
    size_t at = read % self->capacity, before_wrap = smaller(bytes, self->capacity - at);
    memcpy(into, ring_of(self, !self->side) + at, before_wrap);
    memcpy(into + before_wrap, ring_of(self, !self->side), bytes - before_wrap);
    atomic_store(&mine(self)->read, read + bytes);
    return bytes;
}

void pipe_arm(const pipe_end *self) { atomic_store(&mine(self)->asleep, true); }

bool pipe_claim_wakeup(const pipe_end *self) {
    atomic_bool *asleep = &theirs(self)->asleep;
    return atomic_load(asleep) && atomic_exchange(asleep, false);
}
