/* Reads and writes the frames of messages, with the flow control that messages.h describes. */
#include "messages.h"

#include "clock.h"

enum {
    /* Between fragments, acceptances and credit for the other direction can get through. */
    FRAGMENT_BYTES = 8 << 20,
    FRAMES_PER_PASS = 64,
};
/* How long the body of an unexpected message may be left on its link. */
static const double EARLY_SECONDS = 1e-3, EARLY_SECONDS_PER_BYTE = 1e-9;

static request *first_of(list_head *queue) {
    return list_is_empty(queue) ? NULL : ITEM(queue->next, request, in_queue);
}

/* ---- Reading ---- */

static bool begin_message(messages *self, int source, const header *h, const char *layout_data) {
    peer *from = &self->peers[source];
    descriptor unused;
    bool is_announced = h->kind == ANNOUNCEMENT;
    from->credit_held += cost_of(is_announced, h->descriptor_bytes, h->body_bytes);
    if (h->flags & ~OBJECT || !parse_descriptor(&unused, h, layout_data, 0) ||
        from->credit_held > CREDIT_BYTES + ANNOUNCEMENT_CREDIT_BYTES)
        return false;
    message m = {.tag = h->key,
                 .rows = h->rows,
                 .number = h->number,
                 .source = source,
                 .layout_bytes = h->descriptor_bytes,
                 .body_bytes = h->body_bytes,
                 .is_announced = is_announced,
                 .is_object = !!h->flags};
    route_message(self, &m, layout_data);
    return true;
}

/* Acts on a frame's header, and returns false if it breaks the protocol. */
static bool begin_frame(messages *self, int source, const header *h, const char *descriptor_data) {
    peer *from = &self->peers[source];
    request *r = first_of(&from->arriving);
    switch (h->kind) {
    case MESSAGE:
    case ANNOUNCEMENT: return begin_message(self, source, h, descriptor_data);
    case ACCEPTANCE:
        EACH_ENTRY(at, &from->announced) {
            if ((r = ITEM(at, request, in_queue))->announcement != h->number) continue;
            move_to(&from->accepted, r);
            return r->matched = true;
        }
        return false;
    case FRAGMENT:
        if (!r || r->announcement != h->number || h->body_bytes > r->bytes - r->moved_bytes)
            return false;
        from->receiver = r;
        from->into = r->data + r->moved_bytes;
        r->moved_bytes += from->left = h->body_bytes;
        return true;
    case CREDIT:
        from->owes_answer |= h->number == QUESTION;
        if (h->number == ANSWER) from->answered_for = from->asked_for;
        return !__builtin_sub_overflow(from->credit_used, h->rows, &from->credit_used);
    }
    return false;
}

bool end_frame(messages *self, peer *from) {
    request *r = from->receiver;
    from->receiver = NULL;
    from->stored = NULL;
    if (!r || r->moved_bytes < r->bytes) return false;
    finish_message(self, r, DONE);
    return true;
}

bool is_wanted(const messages *self, const peer *p) {
    return p->posted || p->receiver || self->any_source_count || !list_is_empty(&p->arriving) ||
           !list_is_empty(&p->announced) || !list_is_empty(&p->unsent);
}

/* A long message that has no receive yet stays on its link for a while, which may save a copy. */
static bool can_defer(const messages *self, const peer *p) {
    return p->stored && p->left > STREAMING_BYTES && !self->lane.reads_all && !is_wanted(self, p) &&
           now() < p->stored_time + EARLY_SECONDS + p->left * EARLY_SECONDS_PER_BYTE;
}

void read_frames(messages *self, link_end *link) {
    peer *from = &self->peers[link->rank];
    for (int frames = 0; frames < FRAMES_PER_PASS && !self->lane.failure; frames++) {
        if (!from->left) {
            header h;
            size_t held = link_peek(link, sizeof h, sizeof h);
            if (!held) break;
            if (!parse_header(&h, link_data(link)))
                return lane_fail(&self->lane, DAMAGED, link->rank);
            size_t bytes = sizeof h + h.descriptor_bytes;
            if (held < bytes && !link_peek(link, bytes, bytes)) break;
            if (!begin_frame(self, link->rank, &h, link_data(link) + sizeof h))
                return lane_fail(&self->lane, DAMAGED, link->rank);
            link_consume(link, bytes);
        }
        if (from->left) {
            if (can_defer(self, from)) break;
            self->lane.is_duplex = self->lane.pending.next != self->lane.pending.previous;
            self->lane.bypasses_cache = from->receiver && from->receiver->bytes >= UNCACHED_BYTES;
            size_t count = link_read(link, from->into, from->left);
            if (from->receiver && from->receiver->staging)
                staging_wrote(from->receiver->staging, from->into, count);
            from->into += count;
            if (from->left -= count) break;
        }
        /* The caller may be about to post the next receive, which would save a copy. */
        if (end_frame(self, from)) break;
    }
    self->lane.recheck |= link->read_closed;
}

