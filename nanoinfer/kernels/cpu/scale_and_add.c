/* out = factor * x + residual */
#include "slices.h"

enum { ROWS_PER_TASK = 16 };

typedef struct {
    const float *x, *residual; /* the second may be NULL */
    float *out;
    int64_t rows, width, residual_stride; /* which is 0 if all rows share one residual */
    double factor;
} ScaleAndAdd;

static void scale_slice(const void *job, Span rows, Span whole_row) {
    const ScaleAndAdd *s = job;
    for (int64_t row = rows.first; row < end_of(rows); row++) {
        for (int64_t i = 0; i < s->width; i += LANES) {
            int64_t at = row * s->width + i, left = s->width - i;
            vec residual = s->residual ? load(s->residual + row * s->residual_stride + i, left, 0) : splat(0);
            store(s->out + at, left, multiply_add(splat(s->factor), load(s->x + at, left, 0), residual));
        }
    }
}

EXPORT void scale_and_add(const void *arguments, ThreadPool *pool) {
    const ScaleAndAdd *s = arguments;
    parallel_slices(pool, scale_slice, s, (Grid){s->rows, ROWS_PER_TASK, 1, s->width});
}
