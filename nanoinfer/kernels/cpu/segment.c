/* Following a block table to one segment of keys and values.
 *
 * In decode each key is used by a few queries and then no more, so it is read where it lies. In a
 * prompt it is used by hundreds, and it pays to widen it to float32 once, into a compact copy.
 */
#include "segment.h"

/* Find the block and the slot of each run. A run that is not seen repeats the nearest that is. */
static void find_runs(const Pages *p, int64_t index, int64_t blocks[RUNS], int64_t slots[RUNS]) {
    Span seen = seen_in(p, index);
    int64_t position = seen.first / RUN * RUN, entry = position / p->block_size, slot = position % p->block_size;
    for (int64_t run = 0; run < RUNS; run++) {
        if (position < index * SEGMENT + run * RUN && position + RUN < end_of(seen)) {
            position += RUN, slot += RUN;
            if (slot == p->block_size) entry++, slot = 0;
        }
        blocks[run] = p->block_table[entry], slots[run] = slot;
    }
}

static void gather_scales(Segment *s, const Pages *p, int64_t index) {
    s->has_scales = p->dtype == INT8;
    if (!s->has_scales) return;
    Span seen = seen_in(p, index);
    for (int64_t position = seen.first, count; position < end_of(seen); position += count) {
        int64_t slot = position % p->block_size, at = p->block_table[position / p->block_size] * p->scales_per_block + slot;
        count = smaller(p->block_size - slot, end_of(seen) - position);
        memcpy(s->key_scales + position % SEGMENT, p->key_scales + at, count * sizeof(float));
        memcpy(s->value_scales + position % SEGMENT, p->value_scales + at, count * sizeof(float));
    }
}

void find_segment(Segment *s, const Pages *p, int64_t index, const Pages *next_pages, int64_t next_index) {
    int64_t item_bytes = bytes_per_item(p->dtype), blocks[RUNS], slots[RUNS];
    s->start = index * SEGMENT, s->head_dim = p->head_dim, s->dtype = p->dtype;
    s->key_stride = p->block_size * item_bytes, s->value_stride = p->head_dim * item_bytes;
    find_runs(p, index, blocks, slots);
    for (int run = 0; run < RUNS; run++) {
        s->keys[run] = p->keys + blocks[run] * p->block_bytes + slots[run] * item_bytes;
        s->values[run] = p->values + blocks[run] * p->block_bytes + slots[run] * s->value_stride;
    }
    /* If a page has several runs, each prefetches one piece of it. */
    find_runs(next_pages, next_index, blocks, slots);
    for (int run = 0; run < RUNS; run++) s->upcoming[run] = next_pages->keys + blocks[run] * p->block_bytes + slots[run] * s->value_stride;
    gather_scales(s, p, index);
}

/* Copy the keys and values of `count` positions, which lie in one block and in one vector. */
INLINE void copy_positions(const Pages *p, int64_t position, int64_t count, float *keys, float *values, int dtype) {
    const int64_t size = p->block_size, head_dim = p->head_dim, slot = position % size, at = position % SEGMENT;
    const int64_t page = p->block_table[position / size] * p->block_bytes;
    const char *key = item_at(p->keys + page, slot, dtype), *value = item_at(p->values + page, slot * head_dim, dtype);
    keys += at / RUN * RUN * head_dim + at % RUN, values += at * padded(head_dim);

    for (int64_t dim = 0; dim < head_dim; dim++) store(keys + dim * RUN, count, load_stored(item_at(key, dim * size, dtype), count, dtype));
    for (int64_t i = 0; i < count; i++, value = item_at(value, head_dim, dtype), values += padded(head_dim)) {
        int64_t dim = 0;
        for (; dim + LANES <= head_dim; dim += LANES) store(values + dim, LANES, load_stored(item_at(value, dim, dtype), LANES, dtype));
        if (dim < head_dim) store(values + dim, LANES, load_stored(item_at(value, dim, dtype), head_dim - dim, dtype));
    }
}

void copy_segment(Segment *s, const Pages *p, int64_t index, float *copy) {
    int64_t width = padded(p->head_dim);
    float *keys = copy, *values = copy + SEGMENT * width;
    Span seen = seen_in(p, index);
    for (int64_t position = seen.first, count; position < end_of(seen); position += count) {
        count = smaller(LANES - position % LANES, p->block_size - position % p->block_size);
        if (count == LANES) WITH_CONSTANT_FORMAT(p->dtype, copy_positions(p, position, LANES, keys, values, DTYPE))
        else copy_positions(p, position, count, keys, values, p->dtype);
    }

    s->start = index * SEGMENT, s->head_dim = p->head_dim, s->dtype = FLOAT32;
    s->key_stride = RUN * sizeof(float), s->value_stride = width * sizeof(float);
    for (int run = 0; run < RUNS; run++) {
        s->keys[run] = s->upcoming[run] = (const char *)(keys + run * RUN * p->head_dim);
        s->values[run] = (const char *)(values + run * RUN * width);
    }
    gather_scales(s, p, index);
}
