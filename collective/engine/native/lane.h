/* A lane is a set of links and the requests that use them: one for collectives, one for messages.
 *
 * A lane is a state machine that never blocks, and whichever thread holds its lock advances it.
 * That is a thread that waits for a request, so a blocking call involves no other. While nobody
 * waits, it is the lane's progress thread, which needs no GIL.
 *
 * A thread that holds the lock may take the GIL, to dial a link or to drive one that is written in
 * Python. So no thread may wait for the lock while it holds the GIL.
 */
#pragma once

#include "python.h"

#include <pthread.h>

#include "link.h"
#include "request.h"

/* An entry of the flight recorder. */
typedef struct {
    plan *plan;
    PyObject *layout;
    uint64_t rows;
    int64_t number_or_tag;
    int peer;
    purpose purpose;
    double began, ended;
} record;

typedef struct {
    /* Does whatever can be done without waiting, or a bounded share of it. */
    void (*advance)(struct lane *);
    /* Takes in a request that has just joined `pending`. */
    void (*admit)(struct lane *, request *);
    /* Withdraws a pending request, or returns false if it is too late for that. */
    bool (*withdraw)(struct lane *, request *);
    /* Whether a pending request needs a rank next. */
    bool (*awaits)(struct lane *, request *, int rank);
    void (*release)(struct lane *);
} lane_methods;

typedef struct lane {
    PyObject_HEAD
    const lane_methods *methods;
    PyObject *owner; /* The Python object that dials, plans and explains for the lane. */
    int rank, size, fork_depth;
    double timeout;
    char crowded; /* Ranks outnumber cores, so spinning only delays whoever we wait for. */
    double place; /* Among the ranks on its host, from 0 to 1. */
    char drains;  /* Links are read even when no request is pending. */
    char closed;  /* No more requests are taken. */
    unsigned long callback_thread;
    unsigned long caller; /* The thread that is in a blocking collective, or 0. Under the GIL. */
    plan_cache plans;
    record *records; /* A ring, used under the GIL. */
    size_t recorded;

    atomic_bool interrupted;
    int alarm; /* Readable for ever once `interrupted` is set. */
    pthread_mutex_t lock;
    _Atomic unsigned long holder;
    atomic_int contenders;

    /* The lock guards all that follows. */
    link_end *links, **used;
    int used_count;
    bool only_rings, owes_wakeups;
    node pending, finished;
    size_t in_background; /* How many of the pending requests are. */
    double next_deadline; /* No later than any pending request's. */
    bool moved;           /* Something happened in this round. */
    bool changed;         /* Something has happened since the sleepers were last woken. */
    bool thorough;        /* This round must look at every link. */
    bool recheck;         /* A link has closed, or somebody now awaits a request. */
    bool is_meeting;      /* It waits at the board, so any neighbour may be the one to wake it. */
    bool is_duplex;       /* The ranks that are sending to this one have other copies to make. */
    bool bypasses_cache;  /* The array that is arriving is too large for the cache. */

    outcome failure;
    int failed_rank;
    double failed_timeout;
    bool *was_awaited;
    PyObject *exception;

    node sleepers;
    int spare_bell;
    int waiters;
    uint32_t slow_yields; /* A bit for each of the latest waits. */
    int backoff, sleeping_waits;
    _Atomic double
        crowding; /* With more than two ranks on a core, every yield takes this much longer. */
    int home_core;
    double next_move;

    pthread_t thread;
    pthread_cond_t summons, completions;
    bool has_thread, stopping, summoned, submitted;
    unsigned visits;
    double nap; /* How long the progress thread is asleep for, or 0. */
} lane;

extern PyTypeObject LaneType, CollectivesType, MessagesType;
extern int fork_depth;
extern unsigned long main_thread;

/* A forked child has its parent's lanes, but none of their threads and perhaps a held lock. */
static inline bool is_inherited(const lane *self) { return self->fork_depth != fork_depth; }

/* ---- With the GIL ---- */

bool lane_init(lane *self, const lane_methods *methods, PyObject *arguments);

/* Whether a call may bypass Python's checks. */
bool lane_is_ready(const lane *self, bool blocking);

bool lane_lock(lane *self);
void lane_unlock(lane *self);

/* Each takes the lock from the caller, and releases it. `lane_wait` gives up after `patience`
 * seconds, and returns false if a signal's handler raised. */
bool lane_wait(lane *self, request *awaited, double patience);
void lane_leave(lane *self);

/* With the lock. Returns false, having raised, if the lane is closed. */
bool lane_submit(lane *self, request *r);

/* Submits a request, and returns its result or if it is in the background its future. */
PyObject *lane_call(lane *self, request *r);
/* Submits a request, and returns it. */
PyObject *lane_start(lane *self, request *r);

/* Has the owner raise the error of a request that did not succeed, or the one being raised. */
PyObject *lane_raise(lane *self, request *r);

void lane_record(lane *self, request *r);
PyObject *describe_request(request *r);

/* Fails the lane with the exception that is being raised. */
void lane_catch(lane *self);

/* ---- With the lock ---- */

void lane_finish(lane *self, request *r, outcome how);

/* Breaks the lane. Its requests end when the present round does. */
void lane_fail(lane *self, outcome why, int rank);
void lane_advance(lane *self);
void lane_set_deadline(lane *self, request *r, double start);
void lane_enforce_deadlines(lane *self, double time);

/* With the GIL too. Stopping releases the lock. */
bool start_progress_thread(lane *self);
void stop_progress_thread(lane *self);

/* With the GIL alone. Waits for a request that Python must hear of, or returns NULL once closed. */
request *lane_next_finished(lane *self);
