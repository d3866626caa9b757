#include "staging.h"

#include "lane.h"

/* A report may wait milliseconds for the GIL, so each is an eighth of all the earlier ones. */
enum { MIN_REPORT_BYTES = 1 << 20, REPORT_FRACTION = 8 };

staging *staging_new(lane *lane, PyObject *object) {
    staging *self = malloc(sizeof *self);
    if (self) *self = (staging){lane, Py_NewRef(object)};
    else PyErr_NoMemory();
    return self;
}

void staging_free(staging *self) {
    Py_DECREF(self->object);
    free(self->spans);
    free(self);
}

/* Calls a method, and returns its answer if that is a number, and otherwise 0. */
static size_t ask(staging *self, const char *method, const char *format, ...) {
    if (self->lane->failure || !Py_IsInitialized()) return 0;
    PyGILState_STATE gil = PyGILState_Ensure();
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? PyObject_GetAttrString(self->object, method) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    size_t answer = result && PyLong_Check(result) ? PyLong_AsSize_t(result) : 0;
    if (PyErr_Occurred()) lane_catch(self->lane);
    Py_XDECREF(result);
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    PyGILState_Release(gil);
    return self->lane->failure ? 0 : answer;
}

static bool poll_unless(staging *self, bool is_ready) {
    self->lane->polls |= !is_ready;
    return is_ready;
}

bool staging_can_begin(staging *self) {
    return poll_unless(self, self->can_begin = self->can_begin || ask(self, "can_begin", "()"));
}

size_t staging_filled(staging *self, const char *data, size_t bytes) {
    if (!bytes || (self->is_filled = self->is_filled || ask(self, "is_filled", "()"))) return bytes;
    size_t count = ask(self, "filled", "(nn)", (Py_ssize_t)data, (Py_ssize_t)bytes);
    return poll_unless(self, count >= bytes) ? bytes : count;
}

PyObject *staging_allocate(staging *self, const char *layout, size_t layout_bytes, uint64_t rows) {
    if (!Py_IsInitialized()) return NULL;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *array = PyObject_CallMethod(self->object, "allocate", "y#K", layout,
                                          (Py_ssize_t)layout_bytes, (unsigned long long)rows);
    if (!array) lane_catch(self->lane);
    else if (!PyArray_Check(array)) Py_CLEAR(array);
    PyGILState_Release(gil);
    return array;
}

static void report(staging *self) {
    if (!self->span_count) return;
    ask(self, "wrote", "(y#)", self->spans, (Py_ssize_t)(self->span_count * sizeof(span)));
    self->reported_bytes += self->unreported_bytes;
    self->span_count = self->unreported_bytes = 0;
}

void staging_wrote(staging *self, const char *data, size_t bytes) {
    if (!bytes) return;
    if (self->span_count == self->capacity) {
        span *spans = realloc(self->spans, (2 * self->capacity + 16) * sizeof(span));
        if (!spans) return lane_fail(self->lane, OUT_OF_MEMORY, -1);
        self->spans = spans;
        self->capacity = 2 * self->capacity + 16;
    }
    self->spans[self->span_count++] = (span){(size_t)data, bytes};
    self->unreported_bytes += bytes;
    if (self->unreported_bytes >= MIN_REPORT_BYTES &&
        self->unreported_bytes >= self->reported_bytes / REPORT_FRACTION)
        report(self);
}

bool staging_finish(staging *self, Py_ssize_t bytes) {
    report(self);
    return poll_unless(self, bytes < 0 ? ask(self, "finish", "(O)", Py_None)
                                       : ask(self, "finish", "(n)", bytes));
}