/* ---- Writing ---- */

/* The body, if the frame has one, is the next bytes of `r`. */
static void send_frame(link_end *link, peer *to, header h, const void *descriptor_data,
                       const request *r) {
    to->header = h;
    link->allows_single_copy = true;
    link->is_eager = h.kind == MESSAGE;
    link_send(link, &to->header, sizeof h);
    link_send(link, descriptor_data, h.descriptor_bytes);
    if (!h.body_bytes) return;
    to->staging = r->staging;
    to->unqueued = r->data + r->moved_bytes;
    to->unqueued_bytes = h.body_bytes;
}

/* Returns whether the whole frame has left. */
static bool flush_frame(link_end *link, peer *to) {
    if (to->unqueued_bytes) {
        size_t bytes = to->unqueued_bytes;
        if (to->staging) bytes = staging_filled(to->staging, to->unqueued, bytes);
        link_send(link, to->unqueued, bytes);
        to->unqueued += bytes;
        to->unqueued_bytes -= bytes;
    }
    return link_flush(link) && !to->unqueued_bytes;
}

/* A message goes at once if the credit covers it. Otherwise it is announced, and waits here. */
static bool send_first_frame(messages *self, link_end *link, peer *to, request *r) {
    const part *p = r->parts;
    size_t layout_bytes = PyBytes_GET_SIZE(p->layout),
           cost = cost_of(false, layout_bytes, r->bytes);
    if (link->has_left || (r->staging && !staging_can_begin(r->staging))) return false;
    bool is_announced = to->credit_used + cost > CREDIT_BYTES;
    if (is_announced && cost <= CREDIT_BYTES && r->number >= to->answered_for) {
        if (to->asked_for > to->answered_for) return false;
        to->asked_for = self->submissions;
        send_frame(link, to, (header){CREDIT, .number = QUESTION}, NULL, NULL);
        return true;
    }
    cost = cost_of(is_announced, layout_bytes, r->bytes);
    if (to->credit_used + cost > CREDIT_BYTES + ANNOUNCEMENT_CREDIT_BYTES) return false;
    to->credit_used += cost;
    r->announcement = to->sent++;
    r->matched = !is_announced;
    if (is_announced) {
        move_to(&to->announced, r);
    } else {
        list_remove(&r->in_queue);
        to->in_flight = r;
    }
    header h = {is_announced ? ANNOUNCEMENT : MESSAGE,
                p->plan->flags & OF_OBJECT ? OBJECT : 0,
                r->announcement,
                r->tag,
                p->rows,
                NO_ROWS,
                layout_bytes,
                is_announced ? 0 : r->bytes};
    send_frame(link, to, h, PyBytes_AS_STRING(p->layout), r);
    return true;
}

static bool queue_next_frame(messages *self, link_end *link, peer *to) {
    request *r;
    if ((r = first_of(&to->to_accept))) {
        move_to(&to->arriving, r);
        send_frame(link, to, (header){ACCEPTANCE, 0, r->announcement}, NULL, NULL);
    } else if (to->owes_answer || to->credit_owed >= CREDIT_BATCH_BYTES) {
        send_frame(link, to,
                   (header){CREDIT, 0, to->owes_answer ? ANSWER : 0, .rows = to->credit_owed}, NULL,
                   NULL);
        to->owes_answer = false;
        to->credit_held -= to->credit_owed;
        to->credit_owed = 0;
    } else if ((r = first_of(&to->unsent)) && send_first_frame(self, link, to, r)) {
    } else if ((r = first_of(&to->accepted))) {
        size_t bytes = smaller(r->bytes - r->moved_bytes, FRAGMENT_BYTES);
        header h = {FRAGMENT, 0, r->announcement, .body_bytes = bytes};
        send_frame(link, to, h, NULL, r);
        if ((r->moved_bytes += bytes) == r->bytes) list_remove(&(to->in_flight = r)->in_queue);
    } else {
        return false;
    }
    return true;
}

void write_frames(messages *self, link_end *link) {
    peer *to = &self->peers[link->rank];
    self->lane.recheck |= link->write_closed;
    if (!link_is_open(link) || link->write_closed) return;
    for (int frames = 0; flush_frame(link, to); frames++) {
        if (to->in_flight) finish_message(self, to->in_flight, DONE);
        to->in_flight = NULL;
        if (frames == FRAMES_PER_PASS || !queue_next_frame(self, link, to)) return;
        self->lane.moved = true;
    }
}
