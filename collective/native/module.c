/* Python's view of the native core. `_native.pyi` documents it.
 *
 * This file checks every size and pointer, so that arena.c, fold.c and pipe.c need not.
 */
#include "module.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "pipe.h"

/* The kernel's numbers, which glibc names only since 2.27. */
#ifndef F_ADD_SEALS
enum { F_ADD_SEALS = 1033, F_SEAL_SHRINK = 2, F_SEAL_GROW = 4 };
#endif

/* Below this, a copy or a sum is quicker than getting the GIL back from a busy thread. */
enum { KEEP_GIL_BYTES = 16 << 10, MAX_SLOT = 1 << 30 };

#define WITHOUT_GIL_IF_LARGE(bytes, statement)                                    \
    do {                                                                          \
        PyThreadState *saved = (bytes) > KEEP_GIL_BYTES ? PyEval_SaveThread() : NULL; \
        statement;                                                                \
        if (saved) PyEval_RestoreThread(saved);                                   \
    } while (0)

void *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

/* A Python built for an old glibc, as conda-forge's is, has no os.memfd_create and no seals. */
static PyObject *py_shared_memory(PyObject *module, PyObject *args) {
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "n", &bytes)) return NULL;
    int fd = syscall(SYS_memfd_create, "ringleader", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* If a peer could shrink it, our next access would be a SIGBUS. */
    int seals = F_SEAL_SHRINK | F_SEAL_GROW;
    if (fd >= 0 && ftruncate(fd, bytes) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0)
        return PyLong_FromLong(fd);
    PyErr_SetFromErrno(PyExc_OSError);
    if (fd >= 0) close(fd);
    return NULL;
}

static char *map_shared(int fd, size_t bytes) {
    struct stat status;
    if (fstat(fd, &status) == 0 && (size_t)status.st_size != bytes)
        return refuse("the shared memory has the wrong size");
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? (char *)PyErr_SetFromErrno(PyExc_OSError) : memory;
}

const kernel *kernel_at(long index) {
    return index >= 0 && index < KERNEL_COUNT ? &KERNELS[index] : refuse("no such kernel");
}

bool can_fold(const kernel *how, const Py_buffer *in, const Py_buffer *out) {
    uintptr_t a = (uintptr_t)in->buf, b = (uintptr_t)out->buf;
    return in->len == out->len && (a | b | in->len) % how->itemsize == 0 &&
           (a == b || a + in->len <= b || b + out->len <= a);
}

/* ---- Folding ---- */

static PyObject *py_find_kernel(PyObject *module, PyObject *args) {
    const char *dtype, *op;
    if (!PyArg_ParseTuple(args, "ss", &dtype, &op)) return NULL;
    int index = find_kernel(dtype, op);
    return index < 0 ? Py_NewRef(Py_None) : PyLong_FromLong(index);
}

static PyObject *py_fold(PyObject *module, PyObject *args) {
    int index, divisor;
    Py_buffer out;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "iw*O!i", &index, &out, &PyList_Type, &list, &divisor)) return NULL;
    const kernel *how = kernel_at(index);
    Py_ssize_t count = PyList_GET_SIZE(list), held = 0;
    Py_buffer *views = PyMem_New(Py_buffer, count);
    const char **sources = PyMem_New(const char *, count);
    if (!views || !sources) PyErr_NoMemory();
    else if (count < 2) refuse("a fold needs two sources or more");
    for (; !PyErr_Occurred() && held < count; held++) {
        PyObject *source = PyList_GetItem(list, held);
        if (!source || PyObject_GetBuffer(source, &views[held], PyBUF_SIMPLE) < 0) break;
        sources[held] = views[held].buf;
        if (!can_fold(how, &views[held], &out)) refuse("sources must be aligned, and as long as out");
    }
    if (!PyErr_Occurred())
        WITHOUT_GIL_IF_LARGE(out.len, fold(how, out.buf, sources, count, out.len, divisor));
    while (held) PyBuffer_Release(&views[--held]);
    PyMem_Free(views);
    PyMem_Free(sources);
    PyBuffer_Release(&out);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* ---- Arena ---- */

static bool valid_arena(int size, Py_ssize_t slot) {
    if (size >= 2 && size <= MAX_RANKS && slot > 0 && slot <= MAX_SLOT && slot % 64 == 0) return true;
    return refuse("an arena needs 2 to 1024 ranks, and a slot that is a multiple of 64 bytes");
}

static PyObject *py_arena_bytes(PyObject *module, PyObject *args) {
    int size;
    Py_ssize_t slot;
    if (!PyArg_ParseTuple(args, "in", &size, &slot) || !valid_arena(size, slot)) return NULL;
    return PyLong_FromSize_t(arena_bytes(size, slot));
}

