#include "matching.h"

#include "arrays.h"
#include "clock.h"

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
enum {
    /* Between fragments, the frames that let the other direction move can get through. */
    FRAGMENT_BYTES = 8 << 20,
    FRAMES_PER_ROUND = 64,
    /* A link from which nothing is wanted is read in one round out of this many. */
    IDLE_LINK_ROUNDS = 32,
    LARGE_BYTES = 64 << 10,
    UNCACHED_BYTES = 16 << 20,
};
static const double EARLY_SECONDS = 1e-3, EARLY_SECONDS_PER_BYTE = 1e-9;

static request *first_of(node *queue) {
    return list_is_empty(queue) ? NULL : ITEM(queue->next, request, in_queue);
}

static void move_to(node *queue, request *r) {
    list_remove(&r->in_queue);
    list_append(queue, &r->in_queue);
}

static void finish(messages *self, request *r, outcome how) {
    list_remove(&r->in_queue);
    if (how == DONE) unpack(&self->lane, r->parts);
    if (!self->lane.failure) lane_finish(&self->lane, r, how);
}

static size_t cost_of(bool is_announced, size_t layout_bytes, size_t body_bytes) {
    return layout_bytes + (is_announced ? ANNOUNCEMENT_COST : MESSAGE_COST + body_bytes);
}

/* ---- The two queues: posted receives, and unexpected messages ---- */

static node *bucket(node *table, int source, int64_t tag) {
    return &table[(((uint64_t)tag * 0x9e3779b97f4a7c15u >> 32) + source) % BUCKETS];
}

static void count_posted(messages *self, const request *r, int change) {
    if (r->peer == ANY_SOURCE) self->any_source_count += change;
    else self->peers[r->peer].posted += change;
    self->any_tag_count += change * r->any_tag;
}

static void unpost(messages *self, request *r) {
    count_posted(self, r, -1);
    list_remove(&r->in_queue);
}

static request *older(request *best, node *table, int source, int64_t tag, bool any_tag) {
    EACH_NODE(at, bucket(table, source, tag)) {
        request *r = ITEM(at, request, in_queue);
        if (r->peer == source && r->tag == tag && r->any_tag == any_tag)
            return best && best->number < r->number ? best : r;
    }
    return best;
}

static request *find_posted(messages *self, int source, int64_t tag) {
    request *r = older(NULL, self->posted, source, tag, false);
    if (self->any_source_count) r = older(r, self->posted, ANY_SOURCE, tag, false);
    if (self->any_tag_count)
        r = older(older(r, self->posted, source, 0, true), self->posted, ANY_SOURCE, 0, true);
    return r;
}

static message *find_from(messages *self, int source, const request *r) {
    node *all = &self->peers[source].unexpected;
    if (list_is_empty(all)) return NULL;
    if (r->any_tag) return ITEM(all->next, message, by_source);
    EACH_NODE(at, bucket(self->unexpected, source, r->tag)) {
        message *m = ITEM(at, message, by_tag);
        if (m->source == source && m->tag == r->tag) return m;
    }
    return NULL;
}

/* From any rank, that is a message which a probe has shown, or else one from the rank that was
 * served longest ago. So a receive agrees with its probe, and no sender starves. */
static message *find_unexpected(messages *self, const request *r) {
    if (r->peer != ANY_SOURCE) return find_from(self, r->peer, r);
    message *best = NULL;
    for (int source = 0; source < self->lane.size; source++) {
        message *m = find_from(self, source, r);
        if (m && (!best || m->was_probed > best->was_probed ||
                  (m->was_probed == best->was_probed &&
                   self->peers[source].served < self->peers[best->source].served)))
            best = m;
    }
    return best;
}

/* ---- Matching ---- */

static void describe(request *r, const message *m, const char *layout_data) {
    r->peer = m->source;
    r->tag = m->tag;
    r->any_tag = false;
    r->result_rows = m->rows;
    r->is_object = m->is_object;
    if (layout_data) request_note(r, layout_data, m->layout_bytes);
}

static bool fits(const request *r, const message *m, const char *layout_data,
                 const layout *theirs) {
    const part *p = r->parts;
    if (m->is_object != !!(p->plan->flags & OF_OBJECT)) return false;
    if (!p->target) return true;
    PyObject *mine = r->loose ? p->plan->dtype_name : p->layout;
    const char *compared = r->loose ? theirs->dtype : layout_data;
    size_t size = r->loose ? theirs->dtype_bytes : m->layout_bytes;
    if ((size_t)PyBytes_GET_SIZE(mine) != size || memcmp(PyBytes_AS_STRING(mine), compared, size))
        return false;
    return r->loose ? m->rows * theirs->row_bytes <= (size_t)PyArray_NBYTES(p->target)
                    : m->rows == p->out_rows;
}

