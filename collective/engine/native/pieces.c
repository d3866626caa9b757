/* Decides whether a part's pieces, if it has one for each rank, can be used with no packing.
 *
 * They must be exactly the call's blocks, and no output may overlap another output or an input.
 * The exception is a rank's block for itself, which may be both input and output. */
#include "call.h"

#include "arrays.h"

static bool are_blocks(const collectives *self, PyObject *pieces, bool are_inputs) {
    int me = self->lane.rank;
    if (!pieces || self->request->part_count > 1 || PyTuple_GET_SIZE(pieces) != self->lane.size)
        return false;
    for (int rank = 0; rank < self->lane.size; rank++) {
        PyArrayObject *piece = piece_at(pieces, rank);
        uint64_t rows = are_inputs ? rows_between(self, me, rank) : rows_between(self, rank, me);
        if ((size_t)PyArray_NBYTES(piece) != rows * self->frames[me].descriptor.row_bytes ||
            (rows && !is_raw(piece, are_inputs ? self->part->source : self->part->target)))
            return false;
    }
    return true;
}

/* Whether an output overlaps an input piece, other than by being this rank's own. */
static bool overwrites_pieces(PyArrayObject *output, PyObject *inputs, int own) {
    for (int rank = 0; rank < PyTuple_GET_SIZE(inputs); rank++) {
        PyArrayObject *input = piece_at(inputs, rank);
        if (overlap(input, output) && !(rank == own && PyArray_DATA(input) == PyArray_DATA(output)))
            return true;
    }
    return false;
}

PyObject *usable_inputs(const collectives *self) {
    const part *p = self->part;
    int me = self->lane.rank, flags = p->plan->flags;
    /* A small input travels as the body of one frame, so it must be contiguous. */
    if (!(flags & SPLITS) || self->frames[me].header.flags & INLINE) return NULL;
    bool is_usable =
        are_blocks(self, p->packed, true) &&
        !overwrites_pieces(p->target, p->packed, flags & (REDUCES | FROM_ROOT) ? me : -1);
    return is_usable ? p->packed : NULL;
}

PyObject *usable_outputs(const collectives *self) {
    const part *p = self->part;
    int me = self->lane.rank;
    if (p->plan->flags & (REDUCES | FROM_ROOT) || !are_blocks(self, p->unpacked, false))
        return NULL;
    const char *own_block = self->input + first_row_for(self, me, me) * self->row_bytes;
    for (int rank = 0; rank < self->lane.size; rank++) {
        PyArrayObject *output = piece_at(p->unpacked, rank);
        if (self->input_pieces
                ? overwrites_pieces(output, p->packed, rank == me ? me : -1)
                : overlap(p->source, output) && !(rank == me && PyArray_BYTES(output) == own_block))
            return NULL;
        for (int earlier = 0; earlier < rank; earlier++)
            if (overlap(piece_at(p->unpacked, earlier), output)) return NULL;
    }
    return p->unpacked;
}
