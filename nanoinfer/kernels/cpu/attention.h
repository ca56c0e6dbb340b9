/* The arguments of attention, for any way to compute its two products: see attention.c. */
#pragma once
#include "attend.h"
#include "thread_pool.h"

typedef struct {
    const float *q;            /* [tokens][heads][head_dim], with token_stride floats between tokens */
    const char *keys, *values; /* with kv_heads heads */
    const float *scales;       /* NULL, or as write_int8_kv.c has them */
    const int64_t *block_tables, *query_start_loc, *seq_lens;
    float *out; /* [tokens][heads][head_dim] */
    /* Scratch memory. */
    float *copies;     /* [threads][2 * SEGMENT * padded(head_dim)] */
    Partial *partials; /* [threads][PARTIALS_PER_THREAD] */
    Partial *stored;   /* [threads * STORED_ROWS_PER_THREAD][the segments in a block table] */
    int64_t requests, tokens, token_stride, heads, kv_heads, head_dim, block_size, table_width, dtype;
    int64_t window, bidirectional; /* see Mask in reference_masked.py. No window is 0. */
} Attention;

void run_attention(const Attention *a, ThreadPool *pool, const Products *products);
