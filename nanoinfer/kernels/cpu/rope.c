/* Rotate each pair of numbers in each head, as a point in a plane, by its token's angle.
 *
 *     x[token][head]     | a0 a1 a2 ... | b0 b1 b2 ... |      pair i is (a_i, b_i)
 *     cos_sin[token]     | cos ...      | sin ...      |      from rope_cos_sin.c
 *     out[token][head]   | a cos - b sin | b cos + a sin |
 *
 * Some models rotate only the start of each head. Whatever follows the pairs is copied.
 */
#include "slices.h"

enum { TOKENS_PER_TASK = 16 };

typedef struct {
    const float *x, *cos_sin; /* x has token_stride floats from one token to the next */
    float *out;
    int64_t tokens, token_stride, heads, head_dim, pairs;
} Rope;

static void rotate_head(const float *x, const float *cos_sin, float *out, int64_t head_dim, int64_t pairs) {
    if (head_dim > 2 * pairs) memcpy(out + 2 * pairs, x + 2 * pairs, (head_dim - 2 * pairs) * sizeof(float));
    for (int64_t i = 0; i < pairs; i += LANES) {
        int64_t left = pairs - i;
        vec a = load(x + i, left, 0), b = load(x + pairs + i, left, 0);
        vec cosine = load(cos_sin + i, left, 0), sine = load(cos_sin + pairs + i, left, 0);
        store(out + i, left, a * cosine - b * sine);
        store(out + pairs + i, left, b * cosine + a * sine);
    }
}

static void rope_slice(const void *job, Span tokens, Span heads) {
    const Rope *r = job;
    int64_t head_dim = r->head_dim;
    for (int64_t token = tokens.first; token < end_of(tokens); token++)
        for (int64_t head = heads.first; head < end_of(heads); head++)
            rotate_head(r->x + token * r->token_stride + head * head_dim, r->cos_sin + token * 2 * r->pairs,
                        r->out + (token * r->heads + head) * head_dim, head_dim, r->pairs);
}

EXPORT void rope(const void *arguments, ThreadPool *pool) {
    const Rope *r = arguments;
    parallel_slices(pool, rope_slice, r, (Grid){r->tokens, TOKENS_PER_TASK, r->heads, r->head_dim});
}
