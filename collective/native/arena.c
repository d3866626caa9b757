#include "arena.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "clock.h"

enum {
    LINE = 64,
    PAGE = 4096,
    SPINS = 256,
    /* Up to this size, one wait and a longer sum beat two waits. */
    SMALL_BYTES = 8 << 10,
};
/* In mid-pipeline a peer is at most a chunk behind, and to yield to a thread that is computing,
 * as under an asynchronous call, would cost a whole time slice. */
static const double CHUNK_SECONDS = 200e-6;
static const double YIELD_SECONDS = 2e-3;
/* A signal may go to another thread and not end the sleep, so look for one this often. */
static const double SLEEP_SECONDS = 0.1;

typedef struct {
    atomic_uint rings;
    atomic_uint sleepers;
} bell;

/* A tiny payload follows the signature, and so reaches a peer in the flag's own cache line. */
typedef struct {
    _Atomic uint64_t round;
    uint32_t payload_size;
    uint16_t signature_size;
    uint16_t call_number;
    char signature[];
} post;

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* The share of a slot that one rank reduces. */
static size_t slice_bytes(int size, size_t bytes) { return round_up((bytes + size - 1) / size, LINE); }

/* A post is its header and signature, a slot of input, and a slice of results. */
static size_t post_bytes(int size, size_t slot) {
    return round_up(LINE + MAX_SIGNATURE + slot + slice_bytes(size, slot), PAGE);
}

size_t arena_bytes(int size, size_t slot) { return PAGE + 2 * size * post_bytes(size, slot); }

static bell *bell_of(const arena *self) { return (bell *)self->memory; }

static post *post_of(const arena *self, int rank, uint64_t round) {
    size_t index = 2 * rank + round % 2;
    return (post *)(self->memory + PAGE + index * post_bytes(self->size, self->slot));
}

static char *slot_of(post *p) { return (char *)p + LINE + MAX_SIGNATURE; }

static char *payload_of(post *p, size_t signature_size, size_t bytes) {
    size_t offset = round_up(sizeof(post) + signature_size, 8);
    return offset + bytes <= 2 * LINE ? (char *)p + offset : slot_of(p);
}

