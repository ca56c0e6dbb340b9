/* The softmax of one query's scores in one segment, all but its division.
 *
 * A long prompt has billions of scores, so this has a cheaper exponential than vector.h's. Each step
 * of one vector waits for the step before it, so several vectors take their steps side by side.
 */
#pragma once
#include <float.h>

#include "vector.h"

enum { CHAINS = LANES == 16 ? 2 : 4, SOFTMAX_STEP = CHAINS * LANES };
#define LOWEST_TOP (-FLT_MAX) /* of a query that sees nothing: -infinity less itself would be NaN */

/* e^(score / sqrt(head_dim)) is 2^(score * this). */
INLINE float softmax_scale(int64_t head_dim) { return 1.44269504f / sqrtf(head_dim); }

/* Replace each x, which is at most 0, with 2^x: to two parts in ten million, and exactly 0 below -127.
 * With x = n + r, that is a float's exponent field, times a polynomial fitted to 2^r. */
INLINE void powers_of_two(vec x[], int count) {
    const float rounder = 0x1.8p23f + 127; /* adding this rounds, and leaves n + 127 in the low bits */
    const float terms[] = {0.00132647273f, 0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1};
    vec shifted[CHAINS], series[CHAINS];
    UNROLL for (int j = 0; j < count; j++) x[j] = maximum(splat(-127), x[j]);
    UNROLL for (int j = 0; j < count; j++) shifted[j] = x[j] + rounder;
    UNROLL for (int j = 0; j < count; j++) x[j] -= shifted[j] - rounder, series[j] = splat(terms[0]);
    UNROLL for (int i = 1; i < 6; i++)
        UNROLL for (int j = 0; j < count; j++) series[j] = multiply_add(series[j], x[j], splat(terms[i]));
    UNROLL for (int j = 0; j < count; j++) x[j] = series[j] * (vec)((uvec)shifted[j] << 23);
}

/* `count` is a multiple of SOFTMAX_STEP, here and below. */
INLINE float top_score(const float *scores, int64_t count) {
    vec best[CHAINS];
    UNROLL for (int j = 0; j < CHAINS; j++) best[j] = splat(LOWEST_TOP);
    for (int64_t i = 0; i < count; i += SOFTMAX_STEP)
        UNROLL for (int j = 0; j < CHAINS; j++) best[j] = maximum(load(scores + i + j * LANES, LANES, 0), best[j]);
    UNROLL for (int j = 1; j < CHAINS; j++) best[0] = maximum(best[j], best[0]);
    float top = best[0][0];
    UNROLL for (int lane = 1; lane < LANES; lane++) top = best[0][lane] > top ? best[0][lane] : top;
    return top;
}

/* Turn scores into weights, of which the top score's is 1, and return their total. */
INLINE float to_weights(float *scores, int64_t count, float top, float scale) {
    vec totals = splat(0);
    for (int64_t i = 0; i < count; i += SOFTMAX_STEP) {
        vec x[CHAINS];
        UNROLL for (int j = 0; j < CHAINS; j++) x[j] = (load(scores + i + j * LANES, LANES, 0) - top) * scale;
        powers_of_two(x, CHAINS);
        UNROLL for (int j = 0; j < CHAINS; j++) store(scores + i + j * LANES, LANES, x[j]), totals += x[j];
    }
    return sum_lanes(totals);
}
