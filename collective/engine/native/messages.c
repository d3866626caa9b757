/* The message lane: how it takes in and advances requests, and its Python methods. */
#include "messages.h"

#include <math.h>
#include <structmember.h>

#include "arrays.h"
#include "clock.h"

/* A link that no request needs is read in one pass out of this many. */
enum { IDLE_LINK_PASSES = 32 };

static bool is_exhausted(messages *self, int rank) {
    link_end *link = &self->lane.links[rank];
    if (rank == self->lane.rank || !link->read_closed) return false;
    return !link_is_open(link) || link->starved;
}

/* Returns a rank that has left and without which a request cannot finish, or -1. A receive that
 * nobody is waiting for may yet be cancelled, so it does not count. */
static int missing_rank(messages *self, request *r) {
    if (r->purpose == SENDING) {
        link_end *link = &self->lane.links[r->peer];
        /* A receiver may take the last bytes and leave before the link says that they have gone. */
        bool is_gone = !r->matched && (link->has_left || is_exhausted(self, r->peer));
        return link->write_closed || is_gone ? r->peer : -1;
    }
    if (r->outlasts_sender || r->is_uploading || !(r->awaited || r->matched)) return -1;
    if (r->peer != ANY_SOURCE) return is_exhausted(self, r->peer) ? r->peer : -1;
    int last = -1;
    for (int rank = 0; rank < self->lane.size; rank++)
        if (rank != self->lane.rank && !is_exhausted(self, last = rank)) return -1;
    return last;
}

static void fail_if_peer_left(messages *self) {
    bool has_closed = false;
    for (link_end *link = self->lane.links; link < self->lane.links + self->lane.size; link++)
        has_closed |= link->read_closed | link->write_closed | link->has_left;
    if (!has_closed) return;
    EACH_ENTRY(at, &self->lane.pending) {
        int rank = missing_rank(self, ITEM(at, request, in_lane));
        if (rank >= 0) return lane_fail(&self->lane, LINK_CLOSED, rank);
    }
}

static void send_to_self(messages *self, request *r) {
    const part *p = r->parts;
    peer *own = &self->peers[r->peer];
    message m = {.tag = r->tag,
                 .rows = p->rows,
                 .source = r->peer,
                 .body_bytes = r->bytes,
                 .layout_bytes = PyBytes_GET_SIZE(p->layout),
                 .is_object = !!(p->plan->flags & OF_OBJECT)};
    route_message(self, &m, PyBytes_AS_STRING(p->layout));
    if (self->lane.failure) return;
    if (own->left) memmove(own->into, r->data, own->left);
    own->left = 0;
    end_frame(self, own);
    finish_message(self, r, DONE);
}

/* Goes on with the requests that wait for a GPU and for no link. */
static void advance_staged(messages *self) {
    list_head *to_self = &self->peers[self->lane.rank].unsent;
    while (!list_is_empty(to_self) && !self->lane.failure) {
        request *r = ITEM(to_self->next, request, in_queue);
        if (r->staging && !(staging_can_begin(r->staging) &&
                            staging_filled(r->staging, r->data, r->bytes) == r->bytes))
            break;
        send_to_self(self, r);
    }
    for (list_head *at = self->uploading.next, *next; at != &self->uploading; at = next) {
        request *r = ITEM(at, request, in_queue);
        next = at->next;
        if (!staging_finish(r->staging, r->bytes)) continue;
        list_remove(at);
        lane_finish(&self->lane, r, DONE);
    }
}

static void advance(lane *lane) {
    messages *self = (messages *)lane;
    bool reads_all = lane->reads_all || ++self->passes % IDLE_LINK_PASSES == 0;
    for (int i = 0; i < lane->used_count && !lane->failure; i++) {
        link_end *link = lane->used[i];
        write_frames(self, link);
        if (link_is_open(link) && (reads_all || is_wanted(self, &self->peers[link->rank])))
            read_frames(self, link);
    }
    advance_staged(self);
    if (lane->recheck) fail_if_peer_left(self);
    lane->recheck = false;
}

