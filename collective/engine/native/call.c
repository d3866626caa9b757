/* Takes a collective through the stages that call.h lists. */
#include "call.h"

#include "arrays.h"
#include "clock.h"

enum { STREAMING_BYTES = 32 << 10, KEPT_SCRATCH_BYTES = 2 << 20 };

bool grow(lane *lane, scratch *space, size_t bytes) {
    if (space->data && bytes <= space->capacity) return true;
    free(space->data);
    *space = (scratch){malloc(bytes + 1), bytes};
    if (!space->data) lane_fail(lane, OUT_OF_MEMORY, -1);
    return space->data;
}

static void note_frames(collectives *self) {
    self->request->note_bytes = 0;
    for (int rank = 0; rank < self->lane.size; rank++) {
        const frame *f = &self->frames[rank];
        request_note(self->request, (const char *)&f->header, sizeof f->header);
        request_note(self->request, f->descriptor_data, f->header.descriptor_bytes);
        request_note(self->request, f->body, f->header.body_bytes);
    }
}

/* ---- The data ---- */

static PyObject *view_of(const plan *p, operand of, size_t count) {
    size_t bytes = count * (of.wide ? p->wide_itemsize : p->itemsize);
    return PyMemoryView_FromMemory(of.data, bytes, PyBUF_WRITE);
}

void reduce_operands(collectives *self, operand out, int operand_count, size_t count, int divisor) {
    const plan *p = self->part->plan;
    if (!count) return;
    if (p->kernel)
        return run_kernel(p->kernel, out, self->operands, operand_count, count * p->itemsize,
                          divisor);
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *sources = PyList_New(operand_count);
    for (int i = 0; sources && i < operand_count; i++) {
        PyObject *view = view_of(p, self->operands[i], count);
        if (view) PyList_SET_ITEM(sources, i, view);
        else Py_CLEAR(sources);
    }
    PyObject *result =
        PyObject_CallFunction(p->reduce, "NNni", view_of(p, out, count), sources, count, divisor);
    if (!result) lane_catch(&self->lane);
    Py_XDECREF(result);
    PyGILState_Release(gil);
}

static void fill_with_identity(collectives *self, size_t bytes) {
    const plan *p = self->part->plan;
    if (bytes) memcpy(self->output, p->identity, p->itemsize);
    for (size_t done = p->itemsize; done < bytes; done *= 2)
        memcpy(self->output + done, self->output, smaller(done, bytes - done));
}

static bool is_inline(const collectives *self) {
    const plan *p = self->part->plan;
    for (int rank = 0; rank < self->lane.size; rank++)
        if (!(self->frames[rank].header.flags & INLINE) &&
            !(p->flags & FROM_ROOT && rank != p->root))
            return false;
    return true;
}

/* Builds the result straight from the bodies of the frames. */
static void finish_inline(collectives *self, uint64_t rows) {
    const plan *p = self->part->plan;
    int me = self->lane.rank, terms = 0;
    char *place = self->output;
    for (int sender = 0; sender < self->lane.size; sender++) {
        if (!sends_to(p, sender, me)) continue;
        const frame *f = &self->frames[sender];
        size_t bytes = rows_between(self, sender, me) * self->row_bytes;
        const char *block = sender == me ? self->input : f->body;
        if (!(f->header.flags & TRIMMED))
            block += first_row_for(self, sender, me) * self->row_bytes;
        else if (f->header.body_bytes != bytes) return lane_fail(&self->lane, DAMAGED, sender);
        self->operands[terms++] = (operand){(char *)block};
        if (p->flags & REDUCES) continue;
        if (self->output_pieces) place = PyArray_BYTES(piece_at(self->output_pieces, sender));
        if (bytes && place != block) memcpy(place, block, bytes);
        place += bytes;
    }
    if (p->flags & REDUCES && terms)
        reduce_operands(self, (operand){place}, terms, rows * self->row_bytes / p->itemsize, terms);
    else if (p->flags & EXCLUSIVE) fill_with_identity(self, rows * self->row_bytes);
}

static bool prepare_output(collectives *self, uint64_t rows) {
    request *r = self->request;
    const descriptor *d = &reference_frame(self)->descriptor;
    self->output = NULL;
    if (!gets_result(self->part->plan, self->lane.rank)) return true;
    if (self->part->unpacked) self->output_pieces = usable_outputs(self);
    if (self->part->target) return (self->output = PyArray_BYTES(self->part->target));
    r->result_rows = rows;
    r->note_bytes = 0;
    return request_note(r, d->layout, d->layout_bytes) &&
           (self->output = request_make_result(r, rows * self->row_bytes));
}

static bool is_all_to_all(const plan *p) {
    return (p->flags & (SPLITS | REDUCES | FROM_ROOT)) == SPLITS;
}

/* Whether the result would overwrite input that is still needed. An overlap is harmless if this
 * rank's own block stays in place, except in an all-to-all. */
