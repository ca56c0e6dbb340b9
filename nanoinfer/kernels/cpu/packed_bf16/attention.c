/* Narrow attention: ../attend.c's two products over a cache of bfloat16, with the queries and the
 * weights rounded to bfloat16 too. The softmax and all the sums stay float32.
 *
 * As in linear.c, each lane holds two neighbours along the sum, and `add_pair_products` takes both:
 *
 *     scores   two dims of one position     | k[0][p] k[1][p] | k[0][p+1] k[1][p+1] | ...
 *     sums     two positions of one dim     | v[0][d] v[1][d] | v[0][d+1] v[1][d+1] | ...
 *
 * A prompt's copy of a segment is stored in that form, as PACKED_BF16. Decode reads the BFLOAT16
 * pages, and pairs two of their rows as it loads them. A pair always starts at an even dim or
 * position, so both do the same sums, and give the same bits.
 */
#include "../attention.h"

#include "slices.h"

enum { TOKENS_ROUNDED_TOGETHER = 8 };

/* Read two vectors of bfloat16s, or as much as is `left` of them, into one vector of pairs. */
INLINE vec load_pairs(const char *even, const char *odd, int64_t left) {
    return (vec)((uvec)load_stored(even, left, BFLOAT16) >> 16 | (uvec)load_stored(odd, left, BFLOAT16));
}

/* Half of the first or the last pair may be a position that is not seen, and may hold a NaN. Its
 * weight is 0, so its partner is read in its place. */
INLINE int64_t nearest_seen(int64_t position, Span seen) { return larger(seen.first, smaller(position, end_of(seen) - 1)); }

/* One step of either product: sums[r][v] += the pair factors[r][index], times the pairs stored[v]. */
INLINE void add_products(vec sums[][MOST_VECTORS], const float *factors[], int64_t index, const vec stored[], int rows, int vectors) {
    UNROLL for (int r = 0; r < rows; r++) {
        vec factor = splat(factors[r][index]);
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = add_pair_products(factor, stored[v], sums[r][v]);
    }
}

INLINE void score_tile(const Segment *s, const Query *queries, Scores scores[], int64_t at, int rows, int vectors, int dtype) {
    const char *const *keys = s->keys + at / RUN, *const *values = s->values + at / RUN;
    vec sums[TILE_ROWS][MOST_VECTORS], stored[MOST_VECTORS];
    const float *q[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) {
        q[r] = queries[r].q;
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    const int64_t pairs = s->head_dim / 2, stride = s->key_stride;
    for (int64_t pair = 0; pair < pairs; pair++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            const char *key = item_at(keys[v * LANES / RUN] + 2 * pair * stride, v * LANES % RUN, dtype);
            stored[v] = dtype == PACKED_BF16 ? load_stored(key, LANES, dtype) : load_pairs(key, key + stride, LANES);
            if (dtype == BFLOAT16 && v * LANES % RUN == 0) __builtin_prefetch(item_at(values[v * LANES / RUN], 2 * pair * RUN, dtype), 0, 2);
        }
        add_products(sums, q, pair, stored, rows, vectors);
    }

    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(scores[r] + at + v * LANES, LANES, sums[r][v]);
}

INLINE void mix_tile(const Segment *s, const float *weights[], Span seen, int64_t dim, Partial *out, int rows, int vectors, int dtype) {
    const int64_t stride = s->value_stride, pair_bytes = vectors * sizeof(vec);
    vec sums[TILE_ROWS][MOST_VECTORS], stored[MOST_VECTORS];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);

    for (uint64_t at = seen.first / 2 * 2; at < end_of(seen); at += 2) {
        if (dtype == PACKED_BF16) {
            const char *pairs = item_at(s->values[0] + at * stride, dim, dtype);
            UNROLL for (int v = 0; v < vectors; v++) stored[v] = load_stored(item_at(pairs, v * LANES, dtype), LANES, dtype);
        } else {
            const char *run = item_at(s->values[at / RUN], dim, dtype);
            const char *even = run + (uint64_t)nearest_seen(at, seen) % RUN * stride;
            const char *odd = run + (uint64_t)nearest_seen(at + 1, seen) % RUN * stride;
            UNROLL for (int v = 0; v < vectors; v++) stored[v] = load_pairs(item_at(even, v * LANES, dtype), item_at(odd, v * LANES, dtype), LANES);

            const char *upcoming = item_at(s->upcoming[at / RUN] + at % RUN / 2 * pair_bytes, dim * RUN, dtype);
            UNROLL for (int line = 0; line < pair_bytes; line += CACHE_LINE) __builtin_prefetch(upcoming + line, 0, 2);
        }
        add_products(sums, weights, at / 2, stored, rows, vectors);
    }

    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(partial_at(out, r, s->head_dim)->sums + dim + v * LANES, LANES, sums[r][v]);
}

/* As WITH_CONSTANT_DTYPE, for a copy and for pages. */
#define WITH_CONSTANT_PACKING(dtype, ...)                                    \
    if (dtype == PACKED_BF16) { enum { DTYPE = PACKED_BF16 }; __VA_ARGS__; } \
    else { enum { DTYPE = BFLOAT16 }; __VA_ARGS__; }

