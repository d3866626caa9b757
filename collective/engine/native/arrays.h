/* Converts between NumPy's arrays and the plain memory that the engine moves. */
#pragma once

#include "python.h"

#include "header.h"
#include "request.h"

/* Returns a new reference to `x` as a contiguous array, or NULL with no exception if it is neither
 * such an array nor a number. */
PyArrayObject *plain_array(PyObject *x);

/* Sets a part's arrays, each of which may be None. Returns false, with no exception unless memory
 * ran out, if they do not suit its plan or each other. */
bool set_arrays(part *self, PyObject *source, PyObject *target);

/* Fills a part from a Python `Part`, or raises. */
bool read_part(part *self, PyObject *fields, int ranks);
void release_part(part *self);

static inline PyArrayObject *piece_at(PyObject *pieces, Py_ssize_t index) {
    return (PyArrayObject *)PyTuple_GET_ITEM(pieces, index);
}

/* Whether a piece's memory holds just the bytes that packing it into `whole` would give. */
bool is_raw(PyArrayObject *piece, PyArrayObject *whole);

/* Whether two contiguous arrays share memory. `b` may be NULL. */
bool overlap(PyArrayObject *a, PyArrayObject *b);

/* Copies `packed` into `source`, and `target` into `unpacked`. They need no GIL. */
void pack(struct lane *lane, const part *self);
void unpack(struct lane *lane, const part *self);

/* Returns a new contiguous array of the same dtype and shape. */
PyObject *array_like(PyArrayObject *x);

/* Returns memory for `array_around`, or NULL. It needs no GIL. */
char *allocate_array(size_t bytes);

/* Returns an array that has taken over `*memory`. `owner.decode_dtype` reads the dtype's name. */
PyObject *array_around(PyObject *owner, char **memory, const layout *of, uint64_t rows);

PyObject *py_fingerprint(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *py_empty_like(PyObject *module, PyObject *arrays);
