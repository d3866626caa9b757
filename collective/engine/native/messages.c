/* The lane for messages, as Python sees it. */
#include "matching.h"

#include <math.h>
#include <structmember.h>

#include "arrays.h"

static bool read_integer(PyObject *value, int64_t *into) {
    int overflow = 1;
    if (PyLong_CheckExact(value)) *into = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

/* Reads a rank and a tag. For a receive, each may be `any`. */
static bool read_envelope(request *r, PyObject *rank, PyObject *tag, PyObject *any) {
    int64_t peer = ANY_SOURCE;
    if (r->purpose == SENDING) any = NULL;
    if (rank != any && !(read_integer(rank, &peer) && peer >= 0 && peer < r->lane->size))
        return false;
    r->peer = peer;
    r->any_tag = tag == any;
    return r->any_tag || read_integer(tag, &r->tag);
}

/* Returns a request for a user's arguments, or NULL if Python must look at them. */
static request *read_arguments(messages *self, purpose purpose, PyObject *array, PyObject *rank,
                               PyObject *const *args) {
    lane *lane = &self->lane;
    PyObject *any = args[0], *tag = args[5], *timeout = args[6];
    request *r = request_new(lane, purpose, timeout, args[7] == Py_True);
    PyObject *plain = purpose == SENDING ? (PyObject *)plain_array(array) : Py_NewRef(array);
    bool suits = r && plain && (plain == Py_None || PyArray_CheckExact(plain)) &&
                 read_envelope(r, rank, tag, any);
    if (suits) {
        part *p = r->parts;
        PyObject *dtype =
            plain == Py_None ? plain : (PyObject *)PyArray_DESCR((PyArrayObject *)plain);
        suits = (p->plan = find_plan(&lane->plans, lane->owner, Py_None, dtype, Py_None, 0)) &&
                set_arrays(p, purpose == SENDING ? plain : Py_None,
                           purpose == SENDING ? Py_None : plain);
    }
    Py_XDECREF(plain);
    if (!suits) Py_CLEAR(r);
    return r;
}

/* The receive is posted first, so that its message lands in place. */
static PyObject *send_and_receive(lane *self, request *send, request *receive) {
    if (!lane_lock(self)) return NULL;
    if (!lane_submit(self, receive) || !lane_submit(self, send)) return lane_unlock(self), NULL;
    receive->is_large |= send->is_large;
    bool has_ended = lane_wait(self, receive, INFINITY);
    if (has_ended && receive->outcome == DONE && !send->outcome)
        has_ended = lane_lock(self) && lane_wait(self, send, INFINITY);
    has_ended = has_ended && PyErr_CheckSignals() == 0;
    if (has_ended && receive->outcome == DONE && send->outcome == DONE)
        return request_result(receive);
    PyObject *interruption = has_ended ? Py_NewRef(Py_None) : take_exception();
    return PyObject_CallMethod(self->owner, "raise_for_both", "OON", send, receive, interruption);
}

static PyObject *Messages_call(messages *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 8) return refuse("wrong number of arguments");
    lane *lane = &self->lane;
    PyObject *x = args[1], *dst = args[2], *out = args[3], *src = args[4], *async_op = args[7];
    PyObject *result = NULL;
    request *send = NULL, *receive = NULL;
    bool is_ordinary =
        PyBool_Check(async_op) && lane_is_ready(lane, async_op == Py_False) &&
        (dst == Py_None || (send = read_arguments(self, SENDING, x, dst, args))) &&
        (src == Py_None || (receive = read_arguments(self, RECEIVING, out, src, args)));
    if (is_ordinary && !send != !receive) {
        result = lane_call(lane, send ? send : receive);
    } else if (is_ordinary && send && !send->background &&
               !overlap(send->parts->source, receive->parts->target)) {
        result = send_and_receive(lane, send, receive);
    } else if (!PyErr_Occurred()) {
        result = PyObject_CallMethod(lane->owner, "prepare_and_call", "OOOOOOOO", args[0], x, dst,
                                     out, src, args[5], args[6], async_op);
    }
    Py_XDECREF(send);
    Py_XDECREF(receive);
    return result;
}

static PyObject *Messages_start(lane *self, PyObject *arguments) {
    int purpose, background, lenient;
    PyObject *fields, *rank, *tag, *timeout, *started = NULL;
    if (!PyArg_ParseTuple(arguments, "iOOOOpp", &purpose, &fields, &rank, &tag, &timeout,
                          &background, &lenient))
        return NULL;
    if (purpose < SENDING || purpose > PROBING) return refuse("no such purpose");
    request *r = request_new(self, purpose, timeout, background);
    if (r && read_envelope(r, rank, tag, Py_None) && read_part(r->parts, fields, self->size) &&
        (purpose == SENDING) == !!r->parts->source) {
        r->loose = lenient && purpose == RECEIVING;
        r->patient = lenient && purpose == PROBING;
        started = lane_start(self, r);
    }
    Py_XDECREF(r);
    return started || PyErr_Occurred() ? started : refuse("wrong arguments");
}

static PyObject *Messages_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    messages *self = (messages *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    if (!lane_init(&self->lane, &MESSAGE_METHODS, arguments)) return Py_DECREF(self), NULL;
    self->posted = malloc(2 * BUCKETS * sizeof(node));
    self->peers = self->posted ? calloc(self->lane.size, sizeof(peer)) : NULL;
    if (!self->peers) return Py_DECREF(self), PyErr_NoMemory();
    self->unexpected = self->posted + BUCKETS;
    for (int i = 0; i < 2 * BUCKETS; i++) list_init(&self->posted[i]);
    list_init(&self->probes);
    for (peer *p = self->peers; p < self->peers + self->lane.size; p++) {
        node *queues[] = {&p->unsent,     &p->announced, &p->accepted,
                          &p->unexpected, &p->to_accept, &p->arriving};
        for (size_t i = 0; i < sizeof queues / sizeof *queues; i++) list_init(queues[i]);
    }
    return (PyObject *)self;
}

PyTypeObject MessagesType = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "ringleader.collective.engine._native.Messages",
    .tp_base = &LaneType,
    .tp_basicsize = sizeof(messages),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Messages_new,
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("call", Messages_call),
            {"start", (PyCFunction)Messages_start, METH_VARARGS},
            {NULL},
        },
    .tp_members =
        (PyMemberDef[]){
            {"submissions", T_LONGLONG, offsetof(messages, submissions), READONLY},
            {NULL},
        },
};
