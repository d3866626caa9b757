/* The collective lane's Python methods. `Collectives_call` is where a user's call comes in. */
#include "call.h"

#include <structmember.h>

#include "arrays.h"

static PyObject *dtype_or_none(PyObject *array) {
    return PyArray_CheckExact(array) ? (PyObject *)PyArray_DESCR((PyArrayObject *)array) : Py_None;
}

/* Fills a part from a user's arguments, or returns false if Python must look at them. */
static bool read_arguments(lane *self, part *p, PyObject *const *args) {
    PyObject *kind = args[0], *x = args[1], *out = args[2], *op = args[3], *root = args[4];
    long root_rank = PyLong_CheckExact(root) ? PyLong_AsLong(root) : -1;
    if (root_rank < 0 || root_rank >= self->size) return PyErr_Clear(), false;
    if (op != Py_None && !PyUnicode_CheckExact(op)) return false;
    PyObject *source = x == Py_None ? Py_NewRef(x) : (PyObject *)plain_array(x);
    if (!source) return false;
    PyObject *dtype = dtype_or_none(source == Py_None ? out : source), *made = NULL;
    bool suits = (p->plan = find_plan(&self->plans, self->owner, kind, dtype, op, root_rank));
    if (suits) {
        int flags = p->plan->flags;
        bool off_root = self->rank != root_rank, needs_source = !(flags & NO_DATA);
        if (flags & FROM_ROOT && off_root) {
            Py_SETREF(source, Py_NewRef(Py_None));
            needs_source = false;
        }
        suits = !needs_source || source != Py_None;
        if (flags & TO_ROOT && off_root) out = Py_None;
        else if (suits && out == Py_None && (flags & (REDUCES | SPLITS)) == REDUCES)
            suits = (out = made = array_like((PyArrayObject *)source));
        suits = suits && set_arrays(p, source, out);
        /* An `out` of the wrong length is left to Python, which words the error. */
        if (suits && p->source && p->target && !(flags & SPLITS) && flags & (REDUCES | FROM_ROOT))
            suits = p->rows == p->out_rows;
    }
    Py_DECREF(source);
    Py_XDECREF(made);
    return suits;
}

/* Makes a blocking call, and raises if another thread made one meanwhile. That thread will have
 * changed `caller`, in `Communicator.submit`. */
static PyObject *call_blocking(lane *self, request *r) {
    self->caller = r->thread;
    PyObject *result = lane_call(self, r);
    bool was_alone = self->caller == r->thread;
    self->caller = 0;
    if (was_alone || !result) return result;
    Py_DECREF(result);
    return PyObject_CallMethod(self->owner, "raise_overlap", NULL);
}

static PyObject *Collectives_call(lane *self, PyObject *const *args, Py_ssize_t count) {
    if (count != CALL_ARGUMENTS) return refuse("wrong number of arguments");
    PyObject *counts = args[5], *timeout = args[6], *async_op = args[7], *result = NULL;
    bool is_ordinary =
        counts == Py_None && PyBool_Check(async_op) && lane_is_ready(self, async_op == Py_False);
    request *r = is_ordinary ? request_new(self, COLLECTIVE, timeout, async_op == Py_True) : NULL;
    if (r && read_arguments(self, r->parts, args) && !self->caller) {
        result = r->background ? lane_call(self, r) : call_blocking(self, r);
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        result = lane_call_owner(self, args);
    }
    Py_XDECREF(r);
    return result;
}

static bool read_parts(request *r, PyObject *parts) {
    Py_ssize_t count = PyList_GET_SIZE(parts);
    if (!count) return refuse("a call needs a part");
    if (count > 1) {
        part *many = PyMem_Calloc(count, sizeof(part));
        if (!many) return PyErr_NoMemory();
        r->parts = many;
        r->part_count = count;
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        part *p = &r->parts[i];
        PyObject *fields = PyList_GetItem(parts, i);
        if (!fields || !read_part(p, fields, r->lane->size)) return false;
        int flags = p->plan->flags, root = p->plan->root;
        bool is_sender = !(flags & NO_DATA) && !(flags & FROM_ROOT && r->lane->rank != root);
        if (root < 0 || root >= r->lane->size || is_sender != !!p->source)
            return refuse("the part does not suit this rank");
        if (!i && !request_read_staging(r, fields)) return false;
    }
    return true;
}

