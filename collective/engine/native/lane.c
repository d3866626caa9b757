/* What both kinds of lane share: submitting, finishing and failing requests, and Python methods. */
#include "lane.h"

#include <math.h>
#include <structmember.h>
#include <sys/eventfd.h>

#include "clock.h"

enum { RECORDS = 4096 };

int fork_depth;
unsigned long main_thread;

/* ---- Requests ---- */

void lane_finish(lane *self, request *r, outcome how) {
    r->ended = now();
    self->in_background -= r->background;
    list_remove(&r->in_lane);
    list_append(&self->finished, &r->in_lane);
    self->moved = self->changed = true;
    atomic_store_explicit(&r->outcome, how, memory_order_release);
    if (is_for_python(r)) pthread_cond_signal(&self->completions);
}

void lane_fail(lane *self, outcome why, int rank) {
    if (self->failure) return;
    self->failure = why;
    self->failed_rank = rank;
    for (int i = 0; i < self->used_count; i++) link_revoke(self->used[i]);
    self->moved = self->changed = true;
}

void lane_catch(lane *self) {
    PyObject *error = take_exception();
    if (self->failure) return Py_XDECREF(error);
    Py_XSETREF(self->exception, error);
    lane_fail(self, RAISED, -1);
}

void lane_advance(lane *self) {
    self->moved = self->polls = false;
    if (atomic_load_explicit(&self->interrupted, memory_order_relaxed))
        lane_fail(self, INTERRUPTED, -1);
    if (!self->failure) self->methods->advance(self);
    /* A broken lane never looks at its links or queues again, so its arrays can be released. */
    while (self->failure && !list_is_empty(&self->pending))
        lane_finish(self, ITEM(self->pending.next, request, in_lane), self->failure);
    wake_peers(self);
    self->changed |= self->moved;
    self->reads_all = false;
}

void lane_set_deadline(lane *self, request *r, double start) {
    r->deadline = start + r->timeout;
    if (r->deadline < self->next_deadline) self->next_deadline = r->deadline;
}

