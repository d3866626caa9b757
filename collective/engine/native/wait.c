/* How a thread waits for a request. It makes passes over the lane, and between those that achieve
 * nothing it first spins, then yields its core, and at last sleeps in poll. */
#include "wait.h"

#include <math.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "clock.h"

enum {
    /* Most replies come within this many passes, which take less time than releasing the GIL. */
    SPINS = 128,
    /* With more ranks than this and too few cores, the awaited rank is unlikely to be running. */
    MAX_SPINNING_RANKS = 8,
    /* After this many slow yields in 32 waits, a lane skips yielding, for longer each time. */
    SLOW_YIELDS = 8,
    MIN_SLEEPING_WAITS = 8,
    MAX_SLEEPING_WAITS = 8192,
};
static const double SPIN_SECONDS = 20e-6;
/* With too few cores, spin only for a rank on another core, and for less than a switch takes. */
static const double CROWDED_SPIN_SECONDS = 1.5e-6;
/* In a long transfer a peer is at most a segment behind. */
static const double STREAMING_SPIN_SECONDS = 200e-6;
static const double YIELD_SECONDS = 2e-3, STREAMING_YIELD_SECONDS = 10e-3;
/* A rank that keeps yielding still gets its share of the core, which slows a rank that is pushing
 * a long transfer through a socket. */
static const double SOCKET_YIELD_SECONDS = 50e-6;
/* Links written in Python need the GIL in every pass, and may be waiting for another thread. */
static const double PYTHON_YIELD_SECONDS = 300e-6;
/* A yield to a thread that is computing costs a whole time slice, whereas a sleeper that is woken
 * goes ahead of such a thread. So where yields keep being slow, a lane sleeps for a time. */
static const double SLOW_YIELD_SECONDS = 500e-6;
/* If the kernel keeps moving a rank away from its core, it moves back no more often than this. */
static const double MOVE_SECONDS = 1e-3;
/* A signal may go to another thread and not end a sleep, so look for one this often. */
static const double SIGNAL_SECONDS = 0.1;
/* A GPU wakes nobody, so a lane that waits for one sleeps for a part of what it has waited. */
static const double MIN_POLL_SECONDS = 50e-6, MAX_POLL_SECONDS = 1e-3, POLL_FRACTION = 0.125;

typedef struct {
    list_head in_lane;
    int wakeup_fd;
} sleeper;

/* ---- The lock ---- */

void acquire(lane *self) {
    if (pthread_mutex_trylock(&self->lock)) {
        self->contenders++;
        pthread_mutex_lock(&self->lock);
        self->contenders--;
    }
    atomic_store_explicit(&self->holder, (unsigned long)pthread_self(), memory_order_relaxed);
}

