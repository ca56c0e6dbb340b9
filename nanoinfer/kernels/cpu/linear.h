/* What `linear` and its quantised versions share: their arguments, tasks and last step. */
#pragma once
#include "activation.h"
#include "span.h"
#include "thread_pool.h"

typedef struct {
    const float *x, *bias, *residual; /* the last two may be NULL */
    float *out;
    int64_t rows, inputs, outputs, activation;
    const void *weight;
    int64_t format; /* the weight's dtype, or the bits in its codes */
} Linear;

EXPORT void linear(const void *arguments, ThreadPool *pool);

/* The outputs, cut up among tasks. A task has one share of the rows, and one of the panels. */
typedef struct {
    const Linear *linear;
    int64_t panels, row_shares, panel_shares;
} Shares;

enum { ROWS_PER_TASK = 192 };      /* few enough that their inputs stay in the cache */
enum { LEAST_ROWS_PER_TASK = 24 }; /* enough to repay reading a panel once more */

INLINE Shares share_out(const Linear *l, int64_t panel_width, int64_t threads) {
    /* Few rows read fastest in one long run for each thread. With many, smaller shares let a fast
     * core take over from a slow one. */
    int64_t panels = divide_up(l->outputs, panel_width);
    int64_t panel_shares = smaller(panels, l->rows <= 8 ? threads : 8 * threads);
    /* A narrow weight has too few panels for a large pool, so a prompt's rows are cut smaller too. */
    int64_t for_the_pool = smaller(divide_up(4 * threads, larger(panels, 1)), l->rows / LEAST_ROWS_PER_TASK);
    return (Shares){l, panels, larger(divide_up(l->rows, ROWS_PER_TASK), for_the_pool), panel_shares};
}

INLINE Span rows_of(const Shares *s, int64_t task) {
    return part_of((Span){0, s->linear->rows}, task / s->panel_shares, s->row_shares);
}

INLINE Span panels_of(const Shares *s, int64_t task) {
    return part_of((Span){0, s->panels}, task % s->panel_shares, s->panel_shares);
}

/* Prefetch the memory that `finish` will touch. Each row's is far from the last's. */
INLINE void prepare_to_finish(const Linear *l, int64_t row, int64_t column) {
    __builtin_prefetch(l->out + row * l->outputs + column, 1);
    if (l->residual) __builtin_prefetch(l->residual + row * l->outputs + column);
}

/* Apply the bias, activation and residual to some vectors of one row's sums, and store them. */
INLINE void finish(const Linear *l, int64_t row, int64_t column, const vec *sums, int vectors) {
    for (int v = 0; v < vectors && column < l->outputs; v++, column += LANES) {
        int64_t at = row * l->outputs + column, left = l->outputs - column;
        vec y = sums[v];
        if (l->bias) y += load(l->bias + column, left, 0);
        if (l->activation == GELU) y = gelu(y);
        if (l->activation == EXACT_GELU) y = exact_gelu(y);
        if (l->residual) y += load(l->residual + at, left, 0);
        store(l->out + at, left, y);
    }
}
