#pragma once

#include <time.h>

/* Seconds on the clock that Python calls monotonic. */
static inline double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}
