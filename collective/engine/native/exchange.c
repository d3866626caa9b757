/* The header exchange, with which every collective begins: an all-gather of one frame from each
 * rank. Its pattern depends only on the group, so it completes even if the ranks' calls differ. */
#include "call.h"

static void append(scratch *space, size_t *used, PyObject *bytes) {
    if (!bytes) return;
    memcpy(space->data + *used, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
    *used += PyBytes_GET_SIZE(bytes);
}

static bool build_descriptor(collectives *self, frame *mine) {
    const part *p = self->part;
    size_t bytes = p->layout ? PyBytes_GET_SIZE(p->layout) : 0;
    mine->descriptor_data = p->layout ? PyBytes_AS_STRING(p->layout) : "";
    if (p->counts || p->out_counts) {
        if (!grow(&self->lane, &self->own_descriptor, bytes + 16 * self->lane.size)) return false;
        bytes = 0;
        append(&self->own_descriptor, &bytes, p->counts);
        append(&self->own_descriptor, &bytes, p->out_counts);
        append(&self->own_descriptor, &bytes, p->layout);
        mine->descriptor_data = self->own_descriptor.data;
    }
    mine->header.descriptor_bytes = bytes;
    return true;
}

void begin_exchange(collectives *self) {
    const part *p = self->part;
    const plan *plan = p->plan;
    int size = self->lane.size;
    for (int rank = 0; rank < size; rank++) self->frames[rank].has_arrived = false;
    self->next_hop = 0;
    frame *mine = &self->frames[self->lane.rank];
    int flags = (p->counts ? HAS_COUNTS : 0) | (p->out_counts ? HAS_OUT_COUNTS : 0) |
                (plan->flags & REJECTS ? REJECTED : 0);
    mine->header = (header){CALL, flags, self->request->number, plan->digest, p->rows, p->out_rows};
    mine->has_arrived = true;
    mine->body = "";
    size_t bytes = p->source ? PyArray_NBYTES(p->source) : 0;
    if (self->stage == EXCHANGING_SIGNATURES) {
        mine->body = PyBytes_AS_STRING(plan->signature);
        mine->header.body_bytes = PyBytes_GET_SIZE(plan->signature);
    } else if (p->source && bytes <= plan->inline_bytes) {
        mine->body = PyArray_BYTES(p->source);
        mine->header.flags |= INLINE;
        mine->header.body_bytes = bytes;
    }
    if (build_descriptor(self, mine) &&
        !parse_descriptor(&mine->descriptor, &mine->header, mine->descriptor_data, size))
        lane_fail(&self->lane, DAMAGED, self->lane.rank);
}

static void send_frame(collectives *self, const hop *each, header *h) {
    const frame *f = &self->frames[each->origin];
    const char *body = f->body;
    *h = f->header;
    /* A rank that passes the frame no further needs only its own rows of the body. */
    if (each->action == SEND_TRIMMED && (h->flags & (INLINE | TRIMMED)) == INLINE) {
        bool same_call = h->key == self->part->plan->digest;
        size_t row_bytes = same_call ? f->descriptor.row_bytes : 0;
        body += first_row_for(self, each->origin, each->peer) * row_bytes;
        h->body_bytes = rows_between(self, each->origin, each->peer) * row_bytes;
        h->flags |= TRIMMED;
    }
    link_end *link = &self->lane.links[each->peer];
    link->allows_single_copy = false;
    link_send(link, h, sizeof *h);
    link_send(link, f->descriptor_data, h->descriptor_bytes);
    link_send(link, body, h->body_bytes);
}

static bool is_of_call(const collectives *self, const header *h) {
    return h->kind == CALL && h->number == (uint32_t)self->request->number;
}

static bool read_frame(const collectives *self, frame *f, const char *start) {
    f->descriptor_data = start + sizeof(header);
    f->body = f->descriptor_data + f->header.descriptor_bytes;
    return parse_descriptor(&f->descriptor, &f->header, f->descriptor_data, self->lane.size);
}

static bool receive_frame(collectives *self, const hop *each) {
    link_end *link = &self->lane.links[each->peer];
    frame *f = &self->frames[each->origin];
    size_t offset = link->frame_bytes, end = offset + sizeof(header);
    size_t held = link_peek(link, end, end);
    if (!held) return false;
    if (!parse_header(&f->header, link_data(link) + offset) || !is_of_call(self, &f->header))
        return lane_fail(&self->lane, DAMAGED, each->peer), false;
    end = offset + frame_bytes(&f->header);
    if (held < end && !link_peek(link, end, end)) return false;
    f->offset = offset;
    link->frame_bytes = end;
    return self->lane.moved = f->has_arrived = true;
}

/* Sets a frame's pointers. A link's buffer may move until its last frame has come, so this waits
 * for the whole run of receives. */
static void locate_frame(collectives *self, const hop *each) {
    frame *f = &self->frames[each->origin];
    if (!read_frame(self, f, link_data(&self->lane.links[each->peer]) + f->offset))
        lane_fail(&self->lane, DAMAGED, each->peer);
}

/* Waits for a run of receives together. Frames that share a link come in the order listed. */
static bool receive_frames(collectives *self) {
    const hop *first = &self->hops[self->next_hop], *end = self->hops + self->hop_count, *each;
    bool complete = true;
    int stalled_peer = -1;
    for (each = first; each < end && each->action == RECEIVE_FRAME; each++) {
        if (self->frames[each->origin].has_arrived || each->peer == stalled_peer) continue;
        if (receive_frame(self, each)) continue;
        complete = false;
        stalled_peer = each->peer;
        if (self->lane.links[each->peer].read_closed)
            lane_fail(&self->lane, LINK_CLOSED, each->peer);
    }
    if (!complete) return false;
    self->next_hop = each - self->hops;
    while (first < each) locate_frame(self, first++);
    return !self->lane.failure;
}

bool pass_barrier(collectives *self) {
    lane *lane = &self->lane;
    if (!lane->in_barrier) {
        board_post(&self->board);
        lane->moved = lane->in_barrier = true;
    }
    if (!board_is_complete(&self->board)) {
        for (int i = 0; i < lane->used_count; i++) {
            const link_end *link = lane->used[i];
            if (link->read_closed && !board_has_arrived(&self->board, link->rank))
                lane_fail(lane, LINK_CLOSED, link->rank);
        }
        return false;
    }
    /* A rank has no link to most others, so each that passes the barrier wakes its peers. */
    for (int i = 0; i < lane->used_count; i++) wake_peer(lane->used[i]);
    lane->in_barrier = false;
    return lane->moved = true;
}

static bool exchange_on_board(collectives *self) {
    const frame *mine = &self->frames[self->lane.rank];
    if (!self->lane.in_barrier) {
        if (frame_bytes(&mine->header) > AREA_BYTES)
            return lane_fail(&self->lane, DAMAGED, self->lane.rank), false;
        char *place = mempcpy(board_next_area(&self->board), &mine->header, sizeof(header));
        place = mempcpy(place, mine->descriptor_data, mine->header.descriptor_bytes);
        copy_for_peer(&self->board.writer, place, mine->body, mine->header.body_bytes);
        count_sent(&self->lane.sent.shm, frame_bytes(&mine->header));
    }
    if (!pass_barrier(self)) return false;
    for (int rank = 0; rank < self->lane.size; rank++) {
        frame *f = &self->frames[rank];
        const char *start = board_area(&self->board, rank);
        if (f == mine) continue;
        if (!parse_header(&f->header, start) || !is_of_call(self, &f->header) ||
            frame_bytes(&f->header) > AREA_BYTES || !read_frame(self, f, start))
            return lane_fail(&self->lane, DAMAGED, rank), false;
    }
    return true;
}

bool advance_exchange(collectives *self) {
    if (self->board.memory) return exchange_on_board(self);
    for (;;) {
        size_t i = self->next_hop;
        for (; i < self->hop_count && self->hops[i].action != RECEIVE_FRAME; i++)
            send_frame(self, &self->hops[i], &self->outgoing[i]);
        self->next_hop = i;
        bool has_sent = move_bytes(&self->lane) & ALL_SENT;
        if (self->lane.failure) return false;
        if (self->next_hop == self->hop_count) return has_sent;
        if (!receive_frames(self)) return false;
    }
}

void end_exchange(collectives *self) {
    for (int i = 0; i < self->lane.used_count; i++) {
        link_end *link = self->lane.used[i];
        link_consume(link, link->frame_bytes);
        link->frame_bytes = 0;
    }
}
