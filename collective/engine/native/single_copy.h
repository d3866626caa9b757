/* A single-copy transfer, like MPI's over Cross Memory Attach: a ring's reader copies a large
 * buffer straight out of the writer's process with process_vm_readv.
 *
 * The ring needs two copies, but the kernel may forbid the single one, and on some machines it is
 * slower. So the writer only makes an offer. A reader that is not allowed, or that has timed both
 * ways and found the ring faster, declines, and the same bytes then go through the ring. Nothing is
 * written to the ring while an offer is open, so the stream keeps its order.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { MIN_OFFER_BYTES = 64 << 10, SIZE_CLASSES = 8 };

/* In shared memory, one for each direction. */
typedef struct {
    _Atomic uint64_t state, address, bytes, taken;
    _Atomic uint64_t position; /* How much had been written to the ring when it was offered. */
    _Atomic uint64_t declined; /* How much of the rest to send through the ring. */
    atomic_bool is_forbidden;
    /* For each class of size, how many more buffers the reader does not want offered. */
    atomic_uchar unwanted[SIZE_CLASSES];
} copy_offer;

/* The reader's own state. */
typedef struct {
    pid_t pid;
    int socket; /* It hangs up when the writer dies. */
    struct copy_costs {
        unsigned offers;
        double by_offer, by_ring; /* Seconds for a byte, or 0 until measured. */
    } costs[SIZE_CLASSES], *current;
    /* The latest declined offer: when, its size, and how much has yet to come by the ring. */
    double declined_time;
    size_t declined_bytes, awaited_bytes;
} offer_reader;

/* ---- The writer ---- */

/* Returns whether the reader would like to be offered a buffer of this size. */
bool offer_is_wanted(copy_offer *self, size_t bytes);
void offer_open(copy_offer *self, uint64_t position, const void *data, size_t bytes);
/* Returns whether the offer has closed, and if so how many bytes were taken and declined. */
bool offer_has_closed(copy_offer *self, size_t *taken, size_t *declined);
/* Closes the offer, unless the reader has begun to copy. */
void offer_withdraw(copy_offer *self);
/* Says that the buffer may change from now on, so that the reader does not trust what it copies. */
void offer_revoke(copy_offer *self);

/* ---- The reader ---- */

void offer_reader_init(offer_reader *self, int socket);
bool offer_is_open(const copy_offer *self);

/* Copies up to `bytes` and returns how many, or -1 if the writer has failed. It may decline. */
ssize_t offer_take(offer_reader *self, copy_offer *from, uint64_t position, char *into,
                   size_t bytes, bool is_busy);

/* Notes that some bytes have come through the ring. */
void note_ring_bytes(offer_reader *self, size_t bytes);