/* ---- Waiting ---- */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void ring(bell *b) {
    atomic_fetch_add(&b->rings, 1);
    syscall(SYS_futex, &b->rings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void arena_interrupt(arena *self) {
    atomic_store(&self->interrupted, true);
    ring(bell_of(self));
}

bool arena_has_arrived(const arena *self, int rank) {
    return atomic_load(&post_of(self, rank, self->round)->round) == self->round;
}

/* A sleeper signs in and then looks at the flag; a poster raises the flag and then looks for
 * sleepers. Both are sequentially consistent, so at least one sees the other. */
static void sleep_on(arena *self, int rank, double seconds) {
    bell *b = bell_of(self);
    struct timespec limit = {0, (long)(seconds * 1e9)};
    atomic_fetch_add(&b->sleepers, 1);
    unsigned rings = atomic_load(&b->rings);
    if (!arena_has_arrived(self, rank) && !atomic_load(&self->interrupted))
        syscall(SYS_futex, &b->rings, FUTEX_WAIT, rings, &limit, NULL, 0);
    atomic_fetch_sub(&b->sleepers, 1);
}

static outcome wait_for(arena *self, call *this, int rank, double spin_seconds) {
    _Atomic uint64_t *flag = &post_of(self, rank, self->round)->round;
    for (int spins = self->crowded ? 1 : SPINS; spins; spins--) {
        if (atomic_load_explicit(flag, memory_order_acquire) == self->round) return DONE;
        relax();
    }
    double began = now();
    if (!this->deadline) this->deadline = began + this->timeout;
    for (double time = began; !arena_has_arrived(self, rank); time = now()) {
        double left = this->deadline - time;
        if (atomic_load(&self->interrupted)) return INTERRUPTED;
        if (left <= 0) return TIMED_OUT;
        if (time - began < YIELD_SECONDS) {
            if (self->crowded || time - began >= spin_seconds) sched_yield();
            continue;
        }
        sleep_on(self, rank, left < SLEEP_SECONDS ? left : SLEEP_SECONDS);
        if (!arena_has_arrived(self, rank) && this->signalled(this->context)) return SIGNALLED;
    }
    return DONE;
}

/* Publishes the post for the next round, and waits for everyone else's. */
static outcome meet(arena *self, call *this, double spin_seconds) {
    self->round++;
    atomic_store(&post_of(self, self->rank, self->round)->round, self->round);
    if (atomic_load(&bell_of(self)->sleepers)) ring(bell_of(self));
    for (int rank = 0; rank < self->size; rank++) {
        outcome result = rank == self->rank ? DONE : wait_for(self, this, rank, spin_seconds);
        if (result != DONE) return result;
    }
    return DONE;
}

/* `meet` for a call's first round. If any two signatures differ, every rank sees one unlike its own. */
static outcome open_call(arena *self, call *this, size_t payload_size) {
    post *mine = post_of(self, self->rank, self->round + 1);
    mine->payload_size = payload_size;
    mine->signature_size = this->signature_size;
    mine->call_number = this->number;
    memcpy(mine->signature, this->signature, this->signature_size);
    outcome result = meet(self, this, 0);
    for (int rank = 0; rank < self->size && result == DONE; rank++) {
        const post *theirs = post_of(self, rank, self->round);
        if (theirs->call_number != (uint16_t)this->number ||
            theirs->signature_size != this->signature_size ||
            memcmp(theirs->signature, this->signature, this->signature_size))
            result = MISMATCHED;
    }
    return result;
}

/* ---- Collectives ---- */

outcome arena_exchange(arena *self, call *this, const char *payload, size_t bytes) {
    post *mine = post_of(self, self->rank, self->round + 1);
    if (bytes) publish(&self->writer, payload_of(mine, this->signature_size, bytes), payload, bytes);
    return open_call(self, this, bytes);
}

const char *arena_payload(const arena *self, int rank, size_t *bytes) {
    post *theirs = post_of(self, rank, self->round);
    /* Another process wrote these sizes, so they must not be able to lead outside the post. */
    *bytes = smaller(theirs->payload_size, self->slot);
    return payload_of(theirs, theirs->signature_size, *bytes);
}

/* One round: everyone posts everything, and everyone reduces everything. */
static outcome reduce_whole(arena *self, call *this, const kernel *how, const char *in, char *out,
                            size_t bytes) {
    outcome result = arena_exchange(self, this, in, bytes);
    if (result != DONE) return result;
    const char *sources[self->size];
    for (int rank = 0; rank < self->size; rank++)
        sources[rank] = payload_of(post_of(self, rank, self->round), this->signature_size, bytes);
    sources[self->rank] = in;
    fold(how, out, sources, self->size, bytes, self->size);
    return DONE;
}

typedef struct {
    size_t start, bytes;
} span;

static span slice_of(const arena *self, int rank, size_t chunk_bytes) {
    size_t share = slice_bytes(self->size, chunk_bytes);
    size_t start = smaller(rank * share, chunk_bytes);
    return (span){start, smaller(share, chunk_bytes - start)};
}

/* Posts the parts of a chunk that other ranks will reduce. */
static void offer_chunk(arena *self, const char *chunk, size_t bytes) {
    char *slot = slot_of(post_of(self, self->rank, self->round + 1));
    span mine = slice_of(self, self->rank, bytes);
    size_t after = mine.start + mine.bytes;
    publish(&self->writer, slot, chunk, mine.start);
    publish(&self->writer, slot + after, chunk + after, bytes - after);
}

/* Reduces this rank's slice of the chunk that was just offered, and posts the result. */
static void reduce_slice(arena *self, const kernel *how, const char *chunk, char *out, size_t bytes) {
    span mine = slice_of(self, self->rank, bytes);
    const char *sources[self->size];
    for (int rank = 0; rank < self->size; rank++)
        sources[rank] = slot_of(post_of(self, rank, self->round)) + mine.start;
    sources[self->rank] = chunk + mine.start;
    fold(how, out + mine.start, sources, self->size, mine.bytes, self->size);
    char *results = slot_of(post_of(self, self->rank, self->round + 1)) + self->slot;
    publish(&self->writer, results, out + mine.start, mine.bytes);
}

/* Copies in the slices that the other ranks just reduced. */
static void collect_slices(arena *self, char *out, size_t bytes) {
    for (int rank = 0; rank < self->size; rank++) {
        span theirs = slice_of(self, rank, bytes);
        const char *results = slot_of(post_of(self, rank, self->round)) + self->slot;
        if (rank != self->rank) memcpy(out + theirs.start, results, theirs.bytes);
    }
}

/* A pipeline with one wait for each chunk: collect chunk k - 2, reduce k - 1, offer k. */
static outcome reduce_by_slices(arena *self, call *this, const kernel *how, const char *in,
                                char *out, size_t bytes) {
    size_t slot = self->slot, chunks = (bytes + slot - 1) / slot;
    for (size_t k = 0;; k++) {
        size_t offered = k * slot, reduced = offered - slot, collected = reduced - slot;
        if (k >= 2) collect_slices(self, out + collected, smaller(slot, bytes - collected));
        if (k > chunks) return DONE;
        if (k >= 1) reduce_slice(self, how, in + reduced, out + reduced, smaller(slot, bytes - reduced));
        if (k < chunks) offer_chunk(self, in + offered, smaller(slot, bytes - offered));
        outcome result = k == 0 ? open_call(self, this, 0) : meet(self, this, CHUNK_SECONDS);
        if (result != DONE) return result;
    }
}

outcome arena_all_reduce(arena *self, call *this, const kernel *how, const char *in, char *out,
                         size_t bytes) {
    bool small = bytes <= self->slot && (bytes <= SMALL_BYTES || self->size == 2);
    return (small ? reduce_whole : reduce_by_slices)(self, this, how, in, out, bytes);
}