static void score(const Segment *s, const Query *queries, int64_t rows, Span seen, Scores scores[]) {
    int64_t width = vectors_per_tile(rows) * LANES;
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, WITH_CONSTANT_PACKING(s->dtype,
        for (int64_t at = seen.first / width * width; at < end_of(seen); at += width)
            score_tile(s, queries, scores, at, ROWS, vectors_per_tile(ROWS), DTYPE)));
}

static void mix(const Segment *s, Scores weights[], int64_t rows, Span seen, Partial *out) {
    _Alignas(CACHE_LINE) float pairs[TILE_ROWS][SEGMENT / 2];
    const float *rounded[TILE_ROWS];
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t at = seen.first / LANES * LANES; at < end_of(seen); at += LANES) round_to_bfloat16(pairs[r] + at / 2, weights[r] + at, LANES);
        rounded[r] = pairs[r];
    }

    int64_t width = vectors_per_tile(rows) * LANES, dim = 0;
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, WITH_CONSTANT_PACKING(s->dtype,
        for (; dim + width <= s->head_dim; dim += width) mix_tile(s, rounded, seen, dim, out, ROWS, vectors_per_tile(ROWS), DTYPE);
        for (; dim < s->head_dim; dim += LANES) mix_tile(s, rounded, seen, dim, out, ROWS, 1, DTYPE)));
}

/* Copy the keys that are seen, as [run][pair of dims][position in the run]. */
static void copy_keys(const Pages *p, Span seen, float *keys) {
    const int64_t size = p->block_size, pairs = p->head_dim / 2, stride = size * bytes_per_item(BFLOAT16);
    for (int64_t position = seen.first, count; position < end_of(seen); position += count) {
        const char *key = item_at(p->keys + p->block_table[position / size] * p->block_bytes, position % size, BFLOAT16);
        float *to = keys + position % SEGMENT / RUN * RUN * pairs + position % RUN;
        count = smaller(LANES - position % LANES, size - position % size);
        for (int64_t pair = 0; pair < pairs; pair++, key += 2 * stride, to += RUN)
            if (count == LANES) store(to, LANES, load_pairs(key, key + stride, LANES)); /* a constant count is faster */
            else store(to, count, load_pairs(key, key + stride, count));
    }
}

INLINE const char *value_at(const Pages *p, int64_t position) {
    return item_at(p->values + p->block_table[position / p->block_size] * p->block_bytes, position % p->block_size * p->head_dim, BFLOAT16);
}

/* Copy the values that are seen, as [pair of positions][dim]. */
static void copy_values(const Pages *p, Span seen, float *values) {
    const int64_t head_dim = p->head_dim;
    for (int64_t position = seen.first / 2 * 2; position < end_of(seen); position += 2) {
        const char *even = value_at(p, nearest_seen(position, seen)), *odd = value_at(p, nearest_seen(position + 1, seen));
        float *to = values + position % SEGMENT / 2 * padded(head_dim);
        int64_t dim = 0;
        for (; dim + LANES <= head_dim; dim += LANES) store(to + dim, LANES, load_pairs(item_at(even, dim, BFLOAT16), item_at(odd, dim, BFLOAT16), LANES));
        if (dim < head_dim) store(to + dim, LANES, load_pairs(item_at(even, dim, BFLOAT16), item_at(odd, dim, BFLOAT16), head_dim - dim));
    }
}

static void copy_in_pairs(Segment *s, const Pages *p, int64_t index, float *copy) {
    const int64_t width = padded(p->head_dim), item_bytes = bytes_per_item(BFLOAT16);
    char *keys = (char *)copy, *values = keys + SEGMENT * width * item_bytes;
    copy_keys(p, seen_in(p, index), (float *)keys);
    copy_values(p, seen_in(p, index), (float *)values);

    /* The strides are those of one dim and of one position, so a pair takes two of them. */
    s->start = index * SEGMENT, s->head_dim = p->head_dim, s->dtype = PACKED_BF16, s->has_scales = 0;
    s->key_stride = RUN * item_bytes, s->value_stride = width * item_bytes;
    for (int run = 0; run < RUNS; run++) {
        s->keys[run] = keys + run * p->head_dim * s->key_stride;
        s->values[run] = values + run * RUN * s->value_stride;
    }
}

/* A head's result is written only after its query was last read, so `out` can hold the rounded query. */
static void round_slice(const void *job, Span tokens, Span heads) {
    const Attention *a = job;
    const int64_t head_dim = a->head_dim;
    for (int64_t token = tokens.first; token < end_of(tokens); token++)
        for (int64_t head = heads.first; head < end_of(heads); head++)
            round_to_bfloat16(a->out + (token * a->heads + head) * head_dim, a->q + token * a->token_stride + head * head_dim, head_dim);
}

/* The cache must be of BFLOAT16, and head_dim even. */
EXPORT void packed_bf16_attention(const void *arguments, ThreadPool *pool) {
    Attention a = *(const Attention *)arguments;
    parallel_slices(pool, round_slice, &a, (Grid){a.tokens, TOKENS_ROUNDED_TOGETHER, a.heads, a.head_dim});
    a.q = a.out, a.token_stride = a.heads * a.head_dim;
    run_attention(&a, pool, &(Products){score, mix, copy_in_pairs});
}
