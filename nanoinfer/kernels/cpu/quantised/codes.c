/* Writing a matrix's codes and scales, as `write_matrix` does in quantised/layout.py.
 *
 * A task writes one panel. It works on one group of LANES rows at once, with a row in each lane:
 *
 *                row 0   row 1   row 2  ...
 *     x[0]     |  0.3  | -1.2  |  0.8  |
 *     ...
 *     x[31]    | -0.1  |  0.4  |  2.1  |
 *
 * So a group's peak and its sums never cross lanes, and the codes come out in a block's order.
 * Each number is rounded as in quantised/groups.py, so the bytes are the definition's.
 */
#include "layout.h"
#include "source.h"
#include "thread_pool.h"

typedef struct {
    Source source;
    void *weight; /* its mean and spread are there already */
    int64_t bits;
} Codes;

/* Floats this large have no fraction: adding one rounds, and leaves the code in the last byte. */
#define ROUNDER 0x1.8p23f

/* A comparison with NaN is false, so if `a` is NaN, these return it. */
INLINE vec larger_lanes(vec a, vec b) { return maximum(b, a); }
INLINE vec smaller_lanes(vec a, vec b) { return where(b < a, b, a); }

/* Read and standardise one group of the rows from `top` on. Past the matrix's edges it is zero. */
static void read_group(const Source *s, const Matrix *m, int64_t top, int64_t group, vec x[GROUP]) {
    int64_t left = group * GROUP, rows = smaller(LANES, s->outputs - top);
    float tile[LANES][GROUP] = {0};
    if (rows > 0) read_tile(s, (Tile){top, rows, left, smaller(GROUP, s->inputs - left)}, &tile[0][0], GROUP);

    ivec is_inside = count_from(0) < (int32_t)rows;
    for (int i = 0; i < GROUP; i++) {
        vec column;
        UNROLL for (int lane = 0; lane < LANES; lane++) column[lane] = tile[lane][i];
        x[i] = where(is_inside, (column - m->mean[left + i]) / at_least_tiny(m->spread[left + i]), splat(0));
    }
}

/* `quantise`: write the codes, and return the scales. */
static vec quantise_to_8_bits(const vec x[GROUP], vec codes[GROUP]) {
    vec peak = without_signs(x[0]);
    for (int i = 1; i < GROUP; i++) peak = larger_lanes(peak, without_signs(x[i]));
    vec scales = peak / 127, divisor = larger_lanes(scales, splat(TINY));
    for (int i = 0; i < GROUP; i++) codes[i] = x[i] / divisor + ROUNDER - ROUNDER;
    return scales;
}

/* No fraction of the peak is past 1, and -8.5 rounds to -8, so only the top needs clipping. */
INLINE vec code_of(vec fraction, vec end) { return smaller_lanes(fraction * end + ROUNDER - ROUNDER, splat(7)); }

/* `quantise_to_4_bits`: write the codes, and return the scales. */
static vec quantise_to_4_bits(const vec x[GROUP], vec codes[GROUP]) {
    vec low = x[0], high = x[0], fractions[GROUP];
    for (int i = 1; i < GROUP; i++) low = smaller_lanes(low, x[i]), high = larger_lanes(high, x[i]);
    vec peak = where(high > -low, high, smaller_lanes(low, splat(-TINY)));
    for (int i = 0; i < GROUP; i++) fractions[i] = x[i] / peak;

    enum { ENDS = 3, RUN = 8 };
    const float ends[ENDS] = {-7, -7.75f, -8.5f};
    vec best_fit = splat(0), best_end = splat(0), best_scales = splat(0);
    for (int e = 0; e < ENDS; e++) {
        vec end = splat(ends[e]), overlap = splat(0), squares = splat(0);
        for (int first = 0; first < RUN; first++) { /* in the order of `add_group` */
            vec part = splat(0);
            for (int i = first; i < GROUP; i += RUN) {
                vec code = code_of(fractions[i], end);
                part += code * x[i];
                squares = multiply_add(code, code, squares); /* whole numbers: exact in any order */
            }
            overlap += part;
        }
        vec scales = overlap / larger_lanes(squares, splat(1)), fit = overlap * scales;
        ivec worse = fit < best_fit;
        best_fit = where(worse, best_fit, fit), best_end = where(worse, best_end, end);
        best_scales = where(worse, best_scales, scales);
    }
    for (int i = 0; i < GROUP; i++) codes[i] = code_of(fractions[i], best_end);
    return best_scales;
}

/* The opposite of load_codes and load_scales in layout.h, for all of a block's steps. */
INLINE void store_group(char *block, int vector, const vec codes[GROUP], vec scales, int64_t bits) {
    for (int step = 0; step < (bits == 8 ? STEPS : STEPS / 2); step++) {
        uvec stored = {0};
        for (int byte = 0, i = 4 * step; byte < 4; byte++, i++) {
            vec both = bits == 8 ? codes[i] : (codes[i] + 8) + 16 * (codes[i + GROUP / 2] + 8);
            stored |= ((uvec)(both + ROUNDER) & 0xff) << 8 * byte;
        }
        memcpy(block + (step * BLOCK_VECTORS + vector) * sizeof stored, &stored, sizeof stored);
    }
    store_stored(block + code_bytes(bits) + 2 * vector * LANES, LANES, FLOAT16, scales);
}

static void panel_task(const void *job, int64_t panel, int64_t thread) {
    const Codes *c = job;
    Matrix m = open_matrix(c->weight, c->source.inputs);
    for (int vector = 0; vector < BLOCK_VECTORS; vector++)
        for (int64_t group = 0; group < m.groups; group++) {
            vec x[GROUP], codes[GROUP];
            read_group(&c->source, &m, panel * BLOCK_COLUMNS + vector * LANES, group, x);
            vec scales = c->bits == 8 ? quantise_to_8_bits(x, codes) : quantise_to_4_bits(x, codes);
            store_group((char *)block_at(&m, panel, group, c->bits), vector, codes, scales, c->bits);
        }
}

EXPORT void quantised_codes(const void *arguments, ThreadPool *pool) {
    const Codes *c = arguments;
    parallel_for(pool, panel_task, c, divide_up(c->source.outputs, BLOCK_COLUMNS));
}
