/* The progress thread, which advances a lane while no caller is waiting on it. */
#include "wait.h"

#include <math.h>
#include <signal.h>

#include "clock.h"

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
    waiter w = {0};
    acquire(self);
    for (unsigned seen = self->visits; !self->stopping;) {
        bool was_visited = seen != self->visits, has_requests = self->in_background;
        bool is_needed = has_requests || (self->drains && !self->failure);
        seen = self->visits;
        if (is_needed && !self->waiters && (self->needs_thread || !was_visited)) {
            double time = now();
            self->reads_all = true;
            lane_enforce_deadlines(self, time);
            lane_advance(self);
            if (!list_is_empty(&self->finished)) pthread_cond_signal(&self->completions);
            self->needs_thread = self->moved && w.is_catching_up;
            w.is_catching_up = self->needs_thread;
            w.is_streaming = has_large_work(self);
            if (!self->failure && (self->drains || self->in_background))
                pause_after_pass(self, &w, time, INFINITY);
        } else {
            self->thread_sleep = !was_visited                      ? INFINITY
                                 : has_requests || self->submitted ? SHORT_SLEEP
                                                                   : LONG_SLEEP;
            self->needs_thread = self->submitted = false;
            wait_on(self, &self->thread_wakeup, self->thread_sleep);
            self->thread_sleep = w.idle_since = 0;
            /* A caller whose request ends at once reads no other link, so make a pass anyway. */
            self->needs_thread = w.is_catching_up = true;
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
    pthread_cond_signal(&self->thread_wakeup);
    pthread_cond_broadcast(&self->completions);
    lane_leave(self);
    if (!had_thread) return;
    Py_BEGIN_ALLOW_THREADS
    pthread_join(self->thread, NULL);
    Py_END_ALLOW_THREADS
    Py_DECREF(self);
}

PyObject *Lane_next_finished(lane *self, PyObject *unused) {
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
    if (!r) Py_RETURN_NONE;
    lane_record(self, r);
    return (PyObject *)r;
}
