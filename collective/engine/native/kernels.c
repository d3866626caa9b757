#include "kernels.h"

#include <stdint.h>
#include <string.h>

#include "sizes.h"

/* The loader picks the widest version that the processor can run. That needs glibc's ifunc. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#endif

/* Operands are the same array or do not overlap, so no iteration depends on another. */
#ifdef __clang__
#define EACH(i, count)                                                                             \
    _Pragma("clang loop vectorize(assume_safety)") for (size_t i = 0; i < count; i++)
#else
#define EACH(i, count) _Pragma("GCC ivdep") for (size_t i = 0; i < count; i++)
#endif

/* An operand may be read where it arrived, which is at any address. */
#define AT(type, array, i)                                                                         \
    (((struct __attribute__((packed, may_alias)) { type at; } *)(array))[i].at)

#define COMBINE(name, type, expression)                                                            \
    VECTORISED static void name(void *into, const void *left, const void *right, size_t count) {   \
        EACH(i, count) {                                                                           \
            type a = AT(type, left, i), b = AT(type, right, i);                                    \
            AT(type, into, i) = (type)(expression);                                                \
        }                                                                                          \
    }

/* Signed integers share the unsigned sum and product: the bits agree, and wrapping is defined. */
#define INTEGER_LOOPS(bits)                                                                        \
    COMBINE(sum_uint##bits, uint##bits##_t, a + b)                                                 \
    COMBINE(prod_uint##bits, uint##bits##_t, 1u * a * b)                                           \
    COMBINE(min_uint##bits, uint##bits##_t, a < b ? a : b)                                         \
    COMBINE(max_uint##bits, uint##bits##_t, a > b ? a : b)                                         \
    COMBINE(min_int##bits, int##bits##_t, a < b ? a : b)                                           \
    COMBINE(max_int##bits, int##bits##_t, a > b ? a : b)

/* A NaN in `b` fails the comparison and is chosen; one in `a` needs its own test. */
#define FLOAT_LOOPS(type)                                                                          \
    COMBINE(sum_##type, type, a + b)                                                               \
    COMBINE(prod_##type, type, a *b)                                                               \
    COMBINE(min_##type, type, (a < b) | (a != a) ? a : b)                                          \
    COMBINE(max_##type, type, (a > b) | (a != a) ? a : b)                                          \
    VECTORISED static void divide_##type(void *values, size_t count, int divisor) {                \
        EACH(i, count) { AT(type, values, i) /= (type)divisor; }                                   \
    }

INTEGER_LOOPS(8)
INTEGER_LOOPS(16)
INTEGER_LOOPS(32)
INTEGER_LOOPS(64)
FLOAT_LOOPS(float)
FLOAT_LOOPS(double)
COMBINE(either, uint8_t, (a | b) != 0)
COMBINE(both, uint8_t, (a != 0) & (b != 0))
COMBINE(differ, uint8_t, (a != 0) ^ (b != 0))
COMBINE(bitwise_and, uint8_t, a &b)
COMBINE(bitwise_or, uint8_t, a | b)
COMBINE(bitwise_xor, uint8_t, a ^ b)

VECTORISED static void widen_bfloat16(float *into, const void *from, size_t count) {
    EACH(i, count) {
        uint32_t bits = (uint32_t)AT(uint16_t, from, i) << 16;
        memcpy(&into[i], &bits, sizeof bits);
    }
}

VECTORISED static void narrow_bfloat16(void *into, const float *from, size_t count) {
    EACH(i, count) {
        uint32_t bits;
        memcpy(&bits, &from[i], sizeof bits);
        uint32_t nearest_even = bits + 0x7fff + (bits >> 16 & 1);
        /* Rounding could carry a NaN's payload into an infinity. */
        uint32_t quiet_nan = (bits & 0x80000000u) | 0x7fc00000u;
        AT(uint16_t, into, i) = (from[i] != from[i] ? quiet_nan : nearest_even) >> 16;
    }
}

#if defined(__x86_64__)
#include <immintrin.h>
#define CONVERTS_FLOAT16 __builtin_cpu_supports("avx2") /* Every such processor has F16C. */

__attribute__((target("avx2,f16c"))) static void widen_float16(float *into, const void *from,
                                                               size_t count) {
    const char *halves = from;
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(into + i, _mm256_cvtph_ps(_mm_loadu_si128((void *)(halves + 2 * i))));
    for (; i < count; i++) into[i] = _cvtsh_ss(AT(uint16_t, halves, i));
}

__attribute__((target("avx2,f16c"))) static void narrow_float16(void *into, const float *from,
                                                                size_t count) {
    char *halves = into;
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((void *)(halves + 2 * i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < count; i++) AT(uint16_t, halves, i) = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}
#elif defined(__aarch64__)
#define CONVERTS_FLOAT16 1

static void widen_float16(float *into, const void *from, size_t count) {
    EACH(i, count) { into[i] = AT(__fp16, from, i); }
}

static void narrow_float16(void *into, const float *from, size_t count) {
    EACH(i, count) { AT(__fp16, into, i) = (__fp16)from[i]; }
}
#else
#define CONVERTS_FLOAT16 0
#define widen_float16 NULL
#define narrow_float16 NULL
#endif

#define INTEGER_KERNELS(sign, bits)                                                                \
    {#sign #bits, "sum", bits / 8, sum_uint##bits},                                                \
        {#sign #bits, "prod", bits / 8, prod_uint##bits},                                          \
        {#sign #bits, "min", bits / 8, min_##sign##bits},                                          \
        {#sign #bits, "max", bits / 8, max_##sign##bits}, {#sign #bits, "and", 1, bitwise_and},    \
        {#sign #bits, "or", 1, bitwise_or}, {                                                      \
        #sign #bits, "xor", 1, bitwise_xor                                                         \
    }

#define FLOAT_KERNELS(dtype, itemsize, type, ...)                                                  \
    {dtype, "sum", itemsize, sum_##type, NULL, __VA_ARGS__},                                       \
        {dtype, "mean", itemsize, sum_##type, divide_##type, __VA_ARGS__},                         \
        {dtype, "prod", itemsize, prod_##type, NULL, __VA_ARGS__},                                 \
        {dtype, "min", itemsize, min_##type, NULL, __VA_ARGS__}, {                                 \
        dtype, "max", itemsize, max_##type, NULL, __VA_ARGS__                                      \
    }

/* Complex products, means and comparisons are left to NumPy, so that the bits are NumPy's. */
const kernel KERNELS[] = {
    FLOAT_KERNELS("float32", 4, float, NULL, NULL),
    FLOAT_KERNELS("float64", 8, double, NULL, NULL),
    FLOAT_KERNELS("float16", 2, float, widen_float16, narrow_float16),
    FLOAT_KERNELS("bfloat16", 2, float, widen_bfloat16, narrow_bfloat16),
    INTEGER_KERNELS(int, 8),
    INTEGER_KERNELS(uint, 8),
    INTEGER_KERNELS(int, 16),
    INTEGER_KERNELS(uint, 16),
    INTEGER_KERNELS(int, 32),
    INTEGER_KERNELS(uint, 32),
    INTEGER_KERNELS(int, 64),
    INTEGER_KERNELS(uint, 64),
    {"bool", "sum", 1, either},
    {"bool", "max", 1, either},
    {"bool", "or", 1, either},
    {"bool", "prod", 1, both},
    {"bool", "min", 1, both},
    {"bool", "and", 1, both},
    {"bool", "xor", 1, differ},
    {"complex64", "sum", 4, sum_float},
    {"complex128", "sum", 8, sum_double},
};
const int KERNEL_COUNT = sizeof KERNELS / sizeof *KERNELS;

int find_kernel(const char *dtype, const char *op) {
    if (!strcmp(dtype, "float16") && !CONVERTS_FLOAT16) return -1;
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (!strcmp(KERNELS[i].dtype, dtype) && !strcmp(KERNELS[i].op, op)) return i;
    return -1;
}

/* Partial results for this many bytes stay in the first-level cache. */
enum { BLOCK_BYTES = 4096 };

static void reduce_block(const kernel *how, operand out, const operand *sources, int source_count,
                         size_t first, size_t count, int divisor) {
    _Alignas(64) char partial[BLOCK_BYTES];
    size_t offset = first * how->itemsize;
    char *result = out.data + offset;
    const void *left = sources[0].data + offset;
    if (source_count == 1 && left != result) memcpy(result, left, count * how->itemsize);
    /* `out` may be any of the sources, so only the last pass writes it. */
    for (int s = 1; s < source_count; s++) {
        void *into = s == source_count - 1 ? result : partial;
        how->combine(into, left, sources[s].data + offset, count);
        left = into;
    }
    if (how->divide && divisor != 1) how->divide(result, count, divisor);
}

static void load(const kernel *how, float *into, operand from, size_t first, size_t count) {
    if (from.wide) memcpy(into, from.data + first * sizeof *into, count * sizeof *into);
    else how->widen(into, from.data + first * how->itemsize, count);
}

static void reduce_half_block(const kernel *how, operand out, const operand *sources,
                              int source_count, size_t first, size_t count, int divisor) {
    _Alignas(64) float partial[BLOCK_BYTES / sizeof(float)], next[BLOCK_BYTES / sizeof(float)];
    load(how, partial, sources[0], first, count);
    for (int s = 1; s < source_count; s++) {
        load(how, next, sources[s], first, count);
        how->combine(partial, partial, next, count);
    }
    if (how->divide && divisor != 1) how->divide(partial, count, divisor);
    if (out.wide) memcpy(out.data + first * sizeof *partial, partial, count * sizeof *partial);
    else how->narrow(out.data + first * how->itemsize, partial, count);
}

void run_kernel(const kernel *how, operand out, const operand *sources, int source_count,
                size_t bytes, int divisor) {
    size_t total = bytes / how->itemsize;
    size_t block = BLOCK_BYTES / (how->widen ? sizeof(float) : how->itemsize);
    for (size_t done = 0; done < total; done += block) {
        size_t count = smaller(total - done, block);
        (how->widen ? reduce_half_block : reduce_block)(how, out, sources, source_count, done,
                                                        count, divisor);
    }
}
