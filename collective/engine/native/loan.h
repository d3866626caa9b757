/* A loan lets a ring's reader copy a large buffer straight out of the writer's process.
 *
 * That is one copy where the ring makes two, but the kernel may forbid it, and on some machines it
 * is the slower way. So it is only ever an offer. A reader that is not allowed, or that has timed
 * both ways and found the ring faster, declines, and the same bytes then go through the ring.
 * Nothing is written to the ring while a loan is out, so the stream keeps its order.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { MIN_LOAN_BYTES = 64 << 10, SIZE_CLASSES = 8 };

/* In shared memory, one for each direction. */
typedef struct {
    _Atomic uint64_t state, address, bytes, taken;
    _Atomic uint64_t position; /* How much had been written to the ring when it was offered. */
    _Atomic uint64_t declined; /* How much of the rest to send through the ring. */
    atomic_bool is_forbidden;
    /* For each class of size, how many more buffers the reader does not want offered. */
    atomic_uchar unwanted[SIZE_CLASSES];
} loan;

/* The reader's own state. */
typedef struct {
    pid_t pid;
    int socket; /* It hangs up when the writer dies. */
    struct loan_costs {
        unsigned offers;
        double by_loan, by_ring; /* Seconds for a byte, or 0 until measured. */
    } costs[SIZE_CLASSES], *current;
    /* The offer that was declined last: when, its size, and how much has yet to come by the ring.
     */
    double declined_time;
    size_t declined_bytes, awaited_bytes;
} borrower;

/* ---- The writer ---- */

/* Returns whether the reader would like to be offered a buffer of this size. */
bool loan_is_wanted(loan *self, size_t bytes);
void loan_offer(loan *self, uint64_t position, const void *data, size_t bytes);
/* Returns whether the loan is over, and if so how many bytes were taken and declined. */
bool loan_is_over(loan *self, size_t *taken, size_t *declined);
/* Ends a loan that the reader has not begun on. */
void loan_recall(loan *self);
/* Says that the buffer may change from now on, so that the reader does not trust what it copies. */
void loan_revoke(loan *self);

/* ---- The reader ---- */

void borrower_init(borrower *self, int socket);
bool loan_is_out(const loan *self);

/* Copies up to `bytes` and returns how many, or -1 if the writer has failed. It may decline. */
ssize_t borrow(borrower *self, loan *from, uint64_t position, char *into, size_t bytes,
               bool is_busy);

/* Notes that some bytes have come through the ring. */
void borrower_note_ring(borrower *self, size_t bytes);
