/* What `run_elastic` needs in C. */
#pragma once

#include "python.h"

PyObject *py_copy_state(PyObject *module, PyObject *const *args, Py_ssize_t count);
