/* out[token] = x[token] @ a[slot] @ b[slot] + residual[token], with each token's own slot.
 *
 *     a[slot][input][rank]       "shrink": narrow = x @ a
 *     b[slot][rank][output]      "expand": out = narrow @ b
 *
 * A task takes a group of up to TILE_ROWS tokens of one slot, wherever they are in the batch, so it
 * reads that adapter once for all of them. A stacked layer's b is mostly zeros, as the rows for its
 * queries add nothing to its keys, so each stretch of columns takes only the rows that reach it.
 * Each output is one chain of multiply-adds, so a token gets the same bits in any batch.
 */
#include "storage.h"
#include "thread_pool.h"

enum { SHRINK_AHEAD = 2048, EXPAND_AHEAD = 256 }; /* bytes to prefetch; b has a stream for each row */

typedef struct {
    int64_t first, end;
} Range;

typedef struct {
    const float *x, *residual; /* the second may be NULL */
    const char *a, *b;
    const Range *spans; /* [slots][rank]: the columns of each row of b that are not 0 */
    const int64_t *slots;
    float *out;
    float *narrow;   /* [threads][TILE_ROWS][rank] */
    int64_t *order;  /* [tokens]: sorted by slot */
    int64_t *groups; /* [tokens + 1]: where in `order` each group starts */
    int64_t tokens, inputs, outputs, count, rank, dtype;
} Lora;

/* out[r] = x[r][steps] @ matrix[steps] + added[r], for some rows that may lie anywhere. */
typedef struct {
    const float *x[TILE_ROWS], *added[TILE_ROWS];
    float *out[TILE_ROWS];
    const char *matrix;
    int64_t rows, width, ahead, dtype;
    Range steps;
} Product;

INLINE void tile(const Product *p, int first_row, int rows, int64_t column, int vectors, int64_t lanes, int dtype) {
    vec sums[TILE_ROWS][PANEL_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);

    for (int64_t k = p->steps.first; k < p->steps.end; k++) {
        vec weights[PANEL_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            const char *at = item_at(p->matrix, k * p->width + column + v * LANES, dtype);
            if (v * LANES * bytes_per_item(dtype) % CACHE_LINE == 0) __builtin_prefetch(at + p->ahead);
            weights[v] = load_stored(at, lanes, dtype);
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = multiply_add(splat(p->x[first_row + r][k]), weights[v], sums[r][v]);
    }

    UNROLL for (int r = 0; r < rows; r++) {
        const float *added = p->added[first_row + r];
        UNROLL for (int v = 0; v < vectors; v++) {
            int64_t at = column + v * LANES;
            store(p->out[first_row + r] + at, lanes, added ? sums[r][v] + load(added + at, lanes, 0) : sums[r][v]);
        }
    }
}

/* Compute the columns from `column` up to `end`, in the widest tiles that fit. */
static void multiply_columns(const Product *p, int64_t column, int64_t end) {
#define TILES(vectors)                                                  \
    for (; end - column >= vectors * LANES; column += vectors * LANES) \
    WITH_CONSTANT_ROWS(p->rows, TILE_ROWS, WITH_CONSTANT_DTYPE(p->dtype, tile(p, 0, ROWS, column, vectors, LANES, DTYPE)))
    TILES(2);
    TILES(1);
    for (int r = 0; r < p->rows && column < end; r++) tile(p, r, 1, column, 1, end - column, p->dtype);
}

/* Find the rows of b that reach a column, with any between them. Return the next column where that changes. */
static int64_t rows_at(const Range *spans, int64_t rank, int64_t column, int64_t outputs, Range *rows) {
    int64_t change = outputs;
    *rows = (Range){0, 0};
    for (int64_t row = 0; row < rank; row++) {
        if (spans[row].first > column) change = smaller(change, spans[row].first);
        if (spans[row].first > column || spans[row].end <= column) continue;
        change = smaller(change, spans[row].end);
        *rows = (Range){rows->end ? rows->first : row, row + 1};
    }
    return change;
}

static void group_task(const void *job, int64_t group, int64_t thread) {
    const Lora *l = job;
    const int64_t *tokens = l->order + l->groups[group], rows = l->groups[group + 1] - l->groups[group];
    /* With no adapter the rank is 0, and the result is only the residual. */
    int64_t slot = l->slots[tokens[0]], rank = slot < 0 ? 0 : l->rank, first_row = slot * rank;
    const Range *spans = l->spans + first_row;
    while (rank > 0 && spans[rank - 1].end == 0) rank--;

    Product shrink = {.matrix = item_at(l->a, first_row * l->inputs, l->dtype), .rows = rows, .width = l->rank,
                      .ahead = SHRINK_AHEAD, .dtype = l->dtype, .steps = {0, l->inputs}};
    Product expand = {.matrix = item_at(l->b, first_row * l->outputs, l->dtype), .rows = rows, .width = l->outputs,
                      .ahead = EXPAND_AHEAD, .dtype = l->dtype};
    for (int64_t r = 0; r < rows; r++) {
        shrink.x[r] = l->x + tokens[r] * l->inputs;
        expand.x[r] = shrink.out[r] = l->narrow + (thread * TILE_ROWS + r) * l->rank;
        expand.added[r] = l->residual ? l->residual + tokens[r] * l->outputs : NULL;
        expand.out[r] = l->out + tokens[r] * l->outputs;
    }
    multiply_columns(&shrink, 0, smaller(divide_up(rank, LANES) * LANES, l->rank));
    for (int64_t column = 0, end; column < l->outputs; column = end) {
        end = rows_at(spans, rank, column, l->outputs, &expand.steps);
        multiply_columns(&expand, column, end);
    }
}

EXPORT void lora(const void *arguments, ThreadPool *pool) {
    const Lora *l = arguments;
    int64_t groups = 0, placed = 0;
    for (int64_t slot = -1; slot < l->count; slot++) {
        for (int64_t token = 0, own = 0; token < l->tokens; token++) {
            if (l->slots[token] != slot) continue;
            if (own++ % TILE_ROWS == 0) l->groups[groups++] = placed;
            l->order[placed++] = token;
        }
    }
    l->groups[groups] = placed;
    parallel_for(pool, group_task, l, groups);
}

/* Python allocates the scratch memory, and asks how much. */
EXPORT int64_t tile_rows(void) { return TILE_ROWS; }