static void admit_send(messages *self, request *r) {
    r->data = PyArray_BYTES(r->parts->source);
    r->bytes = PyArray_NBYTES(r->parts->source);
    r->is_streaming = r->bytes > STREAMING_BYTES;
    list_append(&self->peers[r->peer].unsent, &r->in_queue);
    if (r->peer == self->lane.rank) return advance_staged(self);
    link_end *link = &self->lane.links[r->peer];
    link_dial(link);
    if (!r->is_streaming) write_frames(self, link);
}

static void admit_receive(messages *self, request *r) {
    lane *lane = &self->lane;
    /* Without this, a backlog from one rank would hide what the others have sent since. */
    for (int i = 0; r->peer == ANY_SOURCE && i < lane->used_count; i++)
        if (link_is_open(lane->used[i])) read_frames(self, lane->used[i]);
    bool was_found = match_or_post(self, r);
    if (r->peer == ANY_SOURCE || r->peer == lane->rank) return;
    if (!was_found) link_dial(&lane->links[r->peer]);
    else if (r->purpose == RECEIVING) write_frames(self, &lane->links[r->peer]);
}

static void admit(lane *lane, request *r) {
    messages *self = (messages *)lane;
    r->number = self->submissions++;
    lane_set_deadline(lane, r, r->began = now());
    (r->purpose == SENDING ? admit_send : admit_receive)(self, r);
    lane->recheck |= r->purpose == SENDING && lane->links[r->peer].has_left;
}

static bool withdraw(lane *lane, request *r) {
    if (r->purpose == SENDING || r->matched) return false;
    unpost((messages *)lane, r);
    return true;
}

static bool awaits(lane *lane, request *r, int rank) {
    return r->peer == ANY_SOURCE ? rank != lane->rank : rank == r->peer;
}

static void release(lane *lane) {
    messages *self = (messages *)lane;
    for (int rank = 0; self->peers && rank < lane->size; rank++) {
        list_head *all = &self->peers[rank].unexpected;
        for (list_head *at = all->next, *next; at != all; at = next) {
            next = at->next;
            free(ITEM(at, message, by_source));
        }
    }
    free(self->peers);
    free(self->posted);
    self->peers = NULL;
    self->posted = NULL;
}

static const lane_methods MESSAGE_METHODS = {advance, admit, awaits, release, withdraw};

/* ---- Methods ---- */

