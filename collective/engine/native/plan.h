/* A plan is what Python has worked out for one kind of call. `engine/plan.py` explains it. */
#pragma once

#include "python.h"

#include "kernels.h"

/* Who sends and who receives, and what becomes of the rows. */
enum {
    FROM_ROOT = 1,
    TO_ROOT = 2,
    SPLITS = 4,
    REDUCES = 8,
    STACKS = 16,
    PREFIX = 32,
    EXCLUSIVE = 64,
    NO_DATA = 128,
    REJECTS = 256,
    OF_MESSAGE = 512,
    OF_OBJECT = 1024,
};

typedef struct {
    int32_t op, a, b, c, d, e;
} instruction;

typedef struct {
    const instruction *code; /* NULL if there is no such schedule. */
    size_t length;
} schedule;

typedef struct {
    uint64_t max_block_bytes;
    schedule out_of_place, in_place;
} choice;

typedef struct {
    PyObject_HEAD
    PyObject *fields; /* The constructor's arguments, from which the rest is borrowed. */
    PyObject *signature, *dtype_name, *reduce;
    PyArray_Descr *dtype; /* NULL if this rank gives no array. */
    PyObject *layouts[2]; /* Of a scalar and of a vector, which need no more than the dtype. */
    uint64_t digest;
    int flags, root;
    const kernel *kernel; /* NULL if `reduce` does the arithmetic, or there is none. */
    const char *identity;
    size_t itemsize, wide_itemsize, inline_bytes;
    choice *choices;
    Py_ssize_t choice_count;
} plan;

extern PyTypeObject PlanType;

/* Returns the layout of an array of the plan's dtype. `row_shape` has ndim - 1 lengths. */
PyObject *plan_layout(const plan *self, int ndim, const npy_intp *row_shape);

/* Returns the native form of a Python `Plan`, as a new reference. */
plan *plan_from(PyObject *object);

/* The plans of recent calls, found by the identity of their arguments. */
enum { CACHED_PLANS = 256 };
typedef struct {
    struct cached_plan {
        PyObject *kind, *dtype, *op;
        long root;
        plan *plan;
    } entries[CACHED_PLANS];
} plan_cache;

/* Returns a new reference, or NULL with no exception if Python must prepare the call. On a miss it
 * asks `owner.cached_plan`. */
plan *find_plan(plan_cache *cache, PyObject *owner, PyObject *kind, PyObject *dtype, PyObject *op,
                long root);
void forget_plans(plan_cache *cache);
