/* out = silu(gate) * up
 *
 *     x[row]     | gate: width floats | up: width floats |
 *     out[row]   | width floats       |
 */
#include "swiglu.h"

#include "activation.h"
#include "slices.h"

enum { ROWS_PER_TASK = 4 };

static void gate_row(const float *x, float *out, int64_t width, Span vectors) {
    for (int64_t i = vectors.first * LANES; i < end_of(vectors) * LANES; i += LANES) {
        int64_t left = width - i;
        vec gate = load(x + i, left, 0), up = load(x + width + i, left, 0);
        store(out + i, left, silu(gate) * up);
    }
}

static void swiglu_slice(const void *job, Span rows, Span vectors) {
    const Swiglu *s = job;
    for (int64_t row = rows.first; row < end_of(rows); row++)
        gate_row(s->x + 2 * row * s->width, s->out + row * s->width, s->width, vectors);
}

EXPORT void swiglu(const void *arguments, ThreadPool *pool) {
    const Swiglu *s = arguments;
    parallel_slices(pool, swiglu_slice, s, (Grid){s->rows, ROWS_PER_TASK, divide_up(s->width, LANES), LANES});
}
