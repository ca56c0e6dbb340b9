/* Rounding a product's inputs to 8 bits, as `round_inputs` does in quantised/groups.py.
 *
 * It happens anew in every product. A group never reaches past its own row, so a token gets the
 * same codes whatever else is in the batch.
 */
#pragma once
#include "../span.h"
#include "layout.h"

typedef struct {
    int8_t codes[GROUP];
    float scale;
    int32_t lifted; /* what the weights' lift adds to a dot product with them: see dot.h */
} InputGroup;

enum { GROUP_VECTORS = GROUP / LANES };

INLINE int32_t sum_of_codes(const ivec codes[], int vectors) {
    ivec sums = codes[0];
    UNROLL for (int v = 1; v < vectors; v++) sums += codes[v];
    int32_t lanes[LANES], sum = 0;
    memcpy(lanes, &sums, sizeof lanes);
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

/* The loops over single numbers are plain enough for the compiler to turn into vector code. `codes`
 * gets the codes too, one in each lane. */
INLINE void quantise_group(const vec x[GROUP_VECTORS], int lift, InputGroup *group, ivec codes[GROUP_VECTORS]) {
    int32_t numbers[GROUP], peak_bits = 0;
    /* Without their signs, floats are in the same order as their bits, and NaN is above all. */
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) store((float *)numbers + v * LANES, LANES, (vec)((ivec)x[v] & INT32_MAX));
    for (int i = 0; i < GROUP; i++) peak_bits = numbers[i] > peak_bits ? numbers[i] : peak_bits;
    float peak;
    memcpy(&peak, &peak_bits, sizeof peak);

    float scale = peak / 127, divisor = scale > 1e-30f ? scale : 1e-30f;
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        /* Floats this large have no fraction: adding one rounds, and leaves the code in the last byte. */
        codes[v] = (ivec)((uvec)(x[v] / divisor + 0x1.8p23f) << 24) >> 24;
        store((float *)numbers + v * LANES, LANES, (vec)codes[v]);
    }
    for (int i = 0; i < GROUP; i++) group->codes[i] = (int8_t)numbers[i];
    group->scale = scale, group->lifted = lift * sum_of_codes(codes, GROUP_VECTORS);
}

/* Quantise x * spread into the task's `own` part of `groups`, which lie `stride` apart.
 *
 * x . mean is a part of each of the row's outputs. A sum is never divided among tasks, so the task
 * that has the row's first group reads on to the end of the row, and writes that sum to `result`. */
static inline void quantise_row(const float *x, int64_t inputs, const Matrix *m, int lift, InputGroup *groups, int64_t stride,
                                Span own, float *result) {
    vec offset = splat(0);
    for (int64_t g = own.first, end = own.first == 0 ? m->groups : end_of(own); g < end; g++) {
        vec scaled[GROUP_VECTORS];
        ivec codes[GROUP_VECTORS];
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            int64_t at = g * GROUP + v * LANES;
            vec part = (g + 1) * GROUP <= inputs ? load(x + at, LANES, 0) : at < inputs ? load(x + at, inputs - at, 0) : splat(0);
            offset = multiply_add(part, load(m->mean + at, LANES, 0), offset);
            scaled[v] = part * load(m->spread + at, LANES, 0);
        }
        if (g < end_of(own)) quantise_group(scaled, lift, groups + g * stride, codes);
    }
    if (own.first == 0) *result = sum_lanes(offset);
}