/* Gives a message to a receive, which then has room for it. Or fails the receive, and returns
 * false. */
static bool match(messages *self, request *r, const message *m, const char *layout_data) {
    layout theirs;
    if (!parse_layout(&theirs, layout_data, m->layout_bytes))
        return lane_fail(&self->lane, DAMAGED, m->source), false;
    bool is_fit = fits(r, m, layout_data, &theirs);
    PyArrayObject *target = r->parts->target;
    peer *from = &self->peers[m->source];
    if (is_fit && (r->peer == ANY_SOURCE || m->was_probed)) from->served = ++self->matches;
    describe(r, m, is_fit && target ? NULL : layout_data);
    if (!is_fit) return finish(self, r, UNFIT), false;
    r->bytes = m->rows * theirs.row_bytes;
    if (!target && !request_allocate(r, r->bytes)) return false;
    r->data = target ? PyArray_BYTES(target) : r->allocated;
    r->matched = true;
    r->is_large = r->bytes > LARGE_BYTES;
    r->announcement = m->number;
    if (m->source != self->lane.rank)
        from->credit_owed += cost_of(m->is_announced, m->layout_bytes, m->body_bytes);
    if (m->is_announced) move_to(&from->to_accept, r);
    return !self->lane.failure;
}

static void answer_probe(messages *self, request *r, message *m) {
    m->was_probed |= r->peer == ANY_SOURCE;
    describe(r, m, m->bytes);
    finish(self, r, DONE);
}

static message *store(messages *self, const message *m, const char *layout_data) {
    message *stored = malloc(sizeof *m + m->layout_bytes + m->body_bytes);
    if (!stored) return lane_fail(&self->lane, OUT_OF_MEMORY, m->source), NULL;
    *stored = *m;
    memcpy(stored->bytes, layout_data, m->layout_bytes);
    list_append(&self->peers[m->source].unexpected, &stored->by_source);
    list_append(bucket(self->unexpected, m->source, m->tag), &stored->by_tag);
    for (node *at = self->probes.next, *next; at != &self->probes; at = next) {
        request *probe = ITEM(at, request, in_queue);
        next = at->next;
        if (find_unexpected(self, probe) != stored) continue;
        count_posted(self, probe, -1);
        answer_probe(self, probe, stored);
    }
    return stored;
}

/* Finds a place for the body of a message that has just begun to arrive. */
static void route(messages *self, const message *m, const char *layout_data) {
    peer *from = &self->peers[m->source];
    request *r;
    while ((r = find_posted(self, m->source, m->tag))) {
        unpost(self, r);
        if (match(self, r, m, layout_data)) break;
        if (self->lane.failure) return;
    }
    message *stored = r ? NULL : store(self, m, layout_data);
    if (m->is_announced || !(r || stored)) return;
    from->receiver = r;
    from->stored = stored;
    from->into = r ? r->data : stored->bytes + m->layout_bytes;
    from->left = m->body_bytes;
    if (r) r->moved_bytes = m->body_bytes;
    else if (from->left > LARGE_BYTES) from->stored_time = now();
}

static void take_unexpected(messages *self, request *r, message *m) {
    peer *from = &self->peers[m->source];
    if (!match(self, r, m, m->bytes)) return;
    size_t missing = from->stored == m ? from->left : 0, arrived = m->body_bytes - missing;
    if (arrived) memcpy(r->data, m->bytes + m->layout_bytes, arrived);
    if (from->stored == m) {
        from->stored = NULL;
        from->receiver = r;
        from->into = r->data + arrived;
        r->moved_bytes = r->bytes;
    } else if (!m->is_announced) {
        finish(self, r, DONE);
    }
    list_remove(&m->by_source);
    list_remove(&m->by_tag);
    free(m);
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
    route(self, &m, layout_data);
    return true;
}

