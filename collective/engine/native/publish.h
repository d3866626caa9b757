/* Copies into memory that another core is about to read, in whichever of two ways is faster now.
 *
 * Between cores that share a cache, ordinary stores are fastest. Between two of an EPYC's dies they
 * take ten times as long as stores that stream past the caches. A virtual machine is not told
 * where its cores are, and they move, so both ways are timed every so often. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* One for each writer. It starts as zeros. */
typedef struct {
    unsigned copies;
    bool streaming;
    /* What the latest trial measured, indexed by whether the stores streamed. */
    double seconds[2], bytes[2];
} publisher;

void publish(publisher *self, char *into, const char *from, size_t bytes);

/* Copies into an array. One that is too large to stay in the cache is not read into it first. */
void deliver(char *into, const char *from, size_t bytes, bool bypass_cache);
