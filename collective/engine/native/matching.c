/* Matches messages with receives and probes, by source and tag, as MPI does. */
#include "messages.h"

#include "arrays.h"
#include "clock.h"

void finish_message(messages *self, request *r, outcome how) {
    list_remove(&r->in_queue);
    if (how == DONE) unpack(&self->lane, r->parts);
    if (how == DONE && r->staging && r->purpose == RECEIVING) {
        list_append(&self->uploading, &r->in_queue);
        self->lane.moved = r->is_uploading = true;
    } else if (!self->lane.failure) {
        lane_finish(&self->lane, r, how);
    }
}

/* ---- The two queues: posted receives, and unexpected messages ---- */

static list_head *bucket(list_head *table, int source, int64_t tag) {
    return &table[(((uint64_t)tag * 0x9e3779b97f4a7c15u >> 32) + source) % BUCKETS];
}

static void count_posted(messages *self, const request *r, int change) {
    if (r->peer == ANY_SOURCE) self->any_source_count += change;
    else self->peers[r->peer].posted += change;
    self->any_tag_count += change * r->any_tag;
}

void unpost(messages *self, request *r) {
    count_posted(self, r, -1);
    list_remove(&r->in_queue);
}

static request *older(request *best, list_head *table, int source, int64_t tag, bool any_tag) {
    EACH_ENTRY(at, bucket(table, source, tag)) {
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
    list_head *all = &self->peers[source].unexpected;
    if (list_is_empty(all)) return NULL;
    if (r->any_tag) return ITEM(all->next, message, by_source);
    EACH_ENTRY(at, bucket(self->unexpected, source, r->tag)) {
        message *m = ITEM(at, message, by_tag);
        if (m->source == source && m->tag == r->tag) return m;
    }
    return NULL;
}

/* A receive from any rank prefers a message that a probe has reported, and then the rank that was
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
    PyObject *mine = r->takes_any_shape ? p->plan->dtype_name : p->layout;
    const char *compared = r->takes_any_shape ? theirs->dtype : layout_data;
    size_t size = r->takes_any_shape ? theirs->dtype_bytes : m->layout_bytes;
    if ((size_t)PyBytes_GET_SIZE(mine) != size || memcmp(PyBytes_AS_STRING(mine), compared, size))
        return false;
    return r->takes_any_shape ? m->rows * theirs->row_bytes <= (size_t)PyArray_NBYTES(p->target)
                              : m->rows == p->out_rows;
}

/* Pairs a receive with a message and finds room for it, or fails the receive and returns false. */
static bool match(messages *self, request *r, const message *m, const char *layout_data) {
    layout theirs;
    if (!parse_layout(&theirs, layout_data, m->layout_bytes))
        return lane_fail(&self->lane, DAMAGED, m->source), false;
    bool is_fit = fits(r, m, layout_data, &theirs);
    PyArrayObject *target = r->parts->target;
    peer *from = &self->peers[m->source];
    if (is_fit && (r->peer == ANY_SOURCE || m->was_probed)) from->served = ++self->matches;
    describe(r, m, is_fit && target ? NULL : layout_data);
    if (!is_fit) return finish_message(self, r, UNFIT), false;
    r->bytes = m->rows * theirs.row_bytes;
    if (self->lane.failure) return false;
    r->data = target ? PyArray_BYTES(target) : request_make_result(r, r->bytes);
    r->matched = true;
    r->is_streaming = r->bytes > STREAMING_BYTES;
    r->announcement = m->number;
    if (m->source != self->lane.rank)
        from->credit_owed += cost_of(m->is_announced, m->layout_bytes, m->body_bytes);
    if (m->is_announced) move_to(&from->to_accept, r);
    return !self->lane.failure;
}

static void answer_probe(messages *self, request *r, message *m) {
    m->was_probed |= r->peer == ANY_SOURCE;
    describe(r, m, m->bytes);
    finish_message(self, r, DONE);
}

static message *store(messages *self, const message *m, const char *layout_data) {
    message *stored = malloc(sizeof *m + m->layout_bytes + m->body_bytes);
    if (!stored) return lane_fail(&self->lane, OUT_OF_MEMORY, m->source), NULL;
    *stored = *m;
    memcpy(stored->bytes, layout_data, m->layout_bytes);
    list_append(&self->peers[m->source].unexpected, &stored->by_source);
    list_append(bucket(self->unexpected, m->source, m->tag), &stored->by_tag);
    for (list_head *at = self->probes.next, *next; at != &self->probes; at = next) {
        request *probe = ITEM(at, request, in_queue);
        next = at->next;
        if (find_unexpected(self, probe) != stored) continue;
        count_posted(self, probe, -1);
        answer_probe(self, probe, stored);
    }
    return stored;
}

void route_message(messages *self, const message *m, const char *layout_data) {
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
    else if (from->left > STREAMING_BYTES) from->stored_time = now();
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
        finish_message(self, r, DONE);
    }
    list_remove(&m->by_source);
    list_remove(&m->by_tag);
    free(m);
}

bool match_or_post(messages *self, request *r) {
    message *m = self->lane.failure ? NULL : find_unexpected(self, r);
    if (m) {
        (r->purpose == PROBING ? answer_probe : take_unexpected)(self, r, m);
    } else {
        count_posted(self, r, 1);
        list_append(r->purpose == PROBING ? &self->probes : bucket(self->posted, r->peer, r->tag),
                    &r->in_queue);
    }
    return m;
}
