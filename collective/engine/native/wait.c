/* Who advances a lane, and how they wait: by spinning, then by yielding, then asleep in poll. */
#include "lane.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "clock.h"

enum {
    /* Most replies come within this many looks, which is sooner than the GIL could be handed on. */
    SPINS = 128,
    /* Each wait with a slow yield adds SLOW_YIELD_WEIGHT to a count, and each other takes 1 off. */
    SLOW_YIELD_WEIGHT = 16,
    MAX_SLOW_YIELDS = 64,
};
static const double SPIN_SECONDS = 20e-6;
/* In a long transfer a peer is at most a segment behind. */
static const double STREAMING_SPIN_SECONDS = 200e-6;
static const double YIELD_SECONDS = 2e-3;
/* Links written in Python need the GIL for every look, and may be waiting for another thread. */
static const double PYTHON_YIELD_SECONDS = 300e-6;
/* A yield to a thread that is computing costs a whole time slice, whereas a sleeper that is woken
 * goes ahead of such a thread. So where yields keep being slow, a lane sleeps instead for a time. */
static const double SLOW_YIELD_SECONDS = 500e-6, NO_YIELD_SECONDS = 0.25;
/* A signal may go to another thread and not end a sleep, so look for one this often. */
static const double SIGNAL_SECONDS = 0.1;
/* Waking the progress thread costs more than a small call. While callers keep coming back to
 * advance the lane themselves, it only looks in this often, with requests pending and without. */
static const double SHORT_NAP = 1e-3, LONG_NAP = 20e-3;

typedef struct {
    bool is_progress_thread, is_streaming, has_yielded_slowly, was_signalled;
    PyThreadState *saved; /* NULL while it holds the GIL. */
    double idle_since, next_signal_check, give_up;
} waiter;

typedef struct {
    node in_lane;
    int bell;
} sleeper;

/* ---- The lock ---- */

static void acquire(lane *self) {
    if (pthread_mutex_trylock(&self->lock)) {
        self->contenders++;
        pthread_mutex_lock(&self->lock);
        self->contenders--;
    }
    atomic_store_explicit(&self->holder, (unsigned long)pthread_self(), memory_order_relaxed);
}

/* What a sleeper is waiting for may have been done for it, or what it must poll may be different. */
static void wake_sleepers(lane *self) {
    if (self->changed)
        EACH_NODE(at, &self->sleepers) eventfd_write(ITEM(at, sleeper, in_lane)->bell, 1);
    self->changed = false;
}

void lane_unlock(lane *self) {
    wake_sleepers(self);
    atomic_store_explicit(&self->holder, 0, memory_order_relaxed);
    pthread_mutex_unlock(&self->lock);
}

bool lane_lock(lane *self) {
    unsigned long me = (unsigned long)pthread_self();
    if (is_inherited(self) || atomic_load_explicit(&self->holder, memory_order_relaxed) == me) {
        Py_XDECREF(PyObject_CallMethod(self->owner, "refuse_entry", NULL));
        return false;
    }
    if (pthread_mutex_trylock(&self->lock)) {
        Py_BEGIN_ALLOW_THREADS
        acquire(self);
        Py_END_ALLOW_THREADS
    }
    atomic_store_explicit(&self->holder, me, memory_order_relaxed);
    return true;
}

/* A mutex is not fair, so a thread that is busy for long must step aside. */
static void share_lock(lane *self) {
    if (!atomic_load_explicit(&self->contenders, memory_order_relaxed)) return;
    lane_unlock(self);
    for (int tries = 0; self->contenders && tries < 100; tries++) sched_yield();
    acquire(self);
}

/* ---- Waiting ---- */

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

void lane_enforce_deadlines(lane *self, double time) {
    if (time < self->next_deadline || self->failure) return;
    self->next_deadline = INFINITY;
    EACH_NODE(at, &self->pending) {
        request *r = ITEM(at, request, in_lane);
        if (r->deadline && r->deadline <= time) {
            for (int rank = 0; rank < self->size; rank++)
                self->was_awaited[rank] = self->methods->awaits(self, r, rank);
            self->failed_timeout = r->timeout;
            return lane_fail(self, TIMED_OUT, -1);
        }
        if (r->deadline) self->next_deadline = fmin(self->next_deadline, r->deadline);
    }
}

