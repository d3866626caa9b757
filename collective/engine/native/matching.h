/* Point-to-point messages. `engine/python/messages.py` is the same in Python, and explains it. */
#pragma once

#include "python.h"

#include "header.h"
#include "lane.h"

/* A message that has come, or has been announced, before its receive. */
typedef struct {
    node by_source, by_tag;
    int64_t tag;
    uint64_t rows, body_bytes;
    uint32_t number, layout_bytes;
    int source;
    bool is_announced, is_object, was_probed;
    char bytes[]; /* Its layout, and then its body. */
} message;

typedef struct {
    /* Sending. A request moves through these queues in turn, unless it is sent at once. */
    node unsent, announced, accepted;
    header header;    /* Of the frame that is on its way out, */
    request *leaving; /* and the request that ends when it has left. */
    uint32_t sent;
    size_t credit_used;
    /* How many requests the lane had had at the latest question about credit, and at the latest
     * that was answered. */
    int64_t asked_for, answered_for;

    /* Receiving. */
    node unexpected, to_accept, arriving;
    int posted;
    uint64_t served; /* When a receive from any rank last took a message from this one. */
    size_t credit_held, credit_owed;
    bool owes_answer;
    /* The rest of the frame that is on its way in, and whose it is. */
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
    node *posted, *unexpected; /* Hash tables by source and tag. Each bucket is oldest first. */
    node probes;
    int any_source_count, any_tag_count;
    uint64_t rounds, matches;
    long long submissions;
} messages;

extern const lane_methods MESSAGE_METHODS;
