/* `linear`, with both factors in bfloat16.
 *
 * Two neighbouring inputs then fit where one float did, and so do their two weights:
 *
 *     x[row][pair]                  | x0 x1 | x2 x3 | ...
 *     weight[panel][pair][column]   | a0 a1 | b0 b1 | ...      a lane for each output
 *
 * So once x is rounded, this is the ordinary product, half as deep, with `add_pair_products` in
 * the place of the multiply-add.
 */
#include "../linear.h"

#include "../experts.h"
#include "storage.h"
#include "thread_pool.h"

enum { ROUNDED_TOGETHER = 8192 };

typedef struct {
    Linear linear;
    uint16_t *rounded; /* scratch memory, [rows][inputs] */
} PackedBf16Linear;

static void round_task(const void *job, int64_t index, int64_t thread) {
    const PackedBf16Linear *p = job;
    int64_t first = index * ROUNDED_TOGETHER, left = p->linear.rows * p->linear.inputs - first;
    round_to_bfloat16(p->rounded + first, p->linear.x + first, smaller(ROUNDED_TOGETHER, left));
}

EXPORT void packed_bf16_linear(const void *arguments, ThreadPool *pool) {
    const PackedBf16Linear *p = arguments;
    parallel_for(pool, round_task, p, divide_up(p->linear.rows * p->linear.inputs, ROUNDED_TOGETHER));
    Linear in_pairs = p->linear;
    in_pairs.x = (const float *)p->rounded, in_pairs.inputs /= 2;
    linear(&in_pairs, pool);
}

EXPORT void packed_bf16_experts(const void *arguments, ThreadPool *pool) { run_experts(arguments, pool, packed_bf16_linear); }
