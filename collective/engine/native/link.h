/* A link is one end of a byte stream to one rank. Nothing here blocks: `link_send` queues memory,
 * and each `link_flush` passes what it can of that to `ring_write` or to `sendmsg`.
 *
 * Rings and plain sockets are driven from C. Any other link, such as one under TLS, is driven
 * through the methods of its Python object, for which the caller's thread takes the GIL.
 */
#pragma once

#include "python.h"

#include <poll.h>
#include <sys/uio.h>

#include "ring.h"

struct lane;

/* Memory that is waiting to be sent or filled, oldest first. */
typedef struct {
    struct iovec *items;
    size_t first, end, capacity;
} buffers;

typedef struct {
    struct lane *lane;
    int rank;
    enum { UNUSED, DIALLING, OVER_RING, OVER_SOCKET, OVER_PYTHON } kind;
    int fd; /* With a ring, this socket only wakes the peer, and closes when the peer dies. */
    ring *ring;
    PyObject *object;
    bool read_closed, write_closed;
    bool has_left; /* The rank has said that it is leaving, so it will take no new message. */
    bool starved;  /* The latest `link_peek` or `link_read` came up short. */
    buffers sends, receives;
    bool owes_wakeup;
    offer_reader reader;
    size_t offered_bytes;  /* Of the first of `sends`, while that is offered for a single copy. */
    size_t declined_bytes; /* What must go through the ring because an offer was declined. */
    double withdraw_time;  /* When to withdraw the offer, or 0 for never. */
    /* Whether what is sent now may be offered, and whether its receive may not be posted yet. */
    bool allows_single_copy, is_eager;
    /* Bytes that have been taken from the stream and not yet consumed. */
    char *buffered;
    size_t start, end, capacity;
    size_t frame_bytes; /* How much of `link_data` is frames of the present header exchange. */
} link_end;

static inline bool is_empty(const buffers *queue) { return queue->first == queue->end; }
static inline bool link_is_open(const link_end *self) { return self->kind > DIALLING; }

/* With the GIL. `object.native` is a descriptor and a Ring or None, or else None. */
bool link_attach(link_end *self, PyObject *object);
void link_release(link_end *self);

/* `wake_peer` notes that a ring has changed, in case its peer is asleep. `wake_peers` then wakes
 * all such peers, and must follow every use of links. */
void wake_peer(link_end *self);
void wake_peers(struct lane *lane);

/* Ends any single copy, so that the peer stops reading this process's memory. */
void link_revoke(link_end *self);

/* Has Python dial the link, unless that has begun. */
void link_dial(link_end *self);

/* Each queues memory, which must stay as it is until the queue is empty. */
void link_send(link_end *self, const void *data, size_t bytes);
void link_receive(link_end *self, void *space, size_t bytes);

/* Each does some of a queue's work, and returns whether the queue is now empty. */
bool link_flush(link_end *self);
bool link_fill(link_end *self);

/* Returns how many bytes lie at `link_data`, or 0 while that is fewer than `least`. It takes no
 * more than about `most` from a socket. `link_data` may move at the next peek or read. */
size_t link_peek(link_end *self, size_t least, size_t most);
char *link_data(const link_end *self);
void link_consume(link_end *self, size_t bytes);

/* Consumes up to `bytes` into memory, and returns how many that was. */
size_t link_read(link_end *self, char *into, size_t bytes);

/* Returns whether the lane is waiting on this link, and if so fills in what to poll. */
bool link_arm(link_end *self, struct pollfd *poll);

/* Moves some bytes on every link, and fails the lane if one that is needed has closed. Returns
 * which of the two directions have nothing left to move. */
enum { ALL_RECEIVED = 1, ALL_SENT = 2 };
int move_bytes(struct lane *lane);
