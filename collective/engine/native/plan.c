#include "plan.h"

static PyObject *build_layout(const plan *self, int ndim, const npy_intp *row_shape) {
    uint32_t start[] = {self->itemsize, ndim};
    size_t dims = ndim ? 8 * (ndim - 1) : 0, name = PyBytes_GET_SIZE(self->dtype_name);
    PyObject *built = PyBytes_FromStringAndSize(NULL, sizeof start + dims + name);
    if (!built) return NULL;
    char *bytes = PyBytes_AS_STRING(built);
    _Static_assert(sizeof *row_shape == 8, "lengths have 64 bits on the wire");
    memcpy(bytes, start, sizeof start);
    if (row_shape) memcpy(bytes + sizeof start, row_shape, dims);
    memcpy(bytes + sizeof start + dims, PyBytes_AS_STRING(self->dtype_name), name);
    return built;
}

PyObject *plan_layout(const plan *self, int ndim, const npy_intp *row_shape) {
    return ndim < 2 ? Py_NewRef(self->layouts[ndim]) : build_layout(self, ndim, row_shape);
}

static bool read_schedule(schedule *into, PyObject *code) {
    if (code == Py_None) return true;
    if (!PyBytes_Check(code)) return refuse("a schedule must be bytes");
    into->code = (const instruction *)PyBytes_AS_STRING(code);
    into->length = PyBytes_GET_SIZE(code) / sizeof(instruction);
    return true;
}

static bool read_choices(plan *self, PyObject *choices) {
    self->choice_count = PyTuple_GET_SIZE(choices);
    if (!(self->choices = PyMem_Calloc(self->choice_count, sizeof(choice))))
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < self->choice_count; i++) {
        choice *each = &self->choices[i];
        PyObject *out_of_place, *in_place;
        if (!PyArg_Parse(PyTuple_GET_ITEM(choices, i), "(KOO)", &each->max_block_bytes,
                         &out_of_place, &in_place) ||
            !read_schedule(&each->out_of_place, out_of_place) ||
            !read_schedule(&each->in_place, in_place))
            return false;
    }
    return true;
}

static bool read_plan(plan *self, PyObject *fields) {
    PyObject *dtype, *choices;
    int kernel_index;
    Py_ssize_t identity_bytes;
    self->fields = Py_NewRef(fields);
    if (!PyArg_ParseTuple(fields, "SKiiOSnO!iOny#", &self->signature, &self->digest, &self->flags,
                          &self->root, &dtype, &self->dtype_name, &self->inline_bytes,
                          &PyTuple_Type, &choices, &kernel_index, &self->reduce,
                          &self->wide_itemsize, &self->identity, &identity_bytes))
        return false;
    if (kernel_index >= KERNEL_COUNT) return refuse("no such kernel");
    self->kernel = kernel_index < 0 ? NULL : &KERNELS[kernel_index];
    if (PyArray_DescrCheck(dtype)) {
        self->dtype = (PyArray_Descr *)dtype;
        self->itemsize = PyDataType_ELSIZE(self->dtype);
        if (PyDataType_REFCHK(self->dtype)) return refuse("pointers cannot be sent");
        for (int ndim = 0; ndim < 2; ndim++)
            if (!(self->layouts[ndim] = build_layout(self, ndim, NULL))) return false;
    }
    if (self->flags & REDUCES && !self->itemsize) return refuse("a reduction needs a dtype");
    if (self->flags & EXCLUSIVE && (size_t)identity_bytes != self->itemsize)
        return refuse("the identity must be one element");
    return read_choices(self, choices);
}

static PyObject *Plan_new(PyTypeObject *type, PyObject *fields, PyObject *keywords) {
    plan *self = (plan *)type->tp_alloc(type, 0);
    if (self && !read_plan(self, fields)) Py_CLEAR(self);
    return (PyObject *)self;
}

static void Plan_dealloc(plan *self) {
    Py_XDECREF(self->fields);
    Py_XDECREF(self->layouts[0]);
    Py_XDECREF(self->layouts[1]);
    PyMem_Free(self->choices);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject PlanType = {
    NATIVE_TYPE("Plan", plan, 0),
    .tp_new = Plan_new,
    .tp_dealloc = (destructor)Plan_dealloc,
};

plan *plan_from(PyObject *object) {
    PyObject *native = PyObject_GetAttr(object, names.native);
    if (!native || Py_IS_TYPE(native, &PlanType)) return (plan *)native;
    Py_DECREF(native);
    return refuse("not a Plan");
}

/* ---- The cache ---- */

static void forget(struct cached_plan entry) {
    Py_XDECREF(entry.kind);
    Py_XDECREF(entry.dtype);
    Py_XDECREF(entry.op);
    Py_XDECREF(entry.plan);
}

plan *find_plan(plan_cache *cache, PyObject *owner, PyObject *kind, PyObject *dtype, PyObject *op,
                long root) {
    uint64_t hash = (uintptr_t)kind + 31 * (uintptr_t)dtype + 961 * (uintptr_t)op + root;
    struct cached_plan *entry = &cache->entries[(hash * 0x9e3779b97f4a7c15u >> 40) % CACHED_PLANS];
    if (entry->kind == kind && entry->dtype == dtype && entry->op == op && entry->root == root)
        return (plan *)Py_NewRef(entry->plan);
    PyObject *found = PyObject_CallMethod(owner, "cached_plan", "OOOl", kind, dtype, op, root);
    plan *native = found && found != Py_None ? plan_from(found) : NULL;
    Py_XDECREF(found);
    if (!native) return NULL;
    struct cached_plan old = *entry;
    *entry = (struct cached_plan){Py_NewRef(kind), Py_NewRef(dtype), Py_NewRef(op), root,
                                  (plan *)Py_NewRef(native)};
    forget(old);
    return native;
}

void forget_plans(plan_cache *cache) {
    for (int i = 0; i < CACHED_PLANS; i++) {
        struct cached_plan old = cache->entries[i];
        cache->entries[i] = (struct cached_plan){0};
        forget(old);
    }
}
