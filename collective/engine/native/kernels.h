/* Vectorised reductions of several arrays into one. They give the same bits as NumPy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How to reduce one dtype with one operator. */
typedef struct {
    const char *dtype, *op;
    size_t itemsize;
    void (*combine)(void *into, const void *left, const void *right, size_t count);
    /* For a mean. NULL if the dtype has none. */
    void (*divide)(void *values, size_t count, int divisor);
    /* Set for the half types, which `combine` and `divide` see as float32. */
    void (*widen)(float *into, const void *from, size_t count);
    void (*narrow)(void *into, const float *from, size_t count);
} kernel;

extern const kernel KERNELS[];
extern const int KERNEL_COUNT;

/* Returns an index into KERNELS, or -1 if this build or this processor has no such kernel. */
int find_kernel(const char *dtype, const char *op);

typedef struct {
    char *data;
    bool wide; /* It holds a half type's partial results, as float32. */
} operand;

/* Reduces `sources` from left to right, then divides. `out` may be one of them. `bytes` is the size
 * of an operand that is not wide. */
void run_kernel(const kernel *how, operand out, const operand *sources, int source_count,
                size_t bytes, int divisor);