static bool overlaps(const collectives *self, uint64_t rows) {
    const plan *p = self->part->plan;
    const char *in = self->input, *out = self->output;
    if (self->input_pieces || self->output_pieces) return false;
    if (!in || !out || in >= out + rows * self->row_bytes ||
        out >= in + PyArray_NBYTES(self->part->source))
        return false;
    int me = self->lane.rank;
    for (int sender = 0; !(p->flags & REDUCES) && sender < me; sender++)
        out += rows_between(self, sender, me) * self->row_bytes;
    return is_all_to_all(p) || out != in + first_row_for(self, me, me) * self->row_bytes;
}

static bool copy_input(collectives *self) {
    size_t bytes = PyArray_NBYTES(self->part->source);
    if (!(self->input_copy = allocate_array(bytes)))
        return lane_fail(&self->lane, OUT_OF_MEMORY, -1), false;
    return (self->input = memcpy(self->input_copy, self->input, bytes));
}

static const choice *choose(const collectives *self) {
    const plan *p = self->part->plan;
    uint64_t largest = 0;
    for (int sender = 0; p->choice_count > 1 && sender < self->lane.size; sender++) {
        const frame *f = &self->frames[sender];
        if (p->flags & FROM_ROOT && sender != p->root) continue;
        for (int rank = 0; rank < (f->descriptor.counts ? self->lane.size : 1); rank++) {
            uint64_t rows = p->flags & SPLITS ? share_of(f, rank, self->lane.size) : f->header.rows;
            if (rows > largest) largest = rows;
        }
    }
    const choice *chosen = p->choices;
    while (chosen < p->choices + p->choice_count - 1 &&
           largest * self->row_bytes > chosen->max_block_bytes)
        chosen++;
    return chosen;
}

/* Copies the counts out of the frames, since the schedule needs them after `end_exchange`. */
static bool keep_counts(collectives *self) {
    size_t bytes = 8 * self->lane.size, used = 0;
    for (int rank = 0; rank < self->lane.size; rank++)
        used += !!self->frames[rank].descriptor.counts;
    if (!used || !grow(&self->lane, &self->counts, used * bytes)) return !used;
    for (int rank = 0; rank < self->lane.size; rank++) {
        const char **counts = &self->frames[rank].descriptor.counts;
        if (*counts) *counts = memcpy(self->counts.data + --used * bytes, *counts, bytes);
    }
    return true;
}

/* Whether each block that comes from a rank takes just the place of the one that goes to it. */
static bool is_mirrored(const collectives *self) {
    for (int rank = 0, me = self->lane.rank; rank < self->lane.size; rank++)
        if (rows_between(self, me, rank) != rows_between(self, rank, me)) return false;
    return self->input == self->output;
}

static void locate_blocks(collectives *self) {
    char *in = self->input, *out = self->output;
    for (int rank = 0, me = self->lane.rank; rank < self->lane.size; rank++) {
        frame *f = &self->frames[rank];
        f->input_block =
            self->input_pieces ? PyArray_BYTES(piece_at(self->input_pieces, rank)) : in;
        f->output_block =
            self->output_pieces ? PyArray_BYTES(piece_at(self->output_pieces, rank)) : out;
        if (in && self->part->plan->flags & SPLITS)
            in += rows_between(self, me, rank) * self->row_bytes;
        if (out && !(self->part->plan->flags & REDUCES))
            out += rows_between(self, rank, me) * self->row_bytes;
    }
}

static void start_schedule(collectives *self, uint64_t rows) {
    const plan *p = self->part->plan;
    if (!p->choice_count) return lane_fail(&self->lane, DAMAGED, self->lane.rank);
    const choice *chosen = choose(self);
    schedule code = chosen->out_of_place;
    if (overlaps(self, rows)) {
        if (chosen->in_place.code && is_mirrored(self)) code = chosen->in_place;
        else if (!copy_input(self)) return;
    }
    if (!keep_counts(self)) return;
    locate_blocks(self);
    self->request->is_streaming = true;
    self->lane.staging = self->request->staging;
    /* A single copy makes its sender wait, which would stall a pipeline that returns results. */
    self->allows_single_copy = !(p->flags & REDUCES) || p->flags & SPLITS;
    self->lane.is_duplex = p->flags & SPLITS || !(p->flags & (TO_ROOT | FROM_ROOT));
    self->lane.bypasses_cache =
        rows * self->row_bytes >= UNCACHED_BYTES && self->input != self->output;
    begin_schedule(self, code, self->input ? self->part->rows : 0, self->output ? rows : 0);
    self->stage = RUNNING;
}

/* ---- The stages ---- */

static void finish(collectives *self, outcome how) {
    request *r = self->request;
    if (self->lane.failure) return;
    if (how == DONE) self->last_success = r->number;
    self->stage = IDLE;
    self->request = NULL;
    lane_finish(&self->lane, r, how);
}

