#define _GNU_SOURCE
#include "single_copy.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "clock.h"
#include "sizes.h"

enum { NONE, OFFERED, TAKING, REVOKED };
enum {
    BURST_BYTES = 4 << 20,
    /* One offer in this many goes the way that has been slower, in case that has changed. */
    TRIAL_PERIOD = 64,
    TRIAL_BYTES = 2 << 20,
    MAX_UNWANTED_BYTES = 256 << 20,
};
/* The reader's timing of the ring misses the writer's copy, which matters if the writer is busy. */
static const double BUSY_PENALTY = 1.75;

static bool change(copy_offer *self, uint64_t from, uint64_t to) {
    return atomic_compare_exchange_strong(&self->state, &from, to);
}

/* Caches make the costs depend on the size, so each factor of four has its own. */
static int class_of(size_t bytes) {
    int found = 0;
    while (found < SIZE_CLASSES - 1 && bytes >> 2 * (found + 1) >= MIN_OFFER_BYTES) found++;
    return found;
}

bool offer_is_wanted(copy_offer *self, size_t bytes) {
    if (bytes < MIN_OFFER_BYTES || self->is_forbidden) return false;
    atomic_uchar *unwanted = &self->unwanted[class_of(bytes)];
    return !*unwanted || !(*unwanted)--;
}

void offer_open(copy_offer *self, uint64_t position, const void *data, size_t bytes) {
    atomic_store_explicit(&self->position, position, memory_order_relaxed);
    atomic_store_explicit(&self->address, (uintptr_t)data, memory_order_relaxed);
    atomic_store_explicit(&self->bytes, bytes, memory_order_relaxed);
    atomic_store_explicit(&self->taken, 0, memory_order_relaxed);
    atomic_store_explicit(&self->declined, bytes, memory_order_relaxed);
    self->state = OFFERED;
}

bool offer_has_closed(copy_offer *self, size_t *taken, size_t *declined) {
    if (self->state != NONE) return false;
    *taken = self->taken;
    *declined = self->declined;
    return true;
}

void offer_withdraw(copy_offer *self) { change(self, OFFERED, NONE); }
void offer_revoke(copy_offer *self) { self->state = REVOKED; }
bool offer_is_open(const copy_offer *self) { return self->state != NONE; }

static void decline(copy_offer *self) { change(self, TAKING, NONE); }

void offer_reader_init(offer_reader *self, int socket) {
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    *self = (offer_reader){peer.pid, socket};
}

/* A copy that was descheduled says little, so an estimate rises slowly and falls fast. */
static void learn(double *cost, size_t bytes, double seconds) {
    double sample = seconds / bytes;
    if (bytes < MIN_OFFER_BYTES / 2) return;
    if (!*cost) *cost = sample;
    *cost = sample < *cost * 1.5 ? sample : *cost * 1.5;
}

/* The ring is timed from end to end, since what slows it may be the writer's copy. */
void note_ring_bytes(offer_reader *self, size_t bytes) {
    if (!self->awaited_bytes) return;
    self->awaited_bytes -= smaller(bytes, self->awaited_bytes);
    if (!self->awaited_bytes)
        learn(&self->current->by_ring, self->declined_bytes, now() - self->declined_time);
}

/* Returns how much of an offer should go through the ring, if any. */
static size_t bytes_to_decline(offer_reader *self, copy_offer *offer, size_t bytes, bool is_busy) {
    struct copy_costs *costs = self->current = &self->costs[class_of(bytes)];
    size_t trial = bytes > 2 * TRIAL_BYTES ? TRIAL_BYTES : bytes, turn = costs->offers++;
    /* The first copies touch cold pages, so each way is timed twice. */
    if (turn < 4) return turn % 2 ? trial : 0;
    if (costs->by_offer < costs->by_ring * (is_busy ? BUSY_PENALTY : 1))
        return turn % TRIAL_PERIOD ? 0 : trial;
    if (turn % 2)
        offer->unwanted[class_of(bytes)] = smaller(MAX_UNWANTED_BYTES / bytes, TRIAL_PERIOD);
    return turn % 2 ? bytes : 0;
}

static bool has_died(const offer_reader *self) {
    return poll(&(struct pollfd){self->socket, POLLRDHUP}, 1, 0) > 0;
}

ssize_t offer_take(offer_reader *self, copy_offer *from, uint64_t position, char *into,
                   size_t bytes, bool is_busy) {
    bool is_new = change(from, OFFERED, TAKING);
    uint64_t state = from->state, taken = from->taken, left = from->bytes - taken;
    if (state != TAKING) return state == REVOKED ? -1 : 0;
    /* Bytes in the ring come first, such as those of an earlier offer that was withdrawn. */
    if (from->position != position) return change(from, TAKING, OFFERED), 0;
    size_t declined = is_new ? bytes_to_decline(self, from, left, is_busy) : 0;
    if (declined) {
        from->declined = self->awaited_bytes = self->declined_bytes = declined;
        self->declined_time = now();
        return decline(from), 0;
    }
    struct iovec here = {into, smaller(smaller(bytes, left), BURST_BYTES)};
    struct iovec there = {(void *)(uintptr_t)(from->address + taken), here.iov_len};
    double began = now();
    ssize_t count = self->pid > 0 ? process_vm_readv(self->pid, &here, 1, &there, 1, 0) : -1;
    if (count <= 0 || !self->current) {
        /* EFAULT is about this buffer alone, which may be a device's memory. */
        if (self->pid <= 0 || errno != EFAULT) from->is_forbidden = true;
        return decline(from), 0;
    }
    learn(&self->current->by_offer, count, now() - began);
    /* The bytes count only if the writer kept the buffer, and its process id, to the end. */
    atomic_thread_fence(memory_order_seq_cst);
    if (has_died(self)) return -1;
    from->taken = taken + count;
    return change(from, TAKING, (size_t)count == left ? NONE : TAKING) ? count : -1;
}
