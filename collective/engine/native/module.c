/* The native core as a module. `_native.pyi` documents it. */
#define IMPORTS_NUMPY
#include "python.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "arrays.h"
#include "call.h"

/* The kernel's numbers, which glibc names only since 2.27. */
#ifndef F_ADD_SEALS
enum { F_ADD_SEALS = 1033, F_SEAL_SHRINK = 2, F_SEAL_GROW = 4 };
#endif

/* ---- Shared memory ---- */

static bool is_capacity(size_t bytes) {
    if (bytes >= RING_CONTROL_BYTES && bytes <= 1 << 30 && !(bytes & (bytes - 1))) return true;
    return refuse("a ring's capacity must be a power of two from 64 KiB to 1 GiB");
}

/* A Python built for an old glibc, as conda-forge's is, has no os.memfd_create and no seals. */
static PyObject *shared_memory(size_t bytes) {
    int fd = syscall(SYS_memfd_create, "ringleader", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* If a peer could shrink it, our next access would be a SIGBUS. */
    if (fd >= 0 && ftruncate(fd, bytes) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        return PyLong_FromLong(fd);
    PyErr_SetFromErrno(PyExc_OSError);
    if (fd >= 0) close(fd);
    return NULL;
}

static PyObject *py_ring_memory(PyObject *module, PyObject *argument) {
    size_t capacity = PyLong_AsSize_t(argument);
    if (PyErr_Occurred() || !is_capacity(capacity)) return NULL;
    return shared_memory(RING_CONTROL_BYTES + 2 * capacity);
}

static PyObject *py_board_memory(PyObject *module, PyObject *arguments) {
    int size;
    return PyArg_ParseTuple(arguments, "i", &size) ? shared_memory(board_bytes(size)) : NULL;
}

static PyObject *Board_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    int fd, rank, size;
    struct stat status;
    if (!PyArg_ParseTuple(arguments, "iii", &fd, &rank, &size)) return NULL;
    if (fstat(fd, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    if ((size_t)status.st_size != board_bytes(size)) return refuse("the memory has the wrong size");
    BoardObject *self = (BoardObject *)type->tp_alloc(type, 0);
    if (self && !board_map(&self->board, fd, rank, size)) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void Board_dealloc(BoardObject *self) {
    board_unmap(&self->board);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject BoardType = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "ringleader.collective.engine._native.Board",
    .tp_basicsize = sizeof(BoardObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Board_new,
    .tp_dealloc = (destructor)Board_dealloc,
};

static PyObject *Ring_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    int fd, side;
    struct stat status;
    if (!PyArg_ParseTuple(arguments, "ip", &fd, &side)) return NULL;
    if (fstat(fd, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    size_t capacity = (status.st_size - RING_CONTROL_BYTES) / 2;
    RingObject *self = is_capacity(capacity) ? (RingObject *)type->tp_alloc(type, 0) : NULL;
    if (self && !ring_map(&self->ring, fd, capacity, side)) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void Ring_dealloc(RingObject *self) {
    ring_unmap(&self->ring);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject RingType = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "ringleader.collective.engine._native.Ring",
    .tp_basicsize = sizeof(RingObject),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = Ring_new,
    .tp_dealloc = (destructor)Ring_dealloc,
};

/* ---- Functions ---- */

static PyObject *py_find_kernel(PyObject *module, PyObject *arguments) {
    const char *dtype, *op;
    if (!PyArg_ParseTuple(arguments, "ss", &dtype, &op)) return NULL;
    return PyLong_FromLong(find_kernel(dtype, op));
}

static PyObject *py_parse_frame(PyObject *module, PyObject *arguments) {
    const char *bytes;
    Py_ssize_t size;
    int ranks;
    header h;
    descriptor d = {0};
    if (!PyArg_ParseTuple(arguments, "y#i", &bytes, &size, &ranks)) return NULL;
    if (ranks < 0 || (size_t)size < sizeof h || !parse_header(&h, bytes) ||
        (size_t)size < sizeof h + h.descriptor_bytes ||
        (h.kind <= ANNOUNCEMENT && !parse_descriptor(&d, &h, bytes + sizeof h, ranks)))
        Py_RETURN_NONE;
    return Py_BuildValue("(HHIKKKII)y#n", h.kind, h.flags, h.number, h.key, h.rows, h.out_rows,
                         h.descriptor_bytes, h.body_bytes, d.layout ? d.layout : "",
                         (Py_ssize_t)d.layout_bytes, d.row_bytes);
}

static void note_fork(void) {
    fork_depth++;
    main_thread = (unsigned long)pthread_self();
}

static bool find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(threading);
    Py_XDECREF(thread);
    Py_XDECREF(ident);
    return !PyErr_Occurred();
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "ringleader.collective.engine._native",
    .m_size = -1,
    .m_methods =
        (PyMethodDef[]){
            {"ring_memory", py_ring_memory, METH_O},
            {"board_memory", py_board_memory, METH_VARARGS},
            {"find_kernel", py_find_kernel, METH_VARARGS},
            {"parse_frame", py_parse_frame, METH_VARARGS},
            FAST_METHOD("view_memory", py_view_memory),
            FAST_METHOD("fingerprint", py_fingerprint),
            {"empty_like", py_empty_like, METH_O},
            {NULL},
        },
};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    PyObject *module = find_main_thread() ? PyModule_Create(&definition) : NULL;
    PyTypeObject *types[] = {&BoardType, &RingType,        &PlanType,    &RequestType,
                             &LaneType,  &CollectivesType, &MessagesType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    pthread_atfork(NULL, NULL, note_fork);
    return module;
}
