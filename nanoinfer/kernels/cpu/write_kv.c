/* Store each token's key and value in its slot.
 *
 *     keys[block][head][dim][slot]      a token's key is a column
 *     values[block][head][slot][dim]    a token's value is a row
 *
 * attend.c says why they differ.
 */
#include "slices.h"
#include "storage.h"

typedef struct {
    const float *k, *v; /* [tokens][heads][head_dim], with k_stride and v_stride floats between tokens */
    void *keys, *values;
    const int64_t *slot_mapping;
    int64_t tokens, k_stride, v_stride, heads, head_dim, block_size, dtype;
} WriteKv;

static void write_head(const WriteKv *w, int64_t head, Span tokens) {
    for (int64_t token = tokens.first; token < end_of(tokens); token++) {
        int64_t block = w->slot_mapping[token] / w->block_size, offset = w->slot_mapping[token] % w->block_size;
        int64_t page = (block * w->heads + head) * w->head_dim * w->block_size;
        for (int64_t dim = 0; dim < w->head_dim; dim += LANES) {
            int64_t from = head * w->head_dim + dim, left = w->head_dim - dim;
            void *key = item_at(w->keys, page + dim * w->block_size + offset, w->dtype);
            void *value = item_at(w->values, page + offset * w->head_dim + dim, w->dtype);
            store_strided(key, w->block_size, left, w->dtype, load(w->k + token * w->k_stride + from, left, 0));
            store_stored(value, left, w->dtype, load(w->v + token * w->v_stride + from, left, 0));
        }
    }
}

static void write_slice(const void *job, Span heads, Span tokens) {
    for (int64_t head = heads.first; head < end_of(heads); head++) write_head(job, head, tokens);
}

EXPORT void write_kv(const void *arguments, ThreadPool *pool) {
    const WriteKv *w = arguments;
    parallel_slices(pool, write_slice, w, (Grid){w->heads, 1, w->tokens, 2 * w->head_dim});
}
