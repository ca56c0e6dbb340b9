/* Rounding a product's inputs to 8 bits, as `round_inputs` does in quantised/groups.py.
 * pair_limit.h has the one exception.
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

/* x0 + x1, x1, x2 + x3, x3, ... */
INLINE vec with_pair_sums(vec x) {
    typedef uint64_t lane_pairs __attribute__((vector_size(sizeof x)));
    return x + (vec)((lane_pairs)x >> 32);
}

/* The largest size in a group, or among the sums of its pairs too: see pair_limit.h. The loops over
 * single numbers, here and below, are plain enough for the compiler to turn into vector code. */
INLINE float peak_of(const vec x[GROUP_VECTORS], int limits_pairs) {
    int32_t sizes[GROUP], sums[GROUP], peak_bits = 0;
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        store((float *)sizes + v * LANES, LANES, without_signs(x[v]));
        store((float *)sums + v * LANES, LANES, without_signs(with_pair_sums(x[v])));
    }
    /* Without their signs, floats are in the same order as their bits, and NaN is above all. */
    for (int i = 0; i < GROUP; i++) {
        int32_t size = limits_pairs && sums[i] > sizes[i] ? sums[i] : sizes[i];
        peak_bits = size > peak_bits ? size : peak_bits;
    }
    float peak;
    memcpy(&peak, &peak_bits, sizeof peak);
    return peak;
}

/* Round a group so that `peak` gets the code 127. `codes` gets the codes too, one in each lane. */
INLINE void quantise_group(const vec x[GROUP_VECTORS], float peak, int lift, InputGroup *group, ivec codes[GROUP_VECTORS]) {
    int32_t numbers[GROUP];
    float scale = peak / 127, divisor = scale > 1e-30f ? scale : 1e-30f;
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        /* Floats this large have no fraction: adding one rounds, and leaves the code in the last byte. */
        codes[v] = (ivec)((uvec)(x[v] / divisor + 0x1.8p23f) << 24) >> 24;
        store((float *)numbers + v * LANES, LANES, (vec)codes[v]);
    }
    for (int i = 0; i < GROUP; i++) group->codes[i] = (int8_t)numbers[i];
    group->scale = scale, group->lifted = lift * sum_of_codes(codes, GROUP_VECTORS);
}

/* One token's inputs. */
typedef struct {
    const float *x;
    int64_t inputs;
} Row;

/* One vector of a row's group `g`. Past the row's end it is zero. */
INLINE vec load_inputs(Row row, int64_t g, int v) {
    int64_t at = g * GROUP + v * LANES;
    if ((g + 1) * GROUP <= row.inputs) return load(row.x + at, LANES, 0);
    return at < row.inputs ? load(row.x + at, row.inputs - at, 0) : splat(0);
}

/* One group of x * spread, which is what gets rounded. */
INLINE void load_scaled(vec scaled[GROUP_VECTORS], Row row, const Matrix *m, int64_t g) {
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) scaled[v] = load_inputs(row, g, v) * load(m->spread + g * GROUP + v * LANES, LANES, 0);
}

/* x . mean, which is a part of each of the row's outputs. */
static inline float dot_with_mean(Row row, const Matrix *m) {
    vec sums[GROUP_VECTORS] = {0};
    for (int64_t g = 0; g < m->groups; g++)
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
            sums[v] = multiply_add(load_inputs(row, g, v), load(m->mean + g * GROUP + v * LANES, LANES, 0), sums[v]);
    UNROLL for (int v = 1; v < GROUP_VECTORS; v++) sums[0] += sums[v];
    return sum_lanes(sums[0]);
}
