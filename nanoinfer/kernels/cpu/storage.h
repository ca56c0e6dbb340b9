/* The formats that weights and the KV cache are stored in. Sums are always float32.
 *
 *     float32    s eeeeeeee mmmmmmmmmmmmmmmmmmmmmmm
 *     bfloat16   s eeeeeeee mmmmmmm                   the top half of a float32
 *     float16    s    eeeee mmmmmmmmmm                more precision, less range
 */
#pragma once
#include "vector.h"

enum { FLOAT32, BFLOAT16, FLOAT16 }; /* the same numbers as DTYPE_CODES in checks.py */
enum { PACKED_BF16 = 3 };            /* two bfloat16s in 32 bits: see packed_bf16/linear.c */
enum { INT8 = 4 };                   /* only for the KV cache: see write_int8_kv.c */

/* Compile a statement once for each format, with the constant DTYPE, and run the copy for `dtype`. */
#define WITH_CONSTANT_DTYPE(dtype, ...)                                      \
    if (dtype == FLOAT32) { enum { DTYPE = FLOAT32 }; __VA_ARGS__; }         \
    else if (dtype == BFLOAT16) { enum { DTYPE = BFLOAT16 }; __VA_ARGS__; }  \
    else { enum { DTYPE = FLOAT16 }; __VA_ARGS__; }

typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

INLINE int64_t bytes_per_item(int64_t dtype) { return dtype == FLOAT32 || dtype == PACKED_BF16 ? 4 : dtype == INT8 ? 1 : 2; }

/* &items[index], for an array whose type is only known as a number. */
INLINE void *item_at(const void *items, int64_t index, int64_t dtype) {
    return (char *)items + index * bytes_per_item(dtype);
}

INLINE vec widen_bfloat16(halves h) {
#if defined(__AVX512F__)
    return (vec)((uvec)_mm512_cvtepu16_epi32((__m256i)h) << 16);
#elif defined(__AVX2__)
    return (vec)((uvec)_mm256_cvtepu16_epi32((__m128i)h) << 16);
#else
    return (vec)(__builtin_convertvector(h, uvec) << 16);
#endif
}

INLINE vec widen_float16(halves h) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)h);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)h);
#elif defined(__aarch64__)
    return vcvt_f32_f16((float16x4_t)h);
#else
    uvec bits = __builtin_convertvector(h, uvec);
    vec size = (vec)((bits & 0x7fff) << 13) * 0x1p112f;    /* the exponent's bias: 15 to 127 */
    uvec special = (uvec)(size >= 65536.0f) & 0x7f800000; /* infinity and NaN stay so */
    return (vec)((uvec)size | special | (bits & 0x8000) << 16);
#endif
}

INLINE vec widen_int8(const void *from, int64_t count) {
#if defined(__AVX2__)
    __m128i codes = {0};
    memcpy(&codes, from, count);
#if defined(__AVX512F__)
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(codes));
#else
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(codes));
#endif
#else
    int8_t __attribute__((vector_size(LANES))) codes = {0};
    memcpy(&codes, from, count);
    return __builtin_convertvector(codes, vec);
#endif
}

/* Read a vector of stored items as floats. Lanes past those `left` are zero. */
INLINE vec load_stored(const void *from, int64_t left, int64_t dtype) {
    if (bytes_per_item(dtype) == 4) return load(from, left, 0);
    if (dtype == INT8) return widen_int8(from, smaller(left, LANES));
    halves h = {0};
    memcpy(&h, from, 2 * smaller(left, LANES));
    return dtype == BFLOAT16 ? widen_bfloat16(h) : widen_float16(h);
}

/* a0 * b0 + a1 * b1 + c, where each lane of a and b is a PACKED_BF16. Some CPUs take no longer for this
 * than for one multiply-add. */
INLINE vec add_pair_products(vec a, vec b, vec c) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
#else
    c = multiply_add((vec)((uvec)a & 0xffff0000), (vec)((uvec)b & 0xffff0000), c);
    return multiply_add((vec)((uvec)a << 16), (vec)((uvec)b << 16), c);
#endif
}

/* Drop the low bits of each lane, rounding to the nearest and ties to even, as torch does. */
INLINE uvec round_off(uvec bits, int dropped) {
    return (bits + ((1u << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

INLINE halves narrow_bfloat16(vec v) {
    uvec is_nan = (uvec)(v != v);
    return __builtin_convertvector(round_off((uvec)v, 16) | (is_nan & 0x7fff), halves);
}

INLINE halves narrow_float16(vec v) {
#if defined(__AVX512F__)
    return (halves)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#else
    vec size = without_signs(v);
    uvec normal = round_off((uvec)size - (112u << 23), 13);
    uvec tiny = (uvec)(size + 0.5f) & 0x7ff; /* beside 0.5, a float counts in steps of 2^-24 */
    vec bits = where(size < 0x1p-14f, (vec)tiny, (vec)normal);
    bits = where(size >= 65520.0f, (vec)((uvec){0} + 0x7c00), bits); /* too large: infinity */
    uvec is_nan = (uvec)(v != v), sign = (uvec)v >> 16 & 0x8000;
    return __builtin_convertvector((uvec)bits | (is_nan & 0x7fff) | sign, halves);
#endif
}

/* Write a vector as stored items, or as much of it as there is room `left` for. */
INLINE void store_stored(void *to, int64_t left, int64_t dtype, vec v) {
    if (dtype == FLOAT32) return store(to, left, v);
    halves h = dtype == BFLOAT16 ? narrow_bfloat16(v) : narrow_float16(v);
    if (left >= LANES) memcpy(to, &h, sizeof h);
    else memcpy(to, &h, 2 * left);
}

/* Round `count` floats to bfloat16. Read as PACKED_BF16, they are then half as many pairs. */
INLINE void round_to_bfloat16(void *to, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) store_stored(item_at(to, i, BFLOAT16), count - i, BFLOAT16, load(x + i, count - i, 0));
}

/* Write up to LANES floats as stored items, `stride` items apart. */
INLINE void store_strided(void *to, int64_t stride, int64_t left, int64_t dtype, vec v) {
    int64_t count = smaller(left, LANES);
    if (dtype == FLOAT32) {
        for (int64_t i = 0; i < count; i++) ((float *)to)[i * stride] = v[i];
    } else {
        halves h = dtype == BFLOAT16 ? narrow_bfloat16(v) : narrow_float16(v);
        for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i * stride] = h[i];
    }
}
