/* out[row] = weight[ids[row]] + residual[row], from a GGUF table.
 *
 * We unpack the token's whole vector of outputs, and keep one lane of it.
 */
#include "embed.h"

#include "formats.h"
#include "thread_pool.h"

static void embed_row(const void *job, int64_t row, int64_t thread) {
    const Embed *e = job;
    const Header *header = e->weight;
    int64_t id = e->ids[row], lane = id % LANES;
    Panel panel = header->panels[id / BLOCK_COLUMNS];
    for (int64_t g = 0, per_block = groups_in_block(panel.type); g < e->width / GROUP; g++) {
        const char *blocks = (const char *)header + panel.start + g / per_block * bytes_of_blocks(panel.type);
        Group group;
        unpack(&group, open_block(blocks, id % BLOCK_COLUMNS / LANES, panel.type), g % per_block, panel.type);
        for (int i = 0; i < GROUP; i++) {
            int half = panel.type == Q6_K && i >= GROUP / 2, byte = group.codes[i / 4][lane] >> 8 * (i % 4) & 255;
            float y = group.scale[half][lane] * (LIFT_8 ? byte : (int8_t)byte) - group.min[half][lane];
            int64_t at = row * e->width + input_order(header)[g] * GROUP + i;
            e->out[at] = e->residual ? y + e->residual[at] : y;
        }
    }
}

EXPORT void gguf_embed(const void *arguments, ThreadPool *pool) {
    const Embed *e = arguments;
    parallel_for(pool, embed_row, e, e->rows);
}
