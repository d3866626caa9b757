#include "link.h"

#include <errno.h>
#include <math.h>
#include <sys/socket.h>

#include "clock.h"
#include "lane.h"

enum {
    /* A ring's reader can start on this much while its writer goes on. */
    RING_BURST = 64 << 10,
    /* One read may take a small frame whole, header and all. */
    READ_AHEAD = 16 << 10,
    /* Bounds the time in one `recv`, for which the lane is locked. The socket bounds a send. */
    SOCKET_BURST = 4 << 20,
    MAX_BUFFERS = 64,
};
/* An eager message must not wait for its receiver much longer than it would take to copy. */
static const double OFFER_SECONDS_PER_BYTE = 0.2e-9, CROWDED_OFFER_SECONDS = 100e-6;

/* ---- Queues ---- */

static void push(link_end *self, buffers *queue, const void *data, size_t bytes) {
    if (!bytes) return;
    if (self->kind == UNUSED) link_dial(self);
    if (!is_empty(queue)) {
        struct iovec *last = &queue->items[queue->end - 1];
        if ((char *)last->iov_base + last->iov_len == data) {
            last->iov_len += bytes;
            return;
        }
    }
    if (queue->end == queue->capacity) {
        size_t count = queue->end - queue->first, capacity = 2 * count + 8;
        struct iovec *items = malloc(capacity * sizeof *items);
        if (!items) return lane_fail(self->lane, OUT_OF_MEMORY, self->rank);
        if (count) memcpy(items, queue->items + queue->first, count * sizeof *items);
        free(queue->items);
        *queue = (buffers){items, 0, count, capacity};
    }
    queue->items[queue->end++] = (struct iovec){(void *)data, bytes};
}

static void pop(buffers *queue, size_t bytes) {
    while (bytes && !is_empty(queue)) {
        struct iovec *first = &queue->items[queue->first];
        size_t taken = smaller(bytes, first->iov_len);
        *first = (struct iovec){(char *)first->iov_base + taken, first->iov_len - taken};
        queue->first += !first->iov_len;
        bytes -= taken;
    }
    if (is_empty(queue)) queue->first = queue->end = 0;
}

void link_send(link_end *self, const void *data, size_t bytes) {
    push(self, &self->sends, data, bytes);
}

void link_receive(link_end *self, void *space, size_t bytes) {
    push(self, &self->receives, space, bytes);
}

/* ---- Links that Python drives ---- */

/* Returns the count that a method gave, or -1 if the other end has gone. */
static ssize_t count_from(link_end *self, PyObject *result) {
    ssize_t count = result ? PyLong_AsSsize_t(result) : -1;
    Py_XDECREF(result);
    if (!PyErr_Occurred()) return count;
    if (PyErr_ExceptionMatches(PyExc_EOFError)) {
        PyErr_Clear();
        return -1;
    }
    lane_catch(self->lane);
    return 0;
}

static ssize_t python_send(link_end *self, const struct iovec *items, size_t count) {
    if (!Py_IsInitialized()) return -1; /* The progress thread may outlive the interpreter. */
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *views = PyList_New(count);
    for (size_t i = 0; views && i < count; i++) {
        PyObject *view = PyMemoryView_FromMemory(items[i].iov_base, items[i].iov_len, PyBUF_READ);
        if (view) PyList_SET_ITEM(views, i, view);
        else Py_CLEAR(views);
    }
    ssize_t sent = count_from(self, PyObject_CallMethod(self->object, "send", "(N)", views));
    PyGILState_Release(gil);
    return sent;
}

static ssize_t python_receive(link_end *self, char *into, size_t bytes) {
    if (!Py_IsInitialized()) return -1;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *view = PyMemoryView_FromMemory(into, bytes, PyBUF_WRITE);
    ssize_t received = count_from(self, PyObject_CallMethod(self->object, "receive", "(N)", view));
    PyGILState_Release(gil);
    return received;
}

