/* out = activation(x @ weight.T + bias) + residual, for a matrix from a GGUF file.
 *
 *     out[row][column] = the sum over the groups of
 *                        input scale * scale * (input codes . codes) - min * (the inputs' sum)
 *
 * It is ../quantised/linear.c with more to unpack. One row unpacks each group into registers. Several
 * rows unpack a chunk of groups into the cache, once, and then share it. Both go through `add_group`
 * in the same order, so a token gets the same bits alone and in a batch.
 */
#include "../linear.h"

#include "../experts.h"
#include "../quantised/inputs.h"
#include "../quantised/sdot.h"
#include "formats.h"
#include "slices.h"
#include "thread_pool.h"

enum { MOST_ROWS = 4 };                  /* in a tile */
enum { CHUNK = 8 };                      /* groups: the largest block */
enum { STREAMS = 2 };                    /* panels that one row reads side by side */
enum { BYTES_AHEAD = 768 * LANES };      /* of the prefetch: more than a chunk of any type */
enum { ROWS_ROUNDED_TOGETHER = 4 };

typedef struct {
    InputGroup rounded;
    float minus_sum, minus_half_sums[2]; /* of the rounded inputs: what each min is multiplied by */
} Inputs;

typedef struct {
    Linear linear;
    Inputs *groups; /* scratch memory, [groups][rows] */
} GgufLinear;

typedef vec Totals[BLOCK_VECTORS];  /* one row's outputs in a panel */
typedef Group Groups[BLOCK_VECTORS]; /* one group of a panel */

/* Multiply one group of a panel by that group of each row's inputs, and add the results to `totals`. */
INLINE void add_group(Totals totals[], const Groups weights, const Inputs *x, int rows, int bits) {
    int parts = bits == 6 ? 2 : 1; /* each with a scale of its own */
    UNROLL for (int part = 0; part < parts; part++) {
        ivec sums[MOST_ROWS][BLOCK_VECTORS] = {0};
#ifdef __ARM_FEATURE_DOTPROD
        const ivec *codes[] = {weights[0].codes, weights[1].codes};
        sdot_steps(sums, codes, part * STEPS / parts, (part + 1) * STEPS / parts, (const int8_t *)x, sizeof *x, rows);
#else
        UNROLL for (int step = part * STEPS / parts; step < (part + 1) * STEPS / parts; step++)
            UNROLL for (int r = 0; r < rows; r++) {
                int32_t four_inputs;
                memcpy(&four_inputs, x[r].rounded.codes + 4 * step, 4);
                UNROLL for (int v = 0; v < BLOCK_VECTORS; v++)
                    sums[r][v] = settled(dot_add(sums[r][v], weights[v].codes[step], (ivec){0} + four_inputs, bits));
            }
#endif
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) {
                vec dot = __builtin_convertvector(dot_total(sums[r][v], bits), vec);
                vec total = multiply_add(dot, weights[v].scale[part] * x[r].rounded.scale, totals[r][v]);
                totals[r][v] = multiply_add(weights[v].min[part], splat(parts == 1 ? x[r].minus_sum : x[r].minus_half_sums[part]), total);
            }
    }
}

INLINE int64_t bytes_of_a_group(int64_t type) { return bytes_of_blocks(type) / groups_in_block(type); }

/* Add one row's products with `count` groups of a panel to `result`. */
INLINE void add_groups(Totals result, const char *blocks, const Inputs *x, int64_t stride, int64_t count, int type) {
    Totals totals[1];
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) totals[0][v] = result[v];
    for (int64_t g = 0; g < count; g += groups_in_block(type), blocks += bytes_of_blocks(type)) {
        Block block[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) block[v] = open_block(blocks, v, type);
        UNROLL for (int i = 0; i < groups_in_block(type); i++) {
            prefetch(blocks + BYTES_AHEAD + i * bytes_of_a_group(type), bytes_of_a_group(type));
            Groups weights;
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) unpack(&weights[v], block[v], i, type);
            add_group(totals, weights, x + (g + i) * stride, 1, bits_of(type));
        }
    }
    UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) result[v] = totals[0][v];
}

/* One row times some panels. Memory delivers more from two places than from one, so we cut the
 * panels into streams, and take a chunk from each in turn. */
static void one_row(const Linear *l, const Inputs *x, int64_t row, Span panels) {
    const Header *header = l->weight;
    int64_t groups = l->inputs / GROUP, apart = divide_up(panels.count, STREAMS), end = panels.first + panels.count;
    for (int64_t first = panels.first; first < panels.first + apart; first++) {
        Totals results[STREAMS] = {0};
        for (int64_t g = 0; g < groups; g += CHUNK)
            for (int64_t s = 0, p = first; p < end; s++, p += apart) {
                const char *blocks = (const char *)header + header->panels[p].start;
                WITH_CONSTANT_TYPE(header->panels[p].type, add_groups(results[s], blocks + g * bytes_of_a_group(TYPE),
                                                                      x + g * l->rows, l->rows, smaller(CHUNK, groups - g), TYPE));
            }
        for (int64_t s = 0, p = first; p < end; s++, p += apart) finish(l, row, p * BLOCK_COLUMNS, results[s], BLOCK_VECTORS);
    }
}

