/* Choose a token from each row of logits, as sampling/top_k.py does, but without sorting.
 *
 * Rank the tokens by logit, ties to the lowest id. Top-k, top-p and min-p each keep some of the
 * highest ranks, so together they are one cut in that ranking:
 *
 *     rank    1  2  3  4  5 | 6  7  8 ...
 *                       cut: the last token kept
 *
 * Top-k finds its cut with a heap. Top-p's cut is never computed. We sample without it, by
 * Gumbel-max (the function `race`), and add up the probability ranked ahead of the winner. If that
 * is under top_p, the winner was inside the cut, and would have won there too. If not, we cut just
 * ahead of it and sample again. Most rows need no second round.
 */
#include <float.h>

#include "thread_pool.h"
#include "vector.h"

typedef struct { /* the same fields as DRAW in checks.py */
    int64_t row, top_k;
    uint64_t noise_key;
    double temperature, top_p, min_p;
} SamplingMetadata;

typedef struct {
    float logit;
    int32_t id;
} Token;

typedef struct {
    const float *logits;
    int64_t count;
    float top;      /* the largest logit */
    float coldness; /* 1 / temperature */
} Row;

INLINE int is_ahead(Token a, Token b) { return a.logit > b.logit || (a.logit == b.logit && a.id < b.id); }

/* Which of the tokens from `first` on are kept by `cut`. */
INLINE ivec kept(vec logits, int64_t first, Token cut) {
    return (logits > cut.logit) | ((logits == cut.logit) & (count_from(first) <= cut.id));
}

/* Put `token` in place of the root of a heap that has its worst token there. */
static void replace_worst(Token *heap, int64_t size, Token token) {
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        if (child + 1 < size && is_ahead(heap[child], heap[child + 1])) child++;
        if (!is_ahead(token, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = token;
}

static Token kth_best(const Row *row, int64_t k, Token *heap) {
    for (int64_t i = 0; i < k; i++) heap[i] = (Token){-INFINITY, INT32_MAX};
    for (int64_t i = 0; i < row->count; i += LANES) {
        if (!any_lane(load(row->logits + i, row->count - i, -INFINITY) > heap[0].logit)) continue;
        for (int64_t id = i; id < smaller(i + LANES, row->count); id++)
            if (row->logits[id] > heap[0].logit) replace_worst(heap, k, (Token){row->logits[id], id});
    }
    return heap[0];
}

/* The probability that `cut` keeps, counting the best token's as 1. */
static double mass(const Row *row, Token cut) {
    enum { RUN = 32 * LANES }; /* short sums in floats, and the long one in a double */
    double total = 0;
    for (int64_t start = 0; start < row->count; start += RUN) {
        vec sums = splat(0);
        for (int64_t i = start; i < smaller(start + RUN, row->count); i += LANES) {
            vec logits = load(row->logits + i, row->count - i, -INFINITY);
            ivec counts = kept(logits, i, cut);
            if (any_lane(counts)) sums += where(counts, exponential((logits - row->top) * row->coldness), splat(0));
        }
        total += sum_lanes(sums);
    }
    return total;
}

/* The same hash as in sampling/noise.py. */
INLINE uvec scramble(uvec x) {
    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    return x ^ x >> 16;
}

/* The kept token with the highest logit / temperature + Gumbel noise. */
static Token race(const Row *row, const SamplingMetadata *draw, Token cut) {
    Token winner = {-INFINITY, -1};
    float least = log(draw->min_p);
    double best = -4; /* the top token scores more than this, with the least noise there is */
    for (int64_t i = 0; i < row->count; i += LANES) {
        vec logits = load(row->logits + i, row->count - i, -INFINITY);
        uvec bits = scramble((uvec)count_from(i) ^ (uint32_t)draw->noise_key);
        bits = scramble(bits + (uint32_t)(draw->noise_key >> 32));

        /* Exact noise takes two slow logarithms, and few tokens come close enough to need it.
         * The noise is at most -log(1 - u), and a float's exponent field is a logarithm for free. */
        vec one_minus_u = __builtin_convertvector((ivec)(~bits >> 1), vec) + 0.25f; /* times 2^31 */
        vec most_noise = __builtin_convertvector(127 + 31 - ((ivec)one_minus_u >> 23), vec) * 0.6932f;
        vec roughly = (logits - row->top) * row->coldness + 0.01f; /* erring upward */
        ivec contends = (roughly + most_noise > (float)best) & (roughly >= least) & kept(logits, i, cut);
        if (!any_lane(contends)) continue;

        for (int lane = 0; lane < LANES; lane++) {
            if (!contends[lane]) continue;
            double scaled = ((double)logits[lane] - row->top) / draw->temperature;
            double score = scaled - log(-log((bits[lane] + 0.5) * 0x1p-32));
            if (score > best && exp(scaled) >= draw->min_p) best = score, winner = (Token){logits[lane], i + lane};
        }
    }
    return winner;
}

/* Returns -1 for a row that gives no distribution: one with NaN or +infinity, or all -infinity. */
static int64_t choose(const float *logits, int64_t count, const SamplingMetadata *draw, Token *heap) {
    Row row = {logits, count, largest(logits, count), 1};
    if (!isfinite(row.top)) return -1;
    if (draw->temperature == 0) return kth_best(&row, 1, heap).id;
    row.coldness = fmax(FLT_MIN, fmin(FLT_MAX, 1 / draw->temperature));

    Token cut = {-INFINITY, INT32_MAX};
    if (0 < draw->top_k && draw->top_k < count) cut = kth_best(&row, draw->top_k, heap);
    if (draw->top_p >= 1) return race(&row, draw, cut).id;

    double enough = draw->top_p * mass(&row, cut);
    for (;;) {
        Token winner = race(&row, draw, cut);
        cut = (Token){winner.logit, winner.id - 1};
        if (mass(&row, cut) < enough) return winner.id;
    }
}

typedef struct {
    const float *logits;
    const SamplingMetadata *draws;
    int64_t *out;
    Token *scratch; /* [threads][heap_size], which is at least 1, and every top_k below vocab_size */
    int64_t count, vocab_size, row_stride, heap_size;
} Sample;

static void sample_task(const void *job, int64_t index, int64_t thread) {
    const Sample *s = job;
    const SamplingMetadata *draw = s->draws + index;
    s->out[index] = choose(s->logits + draw->row * s->row_stride, s->vocab_size, draw, s->scratch + thread * s->heap_size);
}

EXPORT void sample(const void *arguments, ThreadPool *pool) {
    const Sample *s = arguments;
    parallel_for(pool, sample_task, s, s->count);
}
