/* Runs a schedule. `engine/schedule.py` explains each instruction. */
#include "call.h"

enum {
    REGIONS,
    BLOCK,
    SHARE,
    SEGMENT,
    SCRATCH,
    SEND,
    RECEIVE,
    COPY,
    REDUCE,
    OPERAND,
    WAIT,
    LOOP,
    REPEAT,
    AREA,
    BARRIER
};
enum { INPUT, OUTPUT };
/* A copy or a reduction pauses after this much to let the links move. */
enum { BURST_BYTES = 256 << 10 };

/* A reduction's regions count elements, and any other call's count bytes. */
static size_t unit_of(const collectives *self) {
    return self->part->plan->flags & REDUCES ? self->part->plan->itemsize : 1;
}

static region of_rows(const collectives *self, char *data, uint64_t rows) {
    return (region){data, rows * self->row_bytes / unit_of(self), unit_of(self)};
}

void begin_schedule(collectives *self, schedule chosen, size_t input_rows, size_t output_rows) {
    const instruction *sizes = chosen.code;
    self->schedule = chosen;
    self->next = 1;
    self->done = self->iteration = 0;
    if ((size_t)sizes->b > self->scratch_count) {
        release_scratch(self, 0);
        free(self->scratches);
        self->scratch_count = (self->scratches = calloc(sizes->b, sizeof(scratch))) ? sizes->b : 0;
        if (!self->scratches) return lane_fail(&self->lane, OUT_OF_MEMORY, -1);
    }
    if (!grow(&self->lane, &self->registers, sizes->a * sizeof(region))) return;
    region *r = (region *)self->registers.data;
    r[INPUT] = of_rows(self, self->input, input_rows);
    r[OUTPUT] = of_rows(self, self->output, output_rows);
}

void release_scratch(collectives *self, size_t kept_bytes) {
    size_t total = 0;
    for (size_t i = 0; i < self->scratch_count; i++) {
        if ((total += self->scratches[i].capacity) < kept_bytes) continue;
        free(self->scratches[i].data);
        self->scratches[i] = (scratch){0};
    }
}

/* ---- Regions. One without memory, such as another rank's block, still has its length. ---- */

static size_t bytes_of(region r) { return r.count * r.itemsize; }

static region slice(region of, size_t start, size_t count) {
    start = smaller(start, of.count);
    char *data = of.data ? of.data + start * of.itemsize : NULL;
    return (region){data, smaller(count, of.count - start), of.itemsize, of.is_shared};
}

static region block(const collectives *self, int sender, int receiver, int array) {
    char *data = array == INPUT    ? self->frames[receiver].input_block
                 : array == OUTPUT ? self->frames[sender].output_block
                                   : NULL;
    return of_rows(self, data, rows_between(self, sender, receiver));
}

static region share(region of, size_t index, size_t parts) {
    size_t each = of.count / parts, extra = of.count % parts;
    return slice(of, index * each + smaller(index, extra), each + (index < extra));
}

static region segment(collectives *self, region of, size_t lag) {
    bool has_begun = self->iteration >= lag;
    size_t start = has_begun ? (self->iteration - lag) * self->segment : 0;
    size_t count = has_begun ? self->segment : 0;
    self->repeats |= start + count < of.count;
    return slice(of, start, count);
}

/* A scratch buffer's first use is its largest, so it never moves while a link points into it. */
static region scratch_like(collectives *self, region like, const instruction *i) {
    size_t turn = (self->iteration + i->d - i->e / 2 % i->d) % i->d;
    scratch *space = &self->scratches[i->c + turn];
    size_t itemsize = i->e % 2 ? self->part->plan->wide_itemsize : unit_of(self);
    grow(&self->lane, space, like.count * itemsize);
    return (region){space->data, like.count, itemsize};
}

static region area_like(collectives *self, region like, int rank, size_t index) {
    size_t offset = index * self->segment * like.itemsize;
    if (!self->board.memory || offset + bytes_of(like) > AREA_BYTES)
        return lane_fail(&self->lane, DAMAGED, self->lane.rank), like;
    /* Skip the rest of the cache line with the round's number, which other ranks keep reading. */
    char *start = (rank < 0 ? board_next_area(&self->board) : board_area(&self->board, rank)) + 56;
    return (region){start + offset, like.count, like.itemsize, rank < 0};
}

/* Whether a region may be used. One that is both input and output must not be written too soon. */
static bool has_come(const collectives *self, region r) {
    staging *staging = self->lane.staging;
    return !staging || staging_filled(staging, r.data, bytes_of(r)) == bytes_of(r);
}

static void note_written(const collectives *self, region r) {
    if (self->lane.staging && !r.is_shared) staging_wrote(self->lane.staging, r.data, bytes_of(r));
}

/* ---- Work that may take several passes. Each returns whether it is done. ---- */

static bool advance_by(collectives *self, size_t count, size_t total) {
    self->lane.moved = true;
    if ((self->done += count) < total) return false;
    self->done = 0;
    return true;
}