typedef struct {
    Groups groups[CHUNK];
    int64_t count;
} Chunk;

INLINE void unpack_chunk(Chunk *chunk, const char *blocks, int type) {
    for (int64_t g = 0; g < chunk->count; g += groups_in_block(type), blocks += bytes_of_blocks(type)) {
        Block block[BLOCK_VECTORS];
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) block[v] = open_block(blocks, v, type);
        UNROLL for (int i = 0; i < groups_in_block(type); i++)
            UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) unpack(&chunk->groups[g + i][v], block[v], i, type);
    }
}

/* Some rows times a chunk. Each group also prefetches `step` more bytes of what is `upcoming`. */
INLINE void tile(Totals results[], const Chunk *chunk, const Inputs *x, int64_t stride, const char *upcoming, int64_t step,
                 int rows, int bits) {
    Totals totals[MOST_ROWS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) totals[r][v] = results[r][v];
    for (int64_t g = 0; g < chunk->count; g++) {
        prefetch(upcoming + g * step, step);
        add_group(totals, chunk->groups[g], x + g * stride, rows, bits);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < BLOCK_VECTORS; v++) results[r][v] = totals[r][v];
}

static void several_rows(Totals results[], const char *blocks, const Inputs *x, int64_t stride, int64_t groups, int64_t rows, int type) {
    memset(results, 0, rows * sizeof *results);
    int64_t tiles = divide_up(rows, MOST_ROWS), step = divide_up(bytes_of_a_group(type), tiles);
    for (int64_t g = 0; g < groups; g += CHUNK, blocks += CHUNK * bytes_of_a_group(type)) {
        Chunk chunk;
        chunk.count = smaller(CHUNK, groups - g);
        WITH_CONSTANT_TYPE(type, unpack_chunk(&chunk, blocks, TYPE));
        for (int64_t t = 0; t < tiles; t++) {
            int64_t r = t * MOST_ROWS;
            const char *upcoming = blocks + BYTES_AHEAD + t * CHUNK * step;
            WITH_CONSTANT_ROWS(smaller(MOST_ROWS, rows - r), MOST_ROWS,
                WITH_CONSTANT_BITS(bits_of(type), tile(results + r, &chunk, x + g * stride + r, stride, upcoming, step, ROWS, BITS)));
        }
    }
}

static void multiply_task(const void *job, int64_t index, int64_t thread) {
    const Shares *shares = job;
    const Linear *l = shares->linear;
    const Header *header = l->weight;
    Span rows = rows_of(shares, index), panels = panels_of(shares, index);
    const Inputs *x = ((const GgufLinear *)l)->groups + rows.first;
    if (rows.count == 1) {
        one_row(l, x, rows.first, panels);
        return;
    }
    for (int64_t p = panels.first; p < panels.first + panels.count; p++) {
        Panel panel = header->panels[p];
        const char *blocks = (const char *)header + panel.start;
        Totals results[ROWS_PER_TASK];
        several_rows(results, blocks, x, l->rows, l->inputs / GROUP, rows.count, panel.type);
        for (int64_t r = 0; r < rows.count; r++) finish(l, rows.first + r, p * BLOCK_COLUMNS, results[r], BLOCK_VECTORS);
    }
}

static void round_slice(const void *job, Span rows, Span groups) {
    const GgufLinear *q = job;
    const Linear *l = &q->linear;
    const int64_t *order = input_order(l->weight);
    for (int64_t row = rows.first; row < end_of(rows); row++)
        for (int64_t g = groups.first; g < end_of(groups); g++) {
            Inputs *x = q->groups + g * l->rows + row;
            vec parts[GROUP_VECTORS];
            ivec codes[GROUP_VECTORS];
            UNROLL for (int v = 0; v < GROUP_VECTORS; v++) parts[v] = load(l->x + row * l->inputs + order[g] * GROUP + v * LANES, LANES, 0);
            quantise_group(parts, peak_of(parts, 0), 1, &x->rounded, codes);
            int32_t whole = x->rounded.lifted; /* with a lift of 1, that is the codes' sum */
            int32_t first_half = sum_of_codes(codes, GROUP_VECTORS / 2);
            x->minus_sum = -x->rounded.scale * whole;
            x->minus_half_sums[0] = -x->rounded.scale * first_half;
            x->minus_half_sums[1] = -x->rounded.scale * (whole - first_half);
        }
}

EXPORT void gguf_linear(const void *arguments, ThreadPool *pool) {
    const GgufLinear *q = arguments;
    parallel_slices(pool, round_slice, q, (Grid){q->linear.rows, ROWS_ROUNDED_TOGETHER, q->linear.inputs / GROUP, GROUP});
    Shares shares = share_out(&q->linear, BLOCK_COLUMNS, pool->size);
    parallel_for(pool, multiply_task, &shares, shares.row_shares * shares.panel_shares);
}

EXPORT void gguf_experts(const void *arguments, ThreadPool *pool) { run_experts(arguments, pool, gguf_linear); }

/* Python packs the weights, and asks how. */
EXPORT int64_t gguf_panel_width(void) { return BLOCK_COLUMNS; }
