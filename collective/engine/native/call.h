/* One collective in progress. `engine/python/call.py` is the same in Python, and explains it. */
#pragma once

#include "python.h"

#include "board.h"
#include "header.h"
#include "lane.h"

/* The header exchange's instructions. Each names a peer, and the rank whose frame goes or comes. */
enum { FORWARD_FRAME, DELIVER_FRAME, RECEIVE_FRAME };
typedef struct {
    int32_t op, peer, origin;
} hop;

/* What one rank said in the header exchange. It stays where it arrived until the call is checked.
 */
typedef struct {
    header header;
    descriptor descriptor;
    const char *descriptor_data, *body;
    size_t offset; /* Of the frame in its link's data. */
    bool has_arrived;
} frame;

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
    hop *hops;
    size_t hop_count;

    /* The rest is of the request at the head of `lane.pending`. */
    enum { IDLE, EXCHANGING, EXPLAINING, RUNNING } stage;
    request *request;
    part *part;
    size_t next_hop;
    frame *frames;    /* For each rank. */
    size_t *held;     /* For each link, the bytes of the frames that have come on it. */
    header *outgoing; /* For each hop. */
    scratch own_descriptor, counts;

    char *input, *output, *input_copy;
    /* The part's `packed` and `unpacked`, if they are used instead of `input` and `output`. */
    PyObject *input_pieces, *output_pieces;
    size_t row_bytes;
    uint64_t *input_starts, *output_starts; /* In rows, for each rank and then the end. */
    operand *operands;

    schedule schedule;
    size_t next, segment, iteration, done;
    bool repeats, lends;
    region *regions;
    size_t region_count;
    scratch *slots;
    size_t slot_count;
} collectives;

typedef struct {
    PyObject_HEAD
    board board;
} BoardObject;

extern PyTypeObject BoardType;

enum { LARGE_BYTES = 32 << 10, UNCACHED_BYTES = 16 << 20 };

/* ---- exchange.c ---- */

/* Begins the header exchange. With `explaining`, each frame's body is its rank's signature. */
void begin_exchange(collectives *self, bool explaining);
/* Returns whether every frame has come, and every one of ours has left. */
bool advance_exchange(collectives *self);
/* Posts to the board unless `lane.is_meeting`, and returns whether every rank has. */
bool meet(collectives *self);
/* Lets go of the frames' memory. Their headers stay. */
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

/* Folds `count` elements of `self->operands` with the plan's kernel, or else with NumPy. */
void reduce_operands(collectives *self, operand out, int operand_count, size_t count, int divisor);

bool grow(lane *lane, scratch *space, size_t bytes);

extern const lane_methods COLLECTIVE_METHODS;

/* ---- interpreter.c ---- */

void begin_schedule(collectives *self, schedule chosen, size_t input_rows, size_t output_rows);
/* Returns whether the schedule has ended, and everything that it sent has left. */
bool advance_schedule(collectives *self);
void release_scratch(collectives *self, size_t kept_bytes);

/* Moves some bytes on every link, and fails the lane if one that is needed has closed. */
typedef struct {
    bool has_sent, has_received;
} progress;
progress move_bytes(lane *lane);
