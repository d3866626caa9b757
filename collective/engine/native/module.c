/* The extension module, which `_native.pyi` documents, and its shared-memory objects. */
#define IMPORTS_NUMPY
#include "python.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "arrays.h"
#include "call.h"
#include "state.h"

struct names names;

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

static void release_board(PyObject *capsule) {
    board_unmap(PyCapsule_GetPointer(capsule, "Board"));
    free(PyCapsule_GetPointer(capsule, "Board"));
}

static void release_ring(PyObject *capsule) {
    ring_unmap(PyCapsule_GetPointer(capsule, "Ring"));
    free(PyCapsule_GetPointer(capsule, "Ring"));
}

/* Returns a capsule that owns zeroed memory. */
static PyObject *new_capsule(size_t bytes, const char *name, PyCapsule_Destructor release) {
    void *contents = calloc(1, bytes);
    PyObject *capsule = contents ? PyCapsule_New(contents, name, release) : PyErr_NoMemory();
    if (!capsule) free(contents);
    return capsule;
}

static PyObject *py_board(PyObject *module, PyObject *arguments) {
    int fd, rank, size;
    struct stat status;
    if (!PyArg_ParseTuple(arguments, "iii", &fd, &rank, &size)) return NULL;
    if (fstat(fd, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    if ((size_t)status.st_size != board_bytes(size)) return refuse("the memory has the wrong size");
    PyObject *made = new_capsule(sizeof(board), "Board", release_board);
    if (made && !board_map(PyCapsule_GetPointer(made, "Board"), fd, rank, size))
        Py_SETREF(made, PyErr_SetFromErrno(PyExc_OSError));
    return made;
}

static PyObject *py_ring(PyObject *module, PyObject *arguments) {
    int fd, side;
    struct stat status;
    if (!PyArg_ParseTuple(arguments, "ip", &fd, &side)) return NULL;
    if (fstat(fd, &status) < 0) return PyErr_SetFromErrno(PyExc_OSError);
    size_t capacity = (status.st_size - RING_CONTROL_BYTES) / 2;
    PyObject *made = is_capacity(capacity) ? new_capsule(sizeof(ring), "Ring", release_ring) : NULL;
    if (made && !ring_map(PyCapsule_GetPointer(made, "Ring"), fd, capacity, side))
        Py_SETREF(made, PyErr_SetFromErrno(PyExc_OSError));
    return made;
}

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
            {"Board", py_board, METH_VARARGS},
            {"Ring", py_ring, METH_VARARGS},
            {"ring_memory", py_ring_memory, METH_O},
            {"board_memory", py_board_memory, METH_VARARGS},
            {"find_kernel", py_find_kernel, METH_VARARGS},
            {"parse_frame", py_parse_frame, METH_VARARGS},
            FAST_METHOD("fingerprint", py_fingerprint),
            {"empty_like", py_empty_like, METH_O},
            {"sent_bytes", py_sent_bytes, METH_NOARGS},
            FAST_METHOD("copy_state", py_copy_state),
            {NULL},
        },
};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    names = (struct names){
        PyUnicode_InternFromString("decode_dtype"), PyUnicode_InternFromString("future_of"),
        PyUnicode_InternFromString("native"), PyUnicode_InternFromString("prepare_and_call")};
    PyObject *module =
        !PyErr_Occurred() && find_main_thread() ? PyModule_Create(&definition) : NULL;
    PyTypeObject *types[] = {&PlanType, &RequestType, &LaneType, &CollectivesType, &MessagesType};
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    pthread_atfork(NULL, NULL, note_fork);
    return module;
}
