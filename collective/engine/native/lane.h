/* A lane is a set of links, one to each peer, and the queue of requests that use them. This is the
 * base of both kinds: `collectives` in call.h and `messages` in messages.h.
 *
 * A lane is a state machine that never blocks. Each `lane_advance` is one pass over its work, made
 * by whichever thread holds the lock. Usually that is the thread waiting for a request (wait.c), so
 * a blocking call involves no other thread. While nobody waits it is the progress thread
 * (progress.c), which needs no GIL.
 *
 * A thread that holds the lock may take the GIL, to dial a link or to drive one that is written in
 * Python. So no thread may wait for the lock while it holds the GIL.
 */
#pragma once

#include "python.h"

#include <pthread.h>

#include "link.h"
#include "request.h"

/* What the flight recorder keeps of a request. `Record` in `engine/lanes.py` has the fields. */
typedef struct {
    plan *plan;
    PyObject *layout;
    uint64_t rows;
    int64_t number_or_tag;
    int peer;
    purpose purpose;
    double began, ended;
} record;

/* What a lane has written to rings and its board, and to the sockets that C drives. Only the lock's
 * holder adds to these, and any thread may read them. */
typedef struct {
    _Atomic uint64_t shm, tcp;
} sent_bytes;

/* Not an atomic addition, which would wait for the bytes just written to reach the peer's core. */
static inline void count_sent(_Atomic uint64_t *total, size_t bytes) {
    uint64_t before = atomic_load_explicit(total, memory_order_relaxed);
    atomic_store_explicit(total, before + bytes, memory_order_relaxed);
}

/* What each kind of lane implements. All are called with the lock. */
typedef struct {
    /* Makes one pass: a bounded amount of the work that needs no waiting. */
    void (*advance)(struct lane *);
    /* Sets up a request that has just joined `pending`. */
    void (*admit)(struct lane *, request *);
    /* Whether a pending request is waiting for a rank. */
    bool (*awaits)(struct lane *, request *, int rank);
    void (*release)(struct lane *);
    /* Withdraws a pending request, or returns false if it is too late. NULL if none can be. */
    bool (*withdraw)(struct lane *, request *);
} lane_methods;

typedef struct lane {
    PyObject_HEAD
    const lane_methods *methods;
    PyObject *owner; /* The Python object that dials links, makes plans and words errors. */
    int rank, size, fork_depth;
    /* Python sets these. `Lane` and `CollectiveLane` in `engine/lanes.py` explain them. */
    double timeout, place;
    char crowded, drains, closed;
    unsigned long callback_thread, caller;
    plan_cache plans;
    record *records; /* A circular buffer, used under the GIL. */
    size_t recorded;
    list_head in_all_lanes; /* Used under the GIL. */
    sent_bytes sent;

    atomic_bool interrupted;
    int interrupt_fd; /* Stays readable once `interrupted` is set. */
    pthread_mutex_t lock;
    _Atomic unsigned long holder;
    atomic_int contenders;

    /* The lock guards all that follows. */
    link_end *links, **used; /* For each rank, and those that have been dialled or attached. */
    int used_count;
    bool only_rings, owes_wakeups;
    list_head pending, finished;
    size_t in_background; /* How many pending requests are asynchronous. */
    double next_deadline; /* No later than any pending request's. */
    bool moved;           /* This pass has achieved something. */
    bool changed;         /* Something has happened since the sleepers were last woken. */
    bool reads_all;       /* This pass must read every link, even one that no request needs. */
    bool recheck;         /* A request may have lost its peer, so the next pass must look. */
    bool polls;           /* This pass found a request waiting for its GPU. */
    bool in_barrier;      /* It is in the board's barrier, so any neighbour may wake it. */
    bool is_duplex;       /* The ranks that are sending to this one are also receiving. */
    bool bypasses_cache;  /* The array that is arriving is too large for the cache. */
    staging *staging;     /* That of the collective whose schedule is running, or NULL. */

    /* The first failure, as `Lane.failure` reports it. */
    outcome failure;
    int failed_rank;
    double failed_timeout;
    bool *was_awaited;
    PyObject *exception;

    /* For wait.c. */
    list_head sleepers;
    int spare_wakeup_fd, waiters;
    uint32_t slow_yields; /* A bit for each of the latest waits, set if a yield in it was slow. */
    int backoff, sleeping_waits; /* How many waits skip yielding: in all, and still to come. */
    _Atomic double crowding; /* Ranks for each core, halved. Yields take longer in proportion. */
    int own_core;
    double next_move;

    /* For progress.c. */
    pthread_t thread;
    pthread_cond_t thread_wakeup, completions;
    bool has_thread, stopping;
    bool needs_thread;   /* There is work that the thread should start on at once. */
    bool submitted;      /* An asynchronous request has come since the thread last slept. */
    unsigned visits;     /* Counts the times that a caller has used the lane. */
    double thread_sleep; /* How long the thread is asleep for, or 0. */
} lane;

extern PyTypeObject LaneType, CollectivesType, MessagesType;
extern int fork_depth;
extern unsigned long main_thread;

/* A forked child has its parent's lanes, but none of their threads and perhaps a held lock. */
static inline bool is_inherited(const lane *self) { return self->fork_depth != fork_depth; }

/* ---- With the GIL ---- */

bool lane_init(lane *self, const lane_methods *methods, PyObject *arguments);

/* Returns the sums of `sent` over every lane that this process has had. */
PyObject *py_sent_bytes(PyObject *module, PyObject *unused);

/* Whether a call may bypass Python's checks. */
bool lane_is_ready(const lane *self, bool blocking);

bool lane_lock(lane *self);
void lane_unlock(lane *self);

/* Call each with the lock, which it releases. `lane_wait` gives up after `max_seconds`,
 * and returns false if a signal's handler raised. */
bool lane_wait(lane *self, request *awaited, double max_seconds);
void lane_leave(lane *self);

/* With the lock. Returns false, having raised, if the lane is closed. */
bool lane_submit(lane *self, request *r);

/* Submits a request. Returns its result, or its future if it is asynchronous. */
PyObject *lane_call(lane *self, request *r);
/* Passes the arguments of `call` on to the owner's `prepare_and_call`. */
enum { CALL_ARGUMENTS = 8 };
PyObject *lane_call_owner(lane *self, PyObject *const *args);
/* Submits a request, and returns it. */
PyObject *lane_start(lane *self, request *r);

void lane_record(lane *self, request *r);
PyObject *Request_record(request *r, PyObject *unused);
/* Returns a list of the ranks for which `marks` is true. */
PyObject *list_ranks(const lane *self, const bool *marks);

/* Fails the lane with the exception that is being raised. */
void lane_catch(lane *self);

/* ---- With the lock ---- */

void lane_finish(lane *self, request *r, outcome how);

/* Breaks the lane. Its requests end when the present pass does. */
void lane_fail(lane *self, outcome why, int rank);
void lane_advance(lane *self);
void lane_set_deadline(lane *self, request *r, double start);
void lane_enforce_deadlines(lane *self, double time);

/* With the GIL too. Stopping releases the lock. */
bool start_progress_thread(lane *self);
void stop_progress_thread(lane *self);

/* With the GIL alone. Waits for a request that Python must hear of, or returns None once closed. */
PyObject *Lane_next_finished(lane *self, PyObject *unused);
