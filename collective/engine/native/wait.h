/* What a waiting caller and the progress thread share. */
#pragma once

#include "lane.h"

/* Waking the progress thread costs more than a small call. So while callers keep advancing the lane
 * themselves, the thread sleeps this long at a time: briefly if requests are pending. */
static const double SHORT_SLEEP = 1e-3, LONG_SLEEP = 20e-3;

typedef struct {
    request *awaited;    /* NULL on the progress thread. */
    bool is_catching_up; /* The progress thread goes on until a pass achieves nothing. */
    bool is_streaming, has_yielded_slowly, was_signalled;
    PyThreadState *saved; /* NULL while it holds the GIL. */
    double idle_since, next_signal_check, give_up;
} waiter;

/* Takes the lock, without the GIL. */
void acquire(lane *self);

/* The rest need the lock. */
void wake_sleepers(lane *self);
bool has_large_work(const lane *self);

/* Spins, yields or sleeps between two passes, until `wake_by` at the latest. Without the GIL. */
void pause_after_pass(lane *self, waiter *w, double time, double wake_by);
