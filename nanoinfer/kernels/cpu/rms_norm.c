/* out = x / sqrt(mean(x * x) + eps) * weight, for each row.
 *
 *     x[token][head][width]      token_stride floats from one token to the next
 *
 * A token is usually one row. Qwen3 also norms its queries and keys, and there each head is one.
 */
#include "slices.h"

enum { TOKENS_PER_TASK = 16 };

typedef struct {
    const float *x, *weight;
    float *out;
    int64_t tokens, token_stride, heads, width;
    double eps;
} RmsNorm;

static void normalise(const RmsNorm *n, const float *x, float *out) {
    int64_t width = n->width;
    vec squares = splat(0);
    for (int64_t i = 0; i < width; i += LANES) {
        vec part = load(x + i, width - i, 0);
        squares = multiply_add(part, part, squares);
    }
    float scale = 1 / sqrtf(sum_lanes(squares) / width + (float)n->eps);

    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        store(out + i, left, load(x + i, left, 0) * scale * load(n->weight + i, left, 0));
    }
}

static void rms_norm_slice(const void *job, Span tokens, Span heads) {
    const RmsNorm *n = job;
    for (int64_t token = tokens.first; token < end_of(tokens); token++)
        for (int64_t head = heads.first; head < end_of(heads); head++)
            normalise(n, n->x + token * n->token_stride + head * n->width, n->out + (token * n->heads + head) * n->width);
}

EXPORT void rms_norm(const void *arguments, ThreadPool *pool) {
    const RmsNorm *n = arguments;
    parallel_slices(pool, rms_norm_slice, n, (Grid){n->tokens, TOKENS_PER_TASK, n->heads, n->width});
}
