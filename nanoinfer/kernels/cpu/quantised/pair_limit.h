/* How x86 CPUs without VNNI round the inputs of 8-bit weights.
 *
 * Their instruction adds two products in 16 bits, and a lifted weight is as large as 255:
 *
 *     w0 * x0 + w1 * x1 <= 32767      holds for all weights if      |x0 + x1| <= 128
 *
 * So a group's scale is chosen to keep the sum of each pair of codes within that limit. dot.h's
 * other way to avoid an overflow takes a third more instructions.
 *
 * The limit makes some scales coarser. But much of a row's rounding error comes from the one group
 * that holds its largest number. What rounding leaves of that group, the remainder, is rounded in
 * turn and multiplied as one more group. In real models that wins back more than the limit costs.
 */
#pragma once
#include "dot.h"
#include "inputs.h"

INLINE int limits_pairs(int bits) { return ADDS_PAIRS_IN_16_BITS && bits == 8; }

/* What is added to each weight: see dot.h. */
INLINE int lift_of(int bits) { return bits == 4 ? LIFT_4 : limits_pairs(bits) ? 128 : LIFT_8; }

typedef struct {
    InputGroup rounded;
    int32_t group; /* the one that it is the remainder of */
} Remainder;

/* The first group that holds the largest size in x * spread. */
static inline int32_t group_with_peak(Row row, const Matrix *m) {
    vec peaks = splat(0), scaled[GROUP_VECTORS];
    ivec groups = {0}; /* where each lane found its peak */
    for (int32_t g = 0; g < m->groups; g++) {
        load_scaled(scaled, row, m, g);
        vec sizes = without_signs(scaled[0]);
        UNROLL for (int v = 1; v < GROUP_VECTORS; v++) sizes = maximum(without_signs(scaled[v]), sizes);
        groups = (ivec)where(sizes > peaks, (vec)((ivec){0} + g), (vec)groups);
        peaks = maximum(sizes, peaks);
    }
    int best = 0;
    for (int lane = 1; lane < LANES; lane++)
        if (peaks[lane] > peaks[best] || (peaks[lane] == peaks[best] && groups[lane] < groups[best])) best = lane;
    return groups[best];
}

static inline Remainder remainder_of(Row row, const Matrix *m) {
    Remainder remainder = {.group = group_with_peak(row, m)};
    vec x[GROUP_VECTORS];
    ivec codes[GROUP_VECTORS];
    InputGroup first;
    load_scaled(x, row, m, remainder.group);
    quantise_group(x, peak_of(x, 1), 0, &first, codes);
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) x[v] -= __builtin_convertvector(codes[v], vec) * first.scale;
    quantise_group(x, peak_of(x, 1), lift_of(8), &remainder.rounded, codes);
    return remainder;
}
