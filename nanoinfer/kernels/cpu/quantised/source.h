/* The matrix of floats that is to be quantised, as it lies in a checkpoint.
 *
 *     the number of one output and input is   values[output * row_stride + input * column_stride]
 *
 * One of the two strides is 1: mostly the column's, but GPT-2 stores its matrices transposed. The
 * kernels widen a small tile at a time to float32, so the matrix is never copied whole.
 */
#pragma once
#include "storage.h"

#define TINY 1e-30f /* to divide by, in place of 0, as in quantised/groups.py */

typedef struct {
    const void *values;
    int64_t outputs, inputs, row_stride, column_stride, dtype;
} Source;

typedef struct {
    int64_t top, rows, left, columns;
} Tile;

/* Copy a tile of the matrix to floats, whose rows lie `stride` apart. */
void read_tile(const Source *source, Tile tile, float *to, int64_t stride);

/* torch's clamp(min=TINY), which lets a NaN through. */
INLINE float at_least_tiny(float x) { return x < TINY ? TINY : x; }