void lane_enforce_deadlines(lane *self, double time) {
    if (time < self->next_deadline || self->failure) return;
    self->next_deadline = INFINITY;
    EACH_ENTRY(at, &self->pending) {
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

bool lane_is_ready(const lane *self, bool blocking) {
    return !self->closed && !is_inherited(self) &&
           !(blocking && self->callback_thread == (unsigned long)pthread_self());
}

bool lane_submit(lane *self, request *r) {
    if (self->closed) {
        Py_XDECREF(PyObject_CallMethod(self->owner, "refuse_entry", NULL));
        return false;
    }
    if (r->background && !start_progress_thread(self)) return false;
    list_append(&self->pending, &((request *)Py_NewRef(r))->in_lane);
    self->in_background += r->background;
    self->submitted |= r->background;
    self->changed = true;
    if (self->interrupted) lane_fail(self, INTERRUPTED, -1);
    if (!self->failure) self->methods->admit(self, r);
    wake_peers(self);
    return true;
}

/* Has the owner raise the request's error, or else the exception that interrupted its wait. */
static PyObject *lane_raise(lane *self, request *r) {
    PyObject *interruption = PyErr_Occurred() ? take_exception() : Py_NewRef(Py_None);
    PyObject *result = PyObject_CallMethod(self->owner, "raise_for", "ON", r, interruption);
    Py_XDECREF(result);
    return result ? refuse("raise_for did not raise") : NULL;
}

static bool lock_and_submit(lane *self, request *r) {
    if (!lane_lock(self)) return false;
    if (lane_submit(self, r)) return true;
    lane_unlock(self);
    return false;
}

PyObject *lane_start(lane *self, request *r) {
    if (!lock_and_submit(self, r)) return NULL;
    /* Send a small call's first frames now, so that peers need not wait for the progress thread. */
    if (self->failure || !(r->outcome || r->is_streaming)) lane_advance(self);
    lane_leave(self);
    return Py_NewRef(r);
}

PyObject *lane_call(lane *self, request *r) {
    if (r->background) {
        PyObject *started = lane_start(self, r);
        Py_XDECREF(started);
        return started ? PyObject_CallMethodOneArg(self->owner, names.future_of, started) : NULL;
    }
    if (!lock_and_submit(self, r)) return NULL;
    /* Run signal handlers here. If one raised after we returned, the result would be lost without
     * the other ranks being told. */
    if (!lane_wait(self, r, INFINITY) || PyErr_CheckSignals() < 0 || r->outcome != DONE)
        return lane_raise(self, r);
    return request_result(r);
}

PyObject *lane_call_owner(lane *self, PyObject *const *args) {
    PyObject *all[1 + CALL_ARGUMENTS] = {self->owner};
    memcpy(all + 1, args, CALL_ARGUMENTS * sizeof *args);
    return PyObject_VectorcallMethod(names.prepare_and_call, all, 1 + CALL_ARGUMENTS, NULL);
}

/* ---- The flight recorder ---- */

static record record_of(const request *r) {
    const part *first = r->parts;
    uint64_t rows = r->purpose == RECEIVING && first->target ? first->out_rows : first->rows;
    int64_t number_or_tag = r->purpose == COLLECTIVE ? r->number : r->tag;
    return (record){first->plan, first->layout, rows,     number_or_tag,
                    r->peer,     r->purpose,    r->began, r->outcome ? r->ended : 0};
}

static void forget_record(record *old) {
    Py_CLEAR(old->plan);
    Py_CLEAR(old->layout);
}

/* Python records the calls that fail, with their errors. */
void lane_record(lane *self, request *r) {
    if (r->outcome != DONE || r->purpose == PROBING || r->resumes || !self->records) return;
    record *place = &self->records[self->recorded++ % RECORDS], old = *place;
    *place = record_of(r);
    Py_XINCREF(place->plan);
    Py_XINCREF(place->layout);
    forget_record(&old);
}

static PyObject *describe(record r, bool any_tag) {
    PyObject *number_or_tag = any_tag ? Py_NewRef(Py_None) : PyLong_FromLongLong(r.number_or_tag);
    return Py_BuildValue("iNiOOKdd", r.purpose, number_or_tag, r.peer,
                         r.plan ? r.plan->signature : Py_None, r.layout ? r.layout : Py_None,
                         r.rows, r.began, r.ended);
}

PyObject *Request_record(request *r, PyObject *unused) {
    return describe(record_of(r), r->any_tag);
}

static PyObject *Lane_records(lane *self, PyObject *argument) {
    size_t wanted = smaller(PyLong_AsSize_t(argument), RECORDS), end = self->recorded;
    PyObject *calls = PyErr_Occurred() ? NULL : PyList_New(0);
    for (size_t i = wanted < end ? end - wanted : 0; calls && self->records && i < end; i++) {
        /* Building a tuple may run the collector, and let another thread reuse the record. */
        record held = self->records[i % RECORDS];
        Py_XINCREF(held.plan);
        Py_XINCREF(held.layout);
        PyObject *call = describe(held, false);
        if (!call || PyList_Append(calls, call) < 0) Py_CLEAR(calls);
        Py_XDECREF(call);
        forget_record(&held);
    }
    return calls;
}

/* ---- Methods ---- */

static link_end *lock_link(lane *self, int rank) {
    if (rank < 0 || rank >= self->size || rank == self->rank) return refuse("no such peer");
    return lane_lock(self) ? &self->links[rank] : NULL;
}

static PyObject *Lane_attach(lane *self, PyObject *arguments) {
    int rank;
    PyObject *object;
    link_end *link =
        PyArg_ParseTuple(arguments, "iO", &rank, &object) ? lock_link(self, rank) : NULL;
    if (!link) return NULL;
    bool attached = self->stopping ||
                    (link_attach(link, object) && (!self->drains || start_progress_thread(self)));
    self->only_rings &= link->kind == OVER_RING;
    self->changed = self->needs_thread = true;
    lane_leave(self);
    return attached ? Py_NewRef(Py_None) : NULL;
}

static PyObject *Lane_detach(lane *self, PyObject *arguments) {
    int rank, for_good;
    link_end *link =
        PyArg_ParseTuple(arguments, "ip", &rank, &for_good) ? lock_link(self, rank) : NULL;
    if (!link) return NULL;
    if (self->stopping) return lane_unlock(self), Py_NewRef(Py_None);
    link->has_left = true;
    if (for_good && !link_is_open(link)) link->read_closed = link->write_closed = true;
    self->changed = self->recheck = self->needs_thread = true;
    lane_leave(self);
    Py_RETURN_NONE;
}

static PyObject *Lane_interrupt(lane *self, PyObject *unused) {
    self->interrupted = true;
    if (self->interrupt_fd >= 0) eventfd_write(self->interrupt_fd, 1);
    Py_RETURN_NONE;
}

static PyObject *Lane_pending(lane *self, PyObject *argument) {
    Py_ssize_t limit = PyLong_AsSsize_t(argument);
    PyObject *requests = PyErr_Occurred() ? NULL : PyList_New(0);
    if (!requests || !lane_lock(self)) return Py_XDECREF(requests), NULL;
    for (list_head *at = self->pending.next; requests && at != &self->pending && limit--;
         at = at->next)
        if (PyList_Append(requests, (PyObject *)ITEM(at, request, in_lane)) < 0) Py_CLEAR(requests);
    lane_unlock(self);
    return requests;
}

PyObject *list_ranks(const lane *self, const bool *marks) {
    PyObject *ranks = PyList_New(0);
    for (int rank = 0; ranks && rank < self->size; rank++) {
        if (!marks[rank]) continue;
        PyObject *number = PyLong_FromLong(rank);
        if (!number || PyList_Append(ranks, number) < 0) Py_CLEAR(ranks);
        Py_XDECREF(number);
    }
    return ranks;
}

static PyObject *Lane_failure(lane *self, PyObject *unused) {
    PyObject *awaited = list_ranks(self, self->was_awaited);
    return Py_BuildValue("iidN", self->failure, self->failed_rank, self->failed_timeout, awaited);
}

static void release(lane *self) {
    if (self->methods) self->methods->release(self);
    while (self->used_count) link_release(self->used[--self->used_count]);
    if (self->interrupt_fd >= 0) close(self->interrupt_fd);
    if (self->spare_wakeup_fd >= 0) close(self->spare_wakeup_fd);
    self->interrupt_fd = self->spare_wakeup_fd = -1;
    forget_plans(&self->plans);
}

static PyObject *Lane_close(lane *self, PyObject *unused) {
    if (!lane_lock(self)) return NULL;
    self->closed = true;
    lane_fail(self, INTERRUPTED, -1);
    lane_advance(self);
    stop_progress_thread(self);
    if (!lane_lock(self)) return NULL;
    release(self);
    lane_unlock(self);
    Py_RETURN_NONE;
}

static list_head all_lanes = {&all_lanes, &all_lanes};
static sent_bytes sent_by_past_lanes;

PyObject *py_sent_bytes(PyObject *module, PyObject *unused) {
    unsigned long long shm = sent_by_past_lanes.shm, tcp = sent_by_past_lanes.tcp;
    EACH_ENTRY(at, &all_lanes) {
        const sent_bytes *sent = &ITEM(at, lane, in_all_lanes)->sent;
        shm += sent->shm;
        tcp += sent->tcp;
    }
    return Py_BuildValue("{sKsK}", "shm", shm, "tcp", tcp);
}

bool lane_init(lane *self, const lane_methods *methods, PyObject *arguments) {
    PyObject *owner;
    list_append(&all_lanes, &self->in_all_lanes);
    self->interrupt_fd = self->spare_wakeup_fd = self->own_core = -1;
    list_init(&self->pending);
    list_init(&self->finished);
    list_init(&self->sleepers);
    if (!PyArg_ParseTuple(arguments, "Oiid", &owner, &self->rank, &self->size, &self->timeout))
        return false;
    if (self->rank < 0 || self->rank >= self->size) return refuse("no such rank");
    self->owner = Py_NewRef(owner);
    self->fork_depth = fork_depth;
    self->next_deadline = INFINITY;
    self->only_rings = true;
    self->crowding = 1;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->thread_wakeup, &monotonic);
    pthread_cond_init(&self->completions, &monotonic);
    pthread_mutex_init(&self->lock, NULL);
    if ((self->interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    if (!(self->links = calloc(self->size, sizeof *self->links)) ||
        !(self->used = calloc(self->size, sizeof *self->used)) ||
        !(self->was_awaited = calloc(self->size, sizeof *self->was_awaited)) ||
        !(self->records = calloc(RECORDS, sizeof *self->records)))
        return PyErr_NoMemory();
    for (int rank = 0; rank < self->size; rank++) self->links[rank] = (link_end){self, rank};
    self->methods = methods;
    return true;
}

static int Lane_traverse(lane *self, visitproc visit, void *arg) {
    Py_VISIT(self->owner);
    Py_VISIT(self->exception);
    return 0;
}

static void Lane_dealloc(lane *self) {
    PyObject_GC_UnTrack(self);
    release(self);
    list_remove(&self->in_all_lanes);
    sent_by_past_lanes.shm += self->sent.shm;
    sent_by_past_lanes.tcp += self->sent.tcp;
    for (size_t i = 0; self->records && i < smaller(self->recorded, RECORDS); i++)
        forget_record(&self->records[i]);
    free(self->records);
    free(self->links);
    free(self->used);
    free(self->was_awaited);
    Py_XDECREF(self->owner);
    Py_XDECREF(self->exception);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject LaneType = {
    NATIVE_TYPE("Lane", lane, Py_TPFLAGS_HAVE_GC),
    .tp_traverse = (traverseproc)Lane_traverse,
    .tp_dealloc = (destructor)Lane_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"attach", (PyCFunction)Lane_attach, METH_VARARGS},
            {"detach", (PyCFunction)Lane_detach, METH_VARARGS},
            {"interrupt", (PyCFunction)Lane_interrupt, METH_NOARGS},
            {"pending", (PyCFunction)Lane_pending, METH_O},
            {"next_finished", (PyCFunction)Lane_next_finished, METH_NOARGS},
            {"records", (PyCFunction)Lane_records, METH_O},
            {"failure", (PyCFunction)Lane_failure, METH_NOARGS},
            {"close", (PyCFunction)Lane_close, METH_NOARGS},
            {NULL},
        },
    .tp_members =
        (PyMemberDef[]){
            {"timeout", T_DOUBLE, offsetof(lane, timeout)},
            {"crowded", T_BOOL, offsetof(lane, crowded)},
            {"place", T_DOUBLE, offsetof(lane, place)},
            {"drains", T_BOOL, offsetof(lane, drains)},
            {"closed", T_BOOL, offsetof(lane, closed)},
            {"callback_thread", T_ULONG, offsetof(lane, callback_thread)},
            {"exception", T_OBJECT, offsetof(lane, exception)},
            {NULL},
        },
};
