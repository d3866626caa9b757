/* Python's and NumPy's headers, and what the files that speak to Python share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ringleader_array_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <stdbool.h>

#include "sizes.h"

#define FAST_METHOD(name, function) {name, (PyCFunction)(void (*)(void))function, METH_FASTCALL}

/* The fields that every type of this module starts with. */
#define NATIVE_TYPE(name, object, flags)                                                           \
    .ob_base = {PyObject_HEAD_INIT(NULL)}, .tp_basicsize = sizeof(object),                         \
    .tp_name = "ringleader.collective.engine._native." name,                                       \
    .tp_flags = Py_TPFLAGS_DEFAULT | flags

/* The attributes that are looked up on hot paths, interned when the module loads. */
extern struct names {
    PyObject *decode_dtype, *future_of, *native, *prepare_and_call;
} names;

/* Raises ValueError for a misuse of the module, which only a bug in this package could cause. */
static inline void *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

/* Clears the exception that is being raised, and returns it. */
static inline PyObject *take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}
