/* Repeats an all-reduce that Python has checked before, without running any Python.
 *
 * It does what `Communicator.perform` does when all goes well. Anything unusual about the
 * arguments makes it step aside before the call starts, and any failure goes back to Python.
 */
#include "module.h"

#include "clock.h"

enum { PLANS = 512, MAX_DIMENSIONS = 8, RECORDS = 4096, BRIEF_BYTES = 1 << 10 };

typedef struct {
    PyObject *type, *dtype, *op, *signature;
    const kernel *how;
    int ndim;
    Py_ssize_t shape[MAX_DIMENSIONS];
} plan;

/* An entry of the flight recorder. `ended` is 0 until the call has. */
typedef struct {
    long long number;
    PyObject *signature;
    double began, ended;
} record;

typedef struct {
    PyObject_HEAD
    PyObject *arena, *mesh, *on_trouble;
    PyObject *is_owned, *acquire, *release; /* The methods of the turn's lock. */
    double timeout;
    plan plans[PLANS]; /* A cache: a new plan replaces whichever had its place. */
    size_t recorded;
    record records[RECORDS]; /* A ring. Only the thread with the turn writes it, under the GIL. */
} Shortcut;

static PyObject *DTYPE, *SHAPE, *CALLS, *LAST_CALL, *empty;

static bool load_names(void) {
    struct { PyObject **name; const char *text; } names[] = {
        {&DTYPE, "dtype"}, {&SHAPE, "shape"}, {&CALLS, "calls"}, {&LAST_CALL, "last_call"},
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!(*names[i].name = PyUnicode_InternFromString(names[i].text))) return false;
    PyObject *numpy = PyImport_ImportModule("numpy");
    empty = numpy ? PyObject_GetAttrString(numpy, "empty") : NULL;
    Py_XDECREF(numpy);
    return empty;
}

/* ---- Plans ---- */

static plan *place_for(Shortcut *self, PyObject *dtype, PyObject *op, const Py_buffer *x) {
    uint64_t hash = (uintptr_t)dtype ^ PyObject_Hash(op);
    for (int i = 0; i < x->ndim; i++) hash = hash * 31 + x->shape[i];
    return &self->plans[(hash * 0x9e3779b97f4a7c15u >> 32) % PLANS];
}

static void forget(plan *p) {
    Py_CLEAR(p->type);
    Py_CLEAR(p->dtype);
    Py_CLEAR(p->op);
    Py_CLEAR(p->signature);
}

/* Views a contiguous array. The dtype that it returns is borrowed from the array, so until `fits`
 * has found it in a plan, only its address may be used. */
static PyObject *inspect(PyObject *array, Py_buffer *view, int flags) {
    if (PyObject_GetBuffer(array, view, PyBUF_ND | flags) < 0) return NULL;
    PyObject *dtype = PyObject_GetAttr(array, DTYPE);
    Py_XDECREF(dtype);
    return dtype;
}

static bool fits(const plan *p, PyObject *array, PyObject *dtype, const Py_buffer *view) {
    return p->type == (PyObject *)Py_TYPE(array) && p->dtype == dtype && p->ndim == view->ndim &&
           (!p->ndim || !memcmp(p->shape, view->shape, p->ndim * sizeof *p->shape));
}

static PyObject *Shortcut_remember(Shortcut *self, PyObject *args) {
    PyObject *x, *op, *signature;
    long index;
    if (!PyArg_ParseTuple(args, "OUSl", &x, &op, &signature, &index)) return NULL;
    if (PyBytes_GET_SIZE(signature) > MAX_SIGNATURE) return refuse("the signature is too long");
    Py_buffer view = {0};
    const kernel *how = kernel_at(index);
    PyObject *dtype = how ? inspect(x, &view, 0) : NULL;
    if (dtype && view.ndim <= MAX_DIMENSIONS) {
        plan *p = place_for(self, dtype, op, &view);
        forget(p);
        *p = (plan){Py_NewRef(Py_TYPE(x)), Py_NewRef(dtype), Py_NewRef(op), Py_NewRef(signature),
                    how, view.ndim};
        for (int i = 0; i < view.ndim; i++) p->shape[i] = view.shape[i];
    }
    PyBuffer_Release(&view);
    return dtype ? Py_NewRef(Py_None) : NULL;
}

