/* What the files that speak to Python share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "arena.h"

typedef struct {
    PyObject_HEAD
    arena arena;
} ArenaObject;

extern PyTypeObject ArenaType, ShortcutType;

/* Each raises ValueError and returns NULL if it must refuse. */
void *refuse(const char *reason);
const kernel *kernel_at(long index);

/* Whether a kernel may read `in` while it writes `out`. */
bool can_fold(const kernel *how, const Py_buffer *in, const Py_buffer *out);

/* Reduces without the GIL. Returns whether the signatures agreed, or raises. */
PyObject *all_reduce_buffers(ArenaObject *self, call *this, const kernel *how, const Py_buffer *in,
                             const Py_buffer *out);