static bool read_integer(PyObject *value, int64_t *into) {
    int overflow = 1;
    if (PyLong_CheckExact(value)) *into = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

/* Reads a rank and a tag. For a receive, each may be `any`. */
static bool read_envelope(request *r, PyObject *rank, PyObject *tag, PyObject *any) {
    int64_t peer = ANY_SOURCE;
    if (r->purpose == SENDING) any = NULL;
    if (rank != any && !(read_integer(rank, &peer) && peer >= 0 && peer < r->lane->size))
        return false;
    r->peer = peer;
    r->any_tag = tag == any;
    return r->any_tag || read_integer(tag, &r->tag);
}

/* Returns a request for a user's arguments, or NULL if Python must look at them. */
static request *read_arguments(messages *self, purpose purpose, PyObject *array, PyObject *rank,
                               PyObject *const *args) {
    lane *lane = &self->lane;
    PyObject *any = args[0], *tag = args[5], *timeout = args[6];
    request *r = request_new(lane, purpose, timeout, args[7] == Py_True);
    PyObject *plain = purpose == SENDING ? (PyObject *)plain_array(array) : Py_NewRef(array);
    bool suits = r && plain && (plain == Py_None || PyArray_CheckExact(plain)) &&
                 read_envelope(r, rank, tag, any);
    if (suits) {
        part *p = r->parts;
        PyObject *dtype =
            plain == Py_None ? plain : (PyObject *)PyArray_DESCR((PyArrayObject *)plain);
        suits = (p->plan = find_plan(&lane->plans, lane->owner, Py_None, dtype, Py_None, 0)) &&
                set_arrays(p, purpose == SENDING ? plain : Py_None,
                           purpose == SENDING ? Py_None : plain);
    }
    Py_XDECREF(plain);
    if (!suits) Py_CLEAR(r);
    return r;
}

/* The receive is posted first, so that its message is read straight into its array. */
static PyObject *send_and_receive(lane *self, request *send, request *receive) {
    if (!lane_lock(self)) return NULL;
    if (!lane_submit(self, receive) || !lane_submit(self, send)) return lane_unlock(self), NULL;
    receive->is_streaming |= send->is_streaming;
    bool has_ended = lane_wait(self, receive, INFINITY);
    if (has_ended && receive->outcome == DONE && !send->outcome)
        has_ended = lane_lock(self) && lane_wait(self, send, INFINITY);
    has_ended = has_ended && PyErr_CheckSignals() == 0;
    if (has_ended && receive->outcome == DONE && send->outcome == DONE)
        return request_result(receive);
    PyObject *interruption = has_ended ? Py_NewRef(Py_None) : take_exception();
    return PyObject_CallMethod(self->owner, "raise_for_both", "OON", send, receive, interruption);
}

static PyObject *Messages_call(messages *self, PyObject *const *args, Py_ssize_t count) {
    if (count != CALL_ARGUMENTS) return refuse("wrong number of arguments");
    lane *lane = &self->lane;
    PyObject *x = args[1], *dst = args[2], *out = args[3], *src = args[4], *async_op = args[7];
    PyObject *result = NULL;
    request *send = NULL, *receive = NULL;
    bool is_ordinary =
        PyBool_Check(async_op) && lane_is_ready(lane, async_op == Py_False) &&
        (dst == Py_None || (send = read_arguments(self, SENDING, x, dst, args))) &&
        (src == Py_None || (receive = read_arguments(self, RECEIVING, out, src, args)));
    if (is_ordinary && !send != !receive) {
        result = lane_call(lane, send ? send : receive);
    } else if (is_ordinary && send && !send->background &&
               !overlap(send->parts->source, receive->parts->target)) {
        result = send_and_receive(lane, send, receive);
    } else if (!PyErr_Occurred()) {
        result = lane_call_owner(lane, args);
    }
    Py_XDECREF(send);
    Py_XDECREF(receive);
    return result;
}

static PyObject *Messages_start(lane *self, PyObject *arguments) {
    int purpose, background, lenient;
    PyObject *fields, *rank, *tag, *timeout, *started = NULL;
    if (!PyArg_ParseTuple(arguments, "iOOOOpp", &purpose, &fields, &rank, &tag, &timeout,
                          &background, &lenient))
        return NULL;
    if (purpose < SENDING || purpose > PROBING) return refuse("no such purpose");
    request *r = request_new(self, purpose, timeout, background);
    if (r && read_envelope(r, rank, tag, Py_None) && read_part(r->parts, fields, self->size) &&
        (purpose == SENDING) == !!r->parts->source && request_read_staging(r, fields)) {
        r->takes_any_shape = lenient && purpose == RECEIVING;
        r->outlasts_sender = lenient && purpose == PROBING;
        started = lane_start(self, r);
    }
    Py_XDECREF(r);
    return started || PyErr_Occurred() ? started : refuse("wrong arguments");
}

static PyObject *Messages_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    messages *self = (messages *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    if (!lane_init(&self->lane, &MESSAGE_METHODS, arguments)) return Py_DECREF(self), NULL;
    self->posted = malloc(2 * BUCKETS * sizeof(list_head));
    self->peers = self->posted ? calloc(self->lane.size, sizeof(peer)) : NULL;
    if (!self->peers) return Py_DECREF(self), PyErr_NoMemory();
    self->unexpected = self->posted + BUCKETS;
    for (int i = 0; i < 2 * BUCKETS; i++) list_init(&self->posted[i]);
    list_init(&self->probes);
    list_init(&self->uploading);
    for (peer *p = self->peers; p < self->peers + self->lane.size; p++) {
        list_head *queues[] = {&p->unsent,     &p->announced, &p->accepted,
                               &p->unexpected, &p->to_accept, &p->arriving};
        for (size_t i = 0; i < sizeof queues / sizeof *queues; i++) list_init(queues[i]);
    }
    return (PyObject *)self;
}

PyTypeObject MessagesType = {
    NATIVE_TYPE("Messages", messages, 0),
    .tp_base = &LaneType,
    .tp_new = Messages_new,
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("call", Messages_call),
            {"start", (PyCFunction)Messages_start, METH_VARARGS},
            {NULL},
        },
    .tp_members =
        (PyMemberDef[]){
            {"submissions", T_LONGLONG, offsetof(messages, submissions), READONLY},
            {NULL},
        },
};
