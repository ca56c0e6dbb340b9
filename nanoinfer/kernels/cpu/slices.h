/* Sharing out a small operation, such as a norm, whose outputs are a grid of rows and columns.
 *
 * A task is usually a few whole rows. A decode step has so few rows that most of a large pool would
 * then be idle, and so its tasks are cut smaller: along the columns first, and then into fewer rows.
 *
 *     many rows   | task 0          |        few rows   | 0 | 1 | 2 | 3 |
 *                 | task 1          |
 *                 | ...             |
 */
#pragma once
#include "span.h"
#include "thread_pool.h"

typedef struct {
    int64_t rows, usual_rows; /* in all, and in a task */
    int64_t columns;          /* the parts of a row that can be computed apart: heads, vectors, or 1 */
    int64_t floats;           /* in one column of one row, as a measure of its work */
} Grid;

/* A task, which computes these columns of these rows. */
typedef void Slice(const void *job, Span rows, Span columns);

/* Handing a task to another core takes time too. It is not worth that for a tiny task, nor for
 * halving a short job, which is all that two threads could do. */
enum { LEAST_FLOATS_IN_A_SLICE = 2048, LEAST_THREADS_TO_CUT_SMALLER = 3 };

typedef struct {
    Slice *slice;
    const void *job;
    Span rows, columns;
    int64_t row_parts, column_parts;
} Slices;

static inline void slice_task(const void *slices, int64_t index, int64_t thread) {
    const Slices *s = slices;
    s->slice(s->job, part_of(s->rows, index / s->column_parts, s->row_parts),
             part_of(s->columns, index % s->column_parts, s->column_parts));
}

/* Run `slice` on every part of the grid once, and return when all are done. */
INLINE void parallel_slices(ThreadPool *pool, Slice *slice, const void *job, Grid grid) {
    Slices s = {slice, job, {0, grid.rows}, {0, grid.columns}, divide_up(grid.rows, grid.usual_rows), 1};
    int64_t wanted = smaller(pool->size, grid.rows * grid.columns * grid.floats / LEAST_FLOATS_IN_A_SLICE);
    if (pool->size >= LEAST_THREADS_TO_CUT_SMALLER && wanted > s.row_parts) {
        s.column_parts = smaller(grid.columns, wanted / s.row_parts);
        s.row_parts = smaller(grid.rows, wanted / s.column_parts);
    }
    int64_t count = s.row_parts * s.column_parts;
    if (count == 1) slice(job, s.rows, s.columns);
    else parallel_for(pool, slice_task, &s, count);
}
