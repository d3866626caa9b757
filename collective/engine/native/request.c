#include "request.h"

#include <structmember.h>

#include "arrays.h"
#include "clock.h"
#include "lane.h"

request *request_new(lane *lane, purpose purpose, PyObject *timeout, bool background) {
    double seconds = lane->timeout;
    if (timeout != Py_None) {
        if (!PyFloat_CheckExact(timeout) && !PyLong_CheckExact(timeout)) return NULL;
        if (!((seconds = PyFloat_AsDouble(timeout)) >= 0)) return PyErr_Clear(), NULL;
    }
    request *self = (request *)RequestType.tp_alloc(&RequestType, 0);
    if (!self) return NULL;
    self->lane = (struct lane *)Py_NewRef(lane);
    self->purpose = purpose;
    self->thread = (unsigned long)pthread_self();
    self->background = background;
    self->timeout = seconds;
    self->counts_queueing = timeout != Py_None;
    self->parts = &self->only_part;
    self->part_count = 1;
    list_init(&self->in_queue);
    return self;
}

bool request_read_staging(request *self, PyObject *fields) {
    PyObject *object = PyTuple_GET_ITEM(fields, PART_FIELDS - 1);
    return object == Py_None || (self->staging = staging_new(self->lane, object));
}

bool request_allocate(request *self, size_t bytes) {
    free(self->allocated);
    if (!(self->allocated = allocate_array(bytes))) lane_fail(self->lane, OUT_OF_MEMORY, -1);
    return self->allocated;
}

char *request_make_result(request *self, size_t bytes) {
    if (self->staging) {
        self->result =
            staging_allocate(self->staging, self->notes, self->note_bytes, self->result_rows);
        if (self->result) return PyArray_BYTES((PyArrayObject *)self->result);
        if (self->lane->failure) return NULL;
    }
    return request_allocate(self, bytes) ? self->allocated : NULL;
}

bool request_note(request *self, const char *bytes, size_t size) {
    char *notes = realloc(self->notes, self->note_bytes + size + 1);
    if (!notes) return lane_fail(self->lane, OUT_OF_MEMORY, -1), false;
    if (size) memcpy(notes + self->note_bytes, bytes, size);
    self->notes = notes;
    self->note_bytes += size;
    return true;
}

PyObject *request_result(request *self) {
    layout of;
    if (!self->result && self->allocated && parse_layout(&of, self->notes, self->note_bytes)) {
        PyObject *made = array_around(self->lane->owner, &self->allocated, &of, self->result_rows);
        if (made) self->result = made;
        else if (PyErr_Occurred()) return NULL;
    }
    PyObject *result = self->result ? self->result : (PyObject *)self->parts->target;
    return Py_NewRef(result ? result : Py_None);
}

static PyObject *Request_result(request *self, PyObject *unused) {
    return self->outcome == DONE ? request_result(self) : refuse("the request has not succeeded");
}

static PyObject *Request_wait(request *self, PyObject *argument) {
    double max_seconds = PyFloat_AsDouble(argument);
    if (PyErr_Occurred()) return NULL;
    if (!self->outcome && !(lane_lock(self->lane) && lane_wait(self->lane, self, max_seconds)))
        return NULL;
    return PyLong_FromLong(self->outcome);
}

static PyObject *Request_poll(request *self, PyObject *unused) {
    lane *lane = self->lane;
    if (!self->outcome) {
        if (!lane_lock(lane)) return NULL;
        lane->recheck |= !self->awaited;
        lane->reads_all = self->awaited = true;
        if (self->is_streaming) lane->needs_thread = true;
        else lane_advance(lane);
        lane_enforce_deadlines(lane, now());
        lane_leave(lane);
    }
    return PyLong_FromLong(self->outcome);
}

static PyObject *Request_watch(request *self, PyObject *unused) {
    lane *lane = self->lane;
    if (!lane_lock(lane)) return NULL;
    bool is_pending = !self->outcome;
    if (is_pending)
        self->watched = self->awaited = lane->recheck = lane->needs_thread = lane->changed = true;
    lane_leave(lane);
    return PyBool_FromLong(is_pending);
}

