/* GGUF's types of block. kernels/gguf/layout.py has put each output's bytes into a lane.
 *
 * In all of them, weight = scale * code - min. They differ in where those three come from:
 *
 *     type         inputs   float16s   words
 *     Q4_0, Q8_0     32     d          codes                      scale = d
 *     Q5_0           32     d          fifth bits, codes          scale = d
 *     Q4_1, Q5_1     32     d, m       as in Q4_0 and Q5_0        scale = d, min = -m
 *     Q4_K          256     d, dmin    factors, codes             scale = d * a, min = dmin * b
 *     Q5_K          256     d, dmin    factors, fifth bits, codes
 *     Q6_K          256     d          codes, high bits, factors  scale = d * a
 *
 * Q4_K and Q5_K have two 6-bit factors, a and b, for every 32 inputs. Q6_K has a signed byte for
 * every 16. A type with no min of its own has its codes centred on the middle of their range.
 */
#pragma once
#include "../quantised/dot.h"
#include "../quantised/layout.h"

enum { Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q4_K = 12, Q5_K = 13, Q6_K = 14 };

/* Compile a statement once for each type, with the constant TYPE, and run the copy for `type`. */
#define WITH_CONSTANT_TYPE(type, ...)                                                          \
    switch (type) {                                                                            \
        TYPE_CASE(Q4_0, __VA_ARGS__) TYPE_CASE(Q4_1, __VA_ARGS__) TYPE_CASE(Q5_0, __VA_ARGS__) \
        TYPE_CASE(Q5_1, __VA_ARGS__) TYPE_CASE(Q8_0, __VA_ARGS__) TYPE_CASE(Q4_K, __VA_ARGS__) \
        TYPE_CASE(Q5_K, __VA_ARGS__) TYPE_CASE(Q6_K, __VA_ARGS__)                              \
    }
#define TYPE_CASE(name, ...) case name: { enum { TYPE = name }; __VA_ARGS__; } break;

/* The same for the bits in a code, which are all that matters once a block is unpacked. */
#define WITH_CONSTANT_BITS(bits, ...)                          \
    if (bits == 4) { enum { BITS = 4 }; __VA_ARGS__; }         \
    else if (bits == 5) { enum { BITS = 5 }; __VA_ARGS__; }    \
    else if (bits == 6) { enum { BITS = 6 }; __VA_ARGS__; }    \
    else { enum { BITS = 8 }; __VA_ARGS__; }

INLINE int bits_of(int64_t type) { return type == Q8_0 ? 8 : type == Q6_K ? 6 : type == Q5_0 || type == Q5_1 || type == Q5_K ? 5 : 4; }
INLINE int groups_in_block(int64_t type) { return type >= Q4_K ? 8 : 1; }
INLINE int float16s_in_block(int64_t type) { return type == Q4_1 || type == Q5_1 || type == Q4_K || type == Q5_K ? 2 : 1; }

/* Of one block of each output in a panel. */
INLINE int64_t bytes_of_blocks(int64_t type) {
    int factor_bytes = type == Q6_K ? 16 : type >= Q4_K ? 12 : 0;
    return BLOCK_COLUMNS * (2 * float16s_in_block(type) + factor_bytes + groups_in_block(type) * GROUP * bits_of(type) / 8);
}

typedef struct {
    int64_t type, start;
} Panel;

typedef struct {
    int64_t outputs;
    Panel panels[]; /* and after those, the order of the inputs' groups */
} Header;

INLINE const int64_t *input_order(const Header *h) { return (const int64_t *)(h->panels + divide_up(h->outputs, BLOCK_COLUMNS)); }

/* 32 inputs of one vector of outputs, whatever their type was. */
typedef struct {
    ivec codes[STEPS];    /* a byte each, as dot.h takes them */
    vec scale[2], min[2]; /* only Q6_K uses the second, for its last 16 inputs */
} Group;

/* One vector of the outputs of one block, with what its groups share already unpacked. */
typedef struct {
    const char *words;
    vec d, second; /* the float16s. The second is m or dmin, if there is one. */
    uvec factors[2][2]; /* of Q4_K and Q5_K: [a or b][groups 0 to 3, or 4 to 7], a byte each */
} Block;

INLINE uvec word_at(Block b, int index) {
    uvec word;
    memcpy(&word, b.words + 4 * index * BLOCK_COLUMNS, sizeof word);
    return word;
}