static PyObject *Arena_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int fd, rank, size, crowded;
    Py_ssize_t slot;
    if (!PyArg_ParseTuple(args, "iiinp", &fd, &rank, &size, &slot, &crowded)) return NULL;
    if (!valid_arena(size, slot)) return NULL;
    if (rank < 0 || rank >= size) return refuse("no such rank");
    ArenaObject *self = (ArenaObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->arena = (arena){map_shared(fd, arena_bytes(size, slot)), rank, size, slot, crowded};
    if (!self->arena.memory) Py_CLEAR(self);
    return (PyObject *)self;
}

static void Arena_dealloc(ArenaObject *self) {
    if (self->arena.memory) munmap(self->arena.memory, arena_bytes(self->arena.size, self->arena.slot));
    Py_TYPE(self)->tp_free(self);
}

static bool run_signal_handlers(void *context) {
    PyThreadState **saved = context;
    PyEval_RestoreThread(*saved);
    bool raised = PyErr_CheckSignals() < 0;
    *saved = PyEval_SaveThread();
    return raised;
}

/* Reads the arguments that every call starts with: its number, signature and timeout. */
static bool read_call(call *this, PyObject *const *args, Py_ssize_t given, Py_ssize_t wanted,
                      PyThreadState **saved) {
    char *signature;
    Py_ssize_t size;
    if (given != wanted) return refuse("wrong number of arguments");
    if (PyBytes_AsStringAndSize(args[1], &signature, &size) < 0) return false;
    if (size > MAX_SIGNATURE) return refuse("the signature is too long");
    *this = (call){PyLong_AsUnsignedLongMask(args[0]), signature, size, PyFloat_AsDouble(args[2]),
                   0, run_signal_handlers, saved};
    return !PyErr_Occurred();
}

static PyObject *raise_for(outcome result) {
    if (result != SIGNALLED)
        PyErr_SetNone(result == TIMED_OUT ? PyExc_TimeoutError : PyExc_InterruptedError);
    return NULL;
}

static PyObject *payloads_of(const arena *shared) {
    PyObject *payloads = PyList_New(shared->size);
    for (int rank = 0; payloads && rank < shared->size; rank++) {
        size_t bytes;
        const char *start = arena_payload(shared, rank, &bytes);
        PyObject *payload = PyBytes_FromStringAndSize(start, bytes);
        if (payload) PyList_SET_ITEM(payloads, rank, payload);
        else Py_CLEAR(payloads);
    }
    return payloads;
}

static PyObject *Arena_exchange(ArenaObject *self, PyObject *const *args, Py_ssize_t given) {
    call this;
    PyThreadState *saved;
    Py_buffer payload;
    if (!read_call(&this, args, given, 4, &saved)) return NULL;
    if (PyObject_GetBuffer(args[3], &payload, PyBUF_SIMPLE) < 0) return NULL;
    if ((size_t)payload.len > self->arena.slot) {
        PyBuffer_Release(&payload);
        return refuse("the payload is larger than a slot");
    }
    saved = PyEval_SaveThread();
    outcome result = arena_exchange(&self->arena, &this, payload.buf, payload.len);
    PyEval_RestoreThread(saved);
    PyBuffer_Release(&payload);
    if (result == DONE) return payloads_of(&self->arena);
    return result == MISMATCHED ? Py_NewRef(Py_None) : raise_for(result);
}

PyObject *all_reduce_buffers(ArenaObject *self, call *this, const kernel *how, const Py_buffer *in,
                             const Py_buffer *out) {
    PyThreadState *saved = PyEval_SaveThread();
    this->signalled = run_signal_handlers;
    this->context = &saved;
    outcome result = arena_all_reduce(&self->arena, this, how, in->buf, out->buf, out->len);
    PyEval_RestoreThread(saved);
    if (result == DONE || result == MISMATCHED) return PyBool_FromLong(result == DONE);
    return raise_for(result);
}

static PyObject *Arena_all_reduce(ArenaObject *self, PyObject *const *args, Py_ssize_t given) {
    call this;
    const kernel *how;
    Py_buffer in = {0}, out = {0};
    PyObject *agreed = NULL;
    if (read_call(&this, args, given, 6, NULL) && (how = kernel_at(PyLong_AsLong(args[3]))) &&
        PyObject_GetBuffer(args[4], &in, PyBUF_SIMPLE) == 0 &&
        PyObject_GetBuffer(args[5], &out, PyBUF_WRITABLE) == 0)
        agreed = can_fold(how, &in, &out) ? all_reduce_buffers(self, &this, how, &in, &out)
                                          : refuse("the arrays must be aligned, and equally long");
    PyBuffer_Release(&in);
    PyBuffer_Release(&out);
    return agreed;
}

