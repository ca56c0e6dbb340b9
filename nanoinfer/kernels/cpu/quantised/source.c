/* Reading a tile of a checkpoint's matrix, in the order in which it lies in memory: see source.h. */
#include "source.h"

/* The CPU does not foresee a jump to the next row or column, so we ask for one this far ahead. */
enum { AHEAD = 8 };

static void read_along_rows(const char *corner, int64_t row_stride, int64_t dtype, Tile t, float *to, int64_t stride) {
    for (int64_t row = 0; row < t.rows; row++, to += stride) {
        const void *from = item_at(corner, row * row_stride, dtype);
        int64_t i = 0;
        for (; i + LANES <= t.columns; i += LANES) {
            __builtin_prefetch(item_at(from, AHEAD * row_stride + i, dtype));
            store(to + i, LANES, load_stored(item_at(from, i, dtype), LANES, dtype));
        }
        if (i < t.columns) store(to + i, t.columns - i, load_stored(item_at(from, i, dtype), t.columns - i, dtype));
    }
}

static void read_down_columns(const char *corner, int64_t column_stride, int64_t dtype, Tile t, float *to, int64_t stride) {
    for (int64_t row = 0; row < t.rows; row += LANES, to += LANES * stride)
        for (int64_t i = 0; i < t.columns; i++) {
            const void *from = item_at(corner, i * column_stride + row, dtype);
            __builtin_prefetch(item_at(from, AHEAD * column_stride, dtype));
            if (row + LANES <= t.rows) store_strided(to + i, stride, LANES, FLOAT32, load_stored(from, LANES, dtype));
            else store_strided(to + i, stride, t.rows - row, FLOAT32, load_stored(from, t.rows - row, dtype));
        }
}

void read_tile(const Source *s, Tile tile, float *to, int64_t stride) {
    const char *corner = item_at(s->values, tile.top * s->row_stride + tile.left * s->column_stride, s->dtype);
    if (s->column_stride == 1) read_along_rows(corner, s->row_stride, s->dtype, tile, to, stride);
    else read_down_columns(corner, s->column_stride, s->dtype, tile, to, stride);
}
