#include "arrays.h"

#include <sys/mman.h>

#include "lane.h"

enum { PAGE = 4096, HUGE_PAGES_FROM = 4 << 20 };

static bool is_plain(PyObject *x) {
    return PyArray_CheckExact(x) && PyArray_IS_C_CONTIGUOUS((PyArrayObject *)x);
}

static PyArrayObject *scalar_array(int type, const void *value) {
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(0, NULL, type);
    if (array) memcpy(PyArray_DATA(array), value, PyArray_ITEMSIZE(array));
    return array;
}

PyArrayObject *plain_array(PyObject *x) {
    if (is_plain(x)) return (PyArrayObject *)Py_NewRef(x);
    if (PyFloat_CheckExact(x)) return scalar_array(NPY_DOUBLE, &(double){PyFloat_AS_DOUBLE(x)});
    if (PyBool_Check(x)) return scalar_array(NPY_BOOL, &(npy_bool){x == Py_True});
    if (PyLong_CheckExact(x)) {
        int overflow;
        int64_t value = PyLong_AsLongLongAndOverflow(x, &overflow);
        return overflow ? NULL : scalar_array(NPY_INT64, &value);
    }
    return PyArray_IsScalar(x, Number) ? (PyArrayObject *)PyArray_FromScalar(x, NULL) : NULL;
}

static bool has_dtype(PyArrayObject *array, PyArray_Descr *dtype) {
    return dtype &&
           (PyArray_DESCR(array) == dtype || PyArray_EquivTypes(PyArray_DESCR(array), dtype));
}

static bool suits(const part *self, PyObject *array) {
    return is_plain(array) && has_dtype((PyArrayObject *)array, self->plan->dtype);
}

static uint64_t rows_of(PyArrayObject *array) {
    return PyArray_NDIM(array) ? PyArray_DIM(array, 0) : 1;
}

static const npy_intp *row_shape_of(PyArrayObject *array) {
    return PyArray_NDIM(array) ? PyArray_DIMS(array) + 1 : NULL;
}

bool set_arrays(part *self, PyObject *source, PyObject *target) {
    int flags = self->plan->flags, ndim = -1;
    const npy_intp *row_shape = NULL;
    self->out_rows = NO_ROWS;
    if (source != Py_None) {
        if (!suits(self, source)) return false;
        PyArrayObject *x = self->source = (PyArrayObject *)Py_NewRef(source);
        bool concatenates = !(flags & (REDUCES | FROM_ROOT | OF_MESSAGE));
        if (flags & SPLITS && !PyArray_NDIM(x)) return false;
        bool is_one_row = flags & STACKS || (concatenates && !PyArray_NDIM(x));
        ndim = PyArray_NDIM(x) + is_one_row;
        row_shape = is_one_row ? PyArray_DIMS(x) : row_shape_of(x);
        self->rows = is_one_row ? 1 : rows_of(x);
    }
    if (target != Py_None) {
        if (target != source && !suits(self, target)) return false;
        PyArrayObject *out = self->target = (PyArrayObject *)Py_NewRef(target);
        if (!PyArray_ISWRITEABLE(out)) return false;
        if (ndim >= 0 && ndim != PyArray_NDIM(out)) return false;
        if (ndim > 1 && memcmp(row_shape, row_shape_of(out), (ndim - 1) * sizeof *row_shape))
            return false;
        ndim = PyArray_NDIM(out);
        row_shape = row_shape_of(out);
        self->out_rows = rows_of(out);
    }
    if (ndim < 0) return true;
    layout parsed;
    return (self->layout = plan_layout(self->plan, ndim, row_shape)) &&
           PyBytes_GET_SIZE(self->layout) <= MAX_DESCRIPTOR / 2 &&
           parse_layout(&parsed, PyBytes_AS_STRING(self->layout), PyBytes_GET_SIZE(self->layout));
}

static bool read_counts(PyObject **into, PyObject *counts, int ranks) {
    if (counts == Py_None) return true;
    if (!PyBytes_Check(counts) || PyBytes_GET_SIZE(counts) != 8 * ranks)
        return refuse("counts must be 8 bytes for each rank");
    return (*into = Py_NewRef(counts));
}

