/* What a waiting caller and the progress thread share. */
#pragma once

#include "lane.h"

/* Waking the progress thread costs more than a small call. While callers keep coming back to
 * advance the lane themselves, it only looks in this often, with requests pending and without. */
static const double SHORT_NAP = 1e-3, LONG_NAP = 20e-3;

typedef struct {
    request *awaited;    /* NULL on the progress thread. */
    bool is_catching_up; /* The progress thread goes on, visits or not, until nothing moves. */
    bool is_streaming, has_yielded_slowly, was_signalled;
    PyThreadState *saved; /* NULL while it holds the GIL. */
    double idle_since, next_signal_check, give_up;
} waiter;

/* Takes the lock, without the GIL. */
void acquire(lane *self);

/* The rest need the lock. */
void wake_sleepers(lane *self);
bool has_large_work(const lane *self);

/* Passes some time after a round, until `wake_by` at the latest. Without the GIL. */
void pause_after_round(lane *self, waiter *w, double time, double wake_by);