static void python_arm(link_end *self, bool reading, bool writing, struct pollfd *poll) {
    if (!Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallMethod(self->object, "arm", "ii", reading, writing);
    if (!answer || !PyArg_ParseTuple(answer, "ih", &poll->fd, &poll->events))
        lane_catch(self->lane);
    Py_XDECREF(answer);
    PyGILState_Release(gil);
}

/* ---- Moving bytes ---- */

static bool would_block(void) { return errno == EAGAIN || errno == EINTR; }

void wake_peer(link_end *self) {
    if (self->ring) self->owes_wakeup = self->lane->owes_wakeups = true;
}

/* One fence serves the whole pass, and is cheap by now, since most stores have completed. */
void wake_peers(lane *lane) {
    if (!lane->owes_wakeups) return;
    lane->owes_wakeups = false;
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 0; i < lane->used_count; i++) {
        link_end *link = lane->used[i];
        if (link->owes_wakeup && ring_claim_wakeup(link->ring))
            send(link->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        link->owes_wakeup = false;
    }
}

static bool make_offer(link_end *self, struct iovec item) {
    copy_offer *offer = &self->ring->mine->offer;
    if (!self->allows_single_copy || self->declined_bytes) return false;
    if (!offer_is_wanted(offer, item.iov_len)) return self->declined_bytes = item.iov_len, false;
    ring_commit(self->ring);
    offer_open(offer, self->ring->written, item.iov_base, self->offered_bytes = item.iov_len);
    double seconds =
        item.iov_len * OFFER_SECONDS_PER_BYTE + self->lane->crowded * CROWDED_OFFER_SECONDS;
    /* With other requests pending, the caller must wait anyway, so the offer can stay open. */
    bool is_alone = self->lane->pending.next == self->lane->pending.previous;
    self->withdraw_time = !self->is_eager ? 0 : is_alone ? now() + seconds : INFINITY;
    return self->lane->moved = true;
}

static size_t close_offer(link_end *self) {
    copy_offer *offer = &self->ring->mine->offer;
    size_t taken, declined;
    if (self->withdraw_time && now() > self->withdraw_time) offer_withdraw(offer);
    if (!offer_has_closed(offer, &taken, &declined)) return 0;
    taken = smaller(taken, self->offered_bytes);
    self->declined_bytes = smaller(declined, self->offered_bytes - taken);
    self->offered_bytes = 0;
    self->lane->moved = true;
    return taken;
}

void link_revoke(link_end *self) {
    if (self->offered_bytes) offer_revoke(&self->ring->mine->offer);
}

static ssize_t ring_send(link_end *self, const struct iovec *items, size_t count) {
    size_t total = 0;
    if (self->offered_bytes) {
        total = close_offer(self);
        return self->offered_bytes && self->read_closed ? -1 : (ssize_t)total;
    }
    for (size_t i = 0; i < count && total < RING_BURST && !make_offer(self, items[i]); i++) {
        size_t burst =
            self->declined_bytes ? smaller(self->declined_bytes, RING_BURST) : RING_BURST;
        size_t written =
            ring_write(self->ring, items[i].iov_base, smaller(items[i].iov_len, burst));
        total += written;
        self->declined_bytes -= smaller(written, self->declined_bytes);
        if (written < items[i].iov_len) break;
    }
    if (!total && !self->offered_bytes) return self->read_closed ? -1 : 0;
    if (!self->offered_bytes) ring_commit(self->ring);
    wake_peer(self);
    return total;
}

static ssize_t socket_send(link_end *self, const struct iovec *items, size_t count) {
    struct msghdr message = {.msg_iov = (struct iovec *)items, .msg_iovlen = count};
    ssize_t sent = sendmsg(self->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 && would_block() ? 0 : sent;
}

bool link_flush(link_end *self) {
    buffers *queue = &self->sends;
    if (is_empty(queue)) return true;
    if (self->write_closed || !link_is_open(self) || self->lane->failure) return false;
    const struct iovec *items = queue->items + queue->first;
    size_t count = smaller(queue->end - queue->first, MAX_BUFFERS);
    ssize_t sent = self->kind == OVER_RING     ? ring_send(self, items, count)
                   : self->kind == OVER_SOCKET ? socket_send(self, items, count)
                                               : python_send(self, items, count);
    if (sent) self->lane->moved = true;
    if (sent < 0) self->write_closed = true;
    if (sent > 0) pop(queue, sent);
    if (sent > 0 && self->kind != OVER_PYTHON)
        count_sent(self->ring ? &self->lane->sent.shm : &self->lane->sent.tcp, sent);
    return is_empty(queue);
}

static void release_ring(link_end *self, size_t bytes) {
    note_ring_bytes(&self->reader, bytes);
    if (ring_consume(self->ring, bytes)) wake_peer(self);
}

static ssize_t ring_receive(link_end *self, char *into, size_t bytes) {
    copy_offer *offer = &self->ring->theirs->offer;
    bool is_offered = offer_is_open(offer);
    size_t burst = smaller(bytes, RING_BURST),
           count = smaller(burst, ring_readable(self->ring, burst));
    if (is_offered && !count) {
        bool is_busy = self->lane->crowded || self->lane->is_duplex;
        ssize_t taken = self->read_closed ? 0
                                          : offer_take(&self->reader, offer, self->ring->read, into,
                                                       bytes, is_busy);
        if (!offer_is_open(offer)) wake_peer(self);
        return taken;
    }
    copy_to_result(into, ring_data(self->ring), count, self->lane->bypasses_cache);
    release_ring(self, count);
    return count;
}

/* Reads from the stream itself, which follows whatever is buffered. */
static size_t take(link_end *self, char *into, size_t bytes) {
    ssize_t count = 0;
    if (self->kind == OVER_RING) {
        count = ring_receive(self, into, bytes);
    } else if (self->kind == UNUSED) {
        link_dial(self);
    } else if (self->read_closed || self->lane->failure) {
        return 0;
    } else if (self->kind == OVER_SOCKET) {
        count = recv(self->fd, into, smaller(bytes, SOCKET_BURST), MSG_DONTWAIT);
        count = count > 0 ? count : count < 0 && would_block() ? 0 : -1;
    } else if (self->kind == OVER_PYTHON) {
        count = python_receive(self, into, bytes);
    }
    if (count) self->lane->moved = true;
    if (count < 0) self->read_closed = true;
    return count < 0 ? 0 : count;
}

static bool make_room(link_end *self, size_t bytes) {
    size_t held = self->end - self->start;
    if (self->start + bytes <= self->capacity) return true;
    if (held) memmove(self->buffered, self->buffered + self->start, held);
    self->start = 0;
    self->end = held;
    if (bytes <= self->capacity) return true;
    char *larger = realloc(self->buffered, bytes);
    if (!larger) return lane_fail(self->lane, OUT_OF_MEMORY, self->rank), false;
    self->buffered = larger;
    self->capacity = bytes;
    return true;
}

size_t link_peek(link_end *self, size_t least, size_t most) {
    size_t held = self->end - self->start;
    bool is_ring = self->kind == OVER_RING;
    bool is_offered = is_ring && offer_is_open(&self->ring->theirs->offer);
    size_t in_ring = is_ring && !held ? ring_readable(self->ring, least) : 0;
    if (is_ring && !held && least <= ring_max_wait(self->ring) &&
        (in_ring >= least || !is_offered)) {
        held = in_ring;
    } else if (held < least) {
        /* From a ring take no more than is needed, so as to go back to reading it in place. */
        size_t wanted = is_offered ? most : is_ring ? least : most > READ_AHEAD ? most : READ_AHEAD;
        if (!make_room(self, wanted)) return 0;
        for (size_t count = 1; count && held < least; held += count)
            self->end += count = take(self, self->buffered + self->end, wanted - held);
    }
    self->starved = held < least;
    return self->starved ? 0 : held;
}

char *link_data(const link_end *self) {
    bool in_ring = self->kind == OVER_RING && self->start == self->end;
    return in_ring ? ring_data(self->ring) : self->buffered + self->start;
}

void link_consume(link_end *self, size_t bytes) {
    if (!bytes) return;
    self->lane->moved = true;
    if (self->start == self->end) release_ring(self, bytes);
    else if ((self->start += bytes) == self->end) self->start = self->end = 0;
}

size_t link_read(link_end *self, char *into, size_t bytes) {
    size_t count = smaller(bytes, self->end - self->start);
    if (count) {
        memcpy(into, link_data(self), count);
        link_consume(self, count);
    }
    if (count < bytes) count += take(self, into + count, bytes - count);
    self->starved = !count;
    return count;
}

bool link_fill(link_end *self) {
    buffers *queue = &self->receives;
    if (is_empty(queue)) return true;
    struct iovec *first = &queue->items[queue->first];
    size_t count = link_read(self, first->iov_base, first->iov_len);
    if (self->lane->staging) staging_wrote(self->lane->staging, first->iov_base, count);
    pop(queue, count);
    return is_empty(queue);
}

bool link_arm(link_end *self, struct pollfd *poll) {
    bool reading = (self->starved || !is_empty(&self->receives) || self->lane->in_barrier) &&
                   !self->read_closed;
    bool writing = !is_empty(&self->sends) && !self->write_closed;
    if (!link_is_open(self) || !(reading || writing)) return false;
    *poll = (struct pollfd){self->fd, POLLIN * reading | POLLOUT * writing};
    if (self->kind == OVER_PYTHON) python_arm(self, reading, writing, poll);
    if (self->kind == OVER_RING) {
        char wakeups[256];
        if (self->offered_bytes && self->withdraw_time) offer_withdraw(&self->ring->mine->offer);
        ssize_t count = recv(self->fd, wakeups, sizeof wakeups, MSG_DONTWAIT);
        if (count == 0 || (count < 0 && !would_block()))
            self->lane->moved = self->read_closed = true;
        ring_arm(self->ring);
        poll->events = POLLIN;
    }
    return true;
}

/* ---- Opening and releasing ---- */

static void mark_used(link_end *self) {
    if (self->kind == UNUSED) self->lane->used[self->lane->used_count++] = self;
    self->kind = DIALLING;
}

void link_dial(link_end *self) {
    if (self->kind != UNUSED || self->lane->failure) return;
    mark_used(self);
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(self->lane->owner, "connect", "i", self->rank);
    if (!result) lane_catch(self->lane);
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

bool link_attach(link_end *self, PyObject *object) {
    if (link_is_open(self)) return refuse("the rank already has a link");
    PyObject *native = PyObject_GetAttrString(object, "native"), *shared = Py_None;
    bool valid =
        native && (native == Py_None || PyArg_ParseTuple(native, "iO", &self->fd, &shared));
    if (valid && shared != Py_None) valid = (self->ring = PyCapsule_GetPointer(shared, "Ring"));
    if (valid) {
        mark_used(self);
        self->kind = native == Py_None ? OVER_PYTHON : shared == Py_None ? OVER_SOCKET : OVER_RING;
        if (self->ring) offer_reader_init(&self->reader, self->fd);
        self->object = Py_NewRef(shared == Py_None ? object : shared);
    }
    Py_XDECREF(native);
    return valid;
}

void link_release(link_end *self) {
    PyObject *object = self->object;
    free(self->sends.items);
    free(self->receives.items);
    free(self->buffered);
    *self = (link_end){self->lane, self->rank};
    Py_XDECREF(object);
}

int move_bytes(lane *lane) {
    int done = ALL_RECEIVED | ALL_SENT;
    for (int i = 0; i < lane->used_count; i++) {
        link_end *link = lane->used[i];
        if (!is_empty(&link->sends) && !link_flush(link)) {
            done &= ~ALL_SENT;
            if (link->write_closed) lane_fail(lane, LINK_CLOSED, link->rank);
        }
        if (!is_empty(&link->receives) && !link_fill(link)) {
            done &= ~ALL_RECEIVED;
            if (link->starved && link->read_closed) lane_fail(lane, LINK_CLOSED, link->rank);
        }
    }
    return done;
}
