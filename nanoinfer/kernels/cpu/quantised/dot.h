/* The dot product of four bytes with four bytes, in every lane at once.
 *
 *     weights   | a0 a1 a2 a3 | b0 b1 b2 b3 | ...      a lane for each output
 *     inputs    | x0 x1 x2 x3 | x0 x1 x2 x3 | ...      the same four in every lane
 *     sums     +=     a . x   |    b . x    | ...      32 bits
 *
 * Newer CPUs do this in one instruction: four multiply-adds in a lane, where floats get one.
 * Integers are never rounded, so all the versions below give the very same totals.
 *
 * A group's dot product is `dot_add` for each step, starting from zeros, and then `dot_total`.
 * No input is -128, and neither is an 8-bit weight. x86's instructions take one side unsigned, so
 * a constant, the lift, may be added to each weight. The caller then subtracts
 * lift * (x0 + x1 + ...) from the total.
 */
#pragma once
#include "vector.h"

typedef int16_t shorts __attribute__((vector_size(4 * LANES)));

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) /* newer x86 */
enum { LIFT_8 = 128, LIFT_4 = 8, ADDS_PAIRS_IN_16_BITS = 0 };

INLINE ivec dot_add(ivec sums, ivec weights, ivec inputs, int bits) {
#ifdef __AVX512VNNI__
    return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)inputs);
#else
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)inputs);
#endif
}
INLINE ivec dot_total(ivec sums, int bits) { return sums; }

#elif defined(__AVX512BW__) || (defined(__AVX2__) && !defined(__AVX512F__)) /* older x86 */
enum { LIFT_8 = 0, LIFT_4 = 8, ADDS_PAIRS_IN_16_BITS = 1 };

/* It takes two instructions: one adds the products in pairs, in 16 bits, and one adds the pairs. */
#ifdef __AVX512BW__
INLINE shorts pairs_of(ivec w, ivec x) { return (shorts)_mm512_maddubs_epi16((__m512i)w, (__m512i)x); }
INLINE ivec add_pairs(shorts pairs) { return (ivec)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1)); }
INLINE ivec size_of(ivec w) { return (ivec)_mm512_abs_epi8((__m512i)w); }
INLINE ivec times_sign(ivec x, ivec w) {
    return (ivec)_mm512_mask_sub_epi8((__m512i)x, _mm512_movepi8_mask((__m512i)w), _mm512_setzero_si512(), (__m512i)x);
}
#else
INLINE shorts pairs_of(ivec w, ivec x) { return (shorts)_mm256_maddubs_epi16((__m256i)w, (__m256i)x); }
INLINE ivec add_pairs(shorts pairs) { return (ivec)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1)); }
INLINE ivec size_of(ivec w) { return (ivec)_mm256_abs_epi8((__m256i)w); }
INLINE ivec times_sign(ivec x, ivec w) { return (ivec)_mm256_sign_epi8((__m256i)x, (__m256i)w); }
#endif

/* A lifted byte could overflow a pair, so an 8-bit weight hands its sign to the input instead,
 * unless the inputs are small enough: see pair_limit.h.
 * With 4 bits, a whole group's pairs fit in 16 bits (8 * 2 * 15 * 127), and are added only once. */
INLINE ivec dot_add(ivec sums, ivec weights, ivec inputs, int bits) {
    if (bits == 4) return (ivec)((shorts)sums + pairs_of(weights, inputs));
    if (bits < 8) return sums + add_pairs(pairs_of(weights, inputs)); /* GGUF's 5 and 6, and pair_limit.h */
    return sums + add_pairs(pairs_of(size_of(weights), times_sign(inputs, weights)));
}
INLINE ivec dot_total(ivec sums, int bits) { return bits == 4 ? add_pairs((shorts)sums) : sums; }

#else /* Arm, and any other CPU */
enum { LIFT_8 = 0, LIFT_4 = 8, ADDS_PAIRS_IN_16_BITS = 0 };

INLINE ivec dot_add(ivec sums, ivec weights, ivec inputs, int bits) {
#ifdef __ARM_FEATURE_DOTPROD
    return (ivec)vdotq_s32((int32x4_t)sums, (int8x16_t)weights, (int8x16_t)inputs);
#else /* a pair of products fits in 16 bits, and a lane holds two pairs */
    typedef uint16_t unsigned_shorts __attribute__((vector_size(4 * LANES)));
    shorts w_low = (shorts)((unsigned_shorts)weights << 8) >> 8, w_high = (shorts)weights >> 8;
    shorts x_low = (shorts)((unsigned_shorts)inputs << 8) >> 8, x_high = (shorts)inputs >> 8;
    ivec pairs = (ivec)(w_low * x_low + w_high * x_high);
    return sums + ((ivec)((uvec)pairs << 16) >> 16) + (pairs >> 16);
#endif
}
INLINE ivec dot_total(ivec sums, int bits) { return sums; }
#endif
