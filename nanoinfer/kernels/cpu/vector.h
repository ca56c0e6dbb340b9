/* One vector type for every CPU.
 *
 * A `vec` is LANES floats in one register. gcc and clang let us write + - * / on it, so the
 * kernels are written once, and only this file and storage.h know which CPU they are for.
 *
 * Each lane is rounded exactly as its neighbours are. The kernels therefore never finish a row
 * with a scalar loop: they load a part-filled vector, and run the same code on it.
 */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "export.h"

/* A tile of TILE_ROWS x PANEL_VECTORS sums has to fit in the registers, with a few to spare. */
#if defined(__AVX512F__) /* 32 registers */
#include <immintrin.h>
enum { LANES = 16, PANEL_VECTORS = 3, TILE_ROWS = 8 };
#elif defined(__AVX2__) /* 16 registers */
#include <immintrin.h>
enum { LANES = 8, PANEL_VECTORS = 2, TILE_ROWS = 6 };
#elif defined(__aarch64__) /* 32 registers */
#include <arm_neon.h>
enum { LANES = 4, PANEL_VECTORS = 4, TILE_ROWS = 6 };
#else /* any other CPU */
enum { LANES = 4, PANEL_VECTORS = 2, TILE_ROWS = 6 };
#endif
enum { PANEL = PANEL_VECTORS * LANES }; /* the columns in one panel of a weight: see linear.c */
enum { CACHE_LINE = 64 };               /* the bytes that come from memory together */

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define UNROLL_TWICE _Pragma("GCC unroll 2")

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES))); /* also a comparison's result */
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* A tile stays in registers only if the compiler knows its height. So this compiles a statement
 * once for each height up to `most`, with the constant ROWS, and runs the copy for `rows`. */
#define WITH_CONSTANT_ROWS(rows, most, ...)                                                     \
    switch (rows) {                                                                             \
        ROWS_CASE(1, most, __VA_ARGS__) ROWS_CASE(2, most, __VA_ARGS__) ROWS_CASE(3, most, __VA_ARGS__) \
        ROWS_CASE(4, most, __VA_ARGS__) ROWS_CASE(5, most, __VA_ARGS__) ROWS_CASE(6, most, __VA_ARGS__) \
        ROWS_CASE(7, most, __VA_ARGS__) ROWS_CASE(8, most, __VA_ARGS__)                         \
    }
#define ROWS_CASE(n, most, ...) case n: if (n <= most) { enum { ROWS = n }; __VA_ARGS__; } break;

/* Hide how an address was worked out. Otherwise the compiler works it out again in the inner loop,
 * to save a register. */
INLINE const void *opaque(const void *address) {
    __asm__("" : "+r"(address));
    return address;
}

/* Make the compiler finish a sum here. Integers add up in any order, so it would otherwise put off
 * the additions, and run out of registers for all the terms. */
INLINE ivec settled(ivec sum) {
#if defined(__AVX2__)
    __asm__("" : "+v"(sum));
#elif defined(__aarch64__)
    __asm__("" : "+w"(sum));
#endif
    return sum;
}

/* x in every lane. */
INLINE vec splat(float x) { return x - (vec){0}; }

/* first, first + 1, first + 2, ... */
INLINE ivec count_from(int32_t first) {
    ivec steps;
    UNROLL for (int lane = 0; lane < LANES; lane++) steps[lane] = lane;
    return steps + first;
}

/* Read a vector. If fewer than LANES floats are `left`, the lanes past them get `filler`. */
INLINE vec load(const float *from, int64_t left, float filler) {
    if (left >= LANES) {
        vec whole;
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
    vec part = splat(filler);
    memcpy(&part, from, left * sizeof(float));
    return part;
}

/* Write a vector, or as much of it as there is room `left` for. */
INLINE void store(float *to, int64_t left, vec whole) {
    if (left >= LANES) {
        memcpy(to, &whole, sizeof whole);
    } else {
        vec part = whole; /* a copy, so that `whole` itself can stay in a register */
        memcpy(to, &part, left * sizeof(float));
    }
}

/* a * b + c. Spelled out, since a compiler left to itself fuses the two in some loops and not in
 * others. Fusing skips a rounding, so a token's bits would depend on the loop that it ran in. */
INLINE vec multiply_add(vec a, vec b, vec c) {
#if defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* Lane by lane: condition ? yes : no. */
INLINE vec where(ivec condition, vec yes, vec no) {
    return (vec)((condition & (ivec)yes) | (~condition & (ivec)no));
}

/* Lane by lane: the larger, or b if either is NaN. */
INLINE vec maximum(vec a, vec b) {
#if defined(__AVX512F__)
    return _mm512_max_ps(a, b);
#elif defined(__AVX2__)
    return _mm256_max_ps(a, b);
#else
    return where(a > b, a, b);
#endif
}

/* Lane by lane: the absolute value. */
INLINE vec without_signs(vec x) { return (vec)((ivec)x & INT32_MAX); }

INLINE float sum_lanes(vec v) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += v[lane];
    return sum;
}

INLINE int any_lane(ivec condition) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &condition, sizeof words);
    UNROLL for (int i = 0; i < LANES / 2; i++) any |= words[i];
    return any != 0;
}

/* e^x to about one part in ten million, and exactly 0 for a very negative x.
 * With x = n ln 2 + r, e^x is 2^n e^r: a float's exponent field, times a short Taylor series. */
INLINE vec exponential(vec x) {
    ivec vanishes = x < -87.0f;
    x = where(vanishes, splat(0), where(x > 88.0f, splat(88), x));

    const float rounder = 0x1.8p23f; /* floats this large have no fraction: adding it rounds */
    vec shifted = multiply_add(x, splat(1.44269504f), splat(rounder));
    vec n = shifted - rounder;
    vec r = multiply_add(n, splat(-0.693359375f), x); /* ln 2 in two parts, to keep r exact */
    r = multiply_add(n, splat(2.12194440e-4f), r);

    const float terms[] = {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1, 1};
    vec series = splat(1 / 5040.f);
    UNROLL for (int i = 0; i < 7; i++) series = multiply_add(series, r, splat(terms[i]));

    vec two_to_the_n = (vec)(((uvec)shifted + 127) << 23);
    return where(vanishes, splat(0), series * two_to_the_n);
}

/* The largest of `count` floats, or NaN if there is one among them. */
INLINE float largest(const float *x, int64_t count) {
    enum { CHAINS = 4 }; /* several running maxima, so that none waits for the last */
    vec best[CHAINS];
    ivec is_nan = {0};
    UNROLL for (int j = 0; j < CHAINS; j++) best[j] = splat(-INFINITY);
    for (int64_t i = 0; i < count;) {
        UNROLL for (int j = 0; j < CHAINS; j++, i += LANES) {
            if (i >= count) break;
            vec v = load(x + i, count - i, -INFINITY);
            best[j] = where(v > best[j], v, best[j]);
            is_nan |= v != v;
        }
    }
    UNROLL for (int j = 1; j < CHAINS; j++) best[0] = where(best[j] > best[0], best[j], best[0]);
    float result = -INFINITY;
    for (int lane = 0; lane < LANES; lane++) result = best[0][lane] > result ? best[0][lane] : result;
    return any_lane(is_nan) ? NAN : result;
}