/* Acts on a frame's header, and returns false if no sound peer would have sent it. */
static bool begin_frame(messages *self, int source, const header *h, const char *descriptor_data) {
    peer *from = &self->peers[source];
    request *r = first_of(&from->arriving);
    switch (h->kind) {
    case MESSAGE:
    case ANNOUNCEMENT: return begin_message(self, source, h, descriptor_data);
    case ACCEPTANCE:
        EACH_NODE(at, &from->announced) {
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

/* Returns whether that completed a receive. */
static bool end_frame(messages *self, peer *from) {
    request *r = from->receiver;
    from->receiver = NULL;
    from->stored = NULL;
    if (!r || r->moved_bytes < r->bytes) return false;
    finish(self, r, DONE);
    return true;
}

static bool is_wanted(const messages *self, const peer *p) {
    return p->posted || p->receiver || self->any_source_count || !list_is_empty(&p->arriving) ||
           !list_is_empty(&p->announced) || !list_is_empty(&p->unsent);
}

/* A long message that is a little early is left on its link, in the hope of landing in place. */
static bool is_worth_leaving(const messages *self, const peer *p) {
    return p->stored && p->left > LARGE_BYTES && !self->lane.thorough && !is_wanted(self, p) &&
           now() < p->stored_time + EARLY_SECONDS + p->left * EARLY_SECONDS_PER_BYTE;
}

static void read_frames(messages *self, link_end *link) {
    peer *from = &self->peers[link->rank];
    for (int frames = 0; frames < FRAMES_PER_ROUND && !self->lane.failure; frames++) {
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
            if (is_worth_leaving(self, from)) break;
            self->lane.is_duplex = self->lane.pending.next != self->lane.pending.previous;
            self->lane.bypasses_cache = from->receiver && from->receiver->bytes >= UNCACHED_BYTES;
            size_t count = link_read(link, from->into, from->left);
            from->into += count;
            if (from->left -= count) break;
        }
        /* The caller may be about to post the next receive, which would save a copy. */
        if (end_frame(self, from)) break;
    }
    self->lane.recheck |= link->read_closed;
}

/* ---- Writing ---- */

static void send_frame(link_end *link, peer *to, header h, const void *descriptor_data,
                       const void *body) {
    to->header = h;
    link->lends = true;
    link->is_eager = h.kind == MESSAGE;
    link_send(link, &to->header, sizeof h);
    link_send(link, descriptor_data, h.descriptor_bytes);
    link_send(link, body, h.body_bytes);
}

/* A message goes at once if the credit covers it. Otherwise it is announced, and waits here. */
static bool send_first_frame(messages *self, link_end *link, peer *to, request *r) {
    const part *p = r->parts;
    size_t layout_bytes = PyBytes_GET_SIZE(p->layout),
           cost = cost_of(false, layout_bytes, r->bytes);
    if (link->has_left) return false;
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
        to->leaving = r;
    }
    header h = {is_announced ? ANNOUNCEMENT : MESSAGE,
                p->plan->flags & OF_OBJECT ? OBJECT : 0,
                r->announcement,
                r->tag,
                p->rows,
                NO_ROWS,
                layout_bytes,
                is_announced ? 0 : r->bytes};
    send_frame(link, to, h, PyBytes_AS_STRING(p->layout), r->data);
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
        send_frame(link, to, h, NULL, r->data + r->moved_bytes);
        if ((r->moved_bytes += bytes) == r->bytes) list_remove(&(to->leaving = r)->in_queue);
    } else {
        return false;
    }
    return true;
}

static void write_frames(messages *self, link_end *link) {
    peer *to = &self->peers[link->rank];
    self->lane.recheck |= link->write_closed;
    if (!link_is_open(link) || link->write_closed) return;
    for (int frames = 0; link_flush(link); frames++) {
        if (to->leaving) finish(self, to->leaving, DONE);
        to->leaving = NULL;
        if (frames == FRAMES_PER_ROUND || !queue_next_frame(self, link, to)) return;
        self->lane.moved = true;
    }
}

/* ---- The lane ---- */

static bool is_exhausted(messages *self, int rank) {
    link_end *link = &self->lane.links[rank];
    if (rank == self->lane.rank || !link->read_closed) return false;
    return !link_is_open(link) || link->starved;
}

/* Returns the rank whose leaving has doomed a request, or -1. A receive that nobody has asked
 * about may yet be cancelled, and so breaks nothing. */
static int missing_rank(messages *self, request *r) {
    if (r->purpose == SENDING) {
        link_end *link = &self->lane.links[r->peer];
        /* A receiver may take the last bytes and leave before the link says that they have gone. */
        bool is_gone = !r->matched && (link->has_left || is_exhausted(self, r->peer));
        return link->write_closed || is_gone ? r->peer : -1;
    }
    if (r->patient || !(r->awaited || r->matched)) return -1;
    if (r->peer != ANY_SOURCE) return is_exhausted(self, r->peer) ? r->peer : -1;
    int last = -1;
    for (int rank = 0; rank < self->lane.size; rank++)
        if (rank != self->lane.rank && !is_exhausted(self, last = rank)) return -1;
    return last;
}