/* Another thread may have finished a sleeper's request, or changed which links it must poll. */
void wake_sleepers(lane *self) {
    if (self->changed)
        EACH_ENTRY(at, &self->sleepers) eventfd_write(ITEM(at, sleeper, in_lane)->wakeup_fd, 1);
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

/* A single poll covers rings, sockets, other threads, an abort, a peer's death and signals. */
static void sleep_until(lane *self, waiter *w, double end) {
    struct pollfd polled[self->used_count + 2];
    int count = 0;
    self->moved = false;
    for (int i = 0, used = self->used_count; i < used; i++)
        count += link_arm(self->used[i], &polled[count]);
    /* Arming covers only what happens from now on, so look once more. */
    bool ended = self->moved;
    self->recheck |= ended;
    self->reads_all = true;
    int starved = 0; /* A link that runs out of data in this last pass has not been armed. */
    for (int i = 0; i < self->used_count; i++) starved -= self->used[i]->starved;
    lane_advance(self);
    for (int i = 0; i < self->used_count; i++) starved += self->used[i]->starved;
    if (ended || starved || self->moved) return;
    double time = now();
    lane_enforce_deadlines(self, time);
    if (self->failure) return;
    if (self->polls) {
        double pause = (time - w->idle_since) * POLL_FRACTION;
        end = fmin(end, time + fmin(fmax(pause, MIN_POLL_SECONDS), MAX_POLL_SECONDS));
    }

    sleeper me = {.wakeup_fd = self->spare_wakeup_fd};
    self->spare_wakeup_fd = -1;
    if (me.wakeup_fd < 0 && (me.wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        end = fmin(end, time + SHORT_SLEEP); /* Out of descriptors, so nobody can wake us. */
    polled[count] = (struct pollfd){me.wakeup_fd, POLLIN};
    polled[count + 1] = (struct pollfd){self->interrupt_fd, POLLIN};
    double seconds = fmax(fmin(fmin(end, self->next_deadline) - time, 3600), 0);
    struct timespec limit = {seconds, fmod(seconds, 1) * 1e9};
    wake_sleepers(self);
    list_append(&self->sleepers, &me.in_lane);
    lane_unlock(self);
    w->was_signalled = ppoll(polled, count + 2, &limit, NULL) < 0;
    acquire(self);
    list_remove(&me.in_lane);
    self->reads_all = true;
    if (polled[count].revents) eventfd_read(me.wakeup_fd, &(eventfd_t){0});
    if (self->spare_wakeup_fd < 0 && !self->stopping) self->spare_wakeup_fd = me.wakeup_fd;
    else if (me.wakeup_fd >= 0) close(me.wakeup_fd);
}

/* The kernel wakes a thread on the core of its waker, and so piles ranks up on one core. It takes
 * tens of milliseconds to spread them again, and meanwhile every call waits for the fullest core.
 * So a rank that must wait anyway moves to its own core. Its affinity ends as it began. */
static void move_to_own_core(lane *self) {
    cpu_set_t allowed, home;
    if (sched_getaffinity(0, sizeof allowed, &allowed) < 0) return;
    int core = -1, cores = CPU_COUNT(&allowed);
    self->crowding = fmax(self->size / (2.0 * cores), 1);
    for (int skipped = smaller(self->place * cores, cores - 1); skipped >= 0;) {
        core++;
        skipped -= !!CPU_ISSET(core, &allowed);
    }
    CPU_ZERO(&home);
    CPU_SET(core, &home);
    if (core != sched_getcpu() && sched_setaffinity(0, sizeof home, &home) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static void yield(lane *self, waiter *w, double time) {
    bool should_move = self->crowded && sched_getcpu() != self->own_core && time > self->next_move;
    lane_unlock(self);
    if (should_move) move_to_own_core(self);
    else sched_yield();
    acquire(self);
    if (should_move) {
        self->own_core = sched_getcpu();
        self->next_move = time + MOVE_SECONDS;
    }
    w->has_yielded_slowly |= now() - time > SLOW_YIELD_SECONDS * self->crowding;
}

static void learn_from_yields(lane *self, const waiter *w) {
    if (self->sleeping_waits) {
        self->sleeping_waits--;
        return;
    }
    bool was_slow = w->has_yielded_slowly && !w->is_streaming;
    self->slow_yields = self->slow_yields << 1 | was_slow;
    if (!self->slow_yields) self->backoff = 0;
    if (was_slow && __builtin_popcount(self->slow_yields) >= SLOW_YIELDS) {
        self->backoff =
            self->backoff ? smaller(4 * self->backoff, MAX_SLEEPING_WAITS) : MIN_SLEEPING_WAITS;
        self->sleeping_waits = self->backoff;
    }
}

/* Returns whether the ranks that a request needs can all run while this thread does. */
static bool may_spin(lane *self, request *awaited) {
    if (!self->only_rings) return !self->crowded;
    int core = sched_getcpu() + 1;
    bool is_apart = true;
    for (int i = 0; i < self->used_count; i++) {
        link_end *link = self->used[i];
        if (!link->ring) continue;
        if (link->ring->mine->core != core) link->ring->mine->core = core;
        if (link->ring->theirs->core == core && self->methods->awaits(self, awaited, link->rank))
            is_apart = false;
    }
    return is_apart && !(self->crowded && self->size > MAX_SPINNING_RANKS);
}

static double yield_seconds(const lane *self, const waiter *w) {
    if (self->polls) return PYTHON_YIELD_SECONDS;
    for (int i = 0; i < self->used_count; i++)
        if (self->used[i]->kind == OVER_PYTHON || self->used[i]->kind == DIALLING)
            return PYTHON_YIELD_SECONDS;
    if (w->is_streaming && self->crowded && !self->only_rings) return SOCKET_YIELD_SECONDS;
    return w->is_streaming ? STREAMING_YIELD_SECONDS : YIELD_SECONDS * self->crowding;
}

void pause_after_pass(lane *self, waiter *w, double time, double wake_by) {
    if (self->moved || !w->idle_since) w->idle_since = time;
    double idle = time - w->idle_since;
    double spin = self->crowded     ? CROWDED_SPIN_SECONDS
                  : w->is_streaming ? STREAMING_SPIN_SECONDS
                                    : SPIN_SECONDS;
    if (self->moved ||
        (idle < spin && (w->awaited ? may_spin(self, w->awaited) : !self->crowded))) {
        if (!self->moved) relax();
        share_lock(self);
    } else if (w->awaited && !self->sleeping_waits && idle < yield_seconds(self, w)) {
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

static bool wait_without_gil(lane *self, waiter *w, request *awaited, double max_seconds) {
    double time = now();
    w->saved = PyEval_SaveThread();
    w->give_up = time + max_seconds;
    w->next_signal_check = time + SIGNAL_SECONDS;
    bool handles_signals = (unsigned long)pthread_self() == main_thread;
    for (;; time = now()) {
        self->reads_all |= !max_seconds;
        lane_advance(self);
        if (awaited->outcome) return true;
        bool is_due = time >= w->next_signal_check;
        if (time >= w->give_up && (!self->moved || is_due)) return true;
        if (is_due)
            lane_enforce_deadlines(self, time); /* A busy lane never gets to `sleep_until`. */
        w->is_streaming = awaited->is_streaming;
        double wake_by = handles_signals ? fmin(w->next_signal_check, w->give_up) : w->give_up;
        if (!is_due) pause_after_pass(self, w, time, wake_by);
        if (awaited->outcome) return true;
        if (is_due || w->was_signalled) {
            if (handles_signals && !run_signal_handlers(self, w)) return false;
            w->was_signalled = false;
            w->next_signal_check = now() + SIGNAL_SECONDS;
        }
    }
}

/* ---- Handing over between callers and the progress thread ---- */

static bool is_streaming_in_background(list_head *at) {
    request *r = ITEM(at, request, in_lane);
    return r->is_streaming && r->background;
}

bool has_large_work(const lane *self) {
    return self->in_background && (is_streaming_in_background(self->pending.next) ||
                                   is_streaming_in_background(self->pending.previous));
}

/* Unlocks, takes the GIL back if `saved`, and drops the requests that Python need not hear of. */
static void leave(lane *self, PyThreadState *saved) {
    list_head done;
    list_init(&done);
    for (list_head *at = self->finished.next, *next; at != &self->finished; at = next) {
        request *r = ITEM(at, request, in_lane);
        next = at->next;
        if (is_for_python(r)) continue;
        list_remove(at);
        list_append(&done, at);
    }
    self->visits++;
    if (!self->waiters && self->has_thread) {
        self->needs_thread |= has_large_work(self);
        double tolerated = self->needs_thread    ? 0
                           : self->in_background ? SHORT_SLEEP
                           : self->drains        ? LONG_SLEEP
                                                 : INFINITY;
        if (self->thread_sleep > tolerated) {
            self->thread_sleep = 0;
            pthread_cond_signal(&self->thread_wakeup);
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

bool lane_wait(lane *self, request *awaited, double max_seconds) {
    waiter w = {awaited};
    bool survived = true;
    self->recheck |= !awaited->awaited;
    awaited->awaited = true;
    self->waiters++;
    self->needs_thread = false;
    int spins = awaited->is_streaming || !self->only_rings || !max_seconds ? 0
                : self->crowded                                            ? 1
                                                                           : SPINS;
    for (; spins && !awaited->outcome && !awaited->is_streaming; spins--) {
        lane_advance(self);
        if (!self->moved) relax();
    }
    if (!awaited->outcome) survived = wait_without_gil(self, &w, awaited, max_seconds);
    learn_from_yields(self, &w);
    self->waiters--;
    leave(self, w.saved);
    return survived;
}