/* ---- The flight recorder ---- */

static record *begin_record(Shortcut *self, long long number, PyObject *signature) {
    record *r = &self->records[self->recorded++ % RECORDS];
    Py_XDECREF(r->signature);
    *r = (record){number, Py_NewRef(signature), now()};
    return r;
}

static PyObject *Shortcut_latest_calls(Shortcut *self, PyObject *argument) {
    size_t wanted = PyLong_AsSize_t(argument), end = self->recorded;
    PyObject *calls = PyErr_Occurred() ? NULL : PyList_New(0);
    if (wanted > RECORDS) wanted = RECORDS;
    for (size_t i = wanted < end ? end - wanted : 0; calls && i < end; i++) {
        record r = self->records[i % RECORDS];
        if (!r.number) continue;
        Py_INCREF(r.signature); /* Building the tuple may let another thread reuse the record. */
        PyObject *call = r.ended ? Py_BuildValue("LNdd", r.number, r.signature, r.began, r.ended)
                                 : Py_BuildValue("LNdO", r.number, r.signature, r.began, Py_None);
        if (!call || PyList_Append(calls, call) < 0) Py_CLEAR(calls);
        Py_XDECREF(call);
    }
    return calls;
}

/* ---- The call ---- */

/* Calls a method of the turn's lock. Returns whether it answered True. */
static bool ask_turn(PyObject *method, PyObject *argument) {
    PyObject *answer = PyObject_Vectorcall(method, &argument, argument ? 1 : 0, NULL);
    Py_XDECREF(answer);
    return answer == Py_True;
}

/* Takes the next call's number. Returns 0, having taken none, if the group cannot make it. */
static long long count_call(Shortcut *self) {
    PyObject *calls = PyObject_GetAttr(self->mesh, CALLS);
    PyObject *last = calls ? PyObject_GetAttr(self->mesh, LAST_CALL) : NULL;
    long long number = last ? PyLong_AsLongLong(calls) + 1 : 0;
    PyObject *next = last && number <= PyFloat_AsDouble(last) ? PyLong_FromLongLong(number) : NULL;
    bool counted = next && PyObject_SetAttr(self->mesh, CALLS, next) == 0;
    Py_XDECREF(calls);
    Py_XDECREF(last);
    Py_XDECREF(next);
    return counted ? number : 0;
}

static PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

/* Returns 1 if the call was made, 0 if it was not begun, and -1 if it raised. */
static int make_call(Shortcut *self, const plan *p, double timeout, const Py_buffer *in,
                     const Py_buffer *out) {
    if (ask_turn(self->is_owned, NULL) || !ask_turn(self->acquire, Py_False)) return 0;
    PyObject *signature = Py_NewRef(p->signature), *agreed = NULL, *error = NULL;
    call this = {count_call(self), PyBytes_AS_STRING(signature), PyBytes_GET_SIZE(signature), timeout};
    if (this.number) {
        record *r = begin_record(self, this.number, signature);
        agreed = all_reduce_buffers((ArenaObject *)self->arena, &this, p->how, in, out);
        if (agreed == Py_True) {
            /* A tiny call that hardly waited is over too soon to be worth reading the clock. */
            r->ended = this.deadline || in->len > BRIEF_BYTES ? now() : r->began;
        } else {
            r->number = 0; /* Python records it instead, with its error. */
            PyObject *cause = agreed ? Py_NewRef(Py_None) : take_exception();
            Py_XDECREF(
                PyObject_CallFunction(self->on_trouble, "OddN", signature, timeout, r->began, cause));
        }
    }
    if (PyErr_Occurred()) error = take_exception();
    ask_turn(self->release, NULL);
    Py_XDECREF(agreed);
    Py_DECREF(signature);
    if (!error) return agreed == Py_True;
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return -1;
}

