/* Copies that may use non-temporal stores, which stream past the caches.
 *
 * Between cores that share a cache, ordinary stores are fastest. Between two of an EPYC's dies they
 * take ten times as long as non-temporal ones. A virtual machine is not told where its cores are,
 * and they move, so both ways are timed every so often. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* One for each writer. It starts as zeros. */
typedef struct {
    unsigned copies;
    bool streaming;
    /* What the latest trial measured, indexed by whether the stores streamed. */
    double seconds[2], bytes[2];
} copy_timings;

/* Copies into memory that another core is about to read, in the way that has been faster. */
void copy_for_peer(copy_timings *self, char *into, const char *from, size_t bytes);

/* Copies into a result. From UNCACHED_BYTES on, it would not stay in the cache anyway. */
enum { UNCACHED_BYTES = 16 << 20 };
void copy_to_result(char *into, const char *from, size_t bytes, bool bypass_cache);
