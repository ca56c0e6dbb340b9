/* The two products of attention over one segment, and the softmax between them.
 *
 * Keys and values are stored so that both products run along vectors:
 *
 *     scores[query][position] = q[query][dim]            @ keys[dim][position]
 *     sums[query][dim]        = weights[query][position] @ values[position][dim]
 *
 * Each is multiply.c's register tile. The CPU cannot guess where a block table will jump to, so
 * the first product prefetches the values, and the second prefetches the next segment's keys.
 *
 * Scores are laid out by position and summed in that order, and a position that a query does not
 * see gets a weight of 0. So neither the block size nor a tile's other queries can change a bit.
 */
#include "attend.h"

#include "softmax.h"

/* One step of either product: sums[r][v] += factors[r][index] * what is stored at from[v]. To spare
 * registers, the tile's shorter side is loaded first, and the longer one a vector at a time. */
INLINE void add_products(vec sums[][MOST_VECTORS], const float *factors[], int64_t index, const char *from[], int rows, int vectors, int dtype) {
    vec held[MOST_VECTORS];
    if (rows < vectors) {
        UNROLL for (int r = 0; r < rows; r++) held[r] = splat(factors[r][index]);
        UNROLL for (int v = 0; v < vectors; v++) {
            vec stored = load_stored(from[v], LANES, dtype);
            UNROLL for (int r = 0; r < rows; r++) sums[r][v] = multiply_add(held[r], stored, sums[r][v]);
        }
    } else {
        UNROLL for (int v = 0; v < vectors; v++) held[v] = load_stored(from[v], LANES, dtype);
        UNROLL for (int r = 0; r < rows; r++) {
            vec factor = splat(factors[r][index]);
            UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = multiply_add(factor, held[v], sums[r][v]);
        }
    }
}

/* Score `vectors` vectors of keys, from the run that starts at the segment's position `at`. */
INLINE void score_tile(const Segment *s, const Query *queries, Scores scores[], int64_t at, int rows, int vectors, int dtype) {
    const char *const *keys = s->keys + at / RUN, *const *values = s->values + at / RUN;
    vec sums[TILE_ROWS][MOST_VECTORS];
    const float *q[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) {
        q[r] = queries[r].q;
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    const int64_t head_dim = s->head_dim, stride = s->key_stride;
    UNROLL_TWICE for (int64_t dim = 0; dim < head_dim; dim++) {
        const char *from[MOST_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v * LANES % RUN == 0) __builtin_prefetch(item_at(values[v * LANES / RUN], dim * RUN, dtype), 0, 2);
            from[v] = item_at(keys[v * LANES / RUN] + dim * stride, v * LANES % RUN, dtype);
        }
        add_products(sums, q, dim, from, rows, vectors, dtype);
    }

    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(scores[r] + at + v * LANES, LANES, sums[r][v]);
}

/* Add up `vectors` vectors of each value that is `seen`, from `dim` on, times its weight. */
INLINE void mix_tile(const Segment *s, Scores weights[], Span seen, int64_t dim, Partial *out, int rows, int vectors, int dtype) {
    const int64_t stride = s->value_stride, tile_bytes = vectors * LANES * bytes_per_item(dtype);
    vec sums[TILE_ROWS][MOST_VECTORS];
    const float *factors[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) {
        factors[r] = weights[r];
        UNROLL for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    }

    for (uint64_t at = seen.first; at < end_of(seen);) {
        const char *value = item_at(s->values[at / RUN] + at % RUN * stride, dim, dtype);
        const char *upcoming = item_at(s->upcoming[at / RUN], dim * RUN, dtype);
        const uint64_t end = smaller(at / RUN * RUN + RUN, end_of(seen));
        UNROLL_TWICE for (; at < end; at++, value += stride, upcoming += tile_bytes) {
            const char *from[MOST_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++) {
                if (v * LANES * bytes_per_item(dtype) % CACHE_LINE == 0) __builtin_prefetch(item_at(upcoming, v * LANES, dtype), 0, 2);
                from[v] = item_at(value, v * LANES, dtype);
            }
            add_products(sums, factors, at, from, rows, vectors, dtype);
        }
    }

    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < vectors; v++) store(partial_at(out, r, s->head_dim)->sums + dim + v * LANES, LANES, sums[r][v]);
}

