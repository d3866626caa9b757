/* A request is one collective or message from its submission to its result, like MPI_Request. */
#pragma once

#include "python.h"

#include "list.h"
#include "plan.h"
#include "staging.h"

struct lane;

/* `engine/lanes.py` explains these. From INTERRUPTED on, the lane is broken for good. */
typedef enum {
    PENDING,
    DONE,
    MISMATCHED,
    UNFIT,
    CANCELLED,
    INTERRUPTED,
    TIMED_OUT,
    LINK_CLOSED,
    PAST_LAST_CALL,
    DAMAGED,
    OUT_OF_MEMORY,
    RAISED,
} outcome;

typedef enum { COLLECTIVE, SENDING, RECEIVING, PROBING } purpose;

enum { ANY_SOURCE = -1, PART_FIELDS = 8 };

/* One input and output of a call. `Part` in `engine/plan.py` explains the fields. */
typedef struct {
    plan *plan;
    PyArrayObject *source, *target; /* Contiguous, or NULL. */
    PyObject *counts, *out_counts;  /* Bytes, or NULL. */
    PyObject *packed, *unpacked;    /* Tuples of arrays, or NULL. */
    PyObject *layout;               /* Of the result, if this rank gives any array. */
    uint64_t rows, out_rows;
} part;

typedef struct request {
    PyObject_HEAD
    struct lane *lane;
    list_head in_lane;  /* In the lane's `pending`, and then perhaps in its `finished`. */
    list_head in_queue; /* A message's place in the one queue that it is waiting in. */
    purpose purpose;
    unsigned long thread; /* The one that submitted it. */
    _Atomic outcome outcome;
    bool background;      /* It is asynchronous. */
    bool watched;         /* Python wants to hear when it ends. */
    bool awaited;         /* Somebody has asked for its result. */
    bool resumes;         /* It shares the number of the call before. */
    bool is_streaming;    /* It moves enough bytes to be worth waking the progress thread. */
    bool counts_queueing; /* Its timeout was given, so time spent queued counts. */
    double timeout, deadline, began, ended;
    int64_t number; /* A collective's place in its group, or a message's in its lane. */

    /* For messages. */
    int peer;
    int64_t tag;
    bool any_tag;
    bool matched;         /* Its bytes are moving, or are about to. */
    bool takes_any_shape; /* A receive takes any message of its dtype that fits. */
    bool is_uploading;    /* A receive has its message, and waits only for its GPU. */
    bool outlasts_sender; /* A probe goes on waiting after its sender has left. */
    uint32_t announcement;
    char *data;
    size_t bytes, moved_bytes;

    /* `allocated` holds a result whose shape came from another rank. `notes` holds that result's
     * layout, or else the reason for a MISMATCHED or UNFIT outcome. */
    char *allocated, *notes;
    size_t note_bytes;
    uint64_t result_rows;
    bool is_object;
    PyObject *result, *entry;

    staging *staging; /* NULL unless it has arrays on a GPU. */
    part *parts;
    Py_ssize_t part_count;
    part only_part;
} request;

extern PyTypeObject RequestType;

/* Whether Python must hear that it has ended: to run its callbacks, or to explain its failure. */
static inline bool is_for_python(const request *r) {
    return r->background && (r->watched || (r->outcome != DONE && r->outcome != CANCELLED));
}

/* A `timeout` of None is the lane's default. For an unusual one, returns NULL with no exception. */
request *request_new(struct lane *lane, purpose purpose, PyObject *timeout, bool background);

/* With the GIL. Takes the staging, if any, of a `Part` that `read_part` has accepted. */
bool request_read_staging(request *self, PyObject *fields);

/* Each may run without the GIL, and fails the lane if memory runs out. */
bool request_allocate(request *self, size_t bytes);
/* Returns room for a result of `result_rows`, with the layout that is in `notes`. */
char *request_make_result(request *self, size_t bytes);
bool request_note(request *self, const char *bytes, size_t size);

/* With the GIL, once it is DONE. */
PyObject *request_result(request *self);