/* `count` bits of each of a word's four bytes, from the bit `first` on. */
INLINE uvec bits_at(uvec word, int first, int count) { return word >> first & 0x01010101u * ((1u << count) - 1); }

INLINE vec to_floats(uvec numbers) { return __builtin_convertvector((ivec)numbers, vec); }

/* Byte i of the codes has the inputs i and i + 16. Bit i of the word before is the fifth of input i. */
INLINE void unpack_small_block(Group *g, Block b, int type) {
    int bits = bits_of(type);
    UNROLL for (int step = 0; step < STEPS; step++) {
        uvec codes = bits == 8 ? word_at(b, step) ^ (0x01010101u * LIFT_8) : bits_at(word_at(b, (bits == 5) + step % 4), step / 4 * 4, 4);
        /* The product puts a copy of the four bits at every seventh place, and so one in each byte. */
        if (bits == 5) codes |= (word_at(b, 0) >> 4 * step & 15) * 0x02040810 & 0x10101010;
        g->codes[step] = (ivec)codes;
    }
    g->scale[0] = b.d;
    g->min[0] = float16s_in_block(type) == 2 ? -b.second : g->scale[0] * (float)(bits == 8 ? LIFT_8 : 1 << (bits - 1));
}

/* Factor a (`which` is 0) or b (1) of a group. */
INLINE vec factor_of(Block b, int group, int which) { return to_floats(b.factors[which][group / 4] >> 8 * (group % 4) & 255); }

/* Two groups share 32 bytes, a half of each. Bit j of the fifth bits' bytes belongs to group j. */
INLINE void unpack_q4_k_or_q5_k(Group *g, Block b, int group, int type) {
    int first = (type == Q5_K ? 11 : 3) + group / 2 * STEPS;
    UNROLL for (int step = 0; step < STEPS; step++) {
        uvec codes = bits_at(word_at(b, first + step), group % 2 * 4, 4);
        if (type == Q5_K) codes |= bits_at(word_at(b, 3 + step), group, 1) << 4;
        g->codes[step] = (ivec)codes;
    }
    g->scale[0] = b.d * factor_of(b, group, 0);
    g->min[0] = b.second * factor_of(b, group, 1);
}

/* Four groups share 64 bytes for their low 4 bits, and 32 bytes for their high 2. */
INLINE void unpack_q6_k(Group *g, Block b, int group) {
    int four = group / 4, place = group % 4;
    UNROLL for (int step = 0; step < STEPS; step++) {
        uvec low = bits_at(word_at(b, 16 * four + place % 2 * STEPS + step), place / 2 * 4, 4);
        g->codes[step] = (ivec)(low | bits_at(word_at(b, 32 + STEPS * four + step), 2 * place, 2) << 4);
    }
    UNROLL for (int half = 0; half < 2; half++) {
        ivec factor = (ivec)(word_at(b, 48 + group / 2) << (24 - 8 * (group % 2 * 2 + half))) >> 24; /* keeps its sign */
        g->scale[half] = b.d * to_floats((uvec)factor);
        g->min[half] = g->scale[half] * 32.0f;
    }
}

/* `vector` counts within the panel. */
INLINE Block open_block(const char *blocks, int vector, int type) {
    const char *float16s = blocks + 2 * vector * LANES;
    Block b = {blocks + 2 * float16s_in_block(type) * BLOCK_COLUMNS + 4 * vector * LANES, load_stored(float16s, LANES, FLOAT16)};
    if (float16s_in_block(type) == 2) b.second = load_stored(float16s + 2 * BLOCK_COLUMNS, LANES, FLOAT16);
    /* Groups 0 to 3 have their factors in the low 6 bits of the first two words' bytes. Groups 4 to 7
     * have 4 bits in the third word, and the 2 that are left over. */
    if (type == Q4_K || type == Q5_K)
        UNROLL for (int which = 0; which < 2; which++) {
            b.factors[which][0] = bits_at(word_at(b, which), 0, 6);
            b.factors[which][1] = bits_at(word_at(b, 2), 4 * which, 4) | bits_at(word_at(b, which), 6, 2) << 4;
        }
    return b;
}

/* `group` counts within the block. */
INLINE void unpack(Group *g, Block b, int group, int type) {
    if (type == Q6_K) unpack_q6_k(g, b, group);
    else if (type >= Q4_K) unpack_q4_k_or_q5_k(g, b, group, type);
    else unpack_small_block(g, b, type);
}
