/* out = activation(x @ weight.T + bias) + residual, for a quantised weight.
 *
 *     out[row][column] = x[row] . mean + the sum over the groups of
 *                        input scale * weight scale * (input codes . weight codes)
 *
 * Panels, tiles and tasks are as in ../linear.c. Inside a group the sum is of integers, and exact.
 * Across the groups it is one chain, g = 0, 1, 2, ..., in a lane of its own. So here too a token
 * gets the same bits alone and in a batch.
 */
#include "../linear.h"

#include "../experts.h"
#include "dot.h"
#include "i8mm.h"
#include "inputs.h"
#include "pair_limit.h"
#include "sdot.h"
#include "slices.h"
#include "thread_pool.h"

/* Each output of a tile needs two registers: one for the group's integers, and one for the total. */
enum { MOST_ROWS = LANES == 8 ? 4 : 6 }; /* AVX2 has only 16 */
enum { STREAMS = LANES == 16 ? 2 : 4, ROWS_ROUNDED_TOGETHER = 4 };
enum { READ_AHEAD = 256 /* bytes */ }; /* of one row's prefetch, which gains a twentieth on Zen 3 */

typedef struct {
    Linear linear;
    InputGroup *groups; /* scratch memory, [groups][rows]: x, once it is rounded. A Remainder for each row follows. */
    float *offsets;     /* scratch memory, [rows]: x . mean */
} QuantisedLinear;

INLINE Remainder *remainders(const QuantisedLinear *q) {
    return (Remainder *)(q->groups + divide_up(q->linear.inputs, GROUP) * q->linear.rows);
}

/* Multiply one block by one group of each row's inputs, and add the results to `totals`. */
INLINE void add_block(vec totals[][BLOCK_VECTORS], const char *block, const InputGroup *x, int rows, int bits) {
    ivec sums[MOST_ROWS][BLOCK_VECTORS] = {0};
#ifdef __ARM_FEATURE_DOTPROD
    sdot_block(sums, block, x, rows, bits);
#else
    const int product_bits = limits_pairs(bits) ? 7 : bits; /* limited pairs overflow no sooner than 7-bit weights */
    UNROLL for (int step = 0; step < STEPS; step++) {
        if (rows == 1 && limits_pairs(bits)) prefetch(block + READ_AHEAD + step * block_bytes(bits) / STEPS, CACHE_LINE);
        ivec weights[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
            weights[v] = load_codes(block, step, v, bits);
            if (bits == 8 && lift_of(bits)) weights[v] ^= (int32_t)0x80808080; /* adds 128 to each byte */
        }
        UNROLL for (int r = 0; r < rows; r++) {
            int32_t four_inputs;
            memcpy(&four_inputs, x[r].codes + 4 * step, 4);
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
                sums[r][v] = settled(dot_add(sums[r][v], weights[v], (ivec){0} + four_inputs, product_bits));
        }
    }
#endif

    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
        vec scales = load_scales(block, v, bits);
        UNROLL for (int r = 0; r < rows; r++) {
            ivec sum = dot_total(sums[r][v], bits);
            if (lift_of(bits)) sum -= x[r].lifted;
            totals[r][v] = multiply_add(__builtin_convertvector(sum, vec), scales * x[r].scale, totals[r][v]);
        }
    }
}

/* Some rows times `panels` panels that lie `apart`. Each group also prefetches `step` more bytes of
 * what is `upcoming`. The last three arguments are constants wherever this is inlined. */
INLINE void tile(const QuantisedLinear *q, int64_t row, int64_t panel, int64_t apart, const char *upcoming, int64_t step,
                 int rows, int panels, int bits) {
    const Linear *l = &q->linear;
    Matrix weight = open_matrix(l->weight, l->inputs);
    vec totals[STREAMS][MOST_ROWS][BLOCK_VECTORS];
    UNROLL for (int r = 0; r < rows; r++) {
        prepare_to_finish(l, row + r, panel * BLOCK_COLUMNS);
        UNROLL for (int i = 0; i < panels; i++)
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) totals[i][r][v] = splat(q->offsets[row + r]);
    }

    for (int64_t g = 0; g < weight.groups; g++) {
        for (int64_t at = g * step; at < (g + 1) * step; at += CACHE_LINE) __builtin_prefetch(upcoming + at, 0, 2);
        UNROLL for (int i = 0; i < panels; i++)
            add_block(totals[i], block_at(&weight, panel + i * apart, g, bits), q->groups + g * l->rows + row, rows, bits);
    }

    for (int r = 0; r < rows; r++)
        for (int i = 0; i < panels; i++) {
            if (limits_pairs(bits)) {
                const Remainder *own = remainders(q) + row + r;
                add_block(&totals[i][r], block_at(&weight, panel + i * apart, own->group, bits), &own->rounded, 1, bits);
            }
            finish(l, row + r, (panel + i * apart) * BLOCK_COLUMNS, totals[i][r], BLOCK_VECTORS);
        }
}

