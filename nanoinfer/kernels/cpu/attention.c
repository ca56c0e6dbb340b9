/* Attention through each request's block table.
 * This file divides the work among tasks, segment.c finds the keys, and attend.c does the sums.
 *
 * The queries that share a key head are the rows of one product: each token's group of heads, token
 * after token. A task takes some of those rows through the segments, and merges them as it goes.
 *
 * In decode there may be too few rows to keep every thread busy. Then the threads divide the
 * segments too, and a second job merges them. The merges are the same, in the same order.
 */
#include "attention.h"

enum { MOST_ROWS = 384, ROWS_WORTH_A_COPY = 24, TASKS_PER_THREAD = 4 };
/* As in attention_calls.py. A thread has a Partial for each row of its task, and for each of one tile. */
enum { PARTIALS_PER_THREAD = 392, STORED_ROWS_PER_THREAD = 32 };
_Static_assert(MOST_ROWS + TILE_ROWS <= PARTIALS_PER_THREAD, "a thread has too few partials");

/* Into how many shares each request's rows, key heads and segments are cut. A task has one of each. */
typedef struct {
    const Attention *attention;
    const Products *products;
    int64_t rows_per_share, row_shares, head_shares, segment_shares;
    int64_t most_segments; /* of any request */
} Shares;

/* The rows of one task, for one key head. */
typedef struct {
    Query queries[MOST_ROWS];
    int64_t places[MOST_ROWS]; /* token * heads + head */
    int64_t count;
} Rows;

static void find_rows(Rows *rows, const Attention *a, int64_t request, Span share, int64_t kv_head) {
    int64_t start = a->query_start_loc[request], end = a->query_start_loc[request + 1], length = a->seq_lens[request];
    int64_t group = a->heads / a->kv_heads, sees_all = a->bidirectional && length == end - start;
    rows->count = share.count;
    for (int64_t r = 0; r < share.count; r++) {
        int64_t token = start + (share.first + r) / group, head = kv_head * group + (share.first + r) % group;
        int64_t seen_end = sees_all ? length : length - (end - token) + 1, count = a->window ? smaller(a->window, seen_end) : seen_end;
        rows->queries[r] = (Query){a->q + token * a->token_stride + head * a->head_dim, {seen_end - count, count}};
        rows->places[r] = token * a->heads + head;
    }
}

INLINE Span segments_of(Span positions) {
    return (Span){positions.first / SEGMENT, divide_up(end_of(positions), SEGMENT) - positions.first / SEGMENT};
}

static Pages pages_of(const Attention *a, int64_t request, int64_t kv_head, Span seen) {
    int64_t page_bytes = a->head_dim * a->block_size * bytes_per_item(a->dtype);
    return (Pages){
        .keys = a->keys + kv_head * page_bytes, .values = a->values + kv_head * page_bytes,
        .key_scales = a->scales ? a->scales + kv_head * a->block_size : NULL,
        .value_scales = a->scales ? a->scales + (a->kv_heads + kv_head) * a->block_size : NULL,
        .block_table = a->block_tables + request * a->table_width, .seen = seen,
        .block_size = a->block_size, .head_dim = a->head_dim, .dtype = a->dtype,
        .block_bytes = a->kv_heads * page_bytes, .scales_per_block = 2 * a->kv_heads * a->block_size,
    };
}

INLINE Partial *stored_at(const Shares *s, int64_t place, int64_t segment) {
    return partial_at(s->attention->stored, place * s->most_segments + segment, s->attention->head_dim);
}

/* Attend from the rows to one segment, a tile at a time. Merge each result into `wholes`, or store it. */
static void attend_to_segment(const Shares *s, const Rows *rows, const Segment *segment, Partial *wholes) {
    int64_t head_dim = segment->head_dim, tiles = divide_up(rows->count, TILE_ROWS);
    Partial *parts = partial_at(wholes, MOST_ROWS, head_dim);
    for (int64_t t = 0; t < tiles; t++) {
        Span tile = part_of((Span){0, rows->count}, t, tiles);
        const Query *queries = rows->queries + tile.first;
        if (seen_in_segment(segment, queries, tile.count).count <= 0) continue;
        attend(s->products, segment, queries, tile.count, parts);
        for (int64_t r = 0; r < tile.count; r++) {
            Partial *part = partial_at(parts, r, head_dim);
            if (s->segment_shares == 1) merge_partial(partial_at(wholes, tile.first + r, head_dim), part, head_dim);
            else memcpy(stored_at(s, rows->places[tile.first + r], segment->start / SEGMENT), part, sizeof *part + padded(head_dim) * sizeof(float));
        }
    }
}

