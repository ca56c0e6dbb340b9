/* out[token] = the sum over its experts of share * down(swiglu(gate_up(x[token])))
 *
 * A *pair* is one token with one of its experts: pair = token * top_k + choice. The pairs are sorted
 * by expert, and an expert's pairs are cut into *groups* of at most GROUP_ROWS:
 *
 *     experts    2 0 | 2 3 | 0 2          pairs    1 4 | 0 2 5 | 3
 *     token       0     1     2           expert    0      2     3
 *
 * A group's tokens are copied together, and go through the ordinary `linear` and `swiglu`. Those
 * give a row the same bits whatever its neighbours are, and a token's results are added in the order
 * of its own choices. So here too a token gets the same bits alone and in a batch.
 */
#include "experts.h"

#include "linear.h"
#include "slices.h"
#include "swiglu.h"

enum { GROUP_ROWS = ROWS_PER_TASK, TOKENS_PER_TASK = 16 };

typedef struct {
    const float *x, *shares;
    const int64_t *experts;
    float *out;
    const char *gate_up, *down;
    /* Scratch memory. */
    float *results;           /* [pairs][width], in sorted order */
    float *work;              /* [threads][work_floats] */
    int64_t *pairs, *places;  /* [pairs] each: the sorted pairs, and each pair's place among them */
    int64_t *next;            /* [count]: the next free place for each expert's pairs */
    Span *groups;             /* [count + pairs / GROUP_ROWS], of places */
    int64_t tokens, top_k, width, inner, count;
    int64_t gate_up_step, down_step; /* the bytes from one expert's matrix to the next */
    int64_t format, work_floats;
} Experts;

typedef struct {
    const Experts *e;
    Kernel *product;
} Job;

/* Every format's `linear` takes a Linear, and then up to two pointers to scratch memory: compare
 * QuantisedLinear and PackedBf16Linear. */
typedef struct {
    Linear linear;
    float *rounded, *offsets;
} AnyLinear;

/* The largest groups go first, so that no thread starts a long one while the others are finishing. */
static void insert_by_size(Span *groups, int64_t count, Span group) {
    int64_t place = count;
    for (; place > 0 && groups[place - 1].count < group.count; place--) groups[place] = groups[place - 1];
    groups[place] = group;
}

/* A counting sort. Return the number of groups. */
static int64_t sort_into_groups(const Experts *e) {
    int64_t pairs = e->tokens * e->top_k, groups = 0;
    int64_t *sizes = e->next; /* the same memory, until the places are known */
    memset(sizes, 0, e->count * sizeof *sizes);
    for (int64_t pair = 0; pair < pairs; pair++) sizes[e->experts[pair]]++;
    for (int64_t expert = 0, start = 0; expert < e->count; expert++) {
        Span own = {start, sizes[expert]};
        for (int64_t part = 0, parts = divide_up(own.count, GROUP_ROWS); part < parts; part++)
            insert_by_size(e->groups, groups++, part_of(own, part, parts));
        e->next[expert] = start;
        start += own.count;
    }
    for (int64_t pair = 0; pair < pairs; pair++) {
        e->places[pair] = e->next[e->experts[pair]]++;
        e->pairs[e->places[pair]] = pair;
    }
    return groups;
}

static void run_group(const Job *job, Span group, float *work, ThreadPool *pool) {
    const Experts *e = job->e;
    int64_t rows = group.count, width = e->width, inner = e->inner;
    int64_t expert = e->experts[e->pairs[group.first]];
    float *x = work, *both = x + rows * width, *hidden = both + rows * 2 * inner;
    float *offsets = hidden + rows * inner, *rounded = offsets + rows;
    for (int64_t row = 0; row < rows; row++)
        memcpy(x + row * width, e->x + e->pairs[group.first + row] / e->top_k * width, width * sizeof *x);

    Linear gate_up = {.x = x, .out = both, .rows = rows, .inputs = width, .outputs = 2 * inner,
                      .weight = e->gate_up + expert * e->gate_up_step, .format = e->format};
    Linear down = {.x = hidden, .out = e->results + group.first * width, .rows = rows, .inputs = inner, .outputs = width,
                   .weight = e->down + expert * e->down_step, .format = e->format};
    job->product(&(AnyLinear){gate_up, rounded, offsets}, pool);
    swiglu(&(Swiglu){both, hidden, rows, inner}, pool);
    job->product(&(AnyLinear){down, rounded, offsets}, pool);
}

static void group_task(const void *arguments, int64_t index, int64_t thread) {
    const Job *job = arguments;
    run_group(job, job->e->groups[index], job->e->work + thread * job->e->work_floats, &(ThreadPool){.size = 1});
}

/* The pool, split into smaller pools of equal size, each with one group to run. */
typedef struct {
    const Job *job;
    const Span *groups;
    ThreadPool *pools;
    int64_t count;
} Split;

/* The first tasks lead the smaller pools, and the others help in them. A helper waits for its
 * leader, which has already started, since tasks are taken in order. */
static void member_task(const void *arguments, int64_t index, int64_t thread) {
    const Split *split = arguments;
    const Experts *e = split->job->e;
    ThreadPool *own = &split->pools[index % split->count];
    if (index < split->count) {
        run_group(split->job, split->groups[index], e->work + index * e->work_floats, own);
        own->at_work = 0;
    } else {
        help(own, index / split->count);
    }
}

/* Run `count` groups at once, each on an equal share of the threads. */
static void run_side_by_side(const Job *job, const Span *groups, int64_t count, ThreadPool *pool) {
    if (count == 1) {
        run_group(job, groups[0], job->e->work, pool);
        return;
    }
    ThreadPool pools[count];
    for (int64_t i = 0; i < count; i++) pools[i] = (ThreadPool){.size = pool->size / count, .at_work = 1};
    parallel_for(pool, member_task, &(Split){job, groups, pools, count}, pool->size);
}

static void add_up_slice(const void *job, Span tokens, Span vectors) {
    const Experts *e = job;
    int64_t width = e->width;
    for (int64_t token = tokens.first; token < end_of(tokens); token++)
        for (int64_t i = vectors.first * LANES; i < end_of(vectors) * LANES; i += LANES) {
            vec sum = splat(0);
            for (int64_t pair = token * e->top_k; pair < (token + 1) * e->top_k; pair++)
                sum = multiply_add(splat(e->shares[pair]), load(e->results + e->places[pair] * width + i, width - i, 0), sum);
            store(e->out + token * width + i, width - i, sum);
        }
}

void run_experts(const void *arguments, ThreadPool *pool, Kernel *product) {
    const Experts *e = arguments;
    Job job = {e, product};
    /* Each thread takes whole groups, and never waits for another. The groups that are left over are
     * too few for that. With 16 threads, 13 would be run as 8 on two threads each, then 4 on four
     * threads each, and then 1 on all. */
    int64_t groups = sort_into_groups(e), done = groups - groups % pool->size;
    parallel_for(pool, group_task, &job, done);
    while (done < groups) {
        int64_t count = groups - done;
        while (pool->size % count) count--;
        run_side_by_side(&job, e->groups + done, count, pool);
        done += count;
    }
    Grid outputs = {e->tokens, TOKENS_PER_TASK, divide_up(e->width, LANES), e->top_k * LANES};
    parallel_slices(pool, add_up_slice, e, outputs);
}

EXPORT void experts(const void *arguments, ThreadPool *pool) { run_experts(arguments, pool, linear); }

/* Python makes the scratch memory, and asks how large a group can be. */
EXPORT int64_t experts_group_rows(void) { return GROUP_ROWS; }
