#include "header.h"

#include <string.h>

/* Small enough that the rows or bytes of every rank together cannot overflow. */
static const uint64_t MAX_SIZE = 1ull << 46;

static bool multiply(size_t *product, uint64_t factor) {
    return factor <= MAX_SIZE && !__builtin_mul_overflow(*product, factor, product) &&
           *product <= MAX_SIZE;
}

bool parse_header(header *into, const char *bytes) {
    memcpy(into, bytes, sizeof *into);
    bool described = into->kind <= ANNOUNCEMENT;
    size_t max_body = into->kind == CALL                                ? MAX_CALL_BODY
                      : into->kind == MESSAGE || into->kind == FRAGMENT ? MAX_BODY
                                                                        : 0;
    return into->kind >= CALL && into->kind <= CREDIT && into->flags < 2 * OBJECT &&
           into->descriptor_bytes <= (described ? MAX_DESCRIPTOR : 0) &&
           into->body_bytes <= max_body && into->rows <= MAX_SIZE;
}

bool parse_layout(layout *into, const char *bytes, size_t size) {
    if (size < 8) return false;
    memcpy(&into->itemsize, bytes, 4);
    memcpy(&into->ndim, bytes + 4, 4);
    size_t trailing = into->ndim ? into->ndim - 1 : 0;
    if (into->ndim > MAX_NDIM || size <= 8 + 8 * trailing) return false;
    into->dims = bytes + 8;
    into->dtype = into->dims + 8 * trailing;
    into->dtype_bytes = bytes + size - into->dtype;
    into->row_bytes = into->itemsize;
    for (size_t i = 0; i < trailing; i++)
        if (!multiply(&into->row_bytes, word_at(into->dims, i))) return false;
    return true;
}

/* Takes a count for each rank from the front of `*bytes`. They must add up to `total`. */
static const char *take_counts(const char **bytes, size_t *size, int ranks, uint64_t total) {
    const char *counts = *bytes;
    if (*size < 8 * (size_t)ranks || total > MAX_SIZE) return NULL;
    for (int rank = 0; rank < ranks; rank++)
        if (__builtin_sub_overflow(total, word_at(counts, rank), &total)) return NULL;
    *bytes += 8 * ranks;
    *size -= 8 * ranks;
    return total ? NULL : counts;
}

bool parse_descriptor(descriptor *into, const header *of, const char *bytes, int ranks) {
    size_t size = of->descriptor_bytes;
    *into = (descriptor){0};
    if (of->flags & HAS_COUNTS && !(into->counts = take_counts(&bytes, &size, ranks, of->rows)))
        return false;
    if (of->flags & HAS_OUT_COUNTS &&
        !(into->out_counts = take_counts(&bytes, &size, ranks, of->out_rows)))
        return false;
    if (!size) return of->kind == CALL;
    layout array;
    if (!parse_layout(&array, bytes, size) || (!array.ndim && of->rows > 1)) return false;
    into->layout = bytes;
    into->layout_bytes = size;
    size_t total = into->row_bytes = array.row_bytes;
    if (!multiply(&total, of->rows)) return false;
    if (of->kind != CALL && !array.ndim && !of->rows) return false;
    bool is_whole = of->kind == MESSAGE || (of->flags & (INLINE | TRIMMED)) == INLINE;
    return !is_whole || of->body_bytes == total;
}