static bool read_pieces(PyObject **into, PyObject *pieces, PyArrayObject *whole, int flags) {
    if (pieces == Py_None) return true;
    if (!whole || !PyArray_ISWRITEABLE(whole) || !PyTuple_Check(pieces))
        return refuse("pieces must be a tuple, with an array that stands for them");
    npy_intp bytes = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pieces); i++) {
        PyObject *piece = PyTuple_GET_ITEM(pieces, i);
        if (!PyArray_Check(piece) || !PyArray_CHKFLAGS((PyArrayObject *)piece, flags))
            return refuse("a piece must be an array, and writable if it is an output");
        bytes += PyArray_SIZE((PyArrayObject *)piece) * PyArray_ITEMSIZE(whole);
    }
    if (bytes != PyArray_NBYTES(whole)) return refuse("the pieces do not add up");
    return (*into = Py_NewRef(pieces));
}

bool read_part(part *self, PyObject *fields, int ranks) {
    if (!PyTuple_Check(fields) || PyTuple_GET_SIZE(fields) != PART_FIELDS)
        return refuse("not a Part");
    PyObject **field = &PyTuple_GET_ITEM(fields, 0);
    if (!(self->plan = plan_from(field[0]))) return false;
    if (!set_arrays(self, field[1], field[2]))
        return PyErr_Occurred() ? false : (bool)refuse("the arrays do not suit the call");
    if (!read_counts(&self->counts, field[3], ranks)) return false;
    for (int rank = 0; self->counts && !self->source && rank < ranks; rank++)
        self->rows += word_at(PyBytes_AS_STRING(self->counts), rank);
    return read_counts(&self->out_counts, field[4], ranks) &&
           read_pieces(&self->packed, field[5], self->source, 0) &&
           read_pieces(&self->unpacked, field[6], self->target, NPY_ARRAY_WRITEABLE);
}

void release_part(part *self) {
    Py_XDECREF(self->plan);
    Py_XDECREF(self->source);
    Py_XDECREF(self->target);
    Py_XDECREF(self->counts);
    Py_XDECREF(self->out_counts);
    Py_XDECREF(self->packed);
    Py_XDECREF(self->unpacked);
    Py_XDECREF(self->layout);
}

/* ---- Packing ---- */

bool is_raw(PyArrayObject *piece, PyArrayObject *whole) {
    return PyArray_DESCR(piece) == PyArray_DESCR(whole) && PyArray_IS_C_CONTIGUOUS(piece) &&
           !PyArray_HASFIELDS(piece);
}

bool overlap(PyArrayObject *a, PyArrayObject *b) {
    if (!b || PyArray_BYTES(a) > PyArray_BYTES(b)) return b && overlap(b, a);
    return PyArray_BYTES(b) < PyArray_BYTES(a) + PyArray_NBYTES(a) && PyArray_NBYTES(b) > 0;
}

/* NumPy handles strides, byte order, and the gaps between a record's fields. */
static void copy_with_numpy(lane *lane, PyArrayObject *whole, char *place, PyArrayObject *piece,
                            bool inward) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyArrayObject *view = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(whole)), PyArray_NDIM(piece),
        PyArray_DIMS(piece), NULL, place, NPY_ARRAY_WRITEABLE, NULL);
    if (!view || PyArray_CopyInto(inward ? view : piece, inward ? piece : view) < 0)
        lane_catch(lane);
    Py_XDECREF(view);
    PyGILState_Release(gil);
}

static void copy_pieces(lane *lane, PyArrayObject *whole, PyObject *pieces, bool inward) {
    char *place = PyArray_BYTES(whole);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pieces) && !lane->failure; i++) {
        PyArrayObject *piece = piece_at(pieces, i);
        size_t bytes = PyArray_SIZE(piece) * PyArray_ITEMSIZE(whole);
        char *data = PyArray_BYTES(piece);
        if (is_raw(piece, whole)) memcpy(inward ? place : data, inward ? data : place, bytes);
        else copy_with_numpy(lane, whole, place, piece, inward);
        place += bytes;
    }
}

void pack(lane *lane, const part *self) {
    if (self->packed) copy_pieces(lane, self->source, self->packed, true);
}

void unpack(lane *lane, const part *self) {
    if (self->unpacked) copy_pieces(lane, self->target, self->unpacked, false);
}

/* ---- Results ---- */

char *allocate_array(size_t bytes) {
    char *memory = malloc(bytes ? bytes : 1);
    /* Ask for huge pages, as NumPy does: faulting in small ones takes longer than filling them. */
    if (memory && bytes >= HUGE_PAGES_FROM)
        madvise(memory + -(uintptr_t)memory % PAGE, bytes - PAGE, MADV_HUGEPAGE);
    return memory;
}

PyObject *array_like(PyArrayObject *x) {
    PyArray_Descr *dtype = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(x));
    return PyArray_NewFromDescr(&PyArray_Type, dtype, PyArray_NDIM(x), PyArray_DIMS(x), NULL, NULL,
                                0, NULL);
}

