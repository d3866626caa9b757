#include "ring.h"

#include <sys/mman.h>

#include "sizes.h"

static size_t mapped_bytes(const ring *self) { return RING_CONTROL_BYTES + 4 * self->capacity; }

static bool map_at(char *address, size_t bytes, int fd, size_t offset, bool populate) {
    int flags = MAP_SHARED | MAP_FIXED | (populate ? MAP_POPULATE : 0);
    return mmap(address, bytes, PROT_READ | PROT_WRITE, flags, fd, offset) != MAP_FAILED;
}

bool ring_map(ring *self, int fd, size_t capacity, bool side) {
    *self = (ring){.capacity = capacity};
    char *start = mmap(NULL, mapped_bytes(self), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return false;
    char *data = start + RING_CONTROL_BYTES;
    self->mapping = start;
    self->mine = (ring_counters *)start + side;
    self->theirs = (ring_counters *)start + !side;
    self->outgoing = data + 2 * side * capacity;
    self->incoming = data + 2 * !side * capacity;
    bool mapped = map_at(start, RING_CONTROL_BYTES, fd, 0, false);
    /* Fault the pages in now, or the first calls would be several times slower. */
    for (size_t i = 0; mapped && i < 4; i++)
        mapped = map_at(data + i * capacity, capacity, fd, RING_CONTROL_BYTES + i / 2 * capacity,
                        i % 2 == 0);
    return mapped;
}

void ring_unmap(ring *self) {
    if (self->mapping) munmap(self->mapping, mapped_bytes(self));
    self->mapping = NULL;
}

/* The peer writes one of the counts. Clamping keeps a wrong one from pointing outside the ring. */
static size_t filled(const ring *self, uint64_t written, uint64_t read) {
    return smaller(written - read, self->capacity);
}

size_t ring_write(ring *self, const char *from, size_t bytes) {
    if (self->capacity - filled(self, self->written, self->their_read) < bytes)
        self->their_read = atomic_load(&self->theirs->read);
    bytes = smaller(bytes, self->capacity - filled(self, self->written, self->their_read));
    copy_for_peer(&self->writer, self->outgoing + (self->written & (self->capacity - 1)), from,
                  bytes);
    self->written += bytes;
    return bytes;
}

void ring_commit(ring *self) {
    atomic_store_explicit(&self->mine->written, self->written, memory_order_release);
}

size_t ring_readable(ring *self, size_t wanted) {
    if (filled(self, self->their_written, self->read) < wanted) {
        /* The data's cache miss then overlaps the counter's, instead of following it. */
        __builtin_prefetch(ring_data(self));
        self->their_written = atomic_load(&self->theirs->written);
    }
    return filled(self, self->their_written, self->read);
}

bool ring_consume(ring *self, size_t bytes) {
    self->read += bytes;
    if (self->read - self->reported_read < self->capacity / 8) return false;
    atomic_store_explicit(&self->mine->read, self->reported_read = self->read,
                          memory_order_release);
    return true;
}

/* A sleeper sets its flag and then looks at the counts. The other end stores a count and then looks
 * at the flag. Each has a fence between the two, so at least one of them sees the other. */
void ring_arm(ring *self) {
    atomic_store(&self->mine->asleep, true);
    atomic_thread_fence(memory_order_seq_cst);
}

bool ring_claim_wakeup(ring *self) {
    atomic_bool *asleep = &self->theirs->asleep;
    return atomic_load(asleep) && atomic_exchange(asleep, false);
}
