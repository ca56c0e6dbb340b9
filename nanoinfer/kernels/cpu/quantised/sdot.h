/* A tile's integer sums on Arm, with fewer loads than `dot_add` needs.
 *
 * `dot_add` takes the same four inputs in every lane, so each step has to load them anew. Arm's SDOT
 * can also pick them from one lane of a register, and then one load serves four steps:
 *
 *     inputs   | x0 x1 x2 x3 | x4 x5 x6 x7 | x8 ... x11 | x12 ... x15 |
 *     step           0             1             2             3
 */
#pragma once
#include "inputs.h"

#ifdef __ARM_FEATURE_DOTPROD
/* Add the steps from `first` up to `end` to the sums. The rows' codes lie `stride` bytes apart. */
INLINE void sdot_steps(ivec sums[][BLOCK_VECTORS], const ivec *weights[BLOCK_VECTORS], int first, int end,
                       const int8_t *codes, int stride, int rows) {
    UNROLL for (int step = first; step < end; step += 4)
        UNROLL for (int r = 0; r < rows; r++) {
            int8x16_t inputs = vld1q_s8(codes + r * stride + 4 * step);
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
                int32x4_t sum = (int32x4_t)sums[r][v];
                sum = vdotq_laneq_s32(sum, (int8x16_t)weights[v][step], inputs, 0);
                sum = vdotq_laneq_s32(sum, (int8x16_t)weights[v][step + 1], inputs, 1);
                sum = vdotq_laneq_s32(sum, (int8x16_t)weights[v][step + 2], inputs, 2);
                sum = vdotq_laneq_s32(sum, (int8x16_t)weights[v][step + 3], inputs, 3);
                sums[r][v] = (ivec)sum;
            }
        }
}

/* The same, for a whole block of layout.h. */
INLINE void sdot_block(ivec sums[][BLOCK_VECTORS], const char *block, const InputGroup *x, int rows, int bits) {
    ivec weights[BLOCK_VECTORS][STEPS];
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
        UNROLL for (int step = 0; step < STEPS; step++) weights[v][step] = load_codes(block, step, v, bits);
    sdot_steps(sums, (const ivec *[]){weights[0], weights[1]}, 0, STEPS, (const int8_t *)x, sizeof *x, rows);
}
#endif
