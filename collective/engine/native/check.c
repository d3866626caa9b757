/* Reads the frames of a header exchange: who sends which rows to whom, and whether all agree. */
#include "call.h"

/* ---- Who sends which rows to whom ---- */

bool sends_to(const plan *p, int sender, int receiver) {
    return !(p->flags & NO_DATA) && !(p->flags & FROM_ROOT && sender != p->root) &&
           !(p->flags & TO_ROOT && receiver != p->root) &&
           !(p->flags & PREFIX && sender + !!(p->flags & EXCLUSIVE) > receiver);
}

/* Rows are split by the sender's counts, or without any as numpy.array_split does. */
uint64_t share_of(const frame *f, int receiver, int size) {
    if (f->descriptor.counts) return word_at(f->descriptor.counts, receiver);
    return f->header.rows / size + ((uint64_t)receiver < f->header.rows % size);
}

uint64_t rows_between(const collectives *self, int sender, int receiver) {
    const frame *f = &self->frames[sender];
    const plan *p = self->part->plan;
    if (!sends_to(p, sender, receiver)) return 0;
    return p->flags & SPLITS ? share_of(f, receiver, self->lane.size) : f->header.rows;
}

uint64_t first_row_for(const collectives *self, int sender, int receiver) {
    const frame *f = &self->frames[sender];
    uint64_t start = 0, rows = f->header.rows, size = self->lane.size;
    if (!(self->part->plan->flags & SPLITS)) return 0;
    if (!f->descriptor.counts) return rows / size * receiver + smaller(rows % size, receiver);
    for (int rank = 0; rank < receiver; rank++) start += word_at(f->descriptor.counts, rank);
    return start;
}

bool gets_result(const plan *p, int rank) {
    return !(p->flags & NO_DATA) && !(p->flags & TO_ROOT && rank != p->root);
}

uint64_t result_rows(const collectives *self, int receiver) {
    const plan *p = self->part->plan;
    const frame *own = &self->frames[receiver];
    if (p->flags & REDUCES)
        return p->flags & SPLITS ? share_of(own, receiver, self->lane.size) : own->header.rows;
    if (p->flags & FROM_ROOT) return rows_between(self, p->root, receiver);
    uint64_t total = 0;
    for (int sender = 0; sender < self->lane.size; sender++)
        total += rows_between(self, sender, receiver);
    return total;
}

/* ---- The check. Every rank has the same frames, so all get the same answer. ---- */

const frame *reference_frame(const collectives *self) {
    const plan *p = self->part->plan;
    return &self->frames[p->flags & FROM_ROOT ? p->root : 0];
}

static bool agrees(const collectives *self, const frame *f, const frame *reference) {
    const plan *p = self->part->plan;
    const descriptor *a = &f->descriptor, *b = &reference->descriptor;
    if (f->header.key != p->digest || f->header.flags & REJECTED) return false;
    if (p->flags & NO_DATA) return true;
    bool may_be_absent = p->flags & FROM_ROOT && f != reference;
    if (!a->layout && !may_be_absent) return false;
    if (a->layout &&
        (a->layout_bytes != b->layout_bytes || memcmp(a->layout, b->layout, a->layout_bytes)))
        return false;
    if (p->flags & REDUCES && f->header.rows != reference->header.rows) return false;
    bool same_split =
        p->flags & REDUCES ? a->counts || b->counts : p->flags & FROM_ROOT && a->counts;
    for (int rank = 0; same_split && rank < self->lane.size; rank++)
        if (share_of(f, rank, self->lane.size) != share_of(reference, rank, self->lane.size))
            return false;
    return true;
}

bool calls_agree(const collectives *self) {
    const plan *p = self->part->plan;
    int size = self->lane.size;
    for (int rank = 0; rank < size; rank++)
        if (!agrees(self, &self->frames[rank], reference_frame(self))) return false;
    uint64_t rows = NO_ROWS;
    for (int rank = 0; rank < size; rank++) {
        const frame *f = &self->frames[rank];
        if (f->header.out_rows == NO_ROWS || !gets_result(p, rank)) continue;
        if (rows == NO_ROWS || p->flags & SPLITS) rows = result_rows(self, rank);
        if (f->header.out_rows != rows) return false;
        for (int sender = 0; f->descriptor.out_counts && sender < size; sender++)
            if (word_at(f->descriptor.out_counts, sender) != rows_between(self, sender, rank))
                return false;
    }
    return true;
}
