/* The collective lane, which runs one call at a time. A call goes through three stages:
 *
 * 1. The header exchange (exchange.c) gives every rank one frame from every other.
 * 2. The check (check.c) compares those frames, so a mismatch is found before any array changes.
 * 3. Small inputs have travelled inside the frames, and are reduced or copied from there (call.c).
 *    Larger ones are moved by the plan's schedule (interpreter.c).
 *
 * Stages 1 and 3 queue memory with `link_send`, and `move_bytes` writes it to rings and sockets.
 * A call with arrays on a GPU (staging.h) also waits for that before stage 1 and after stage 3.
 */
#pragma once

#include "python.h"

#include "board.h"
#include "header.h"
#include "lane.h"

/* One send or receive of the header exchange. `engine/pattern.py` explains the fields. */
enum { SEND_WHOLE, SEND_TRIMMED, RECEIVE_FRAME };
typedef struct {
    int32_t action, peer, origin;
} hop;

/* One rank's frame. It points into the link's or the board's memory until `end_exchange`. */
typedef struct {
    header header;
    descriptor descriptor;
    const char *descriptor_data, *body;
    size_t offset; /* Of the frame in its link's data. */
    bool has_arrived;
    char *input_block, *output_block; /* This rank's block for that one, and its block from it. */
} frame;

/* A run of elements that a schedule sends, receives or reduces. */
typedef struct {
    char *data;
    size_t count, itemsize;
    bool is_shared; /* Other cores are about to read it. */
} region;

typedef struct {
    char *data;
    size_t capacity;
} scratch;

typedef struct {
    lane lane;
    _Atomic int64_t calls, last_call;
    long long last_success;
    board board;
    PyObject *pattern; /* The bytes that `hops` points into. */
    const hop *hops;
    size_t hop_count;

    /* The rest is of the request at the head of `lane.pending`. */
    enum { IDLE, DOWNLOADING, EXCHANGING, EXCHANGING_SIGNATURES, RUNNING, UPLOADING } stage;
    request *request;
    part *part;
    size_t next_hop;
    frame *frames;    /* For each rank. */
    header *outgoing; /* For each hop. */
    scratch own_descriptor, counts;

    char *input, *output, *input_copy;
    /* The part's `packed` and `unpacked`, if they are used instead of `input` and `output`. */
    PyObject *input_pieces, *output_pieces;
    size_t row_bytes;
    operand *operands;

    schedule schedule;
    size_t next, segment, iteration, done;
    bool repeats, allows_single_copy;
    scratch registers; /* An array of regions. */
    scratch *scratches;
    size_t scratch_count;
} collectives;

/* ---- exchange.c ---- */

/* Begins the header exchange. A second one after a mismatch carries the calls' signatures. */
void begin_exchange(collectives *self);
/* Returns whether every frame has come, and every one of ours has left. */
bool advance_exchange(collectives *self);
/* Enters the board's barrier if this rank has not yet, and returns whether every rank has. */
bool pass_barrier(collectives *self);
/* Releases the frames' memory. Their headers stay valid. */
void end_exchange(collectives *self);

/* ---- check.c ---- */

bool calls_agree(const collectives *self);
/* The frame whose layout the result has. */
const frame *reference_frame(const collectives *self);

bool sends_to(const plan *p, int sender, int receiver);
bool gets_result(const plan *p, int rank);
uint64_t share_of(const frame *f, int receiver, int size);
uint64_t result_rows(const collectives *self, int receiver);
/* How many rows of its input a rank sends to another, and from which row. */
uint64_t rows_between(const collectives *self, int sender, int receiver);
uint64_t first_row_for(const collectives *self, int sender, int receiver);

/* ---- pieces.c ---- */

/* Each returns the part's pieces, or NULL if they must be copied. The first needs only this rank's
 * frame, and the second needs every rank's. */
PyObject *usable_inputs(const collectives *self);
PyObject *usable_outputs(const collectives *self);

/* ---- call.c ---- */

/* Reduces `count` elements of `self->operands` with the plan's kernel, or else with NumPy. */
void reduce_operands(collectives *self, operand out, int operand_count, size_t count, int divisor);

bool grow(lane *lane, scratch *space, size_t bytes);

extern const lane_methods COLLECTIVE_METHODS;

/* ---- interpreter.c ---- */

void begin_schedule(collectives *self, schedule chosen, size_t input_rows, size_t output_rows);
/* Returns whether the schedule has ended, and everything that it sent has left. */
bool advance_schedule(collectives *self);
void release_scratch(collectives *self, size_t kept_bytes);
