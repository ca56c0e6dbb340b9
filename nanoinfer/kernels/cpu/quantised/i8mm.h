/* Several rows times a quantised panel, on an Arm CPU that has the extension i8mm.
 *
 * Its instruction SMMLA multiplies two rows by two outputs, eight inputs deep. That is twice the
 * multiply-adds of an SDOT. With the rows x and y, and the outputs a and b, it adds to a *square*:
 *
 *     inputs    | x0 x1 ... x7 | y0 y1 ... y7 |
 *     weights   | a0 a1 ... a7 | b0 b1 ... b7 |
 *     square   += | x.a | x.b  |  y.a  | y.b  |      32 bits each
 *
 * The weights are stored four inputs deep, and rearranging them for each tile would cost what SMMLA
 * saves. So there are no tiles here. A block is rearranged once, and stays in registers while all
 * the rows go past it, two at a time. The totals wait in the cache.
 *
 * Each output gets the integers and the chain of multiply-adds that linear.c gives it, and so the
 * same bits.
 */
#pragma once
#include "../linear.h"
#include "inputs.h"

#ifdef __ARM_FEATURE_MATMUL_INT8
enum { SQUARES = BLOCK_COLUMNS / 2, DEEP_STEPS = GROUP / 8 };
enum { LEAST_ROWS_FOR_I8MM = 4 }; /* fewer do not repay the rearranging */

typedef struct {
    ivec codes[SQUARES][DEEP_STEPS]; /* signed bytes, with no lift */
    vec scales[SQUARES];             /* | a | b | a | b | */
} ZippedBlock;

/* From | p0 p1 | and | q0 q1 |, these make | p0 q0 | and | p1 q1 |. */
INLINE ivec first_halves(ivec p, ivec q) { return (ivec)vzip1q_s64((int64x2_t)p, (int64x2_t)q); }
INLINE ivec second_halves(ivec p, ivec q) { return (ivec)vzip2q_s64((int64x2_t)p, (int64x2_t)q); }

/* Two steps of the outputs a, b, c and d become one deep step of a and b, and one of c and d. */
INLINE void zip_block(ZippedBlock *zipped, const char *block, int bits) {
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        UNROLL for (int i = 0; i < DEEP_STEPS; i++) {
            int32x4_t step = (int32x4_t)load_codes(block, 2 * i, v, bits), next = (int32x4_t)load_codes(block, 2 * i + 1, v, bits);
            int8x16_t lift = vdupq_n_s8(bits == 4 ? 8 : 0);
            zipped->codes[2 * v][i] = (ivec)((int8x16_t)vzip1q_s32(step, next) - lift);
            zipped->codes[2 * v + 1][i] = (ivec)((int8x16_t)vzip2q_s32(step, next) - lift);
        }
        ivec scales = (ivec)load_scales(block, v, bits);
        zipped->scales[2 * v] = (vec)first_halves(scales, scales);
        zipped->scales[2 * v + 1] = (vec)second_halves(scales, scales);
    }
}

/* Multiply a block by one group of two rows, and add the results to `totals`. */
INLINE void add_squares(vec totals[SQUARES], const ZippedBlock *weights, const InputGroup *x, const InputGroup *y) {
    int8x16_t inputs[DEEP_STEPS];
    UNROLL for (int i = 0; i < DEEP_STEPS; i += 2) {
        ivec of_x = (ivec)vld1q_s8(x->codes + 8 * i), of_y = (ivec)vld1q_s8(y->codes + 8 * i);
        inputs[i] = (int8x16_t)first_halves(of_x, of_y), inputs[i + 1] = (int8x16_t)second_halves(of_x, of_y);
    }
    vec input_scales = {x->scale, x->scale, y->scale, y->scale};
    UNROLL for (int s = 0; s < SQUARES; s++) {
        int32x4_t square = {0};
        UNROLL for (int i = 0; i < DEEP_STEPS; i++) square = vmmlaq_s32(square, inputs[i], (int8x16_t)weights->codes[s][i]);
        totals[s] = multiply_add(__builtin_convertvector(square, vec), weights->scales[s] * input_scales, totals[s]);
    }
}

/* Pick the first or the second row's outputs from the squares, and finish them. */
INLINE void finish_squares(const Linear *l, int64_t row, int64_t panel, const vec squares[SQUARES], int is_second) {
    vec sums[BLOCK_VECTORS];
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        ivec ab = (ivec)squares[2 * v], cd = (ivec)squares[2 * v + 1];
        sums[v] = (vec)(is_second ? second_halves(ab, cd) : first_halves(ab, cd));
    }
    finish(l, row, panel * BLOCK_COLUMNS, sums, BLOCK_VECTORS);
}

/* One task's rows times its panels. An odd last row is paired with itself. */
INLINE void i8mm_share(const Linear *l, const InputGroup *groups, const float *offsets, Span rows, Span panels, int bits) {
    Matrix weight = open_matrix(l->weight, l->inputs);
    for (int64_t panel = panels.first; panel < panels.first + panels.count; panel++) {
        vec totals[(ROWS_PER_TASK + 1) / 2][SQUARES];
        for (int64_t r = 0; r < rows.count; r += 2) {
            float x = offsets[rows.first + r], y = offsets[rows.first + smaller(r + 1, rows.count - 1)];
            UNROLL for (int s = 0; s < SQUARES; s++) totals[r / 2][s] = (vec){x, x, y, y};
        }

        for (int64_t g = 0; g < weight.groups; g++) {
            const char *upcoming = block_at(&weight, panel + 1, g, bits);
            UNROLL for (int at = 0; at < block_bytes(bits); at += CACHE_LINE) __builtin_prefetch(upcoming + at, 0, 2);
            ZippedBlock block;
            zip_block(&block, block_at(&weight, panel, g, bits), bits);
            const InputGroup *x = groups + g * l->rows + rows.first, *last = x + rows.count - 1;
            for (int64_t pair = 0; x <= last; pair++, x += 2) add_squares(totals[pair], &block, x, x < last ? x + 1 : x);
        }

        for (int64_t r = 0; r < rows.count; r++) finish_squares(l, rows.first + r, panel, totals[r / 2], r % 2);
    }
}
#endif