static PyObject *new_array_like(PyObject *x, PyObject *dtype) {
    PyObject *arguments[] = {PyObject_GetAttr(x, SHAPE), dtype};
    PyObject *array = arguments[0] ? PyObject_Vectorcall(empty, arguments, 2, NULL) : NULL;
    Py_XDECREF(arguments[0]);
    return array;
}

static PyObject *Shortcut_all_reduce(Shortcut *self, PyObject *const *args, Py_ssize_t given) {
    if (given != 4) return refuse("wrong number of arguments");
    PyObject *x = args[0], *op = args[1], *limit = args[3], *result = NULL;
    bool plain_number = PyFloat_CheckExact(limit) || PyLong_CheckExact(limit);
    double timeout = limit == Py_None ? self->timeout : plain_number ? PyFloat_AsDouble(limit) : -1;
    bool in_place = args[2] == x;
    Py_buffer in = {0}, apart = {0}, *out = in_place ? &in : &apart;
    int made = 0;

    PyObject *dtype = NULL;
    if (timeout >= 0 && PyUnicode_CheckExact(op) && PyObject_CheckBuffer(x))
        dtype = inspect(x, &in, in_place ? PyBUF_WRITABLE : 0);
    if (dtype) {
        const plan *p = place_for(self, dtype, op, &in);
        if (fits(p, x, dtype, &in))
            result = args[2] == Py_None ? new_array_like(x, dtype) : Py_NewRef(args[2]);
        /* Making an array may have let another thread replace the plan, so look at it last. */
        if (result && fits(p, result, in_place ? dtype : inspect(result, out, PyBUF_WRITABLE), out) &&
            fits(p, x, dtype, &in) && (p->op == op || PyUnicode_Compare(p->op, op) == 0) &&
            can_fold(p->how, &in, out))
            made = make_call(self, p, timeout, &in, out);
    }
    PyBuffer_Release(&in);
    PyBuffer_Release(&apart);
    if (made == 1) return result;
    Py_XDECREF(result);
    if (made < 0) return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

static PyObject *Shortcut_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *shared, *turn, *mesh, *on_trouble;
    double timeout;
    if (!PyArg_ParseTuple(args, "O!OOdO", &ArenaType, &shared, &turn, &mesh, &timeout, &on_trouble))
        return NULL;
    Shortcut *self = empty || load_names() ? (Shortcut *)type->tp_alloc(type, 0) : NULL;
    if (!self) return NULL;
    self->arena = Py_NewRef(shared);
    self->mesh = Py_NewRef(mesh);
    self->on_trouble = Py_NewRef(on_trouble);
    self->timeout = timeout;
    if (!(self->is_owned = PyObject_GetAttrString(turn, "_is_owned")) ||
        !(self->acquire = PyObject_GetAttrString(turn, "acquire")) ||
        !(self->release = PyObject_GetAttrString(turn, "release")))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void Shortcut_dealloc(Shortcut *self) {
    for (int i = 0; i < PLANS; i++) forget(&self->plans[i]);
    for (int i = 0; i < RECORDS; i++) Py_XDECREF(self->records[i].signature);
    Py_DECREF(self->arena);
    Py_XDECREF(self->is_owned);
    Py_XDECREF(self->acquire);
    Py_XDECREF(self->release);
    Py_DECREF(self->mesh);
    Py_DECREF(self->on_trouble);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ShortcutType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ringleader.collective._native.Shortcut",
    .tp_basicsize = sizeof(Shortcut),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Shortcut_new,
    .tp_dealloc = (destructor)Shortcut_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"remember", (PyCFunction)Shortcut_remember, METH_VARARGS},
        {"latest_calls", (PyCFunction)Shortcut_latest_calls, METH_O},
        {"all_reduce", (PyCFunction)(void (*)(void))Shortcut_all_reduce, METH_FASTCALL},
        {NULL},
    },
};
