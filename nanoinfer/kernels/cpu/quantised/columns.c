/* Each column's mean and variance, as `mean_and_spread` finds them in quantised/columns.py.
 *
 * The matrix is read three times: for the sizes of its rows, for the means, and for the variances.
 * In the first pass, a task takes a band of rows. In the others, it adds up the rows of one slab,
 * in one strip of columns:
 *
 *               strip 0   strip 1
 *     slab 0  | task 0  | task 1  |   ->   slab_sums[0]
 *     slab 1  | task 2  | task 3  |   ->   slab_sums[1]     and then these are added up
 *
 * Every sum is in the definition's order, so the result has its bits, on any number of threads.
 */
#include "source.h"
#include "thread_pool.h"

#define SMALLEST_ROW 0.05f       /* as in quantised/columns.py */
enum { BAND = 16, STRIP = 128 }; /* as in calls.py */

typedef struct {
    Source source;
    float *mean, *variance; /* [inputs] */
    float *shares;          /* scratch memory, [outputs]: each row's size, and later its share */
    float *slab_sums;       /* scratch memory, [slabs][inputs] */
    float *scratch;         /* [threads][room]: enough for a task's tile, or a whole column */
    int64_t room, slab_rows;
} Columns;

typedef struct {
    const Columns *columns;
    const float *mean; /* to average the squared distances from; NULL to average the numbers */
} Average;

/* Add up x, [rows][width], into its first row, by adding the lower half to the upper half again and
 * again. In this order no addition waits for the one before, so the compiler makes vector code. */
static void add_rows(float *x, int64_t rows, int64_t width) {
    for (int64_t half; (half = rows / 2); rows = half) {
        for (int64_t i = 0; i < half * width; i++) x[i] += x[half * width + i];
        if (rows % 2)
            for (int64_t i = 0; i < width; i++) x[i] += x[2 * half * width + i];
    }
}

static float sum_of(const float *x, int64_t count, float *scratch) {
    memcpy(scratch, x, count * sizeof(float));
    add_rows(scratch, count, 1);
    return scratch[0];
}

/* A row's size is the sum of its squares. */
static void size_task(const void *job, int64_t index, int64_t thread) {
    const Columns *c = job;
    int64_t inputs = c->source.inputs, top = index * BAND, rows = smaller(BAND, c->source.outputs - top);
    float *x = c->scratch + thread * c->room;
    read_tile(&c->source, (Tile){top, rows, 0, inputs}, x, inputs);
    for (int64_t row = top; row < top + rows; row++, x += inputs) {
        for (int64_t i = 0; i < inputs; i++) x[i] *= x[i];
        add_rows(x, inputs, 1);
        c->shares[row] = x[0];
    }
}

/* Turn the rows' sizes into shares that add up to 1. A smaller row gets a larger share. */
static void sizes_to_shares(float *shares, int64_t rows, float *scratch) {
    float typical = at_least_tiny(sum_of(shares, rows, scratch) / rows);
    for (int64_t row = 0; row < rows; row++) shares[row] = 1 / (shares[row] / typical + SMALLEST_ROW);
    float total = sum_of(shares, rows, scratch);
    for (int64_t row = 0; row < rows; row++) shares[row] /= total;
}

static void average_task(const void *job, int64_t index, int64_t thread) {
    const Average *a = job;
    const Columns *c = a->columns;
    int64_t inputs = c->source.inputs, strips = divide_up(inputs, STRIP), slab = index / strips;
    int64_t top = slab * c->slab_rows, rows = smaller(c->slab_rows, c->source.outputs - top);
    int64_t left = index % strips * STRIP, width = smaller(STRIP, inputs - left);

    float *terms = c->scratch + thread * c->room; /* [rows][width] */
    read_tile(&c->source, (Tile){top, rows, left, width}, terms, width);
    for (int64_t row = 0; row < rows; row++) {
        float *x = terms + row * width, share = c->shares[top + row];
        for (int64_t i = 0; i < width; i++) {
            float distance = a->mean ? x[i] - a->mean[left + i] : 0;
            x[i] = (a->mean ? distance * distance : x[i]) * share;
        }
    }
    add_rows(terms, rows, width);
    memcpy(c->slab_sums + slab * inputs + left, terms, width * sizeof(float));
}

static void average(const Columns *c, const float *mean, float *out, ThreadPool *pool) {
    int64_t inputs = c->source.inputs, slabs = divide_up(c->source.outputs, c->slab_rows);
    parallel_for(pool, average_task, &(Average){c, mean}, slabs * divide_up(inputs, STRIP));
    add_rows(c->slab_sums, slabs, inputs);
    memcpy(out, c->slab_sums, inputs * sizeof(float));
}

EXPORT void quantised_columns(const void *arguments, ThreadPool *pool) {
    const Columns *c = arguments;
    parallel_for(pool, size_task, c, divide_up(c->source.outputs, BAND));
    sizes_to_shares(c->shares, c->source.outputs, c->scratch);
    average(c, NULL, c->mean, pool);
    average(c, c->mean, c->variance, pool);
}
