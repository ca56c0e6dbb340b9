/* Store each token's key and value in its slot, as 8-bit codes and a scale for each head.
 *
 *     keys[block][head][dim][slot]              as in write_kv.c
 *     values[block][head][slot][dim]
 *     scales[block][key or value][head][slot]
 */
#include "slices.h"

typedef struct {
    const float *k, *v; /* [tokens][heads][head_dim], with k_stride and v_stride floats between tokens */
    int8_t *keys, *values;
    float *scales;
    const int64_t *slot_mapping;
    int64_t tokens, k_stride, v_stride, heads, head_dim, block_size;
} WriteInt8Kv;

/* Write one head's codes, `stride` bytes apart, and return its scale. */
INLINE float quantise_head(const float *x, int64_t head_dim, int8_t *codes, int64_t stride) {
    vec sizes = splat(0);
    for (int64_t dim = 0; dim < head_dim; dim += LANES) {
        vec size = without_signs(load(x + dim, head_dim - dim, 0));
        sizes = where((size > sizes) | (size != size), size, sizes); /* a NaN must reach the scale */
    }
    float scale = largest((const float *)&sizes, LANES) / 127;

    const float rounder = 0x1.8p23f; /* adding it rounds, and leaves the whole number in the lowest bits */
    for (int64_t dim = 0; dim < head_dim; dim += LANES) {
        ivec whole = (ivec)(load(x + dim, head_dim - dim, 0) / (scale > 0 ? scale : 1) + rounder);
        for (int64_t i = 0; i < smaller(LANES, head_dim - dim); i++) codes[(dim + i) * stride] = (int8_t)whole[i];
    }
    return scale;
}

static void write_head(const WriteInt8Kv *w, int64_t head, Span tokens) {
    int64_t size = w->block_size, head_dim = w->head_dim;
    for (int64_t token = tokens.first; token < end_of(tokens); token++) {
        int64_t block = w->slot_mapping[token] / size, offset = w->slot_mapping[token] % size;
        int64_t page = (block * w->heads + head) * head_dim * size;
        const float *k = w->k + token * w->k_stride + head * head_dim, *v = w->v + token * w->v_stride + head * head_dim;
        float *scale = w->scales + (2 * block * w->heads + head) * size + offset;
        scale[0] = quantise_head(k, head_dim, w->keys + page + offset, size);
        scale[w->heads * size] = quantise_head(v, head_dim, w->values + page + offset * head_dim, 1);
    }
}

static void write_slice(const void *job, Span heads, Span tokens) {
    for (int64_t head = heads.first; head < end_of(heads); head++) write_head(job, head, tokens);
}

EXPORT void write_int8_kv(const void *arguments, ThreadPool *pool) {
    const WriteInt8Kv *w = arguments;
    parallel_slices(pool, write_slice, w, (Grid){w->heads, 1, w->tokens, 2 * w->head_dim});
}
