/* Attention from a few queries to one segment, and the merging of segments. */
#pragma once
#include "segment.h"

typedef struct {
    const float *q;
    Span seen; /* the positions that it attends to. A later query's neither start nor end earlier. */
} Query;

/* The positions that any of some consecutive queries sees. */
INLINE Span seen_by_any(const Query *queries, int64_t count) {
    return (Span){queries[0].seen.first, end_of(queries[count - 1].seen) - queries[0].seen.first};
}

/* Those of them that lie in a segment, counted from its start. */
INLINE Span seen_in_segment(const Segment *s, const Query *queries, int64_t count) {
    Span seen = seen_by_any(queries, count);
    return overlap((Span){seen.first - s->start, seen.count}, (Span){0, SEGMENT});
}

/* One query's attention to some of its keys, before the softmax's division. */
typedef struct {
    float top;    /* the largest score */
    float total;  /* of the weights, each of which is e^(score - top) */
    float sums[]; /* [padded(head_dim)]: of the values, each times its weight */
} Partial;

INLINE Partial *partial_at(void *partials, int64_t index, int64_t head_dim) {
    return (Partial *)((float *)partials + index * (2 + padded(head_dim)));
}

enum { MOST_VECTORS = LANES == 16 ? 4 : 8 };

typedef float Scores[SEGMENT];

/* The fewer rows a tile has, the more vectors fit in the registers. A tile is always whole runs. */
INLINE int vectors_per_tile(int rows) {
    if (rows == 1) return MOST_VECTORS;
    if (4 * rows <= TILE_ROWS * PANEL_VECTORS) return 4;
    return larger(2, RUN / LANES);
}

/* The two products, for up to TILE_ROWS queries, and the copy of a segment that they read fastest. */
typedef struct {
    void (*score)(const Segment *s, const Query *queries, int64_t rows, Span seen, Scores scores[]);
    void (*mix)(const Segment *s, Scores weights[], int64_t rows, Span seen, Partial *out);
    void (*copy_segment)(Segment *s, const Pages *pages, int64_t index, float *copy);
} Products;

extern const Products FLOAT32_PRODUCTS; /* packed_bf16/attention.c has narrower ones */

/* Fill in a Partial for each of up to TILE_ROWS queries. */
void attend(const Products *products, const Segment *segment, const Query *queries, int64_t rows, Partial *partials);

/* Start from no keys, add each segment in order, and write the result to `out`. */
void clear_partial(Partial *whole, int64_t head_dim);
void merge_partial(Partial *whole, const Partial *part, int64_t head_dim);
void finish_partial(const Partial *whole, int64_t head_dim, float *out);