static void finish_part(collectives *self) {
    request *r = self->request;
    free(self->input_copy);
    self->input_copy = NULL;
    self->lane.staging = NULL;
    if (++self->part < r->parts + r->part_count) {
        self->stage = EXCHANGING;
        self->lane.moved = true;
        return begin_exchange(self);
    }
    for (Py_ssize_t i = 0; !self->output_pieces && i < r->part_count; i++)
        unpack(&self->lane, &r->parts[i]);
    if (r->staging) self->stage = UPLOADING;
    else finish(self, DONE);
}

static void after_exchange(collectives *self) {
    const part *p = self->part;
    if (!calls_agree(self)) {
        end_exchange(self);
        self->stage = EXCHANGING_SIGNATURES;
        self->lane.moved = true;
        return begin_exchange(self);
    }
    bool has_data = !(p->plan->flags & NO_DATA), is_done = !has_data || is_inline(self);
    if (has_data) {
        uint64_t rows = result_rows(self, self->lane.rank);
        self->row_bytes = reference_frame(self)->descriptor.row_bytes;
        self->input = p->source ? PyArray_BYTES(p->source) : NULL;
        if (!prepare_output(self, rows)) return;
        if (!is_done) start_schedule(self, rows);
        else if (self->output && (!overlaps(self, rows) || copy_input(self)))
            finish_inline(self, rows);
    }
    end_exchange(self);
    if (is_done && !self->lane.failure) finish_part(self);
}

static void begin(collectives *self, request *r) {
    /* Whoever lowers `last_call` then reads `calls`, so at least one of us sees the other. */
    r->number = r->resumes ? self->calls : ++self->calls;
    if (r->number > self->last_call) return lane_fail(&self->lane, PAST_LAST_CALL, -1);
    self->request = r;
    self->part = r->parts;
    self->stage = DOWNLOADING;
    self->lane.bypasses_cache = false;
    r->began = now();
    if (!r->deadline) lane_set_deadline(&self->lane, r, r->began);
}

static void begin_first_part(collectives *self) {
    request *r = self->request;
    if (r->staging && !staging_can_begin(r->staging)) return;
    self->stage = EXCHANGING;
    begin_exchange(self);
    self->input_pieces = self->part->packed && !self->lane.failure ? usable_inputs(self) : NULL;
    self->output_pieces = NULL;
    for (Py_ssize_t i = 0; !self->input_pieces && i < r->part_count; i++)
        pack(&self->lane, &r->parts[i]);
}

static void advance(lane *lane) {
    collectives *self = (collectives *)lane;
    if (list_is_empty(&lane->pending)) return;
    if (self->stage == IDLE) begin(self, ITEM(lane->pending.next, request, in_lane));
    if (!lane->failure && self->stage == DOWNLOADING) begin_first_part(self);
    if (!lane->failure && self->stage == EXCHANGING && advance_exchange(self)) after_exchange(self);
    if (!lane->failure && self->stage == EXCHANGING_SIGNATURES && advance_exchange(self)) {
        note_frames(self);
        end_exchange(self);
        finish(self, MISMATCHED);
    }
    if (!lane->failure && self->stage == RUNNING && advance_schedule(self)) {
        if (self->part->plan->flags & EXCLUSIVE && lane->rank == 0)
            fill_with_identity(self, PyArray_NBYTES(self->part->source));
        release_scratch(self, KEPT_SCRATCH_BYTES);
        finish_part(self);
    }
    if (!lane->failure && self->stage == UPLOADING && staging_finish(self->request->staging, -1))
        finish(self, DONE);
}

static void admit(lane *lane, request *r) {
    if (r->counts_queueing && lane->pending.next != &r->in_lane) lane_set_deadline(lane, r, now());
    for (Py_ssize_t i = 0; i < r->part_count; i++) {
        PyArrayObject *array = r->parts[i].source ? r->parts[i].source : r->parts[i].target;
        r->is_streaming |= array && PyArray_NBYTES(array) > STREAMING_BYTES;
    }
}

/* A queued request waits for whoever the first one does. */
static bool awaits(lane *lane, request *r, int rank) {
    if (lane->in_barrier) return !board_has_arrived(&((collectives *)lane)->board, rank);
    bool is_reading = false;
    for (int i = 0; i < lane->used_count; i++)
        is_reading |= lane->used[i]->starved || !is_empty(&lane->used[i]->receives);
    const link_end *link = &lane->links[rank];
    return is_reading ? link->starved || !is_empty(&link->receives) : !is_empty(&link->sends);
}

static void release(lane *lane) {
    collectives *self = (collectives *)lane;
    release_scratch(self, 0);
    board_unmap(&self->board);
    Py_CLEAR(self->pattern);
    free(self->frames);
    free(self->outgoing);
    free(self->operands);
    free(self->input_copy);
    free(self->registers.data);
    free(self->scratches);
    free(self->own_descriptor.data);
    free(self->counts.data);
    memset(&self->hops, 0, sizeof *self - offsetof(collectives, hops));
}

const lane_methods COLLECTIVE_METHODS = {
    .advance = advance, .admit = admit, .awaits = awaits, .release = release};