static void fail_if_doomed(messages *self) {
    bool has_closed = false;
    for (link_end *link = self->lane.links; link < self->lane.links + self->lane.size; link++)
        has_closed |= link->read_closed | link->write_closed | link->has_left;
    if (!has_closed) return;
    EACH_NODE(at, &self->lane.pending) {
        int rank = missing_rank(self, ITEM(at, request, in_lane));
        if (rank >= 0) return lane_fail(&self->lane, LINK_CLOSED, rank);
    }
}

static void advance(lane *lane) {
    messages *self = (messages *)lane;
    bool thorough = lane->thorough || ++self->rounds % IDLE_LINK_ROUNDS == 0;
    for (int i = 0; i < lane->used_count && !lane->failure; i++) {
        link_end *link = lane->used[i];
        write_frames(self, link);
        if (link_is_open(link) && (thorough || is_wanted(self, &self->peers[link->rank])))
            read_frames(self, link);
    }
    if (lane->recheck) fail_if_doomed(self);
    lane->recheck = false;
}

static void send_to_self(messages *self, request *r) {
    const part *p = r->parts;
    peer *own = &self->peers[r->peer];
    message m = {.tag = r->tag,
                 .rows = p->rows,
                 .source = r->peer,
                 .body_bytes = r->bytes,
                 .layout_bytes = PyBytes_GET_SIZE(p->layout),
                 .is_object = !!(p->plan->flags & OF_OBJECT)};
    route(self, &m, PyBytes_AS_STRING(p->layout));
    if (self->lane.failure) return;
    if (own->left) memmove(own->into, r->data, own->left);
    own->left = 0;
    end_frame(self, own);
    finish(self, r, DONE);
}

static void admit_send(messages *self, request *r) {
    r->data = PyArray_BYTES(r->parts->source);
    r->bytes = PyArray_NBYTES(r->parts->source);
    r->is_large = r->bytes > LARGE_BYTES;
    if (r->peer == self->lane.rank) return send_to_self(self, r);
    link_end *link = &self->lane.links[r->peer];
    list_append(&self->peers[r->peer].unsent, &r->in_queue);
    link_dial(link);
    if (!r->is_large) write_frames(self, link);
}

static void admit_receive(messages *self, request *r) {
    lane *lane = &self->lane;
    /* Without this, a backlog from one rank would hide what the others have sent since. */
    for (int i = 0; r->peer == ANY_SOURCE && i < lane->used_count; i++)
        if (link_is_open(lane->used[i])) read_frames(self, lane->used[i]);
    message *m = lane->failure ? NULL : find_unexpected(self, r);
    if (m && r->purpose == PROBING) return answer_probe(self, r, m);
    if (m) {
        take_unexpected(self, r, m);
        if (r->peer != lane->rank) write_frames(self, &lane->links[r->peer]);
        return;
    }
    count_posted(self, r, 1);
    list_append(r->purpose == PROBING ? &self->probes : bucket(self->posted, r->peer, r->tag),
                &r->in_queue);
    if (r->peer != ANY_SOURCE && r->peer != lane->rank) link_dial(&lane->links[r->peer]);
}

static void admit(lane *lane, request *r) {
    messages *self = (messages *)lane;
    r->number = self->submissions++;
    lane_set_deadline(lane, r, r->began = now());
    (r->purpose == SENDING ? admit_send : admit_receive)(self, r);
    lane->recheck |= r->purpose == SENDING && lane->links[r->peer].has_left;
}

static bool withdraw(lane *lane, request *r) {
    if (r->purpose == SENDING || r->matched) return false;
    unpost((messages *)lane, r);
    return true;
}

static bool awaits(lane *lane, request *r, int rank) {
    return r->peer == ANY_SOURCE ? rank != lane->rank : rank == r->peer;
}

static void release(lane *lane) {
    messages *self = (messages *)lane;
    for (int rank = 0; self->peers && rank < lane->size; rank++) {
        node *all = &self->peers[rank].unexpected;
        for (node *at = all->next, *next; at != all; at = next) {
            next = at->next;
            free(ITEM(at, message, by_source));
        }
    }
    free(self->peers);
    free(self->posted);
    self->peers = NULL;
    self->posted = NULL;
}

const lane_methods MESSAGE_METHODS = {advance, admit, withdraw, awaits, release};
