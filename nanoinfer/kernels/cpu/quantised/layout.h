/* Finding the parts of a quantised matrix. quantised/layout.py puts them there.
 *
 *     weight   | mean | spread | blocks[panel][group] |
 *     block    | codes[step][output in the panel][4] | float16 scales[output in the panel] |
 *
 * A step is four inputs. With 4 bits a block has only the steps 0 to 3, and the high halves of
 * their bytes are the steps 4 to 7.
 */
#pragma once
#include "storage.h"

enum { GROUP = 32, STEPS = GROUP / 4 };
enum { BLOCK_VECTORS = 2, BLOCK_COLUMNS = BLOCK_VECTORS * LANES }; /* the outputs in a panel */

typedef struct {
    const float *mean, *spread; /* [groups * GROUP] */
    const char *blocks;
    int64_t groups;
} Matrix;

INLINE Matrix open_matrix(const void *weight, int64_t inputs) {
    int64_t groups = divide_up(inputs, GROUP);
    const float *mean = weight, *spread = mean + groups * GROUP;
    return (Matrix){mean, spread, (const char *)(spread + groups * GROUP), groups};
}

INLINE int64_t code_bytes(int64_t bits) { return BLOCK_COLUMNS * GROUP * bits / 8; }
INLINE int64_t block_bytes(int64_t bits) { return code_bytes(bits) + 2 * BLOCK_COLUMNS; }

INLINE const char *block_at(const Matrix *m, int64_t panel, int64_t group, int64_t bits) {
    return m->blocks + (panel * m->groups + group) * block_bytes(bits);
}

/* A core can wait for only so many cache lines. So we ask for a few at a time, between the products.
 * The empty `asm` keeps them there: the compiler would otherwise ask for a whole block's at once. */
INLINE void prefetch(const char *from, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(from + at);
    __asm__ volatile("" ::: "memory");
}

/* One step's codes for one vector of a block's outputs, a byte each. Those of 4 bits are 8 too high. */
INLINE ivec load_codes(const char *block, int step, int vector, int64_t bits) {
    uvec stored;
    int row = bits == 8 ? step : step % (STEPS / 2);
    memcpy(&stored, block + (row * BLOCK_VECTORS + vector) * sizeof stored, sizeof stored);
    return (ivec)(bits == 8 ? stored : (row == step ? stored : stored >> 4) & 0x0f0f0f0f);
}

INLINE vec load_scales(const char *block, int vector, int64_t bits) {
    return load_stored(block + code_bytes(bits) + 2 * vector * LANES, LANES, FLOAT16);
}