static void attend_from_rows(const Shares *s, const Rows *rows, int64_t request, int64_t kv_head, int64_t segment_share, int64_t thread) {
    const Attention *a = s->attention;
    const int64_t head_dim = a->head_dim, merges = s->segment_shares == 1;
    Pages pages = pages_of(a, request, kv_head, seen_by_any(rows->queries, rows->count));
    Pages next_head = pages_of(a, request, (kv_head + 1) % a->kv_heads, pages.seen);
    Span segments = part_of(segments_of(pages.seen), segment_share, s->segment_shares);
    Partial *wholes = partial_at(a->partials, thread * PARTIALS_PER_THREAD, head_dim);

    for (int64_t r = 0; merges && r < rows->count; r++) clear_partial(partial_at(wholes, r, head_dim), head_dim);
    for (int64_t index = segments.first; index < end_of(segments); index++) {
        Segment segment;
        if (rows->count >= ROWS_WORTH_A_COPY || !is_readable_in_place(&pages))
            s->products->copy_segment(&segment, &pages, index, a->copies + thread * 2 * SEGMENT * padded(head_dim));
        else if (index + 1 < end_of(segments)) find_segment(&segment, &pages, index, &pages, index + 1);
        else find_segment(&segment, &pages, index, &next_head, segments.first);
        attend_to_segment(s, rows, &segment, wholes);
    }
    for (int64_t r = 0; merges && r < rows->count; r++) finish_partial(partial_at(wholes, r, head_dim), head_dim, a->out + rows->places[r] * head_dim);
}

INLINE Span all_rows(const Attention *a, int64_t request) {
    return (Span){0, (a->query_start_loc[request + 1] - a->query_start_loc[request]) * (a->heads / a->kv_heads)};
}

static void attention_task(const void *job, int64_t index, int64_t thread) {
    const Shares *s = job;
    const Attention *a = s->attention;

    /* Tasks are numbered as the items of an array [request][row share][head share][segment share]. */
    int64_t per_row_share = s->head_shares * s->segment_shares, per_request = s->row_shares * per_row_share;
    int64_t request = index / per_request, row_share = index % per_request / per_row_share;
    int64_t head_share = index % per_row_share / s->segment_shares, segment_share = index % s->segment_shares;

    /* A prompt's last rows see the most. They go first, so that the job ends with short tasks. */
    Span all = all_rows(a, request), heads = part_of((Span){0, a->kv_heads}, head_share, s->head_shares);
    Span share = overlap(all, (Span){all.count - (row_share + 1) * s->rows_per_share, s->rows_per_share});
    for (int64_t kv_head = heads.first; share.count > 0 && kv_head < end_of(heads); kv_head++) {
        Rows rows;
        find_rows(&rows, a, request, share, kv_head);
        attend_from_rows(s, &rows, request, kv_head, segment_share, thread);
    }
}

/* Merge what was stored for one key head of one request. */
static void merge_task(const void *job, int64_t index, int64_t thread) {
    const Shares *s = job;
    const Attention *a = s->attention;
    Partial *whole = partial_at(a->partials, thread * PARTIALS_PER_THREAD, a->head_dim);
    Rows rows;
    find_rows(&rows, a, index / a->kv_heads, all_rows(a, index / a->kv_heads), index % a->kv_heads);
    for (int64_t r = 0; r < rows.count; r++) {
        Span segments = segments_of(rows.queries[r].seen);
        clear_partial(whole, a->head_dim);
        for (int64_t i = segments.first; i < end_of(segments); i++) merge_partial(whole, stored_at(s, rows.places[r], i), a->head_dim);
        finish_partial(whole, a->head_dim, a->out + rows.places[r] * a->head_dim);
    }
}

/* Cut the work finely enough for every thread to have a few tasks, and no finer. */
static Shares share_out(const Attention *a, const Products *products, int64_t threads) {
    Shares s = {a, products, .row_shares = 1, .head_shares = a->kv_heads, .segment_shares = 1};
    int64_t most_rows = 0, wanted = TASKS_PER_THREAD * threads;
    for (int64_t request = 0; request < a->requests; request++) {
        most_rows = larger(most_rows, all_rows(a, request).count);
        s.most_segments = larger(s.most_segments, divide_up(a->seq_lens[request], SEGMENT));
    }
    if (most_rows >= ROWS_WORTH_A_COPY) { /* a prompt: larger shares spread a copy's cost over more rows */
        int64_t tiles = divide_up(larger(ROWS_WORTH_A_COPY, most_rows * a->kv_heads / wanted), TILE_ROWS);
        s.rows_per_share = smaller(tiles * TILE_ROWS, MOST_ROWS), s.row_shares = divide_up(most_rows, s.rows_per_share);
        return s;
    }
    /* A block's heads lie side by side, so one thread reads them fastest, if that leaves none idle. */
    s.rows_per_share = most_rows, s.head_shares = smaller(a->kv_heads, divide_up(wanted, a->requests));
    if (a->requests * s.head_shares < wanted && a->tokens * a->heads <= STORED_ROWS_PER_THREAD * threads)
        s.segment_shares = smaller(s.most_segments, threads);
    return s;
}

void run_attention(const Attention *a, ThreadPool *pool, const Products *products) {
    Shares s = share_out(a, products, pool->size);
    parallel_for(pool, attention_task, &s, a->requests * s.row_shares * s.head_shares * s.segment_shares);
    if (s.segment_shares > 1) parallel_for(pool, merge_task, &s, a->requests * a->kv_heads);
}

EXPORT void attention(const void *arguments, ThreadPool *pool) { run_attention(arguments, pool, &FLOAT32_PRODUCTS); }
