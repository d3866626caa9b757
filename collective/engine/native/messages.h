/* The message lane, which pairs sends with receives. A receive that comes first waits as "posted",
 * and a message that comes first as "unexpected" (matching.c).
 *
 * A sender has a credit of bytes with each receiver. While that lasts, a message is sent eagerly.
 * Otherwise it is announced, and its bytes follow in fragments once a receive has accepted it
 * (message_frames.c). So what a rank must store is bounded, whatever the senders do.
 */
#pragma once

#include "python.h"

#include "header.h"
#include "lane.h"

/* These are part of the wire protocol, and `engine/header.py` has them too. */
enum {
    CREDIT_BYTES = 13 << 20,
    CREDIT_BATCH_BYTES = 1 << 20,
    ANNOUNCEMENT_CREDIT_BYTES = 4 << 20,
    MESSAGE_COST = 8,
    ANNOUNCEMENT_COST = 64,
    QUESTION = 1,
    ANSWER = 2,
};
enum { STREAMING_BYTES = 64 << 10 };

/* A message that has come, or has been announced, before its receive. */
typedef struct {
    list_head by_source, by_tag;
    int64_t tag;
    uint64_t rows, body_bytes;
    uint32_t number, layout_bytes;
    int source;
    bool is_announced, is_object, was_probed;
    char bytes[]; /* Its layout, and then its body. */
} message;

typedef struct {
    /* Sending. A request moves through these queues in turn, unless it is sent at once. */
    list_head unsent, announced, accepted;
    header header;      /* Of the frame that is on its way out, */
    request *in_flight; /* and the request that ends when it has left. */
    /* The rest of that frame's body, if it has yet to come from a GPU. */
    staging *staging;
    const char *unqueued;
    size_t unqueued_bytes;
    uint32_t sent;
    size_t credit_used;
    /* `submissions` at the latest question about credit, and at the latest that was answered. */
    int64_t asked_for, answered_for;

    /* Receiving. */
    list_head unexpected, to_accept, arriving;
    int posted;
    uint64_t served; /* When a receive from any rank last took a message from this one. */
    size_t credit_held, credit_owed;
    bool owes_answer;
    /* The rest of the frame that is on its way in, and the receive or message that it is for. */
    char *into;
    size_t left;
    request *receiver;
    message *stored;
    double stored_time;
} peer;

enum { BUCKETS = 1024 };

typedef struct {
    lane lane;
    peer *peers;
    list_head *posted, *unexpected; /* Hash tables by source and tag, oldest first. */
    list_head probes, uploading;
    int any_source_count, any_tag_count;
    uint64_t passes, matches;
    long long submissions;
} messages;

static inline void move_to(list_head *queue, request *r) {
    list_remove(&r->in_queue);
    list_append(queue, &r->in_queue);
}

static inline size_t cost_of(bool is_announced, size_t layout_bytes, size_t body_bytes) {
    return layout_bytes + (is_announced ? ANNOUNCEMENT_COST : MESSAGE_COST + body_bytes);
}

/* ---- matching.c ---- */

void finish_message(messages *self, request *r, outcome how);
/* Gives a new receive or probe an unexpected message, or else posts it and returns false. */
bool match_or_post(messages *self, request *r);
void unpost(messages *self, request *r);
/* Finds a place for the body of a message that has just begun to arrive. */
void route_message(messages *self, const message *m, const char *layout_data);

/* ---- message_frames.c ---- */

void read_frames(messages *self, link_end *link);
void write_frames(messages *self, link_end *link);
/* Call it once a frame's body has come. Returns whether that completed a receive. */
bool end_frame(messages *self, peer *from);
/* Whether any request needs frames from a peer. */
bool is_wanted(const messages *self, const peer *p);