/* One poll hears shared memory, sockets, other threads, an abort, a death and a signal alike. */
static void sleep_until(lane *self, waiter *w, double end) {
    struct pollfd polled[self->used_count + 2];
    int count = 0;
    self->moved = false;
    for (int i = 0, used = self->used_count; i < used; i++)
        count += link_arm(self->used[i], &polled[count]);
    /* Arming covers only what happens from now on, so look once more. */
    bool ended = self->moved;
    self->recheck |= ended;
    self->thorough = true;
    int starved = 0;
    for (int i = 0; i < self->used_count; i++) starved -= self->used[i]->starved;
    lane_advance(self);
    for (int i = 0; i < self->used_count; i++) starved += self->used[i]->starved;
    if (ended || starved || self->moved) return;
    double time = now();
    lane_enforce_deadlines(self, time);
    if (self->failure) return;

    sleeper me = {.bell = self->spare_bell};
    self->spare_bell = -1;
    if (me.bell < 0 && (me.bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        end = fmin(end, time + SHORT_NAP); /* Out of descriptors, so nobody can wake us. */
    polled[count] = (struct pollfd){me.bell, POLLIN};
    polled[count + 1] = (struct pollfd){self->alarm, POLLIN};
    double seconds = fmax(fmin(fmin(end, self->next_deadline) - time, 3600), 0);
    struct timespec limit = {seconds, fmod(seconds, 1) * 1e9};
    wake_sleepers(self);
    list_append(&self->sleepers, &me.in_lane);
    lane_unlock(self);
    w->was_signalled = ppoll(polled, count + 2, &limit, NULL) < 0;
    acquire(self);
    list_remove(&me.in_lane);
    self->thorough = true;
    if (polled[count].revents) eventfd_read(me.bell, &(eventfd_t){0});
    if (self->spare_bell < 0 && !self->stopping)
        self->spare_bell = me.bell;
    else if (me.bell >= 0)
        close(me.bell);
}

static void yield(lane *self, waiter *w, double time) {
    lane_unlock(self);
    sched_yield();
    acquire(self);
    double after = now();
    if (after - time < SLOW_YIELD_SECONDS || w->has_yielded_slowly) return;
    w->has_yielded_slowly = true;
    self->slow_yields = smaller(self->slow_yields + SLOW_YIELD_WEIGHT, MAX_SLOW_YIELDS);
    if (self->slow_yields == MAX_SLOW_YIELDS) self->yield_again = after + NO_YIELD_SECONDS;
}

static bool needs_python(const lane *self) {
    for (int i = 0; i < self->used_count; i++)
        if (self->used[i]->kind == OVER_PYTHON || self->used[i]->kind == DIALLING) return true;
    return false;
}

/* Passes some time after a round. Without the GIL. */
static void pause_after_round(lane *self, waiter *w, double time, double wake_by) {
    if (self->moved || !w->idle_since) w->idle_since = time;
    double idle = time - w->idle_since;
    double spin = w->is_streaming ? STREAMING_SPIN_SECONDS : SPIN_SECONDS;
    if (self->moved || (!self->crowded && idle < spin)) {
        if (!self->moved) relax();
        share_lock(self);
    } else if (!w->is_progress_thread && time >= self->yield_again &&
               idle < (needs_python(self) ? PYTHON_YIELD_SECONDS : YIELD_SECONDS)) {
        yield(self, w, time);
    } else {
        sleep_until(self, w, wake_by);
        if (self->moved) w->idle_since = 0;
    }
}

static bool run_signal_handlers(lane *self, waiter *w) {
    lane_unlock(self);
    PyEval_RestoreThread(w->saved);
    bool survived = PyErr_CheckSignals() == 0;
    w->saved = PyEval_SaveThread();
    acquire(self);
    return survived;
}

static bool wait_without_gil(lane *self, waiter *w, request *awaited, double patience) {
    double time = now();
    w->saved = PyEval_SaveThread();
    w->give_up = time + patience;
    w->next_signal_check = time + SIGNAL_SECONDS;
    bool handles_signals = (unsigned long)pthread_self() == main_thread;
    for (;; time = now()) {
        self->thorough |= !patience;
        lane_advance(self);
        if (awaited->outcome) return true;
        bool is_due = time >= w->next_signal_check;
        if (time >= w->give_up && (!self->moved || is_due)) return true;
        if (is_due) lane_enforce_deadlines(self, time); /* A lane that is never idle never sleeps. */
        w->is_streaming = awaited->is_large;
        double wake_by = handles_signals ? fmin(w->next_signal_check, w->give_up) : w->give_up;
        if (!is_due) pause_after_round(self, w, time, wake_by);
        if (awaited->outcome) return true;
        if (is_due || w->was_signalled) {
            if (handles_signals && !run_signal_handlers(self, w)) return false;
            w->was_signalled = false;
            w->next_signal_check = now() + SIGNAL_SECONDS;
        }
    }
}

/* ---- Coming and going ---- */

static bool has_large_work(const lane *self) {
    return !list_is_empty(&self->pending) && (ITEM(self->pending.next, request, in_lane)->is_large ||
                                              ITEM(self->pending.previous, request, in_lane)->is_large);
}

/* Unlocks, takes the GIL back if `saved`, and lets go of the requests that Python need not hear of. */
static void leave(lane *self, PyThreadState *saved) {
    node done;
    list_init(&done);
    for (node *at = self->finished.next, *next; at != &self->finished; at = next) {
        request *r = ITEM(at, request, in_lane);
        next = at->next;
        if (r->background && (r->watched || (r->outcome != DONE && r->outcome != CANCELLED))) continue;
        list_remove(at);
        list_append(&done, at);
    }
    if (!list_is_empty(&self->finished)) pthread_cond_signal(&self->completions);
    self->visits++;
    if (!self->waiters && self->has_thread) {
        self->summoned |= has_large_work(self);
        double tolerated = self->summoned                   ? 0
                           : !list_is_empty(&self->pending) ? SHORT_NAP
                           : self->drains                   ? LONG_NAP
                                                            : INFINITY;
        if (self->nap > tolerated) {
            self->nap = 0;
            pthread_cond_signal(&self->summons);
        }
    }
    lane_unlock(self);
    if (saved) PyEval_RestoreThread(saved);
    while (!list_is_empty(&done)) {
        request *r = ITEM(done.next, request, in_lane);
        list_remove(&r->in_lane);
        lane_record(self, r);
        Py_DECREF(r);
    }
}

void lane_leave(lane *self) { leave(self, NULL); }

bool lane_wait(lane *self, request *awaited, double patience) {
    waiter w = {0};
    bool survived = true;
    self->recheck |= !awaited->awaited;
    awaited->awaited = true;
    self->waiters++;
    self->summoned = false;
    int spins = awaited->is_large || !self->only_rings || !patience ? 0 : self->crowded ? 1 : SPINS;
    for (; spins && !awaited->outcome && !awaited->is_large; spins--) {
        lane_advance(self);
        if (!self->moved) relax();
    }
    if (!awaited->outcome) survived = wait_without_gil(self, &w, awaited, patience);
    if (self->slow_yields && !w.has_yielded_slowly && !(self->yield_again > w.idle_since))
        self->slow_yields--;
    self->waiters--;
    leave(self, w.saved);
    return survived;
}

/* ---- The progress thread ---- */

static void wait_on(lane *self, pthread_cond_t *condition, double seconds) {
    double end = now() + fmin(seconds, 3600);
    struct timespec limit = {end, fmod(end, 1) * 1e9};
    wake_sleepers(self);
    self->holder = 0;
    pthread_cond_timedwait(condition, &self->lock, &limit);
    self->holder = (unsigned long)pthread_self();
}

static void *make_progress(void *argument) {
    lane *self = argument;
    waiter w = {.is_progress_thread = true};
    acquire(self);
    for (unsigned seen = self->visits; !self->stopping;) {
        bool was_visited = seen != self->visits, has_requests = !list_is_empty(&self->pending);
        bool is_needed = has_requests || (self->drains && !self->failure);
        seen = self->visits;
        if (is_needed && !self->waiters && (self->summoned || !was_visited)) {
            double time = now();
            self->summoned = false;
            self->thorough = true;
            if (self->moved) lane_enforce_deadlines(self, time);
            lane_advance(self);
            if (!list_is_empty(&self->finished)) pthread_cond_signal(&self->completions);
            w.is_streaming = has_large_work(self);
            if (!self->failure && (self->drains || !list_is_empty(&self->pending)))
                pause_after_round(self, &w, time, INFINITY);
        } else {
            self->nap = !was_visited ? INFINITY : has_requests || self->submitted ? SHORT_NAP : LONG_NAP;
            self->summoned = self->submitted = false;
            wait_on(self, &self->summons, self->nap);
            self->nap = w.idle_since = 0;
        }
        if (!list_is_empty(&self->finished)) pthread_cond_signal(&self->completions);
    }
    lane_unlock(self);
    return NULL;
}

bool start_progress_thread(lane *self) {
    if (self->has_thread || self->stopping) return true;
    /* With every signal blocked here, Ctrl-C goes to a thread that can act on it. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&self->thread, NULL, make_progress, self);
    if (errno) PyErr_SetFromErrno(PyExc_OSError);
    else self->has_thread = Py_NewRef(self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (self->has_thread) pthread_setname_np(self->thread, "ringleader-lane");
    return self->has_thread;
}

void stop_progress_thread(lane *self) {
    bool had_thread = self->has_thread;
    self->has_thread = false;
    self->stopping = self->changed = true;
    pthread_cond_signal(&self->summons);
    pthread_cond_broadcast(&self->completions);
    lane_leave(self);
    if (!had_thread) return;
    Py_BEGIN_ALLOW_THREADS
    pthread_join(self->thread, NULL);
    Py_END_ALLOW_THREADS
    Py_DECREF(self);
}

request *lane_next_finished(lane *self) {
    request *r = NULL;
    Py_BEGIN_ALLOW_THREADS
    acquire(self);
    while (list_is_empty(&self->finished) && !self->stopping)
        wait_on(self, &self->completions, INFINITY);
    if (!list_is_empty(&self->finished)) {
        r = ITEM(self->finished.next, request, in_lane);
        list_remove(&r->in_lane);
    }
    lane_unlock(self);
    Py_END_ALLOW_THREADS
    if (r) lane_record(self, r);
    return r;
}