/* Gives a link as much of a region to send, or to fill, as has come from the GPU. */
static bool transfer(collectives *self, link_end *link, region r, bool is_send) {
    staging *staging = self->lane.staging;
    char *data = r.data + self->done;
    size_t left = bytes_of(r) - self->done;
    size_t bytes = staging ? staging_filled(staging, data, left) : left;
    if (is_send) link_send(link, data, bytes);
    else link_receive(link, data, bytes);
    self->done = bytes < left ? self->done + bytes : 0;
    if (bytes < left) move_bytes(&self->lane);
    return bytes == left;
}

static bool copy(collectives *self, region to, region from) {
    size_t total = smaller(bytes_of(to), bytes_of(from));
    if (to.data == from.data || !total) return true;
    size_t bytes = smaller(total - self->done, BURST_BYTES);
    region burst = {to.data + self->done, bytes, 1, to.is_shared};
    if (!has_come(self, burst) || !has_come(self, (region){from.data + self->done, bytes, 1}))
        return false;
    if (to.is_shared)
        copy_for_peer(&self->board.writer, to.data + self->done, from.data + self->done, bytes);
    else
        copy_to_result(to.data + self->done, from.data + self->done, bytes,
                       self->lane.bypasses_cache);
    if (to.is_shared) count_sent(&self->lane.sent.shm, bytes);
    note_written(self, burst);
    return advance_by(self, bytes, total);
}

/* Returns how many of the next `count` elements have come on a link. */
static size_t elements_at(collectives *self, link_end *link, size_t count, size_t itemsize) {
    if (!is_empty(&link->receives)) return 0;
    /* NumPy's rounding can depend on an element's position, so always give it the same runs. */
    size_t least = self->part->plan->kernel ? 1 : count;
    size_t held = link_peek(link, least * itemsize, count * itemsize);
    if (!held && link->read_closed) lane_fail(&self->lane, LINK_CLOSED, link->rank);
    return smaller(held / itemsize, count);
}

/* Reduces as many elements as every operand has so far. Peers' are read in the links' buffers. */
static bool reduce(collectives *self, const region *r, const instruction *i) {
    const plan *p = self->part->plan;
    region to = r[i->a];
    size_t wanted = smaller(to.count - self->done, BURST_BYTES / p->wide_itemsize), count = wanted;
    if (!wanted) return true;
    if (!has_come(self, slice(to, self->done, wanted))) return false;
    for (const instruction *o = i + 1; o <= i + i->b; o++) {
        region from;
        if (o->b < 0) {
            from = slice(r[o->a], self->done, wanted);
            if (!has_come(self, from)) return false;
        } else {
            link_end *link = &self->lane.links[o->b];
            from.itemsize = o->c ? p->wide_itemsize : p->itemsize;
            from.count = elements_at(self, link, wanted, from.itemsize);
            from.data = from.count ? link_data(link) : NULL;
        }
        self->operands[o - i - 1] = (operand){from.data, from.itemsize != p->itemsize};
        count = smaller(count, from.count);
    }
    if (!count) return false;
    operand out = {slice(to, self->done, count).data, to.itemsize != p->itemsize};
    reduce_operands(self, out, i->b, count, i->c);
    if (to.is_shared) count_sent(&self->lane.sent.shm, count * to.itemsize);
    note_written(self, slice(to, self->done, count));
    for (const instruction *o = i + 1; o <= i + i->b; o++)
        if (o->b >= 0)
            link_consume(&self->lane.links[o->b], count * (o->c ? p->wide_itemsize : p->itemsize));
    return advance_by(self, count, to.count);
}

bool advance_schedule(collectives *self) {
    lane *lane = &self->lane;
    region *r = (region *)self->registers.data;
    while (self->next < self->schedule.length && !lane->failure) {
        const instruction *i = &self->schedule.code[self->next];
        switch (i->op) {
        case BLOCK: r[i->a] = block(self, i->b, i->c, i->d); break;
        case SHARE: r[i->a] = share(r[i->b], i->c, i->d); break;
        case SEGMENT: r[i->a] = segment(self, r[i->b], i->c); break;
        case SCRATCH: r[i->a] = scratch_like(self, r[i->b], i); break;
        case AREA: r[i->a] = area_like(self, r[i->b], i->c, i->d); break;
        case BARRIER:
            if (self->repeats && !pass_barrier(self)) return false;
            break;
        case SEND:
            lane->links[i->b].allows_single_copy = self->allows_single_copy;
            if (!transfer(self, &lane->links[i->b], r[i->a], true)) return false;
            break;
        case RECEIVE:
            if (!transfer(self, &lane->links[i->b], r[i->a], false)) return false;
            break;
        case COPY:
            move_bytes(lane);
            if (!copy(self, r[i->a], r[i->b])) return false;
            break;
        case REDUCE:
            move_bytes(lane);
            if (lane->failure || !reduce(self, r, i)) return false;
            self->next += i->b;
            break;
        case WAIT:
            if (i->a & ~move_bytes(lane)) return false;
            break;
        case LOOP:
            self->segment = i->a;
            self->iteration = self->repeats = 0;
            break;
        case REPEAT:
            if (!self->repeats) break;
            self->iteration++;
            self->repeats = false;
            self->next = i->a;
            lane->moved = true;
            return false; /* End the pass, to keep it short. */
        }
        self->next++;
    }
    return !lane->failure && move_bytes(lane) == (ALL_RECEIVED | ALL_SENT) &&
           has_come(self, r[INPUT]);
}
