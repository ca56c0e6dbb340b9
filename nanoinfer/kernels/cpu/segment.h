/* Attention takes a text's keys and values one segment at a time: few enough to stay in the cache.
 *
 *     position   0              256             512
 *                |--- segment ---|--- segment ---|--- ...
 *                |run|run|  ...  |
 *
 * The boundaries are fixed. So every segment has the same sums however the prompt was cut into
 * chunks, and whichever thread takes it.
 */
#pragma once
#include "span.h"
#include "storage.h"

enum { SEGMENT = 256, RUN = 16, RUNS = SEGMENT / RUN }; /* as in attention_calls.py */

/* As WITH_CONSTANT_DTYPE, for the formats of a cache. */
#define WITH_CONSTANT_FORMAT(dtype, ...) \
    { if (dtype == INT8) { enum { DTYPE = INT8 }; __VA_ARGS__; } else WITH_CONSTANT_DTYPE(dtype, __VA_ARGS__) }

/* One head of one request's keys and values. A page is that head's part of one block. */
typedef struct {
    const char *keys, *values;              /* the head's page in block 0 */
    const float *key_scales, *value_scales; /* the same, if the pages are of INT8 */
    const int64_t *block_table;
    Span seen; /* the positions that some query sees. Blocks before them may have been freed. */
    int64_t block_size, head_dim, dtype, block_bytes, scales_per_block;
} Pages;

/* Where to read one segment. Positions that no query sees may hold anything. */
typedef struct {
    int64_t start;            /* its first position */
    const char *keys[RUNS];   /* each is [dim][position in the run], with key_stride bytes between dims */
    const char *values[RUNS]; /* each is [position in the run][dim], with value_stride bytes between positions */
    int64_t key_stride, value_stride, head_dim, dtype;
    const char *upcoming[RUNS]; /* keys to prefetch, for the segment after it */
    int has_scales;
    float key_scales[SEGMENT], value_scales[SEGMENT];
} Segment;

/* The floats that a copy keeps for each value: whole vectors, on any CPU. */
INLINE int64_t padded(int64_t head_dim) { return divide_up(head_dim, RUN) * RUN; }

/* The positions of one segment that some query sees. */
INLINE Span seen_in(const Pages *p, int64_t index) { return overlap(p->seen, (Span){index * SEGMENT, SEGMENT}); }

/* Pages can be read where they lie if no run crosses a block's edge, and no vector a value's end. */
INLINE int is_readable_in_place(const Pages *p) { return p->block_size % RUN == 0 && p->head_dim % LANES == 0; }

/* Point at a segment in its pages, and at the segment that will be read next. */
void find_segment(Segment *s, const Pages *pages, int64_t index, const Pages *next_pages, int64_t next_index);

/* Copy a segment, as float32, into 2 * SEGMENT * padded(head_dim) floats, and point at that. */
void copy_segment(Segment *s, const Pages *pages, int64_t index, float *copy);
