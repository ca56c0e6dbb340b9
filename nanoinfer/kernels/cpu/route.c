/* Choose each token's experts: the top_k of softmax(router @ x).
 *
 *     router[expert][width]      experts[token][top_k]      shares[token][top_k]
 */
#include "slices.h"

enum { TOKENS_PER_TASK = 8 };

typedef struct {
    const float *x, *router;
    int64_t *experts;
    float *shares;
    float *scores; /* scratch memory, [tokens][count] */
    int64_t tokens, width, count, top_k, normalise;
} Route;

static float dot(const float *a, const float *b, int64_t width) {
    vec sums[4] = {splat(0), splat(0), splat(0), splat(0)}; /* so that no sum waits for the last */
    for (int64_t i = 0; i < width; i += 4 * LANES)
        UNROLL for (int part = 0; part < 4; part++) {
            int64_t at = i + part * LANES;
            if (at < width) sums[part] = multiply_add(load(a + at, width - at, 0), load(b + at, width - at, 0), sums[part]);
        }
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static void score_slice(const void *job, Span tokens, Span experts) {
    const Route *r = job;
    for (int64_t token = tokens.first; token < end_of(tokens); token++)
        for (int64_t e = experts.first; e < end_of(experts); e++)
            r->scores[token * r->count + e] = dot(r->x + token * r->width, r->router + e * r->width, r->width);
}

/* Insert each expert into a short sorted list. Ties go to the lowest number, and even NaN scores
 * leave top_k different experts. */
static void choose(const float *scores, int64_t count, int64_t top_k, int64_t *best) {
    for (int64_t expert = 0; expert < count; expert++) {
        int64_t place = smaller(expert, top_k);
        for (; place > 0 && scores[expert] > scores[best[place - 1]]; place--)
            if (place < top_k) best[place] = best[place - 1];
        if (place < top_k) best[place] = expert;
    }
}

static void route_token(const Route *r, int64_t token) {
    const float *scores = r->scores + token * r->count;
    int64_t *best = r->experts + token * r->top_k;
    choose(scores, r->count, r->top_k, best);

    /* To normalise the chosen shares is to take the softmax of the chosen scores alone. */
    float peak = scores[best[0]], total = 0;
    if (r->normalise)
        for (int64_t i = 0; i < r->top_k; i++) total += expf(scores[best[i]] - peak);
    else
        for (int64_t expert = 0; expert < r->count; expert++) total += expf(scores[expert] - peak);
    for (int64_t i = 0; i < r->top_k; i++) r->shares[token * r->top_k + i] = expf(scores[best[i]] - peak) / total;
}

static void route_slice(const void *job, Span tokens, Span whole_row) {
    for (int64_t token = tokens.first; token < end_of(tokens); token++) route_token(job, token);
}

EXPORT void route(const void *arguments, ThreadPool *pool) {
    const Route *r = arguments;
    parallel_slices(pool, score_slice, r, (Grid){r->tokens, TOKENS_PER_TASK, r->count, r->width});
    parallel_slices(pool, route_slice, r, (Grid){r->tokens, TOKENS_PER_TASK, 1, r->count});
}