/* As linear_task in ../linear.c: one row reads several streams, and more rows prefetch the next panel. */
INLINE void multiply_share(const QuantisedLinear *q, Span rows, Span panels, int bits) {
#ifdef __ARM_FEATURE_MATMUL_INT8
    if (rows.count >= LEAST_ROWS_FOR_I8MM) {
        i8mm_share(&q->linear, q->groups, q->offsets, rows, panels, bits);
        return;
    }
#endif
    int64_t run = rows.count == 1 ? panels.count / STREAMS : 0;
    for (int64_t i = 0; i < run; i++) tile(q, rows.first, panels.first + i, run, NULL, 0, 1, STREAMS, bits);

    Matrix weight = open_matrix(q->linear.weight, q->linear.inputs);
    int64_t tiles = divide_up(rows.count, MOST_ROWS), step = divide_up(block_bytes(bits), tiles);
    for (int64_t panel = panels.first + STREAMS * run; panel < panels.first + panels.count; panel++)
        for (int64_t t = 0; t < tiles; t++) {
            Span part = part_of(rows, t, tiles);
            const char *upcoming = block_at(&weight, panel + 1, 0, bits) + t * weight.groups * step;
            WITH_CONSTANT_ROWS(part.count, MOST_ROWS, tile(q, part.first, panel, 0, upcoming, step, ROWS, 1, bits));
        }
}

static void multiply_task(const void *job, int64_t index, int64_t thread) {
    const Shares *shares = job;
    const QuantisedLinear *q = (const QuantisedLinear *)shares->linear;
    if (q->linear.format == 8) multiply_share(q, rows_of(shares, index), panels_of(shares, index), 8);
    else multiply_share(q, rows_of(shares, index), panels_of(shares, index), 4);
}

static void round_slice(const void *job, Span rows, Span groups) {
    const QuantisedLinear *q = job;
    const Linear *l = &q->linear;
    const Matrix weight = open_matrix(l->weight, l->inputs);
    const int bits = l->format;
    for (int64_t r = rows.first; r < end_of(rows); r++) {
        Row row = {l->x + r * l->inputs, l->inputs};
        for (int64_t g = groups.first; g < end_of(groups); g++) {
            vec scaled[GROUP_VECTORS];
            ivec codes[GROUP_VECTORS];
            load_scaled(scaled, row, &weight, g);
            quantise_group(scaled, peak_of(scaled, limits_pairs(bits)), lift_of(bits), q->groups + g * l->rows + r, codes);
        }
        if (groups.first > 0) continue; /* what needs the whole row is left to the task with its first group */
        q->offsets[r] = dot_with_mean(row, &weight);
        if (limits_pairs(bits)) remainders(q)[r] = remainder_of(row, &weight);
    }
}

EXPORT void quantised_linear(const void *arguments, ThreadPool *pool) {
    const QuantisedLinear *q = arguments;
    parallel_slices(pool, round_slice, q, (Grid){q->linear.rows, ROWS_ROUNDED_TOGETHER, divide_up(q->linear.inputs, GROUP), GROUP});
    Shares shares = share_out(&q->linear, BLOCK_COLUMNS, pool->size);
    parallel_for(pool, multiply_task, &shares, shares.row_shares * shares.panel_shares);
}

EXPORT void quantised_experts(const void *arguments, ThreadPool *pool) { run_experts(arguments, pool, quantised_linear); }

/* Python packs the weights, and asks how. */
EXPORT int64_t quantised_panel_width(void) { return BLOCK_COLUMNS; }

/* A test asks which rounding to expect. */
EXPORT int64_t quantised_limits_pairs(void) { return limits_pairs(8); }