static void score(const Segment *s, const Query *queries, int64_t rows, Span seen, Scores scores[]) {
    int64_t width = vectors_per_tile(rows) * LANES;
    WITH_CONSTANT_ROWS(rows, TILE_ROWS, WITH_CONSTANT_FORMAT(s->dtype,
        for (int64_t at = seen.first / width * width; at < end_of(seen); at += width)
            score_tile(s, queries, scores, at, ROWS, vectors_per_tile(ROWS), DTYPE)));
}

static void mix(const Segment *s, Scores weights[], int64_t rows, Span seen, Partial *out) {
    int64_t width = vectors_per_tile(rows) * LANES, dim = 0;
    WITH_CONSTANT_ROWS(rows, TILE_ROWS,
        WITH_CONSTANT_FORMAT(s->dtype,
            for (; dim + width <= s->head_dim; dim += width) mix_tile(s, weights, seen, dim, out, ROWS, vectors_per_tile(ROWS), DTYPE));
        for (; dim < s->head_dim; dim += LANES) mix_tile(s, weights, seen, dim, out, ROWS, 1, s->dtype));
}

const Products FLOAT32_PRODUCTS = {score, mix, copy_segment};

/* Give the positions of `all` that a query does not see a score whose weight is 0. */
static void mask(Scores scores, Span all, Span seen) {
    if (seen.first <= all.first && end_of(seen) >= end_of(all)) return;
    for (int64_t at = all.first; at < end_of(all); at += LANES) {
        ivec is_seen = (count_from(at) >= (int32_t)seen.first) & (count_from(at) < (int32_t)end_of(seen));
        store(scores + at, LANES, where(is_seen, load(scores + at, LANES, 0), splat(-INFINITY)));
    }
}

/* An 8-bit key or value is its codes times a scale. Scaling its score or weight does the same. */
static void apply_scales(Scores scores, Span seen, const float *scales) {
    for (int64_t at = seen.first; at < end_of(seen); at++) scores[at] *= scales[at];
}

void attend(const Products *products, const Segment *s, const Query *queries, int64_t rows, Partial *partials) {
    _Alignas(CACHE_LINE) Scores scores[TILE_ROWS];
    float scale = softmax_scale(s->head_dim);
    Span seen = seen_in_segment(s, queries, rows), all = {seen.first / SOFTMAX_STEP * SOFTMAX_STEP};
    all.count = divide_up(end_of(seen), SOFTMAX_STEP) * SOFTMAX_STEP - all.first;

    products->score(s, queries, rows, seen, scores);
    for (int64_t r = 0; r < rows; r++) {
        if (s->has_scales) apply_scales(scores[r], seen, s->key_scales);
        mask(scores[r], all, seen_in_segment(s, queries + r, 1));
        partial_at(partials, r, s->head_dim)->top = top_score(scores[r] + all.first, all.count);
    }
    for (int64_t r = 0; r < rows; r++) {
        Partial *own = partial_at(partials, r, s->head_dim);
        own->total = to_weights(scores[r] + all.first, all.count, own->top, scale);
        if (s->has_scales) apply_scales(scores[r], seen, s->value_scales);
    }
    products->mix(s, scores, rows, seen, partials);
}

void clear_partial(Partial *whole, int64_t head_dim) {
    whole->top = LOWEST_TOP, whole->total = 0;
    memset(whole->sums, 0, padded(head_dim) * sizeof(float));
}

/* Each side's weights were measured from its own top. Shrink those of the side whose top is lower. */
void merge_partial(Partial *whole, const Partial *part, int64_t head_dim) {
    float top = part->top > whole->top ? part->top : whole->top, scale = softmax_scale(head_dim);
    vec factors[] = {splat((whole->top - top) * scale), splat((part->top - top) * scale)};
    powers_of_two(factors, 2);
    vec old = factors[0], new = factors[1];
    whole->top = top, whole->total = whole->total * old[0] + part->total * new[0];
    for (int64_t dim = 0; dim < head_dim; dim += LANES)
        store(whole->sums + dim, LANES, multiply_add(load(part->sums + dim, LANES, 0), new, load(whole->sums + dim, LANES, 0) * old));
}

void finish_partial(const Partial *whole, int64_t head_dim, float *out) {
    for (int64_t dim = 0; dim < head_dim; dim += LANES) store(out + dim, head_dim - dim, load(whole->sums + dim, LANES, 0) / whole->total);
}
