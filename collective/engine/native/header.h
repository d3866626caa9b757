/* A frame is the unit sent on a link: a header, a descriptor and a body. See `engine/header.py`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");

enum { CALL = 1, MESSAGE, ANNOUNCEMENT, ACCEPTANCE, FRAGMENT, CREDIT };
enum { INLINE = 1, TRIMMED = 2, HAS_COUNTS = 4, HAS_OUT_COUNTS = 8, REJECTED = 16, OBJECT = 32 };
enum { MAX_DESCRIPTOR = 1 << 20, MAX_CALL_BODY = 1 << 20, MAX_BODY = 16 << 20, MAX_NDIM = 64 };
#define NO_ROWS UINT64_MAX

typedef struct {
    uint16_t kind, flags;
    uint32_t number;
    uint64_t key, rows, out_rows;
    uint32_t descriptor_bytes, body_bytes;
} header;

/* An array's dtype and its shape after axis 0. It points into the bytes that it was read from. */
typedef struct {
    uint32_t itemsize, ndim;
    const char *dims, *dtype;
    size_t dtype_bytes, row_bytes;
} layout;

/* What follows a header, up to its body. A part that is absent is NULL. */
typedef struct {
    const char *counts, *out_counts, *layout;
    size_t layout_bytes, row_bytes;
} descriptor;

/* Each returns false unless every size in it is consistent and within its limit. */
bool parse_header(header *into, const char *bytes);
bool parse_layout(layout *into, const char *bytes, size_t size);
bool parse_descriptor(descriptor *into, const header *of, const char *bytes, int ranks);

static inline uint64_t word_at(const char *words, size_t index) {
    uint64_t word;
    __builtin_memcpy(&word, words + index * sizeof word, sizeof word);
    return word;
}

static inline size_t frame_bytes(const header *h) {
    return sizeof *h + h->descriptor_bytes + h->body_bytes;
}
