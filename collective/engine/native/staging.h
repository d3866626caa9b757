/* A request whose arrays stand for ones on a GPU. These functions call a Python object, `Staging`
 * in `engine/plan.py`, which explains them.
 *
 * Each needs the lane's lock and takes the GIL. An error fails the lane. An answer of "not yet"
 * sets the lane's `polls`, since nothing will wake it when the GPU is done.
 */
#pragma once

#include "python.h"

struct lane;

typedef struct {
    size_t address, bytes;
} span;

typedef struct {
    struct lane *lane;
    PyObject *object;
    bool can_begin, is_filled; /* Once either is true, there is no need to ask again. */
    /* What has been written and not yet reported. */
    span *spans;
    size_t span_count, capacity, unreported_bytes, reported_bytes;
} staging;

/* These two need only the GIL. */
staging *staging_new(struct lane *lane, PyObject *object);
void staging_free(staging *self);

bool staging_can_begin(staging *self);
size_t staging_filled(staging *self, const char *data, size_t bytes);
/* Returns a new reference, or NULL if the result belongs on the host. */
PyObject *staging_allocate(staging *self, const char *layout, size_t layout_bytes, uint64_t rows);
void staging_wrote(staging *self, const char *data, size_t bytes);
/* `bytes` is the size of a message, or -1 for a collective. */
bool staging_finish(staging *self, Py_ssize_t bytes);