static PyObject *Collectives_start(lane *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || !PyList_Check(args[0])) return refuse("wrong arguments");
    request *r = request_new(self, COLLECTIVE, args[1], args[2] == Py_True);
    if (!r) return PyErr_Occurred() ? NULL : refuse("not a timeout");
    r->resumes = args[3] == Py_True;
    PyObject *started = read_parts(r, args[0]) ? lane_start(self, r) : NULL;
    Py_DECREF(r);
    return started;
}

static PyObject *Collectives_set_pattern(collectives *self, PyObject *pattern) {
    if (!PyBytes_Check(pattern)) return refuse("a pattern must be bytes");
    size_t count = PyBytes_GET_SIZE(pattern) / sizeof(hop);
    const hop *hops = (const hop *)PyBytes_AS_STRING(pattern);
    for (size_t i = 0; i < count; i++)
        if ((unsigned)hops[i].peer >= (unsigned)self->lane.size ||
            (unsigned)hops[i].origin >= (unsigned)self->lane.size)
            return refuse("no such rank");
    if (!lane_lock(&self->lane)) return NULL;
    bool is_idle = self->stage == IDLE || self->lane.failure;
    header *outgoing = is_idle ? realloc(self->outgoing, (count + 1) * sizeof(header)) : NULL;
    if (outgoing) {
        Py_XSETREF(self->pattern, Py_NewRef(pattern));
        self->hops = hops;
        self->hop_count = count;
        self->outgoing = outgoing;
    }
    lane_unlock(&self->lane);
    if (!is_idle) return refuse("a call is in progress");
    return outgoing ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *Collectives_use_board(collectives *self, PyObject *argument) {
    board *given = PyCapsule_GetPointer(argument, "Board");
    if (!given) return NULL;
    if (given->rank != self->lane.rank || given->size != self->lane.size)
        return refuse("the board is another rank's");
    if (!lane_lock(&self->lane)) return NULL;
    if (self->stage == IDLE && !self->board.memory) {
        self->board = *given;
        given->memory = NULL;
    }
    lane_unlock(&self->lane);
    Py_RETURN_NONE;
}

static PyObject *Collectives_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    collectives *self = (collectives *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    if (!lane_init(&self->lane, &COLLECTIVE_METHODS, arguments)) return Py_DECREF(self), NULL;
    self->calls = -1; /* Forming the group is call 0. */
    self->last_call = INT64_MAX;
    self->frames = calloc(self->lane.size, sizeof(frame));
    self->operands = calloc(self->lane.size + 1, sizeof(operand));
    return self->frames && self->operands ? (PyObject *)self : (Py_DECREF(self), PyErr_NoMemory());
}

static PyObject *get_calls(collectives *self, void *unused) {
    return PyLong_FromLongLong(self->calls);
}

static PyObject *Collectives_limit(collectives *self, PyObject *argument) {
    long long last = PyLong_AsLongLong(argument);
    if (PyErr_Occurred()) return NULL;
    self->last_call = last;
    Py_RETURN_NONE;
}

PyTypeObject CollectivesType = {
    NATIVE_TYPE("Collectives", collectives, 0),
    .tp_base = &LaneType,
    .tp_new = Collectives_new,
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("call", Collectives_call),
            FAST_METHOD("start", Collectives_start),
            {"set_pattern", (PyCFunction)Collectives_set_pattern, METH_O},
            {"use_board", (PyCFunction)Collectives_use_board, METH_O},
            {"limit", (PyCFunction)Collectives_limit, METH_O},
            {NULL},
        },
    .tp_members =
        (PyMemberDef[]){
            {"caller", T_ULONG, offsetof(lane, caller)},
            {"last_success", T_LONGLONG, offsetof(collectives, last_success), READONLY},
            {NULL},
        },
    .tp_getset = (PyGetSetDef[]){{"calls", (getter)get_calls}, {NULL}},
};