/* This handler lets an array own, resize and free memory that came from `allocate_array`. */
static void *allocate(void *context, size_t bytes) { return malloc(bytes); }
static void *allocate_zeros(void *context, size_t count, size_t size) {
    return calloc(count, size);
}
static void *reallocate(void *context, void *memory, size_t bytes) {
    return realloc(memory, bytes);
}
static void deallocate(void *context, void *memory, size_t bytes) { free(memory); }
static PyDataMem_Handler HANDLER = {
    "ringleader", 1, {NULL, allocate, allocate_zeros, reallocate, deallocate}};

static PyArray_Descr *dtype_of(PyObject *owner, const layout *of) {
    PyObject *text = PyBytes_FromStringAndSize(of->dtype, of->dtype_bytes);
    PyObject *found = text ? PyObject_CallMethodOneArg(owner, names.decode_dtype, text) : NULL;
    Py_XDECREF(text);
    PyArray_Descr *dtype = (PyArray_Descr *)found;
    if (!found || (PyArray_DescrCheck(found) && PyDataType_ELSIZE(dtype) == of->itemsize &&
                   !PyDataType_REFCHK(dtype) && !PyDataType_HASSUBARRAY(dtype)))
        return dtype;
    Py_DECREF(found);
    return refuse("the dtype that came does not have the size that came with it");
}

PyObject *array_around(PyObject *owner, char **memory, const layout *of, uint64_t rows) {
    static PyObject *handler;
    if (!handler && !(handler = PyCapsule_New(&HANDLER, "mem_handler", NULL))) return NULL;
    npy_intp shape[MAX_NDIM] = {rows};
    for (uint32_t axis = 1; axis < of->ndim; axis++) shape[axis] = word_at(of->dims, axis - 1);
    PyArray_Descr *dtype = dtype_of(owner, of);
    if (!dtype) return NULL;
    /* Decoding the dtype may have let another thread take the memory first. */
    if (!*memory) return Py_DECREF(dtype), NULL;
    PyArrayObject *array = (PyArrayObject *)PyArray_NewFromDescr(
        &PyArray_Type, dtype, of->ndim, shape, NULL, *memory, NPY_ARRAY_WRITEABLE, NULL);
    if (!array) return NULL;
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler);
    PyArray_ENABLEFLAGS(array, NPY_ARRAY_OWNDATA);
    *memory = NULL;
    return (PyObject *)array;
}

/* ---- Dicts of arrays, for which a loop in Python would cost more than the call ---- */

static bool holds_numbers(PyArrayObject *array, int flags) {
    return PyArray_CheckExact(array) && PyArray_ISNOTSWAPPED(array) &&
           PyArray_CHKFLAGS(array, flags) && (PyArray_ISNUMBER(array) || PyArray_ISUSERDEF(array));
}

PyObject *py_fingerprint(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyTuple_Check(args[0])) return refuse("wrong arguments");
    PyObject *arrays = args[0];
    size_t words = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arrays); i++) {
        PyArrayObject *array = piece_at(arrays, i);
        if (!holds_numbers(array, args[1] == Py_True ? NPY_ARRAY_CARRAY : 0)) Py_RETURN_NONE;
        words += 2 + PyArray_NDIM(array);
    }
    PyObject *print = PyBytes_FromStringAndSize(NULL, words * sizeof(npy_intp));
    npy_intp *word = print ? (npy_intp *)PyBytes_AS_STRING(print) : NULL;
    for (Py_ssize_t i = 0; print && i < PyTuple_GET_SIZE(arrays); i++) {
        PyArrayObject *array = piece_at(arrays, i);
        *word++ = PyArray_TYPE(array);
        *word++ = PyArray_NDIM(array);
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) *word++ = PyArray_DIM(array, axis);
    }
    return print;
}

PyObject *py_empty_like(PyObject *module, PyObject *arrays) {
    if (!PyDict_CheckExact(arrays)) return refuse("not a dict");
    /* Copying a dict and then replacing its values is quicker than building one. */
    PyObject *made = PyDict_Copy(arrays), *key, *like;
    for (Py_ssize_t at = 0; made && PyDict_Next(made, &at, &key, &like);) {
        PyObject *array =
            PyArray_Check(like) ? array_like((PyArrayObject *)like) : refuse("not an array");
        if (!array || PyDict_SetItem(made, key, array) < 0) Py_CLEAR(made);
        Py_XDECREF(array);
    }
    return made;
}