static PyObject *Request_cancel(request *self, PyObject *unused) {
    lane *lane = self->lane;
    if (!lane_lock(lane)) return NULL;
    bool can_try = !self->outcome && !lane->failure && lane->methods->withdraw;
    if (can_try && lane->methods->withdraw(lane, self)) lane_finish(lane, self, CANCELLED);
    lane_leave(lane);
    return PyBool_FromLong(self->outcome == CANCELLED);
}

static PyObject *Request_abandon(request *self, PyObject *unused) {
    lane *lane = self->lane;
    if (!lane_lock(lane)) return NULL;
    /* A matched send cannot switch to a copy, since the link may point into its array. */
    bool can_copy = self->purpose == SENDING && !self->outcome && !self->matched && !lane->failure;
    /* A staged send has a copy already, which may still be filling. */
    if (can_copy && start_progress_thread(lane) &&
        (self->staging || request_allocate(self, self->bytes))) {
        if (!self->staging) self->data = memcpy(self->allocated, self->data, self->bytes);
        lane->in_background += !self->background;
        self->background = true;
    }
    lane_leave(lane);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(can_copy);
}

static PyObject *Request_waiting_for(request *self, PyObject *unused) {
    lane *lane = self->lane;
    bool awaited[lane->size];
    if (!lane_lock(lane)) return NULL;
    for (int rank = 0; rank < lane->size; rank++)
        awaited[rank] = !self->outcome && !lane->failure && lane->methods->awaits(lane, self, rank);
    lane_unlock(lane);
    return list_ranks(lane, awaited);
}

static PyObject *Request_notes(request *self, PyObject *unused) {
    return PyBytes_FromStringAndSize(self->notes, self->outcome ? self->note_bytes : 0);
}

static void Request_dealloc(request *self) {
    for (Py_ssize_t i = 0; i < self->part_count; i++) release_part(&self->parts[i]);
    if (self->parts != &self->only_part) PyMem_Free(self->parts);
    free(self->allocated);
    free(self->notes);
    if (self->staging) staging_free(self->staging);
    Py_XDECREF(self->result);
    Py_XDECREF(self->entry);
    Py_DECREF(self->lane);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_staging(request *self, void *unused) {
    return Py_NewRef(self->staging ? self->staging->object : Py_None);
}

PyTypeObject RequestType = {
    NATIVE_TYPE("Request", request, 0),
    .tp_dealloc = (destructor)Request_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"wait", (PyCFunction)Request_wait, METH_O},
            {"poll", (PyCFunction)Request_poll, METH_NOARGS},
            {"watch", (PyCFunction)Request_watch, METH_NOARGS},
            {"cancel", (PyCFunction)Request_cancel, METH_NOARGS},
            {"abandon", (PyCFunction)Request_abandon, METH_NOARGS},
            {"result", (PyCFunction)Request_result, METH_NOARGS},
            {"waiting_for", (PyCFunction)Request_waiting_for, METH_NOARGS},
            {"record", (PyCFunction)Request_record, METH_NOARGS},
            {"notes", (PyCFunction)Request_notes, METH_NOARGS},
            {NULL},
        },
    .tp_members =
        (PyMemberDef[]){
            {"outcome", T_INT, offsetof(request, outcome), READONLY},
            {"purpose", T_INT, offsetof(request, purpose), READONLY},
            {"thread", T_ULONG, offsetof(request, thread), READONLY},
            {"background", T_BOOL, offsetof(request, background), READONLY},
            {"rows", T_ULONGLONG, offsetof(request, result_rows), READONLY},
            {"is_object", T_BOOL, offsetof(request, is_object), READONLY},
            {"entry", T_OBJECT, offsetof(request, entry)},
            {NULL},
        },
    .tp_getset = (PyGetSetDef[]){{"staging", (getter)get_staging}, {NULL}},
};
