/* Collectives in memory that every rank of a group has mapped.
 *
 * Work goes in rounds. In each, a rank writes its own post, raises the post's round number with
 * release ordering, and waits to see the same number on every other post with acquire ordering.
 * A rank has two posts and uses them in turn. That needs no closing wait: to begin round n + 2,
 * it must have seen everyone in round n + 1, so everyone has finished reading round n.
 *
 * The first round of a call carries its signature. Nothing is written to the caller's arrays
 * until all signatures have been seen to be equal.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "fold.h"
#include "publish.h"

enum { MAX_RANKS = 1024, MAX_SIGNATURE = 8192 - 64 };

typedef enum { DONE, MISMATCHED, TIMED_OUT, INTERRUPTED, SIGNALLED } outcome;

/* One rank's view. Only `interrupted` may be touched by another thread. */
typedef struct {
    char *memory;
    int rank, size;
    size_t slot;  /* The most bytes that one round moves. A multiple of 64. */
    bool crowded; /* Ranks outnumber cores, so spinning only delays whoever we wait for. */
    uint64_t round;
    publisher writer;
    atomic_bool interrupted;
} arena;

typedef struct {
    uint64_t number;
    const char *signature;
    size_t signature_size;
    double timeout;
    double deadline; /* 0 until the first long wait: a quick call never reads the clock. */
    /* Runs between sleeps. Returns true if a signal's handler wants the call to end. */
    bool (*signalled)(void *context);
    void *context;
} call;

size_t arena_bytes(int size, size_t slot);

/* Posts up to a slot of bytes and waits for everyone's, which `arena_payload` then finds. */
outcome arena_exchange(arena *self, call *this, const char *payload, size_t bytes);
const char *arena_payload(const arena *self, int rank, size_t *bytes);

/* `in` and `out` are the same array or do not overlap. */
outcome arena_all_reduce(arena *self, call *this, const kernel *how, const char *in, char *out,
                         size_t bytes);

bool arena_has_arrived(const arena *self, int rank);

/* Ends this rank's present wait and all its later ones. */
void arena_interrupt(arena *self);