static PyObject *Arena_has_arrived(ArenaObject *self, PyObject *argument) {
    long rank = PyLong_AsLong(argument);
    if (rank < 0 || rank >= self->arena.size) return refuse("no such rank");
    return PyBool_FromLong(arena_has_arrived(&self->arena, rank));
}

static PyObject *Arena_interrupt(ArenaObject *self, PyObject *unused) {
    arena_interrupt(&self->arena);
    Py_RETURN_NONE;
}

PyTypeObject ArenaType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ringleader.collective._native.Arena",
    .tp_basicsize = sizeof(ArenaObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Arena_new,
    .tp_dealloc = (destructor)Arena_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"exchange", (PyCFunction)(void (*)(void))Arena_exchange, METH_FASTCALL},
        {"all_reduce", (PyCFunction)(void (*)(void))Arena_all_reduce, METH_FASTCALL},
        {"has_arrived", (PyCFunction)Arena_has_arrived, METH_O},
        {"interrupt", (PyCFunction)Arena_interrupt, METH_NOARGS},
        {NULL},
    },
};

/* ---- Pipe ---- */

typedef struct {
    PyObject_HEAD
    pipe_end end;
} PipeObject;

static PyObject *py_pipe_bytes(PyObject *module, PyObject *argument) {
    size_t capacity = PyLong_AsSize_t(argument);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(pipe_bytes(capacity));
}

static PyObject *Pipe_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int fd, side;
    Py_ssize_t capacity;
    if (!PyArg_ParseTuple(args, "ipn", &fd, &side, &capacity)) return NULL;
    if (capacity <= 0 || capacity > MAX_SLOT) return refuse("the capacity is out of range");
    PipeObject *self = (PipeObject *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->end = (pipe_end){map_shared(fd, pipe_bytes(capacity)), capacity, side};
    if (!self->end.memory) Py_CLEAR(self);
    return (PyObject *)self;
}

static void Pipe_dealloc(PipeObject *self) {
    if (self->end.memory) munmap(self->end.memory, pipe_bytes(self->end.capacity));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *Pipe_write(PipeObject *self, PyObject *argument) {
    Py_buffer view;
    size_t moved;
    if (PyObject_GetBuffer(argument, &view, PyBUF_SIMPLE) < 0) return NULL;
    WITHOUT_GIL_IF_LARGE(view.len, moved = pipe_write(&self->end, view.buf, view.len));
    PyBuffer_Release(&view);
    return PyLong_FromSize_t(moved);
}

static PyObject *Pipe_read_into(PipeObject *self, PyObject *argument) {
    Py_buffer view;
    size_t moved;
    if (PyObject_GetBuffer(argument, &view, PyBUF_WRITABLE) < 0) return NULL;
    WITHOUT_GIL_IF_LARGE(view.len, moved = pipe_read(&self->end, view.buf, view.len));
    PyBuffer_Release(&view);
    return PyLong_FromSize_t(moved);
}

static PyObject *Pipe_arm(PipeObject *self, PyObject *unused) {
    pipe_arm(&self->end);
    Py_RETURN_NONE;
}

static PyObject *Pipe_claim_wakeup(PipeObject *self, PyObject *unused) {
    return PyBool_FromLong(pipe_claim_wakeup(&self->end));
}

static PyTypeObject PipeType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ringleader.collective._native.Pipe",
    .tp_basicsize = sizeof(PipeObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Pipe_new,
    .tp_dealloc = (destructor)Pipe_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"write", (PyCFunction)Pipe_write, METH_O},
        {"read_into", (PyCFunction)Pipe_read_into, METH_O},
        {"arm", (PyCFunction)Pipe_arm, METH_NOARGS},
        {"claim_wakeup", (PyCFunction)Pipe_claim_wakeup, METH_NOARGS},
        {NULL},
    },
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ringleader.collective._native",
    .m_size = -1,
    .m_methods = (PyMethodDef[]){
        {"find_kernel", py_find_kernel, METH_VARARGS},
        {"fold", py_fold, METH_VARARGS},
        {"shared_memory", py_shared_memory, METH_VARARGS},
        {"arena_bytes", py_arena_bytes, METH_VARARGS},
        {"pipe_bytes", py_pipe_bytes, METH_O},
        {NULL},
    },
};

PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    PyTypeObject *types[] = {&ArenaType, &PipeType, &ShortcutType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    return module;
}
