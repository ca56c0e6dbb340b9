/* Takes the place of launch.c and thread_pool.c, for threads.py.
 *
 * A kernel is told that its pool has many threads, and cuts up its work for them. But one thread
 * runs all the tasks, in order, and keeps a log of when each job and each task begins and ends.
 */
#include <time.h>

#include "thread_pool.h"

enum { JOB, TASK, END }; /* what an entry marks; END closes the innermost job or task */
enum { MOST_ENTRIES = 1 << 20 };

typedef struct {
    int64_t mark, threads, nanoseconds;
} Entry;

static Entry entries[MOST_ENTRIES];
static int64_t length;

static void note(int64_t mark, int64_t threads) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (length < MOST_ENTRIES) entries[length] = (Entry){mark, threads, now.tv_sec * 1000000000 + now.tv_nsec};
    length++;
}

/* The whole kernel is logged as one task, with its jobs inside it. */
EXPORT void launch(Kernel *kernel, const void *arguments, int64_t threads) {
    length = 0;
    note(TASK, 1);
    kernel(arguments, &(ThreadPool){.size = threads});
    note(END, 0);
}

void parallel_for(ThreadPool *pool, Task *task, const void *job, int64_t count) {
    if (count == 1 || pool->size == 1) { /* the real pool does not post such a job either */
        for (int64_t index = 0; index < count; index++) task(job, index, 0);
        return;
    }
    note(JOB, pool->size);
    for (int64_t index = 0; index < count; index++) {
        note(TASK, 1);
        task(job, index, index % pool->size);
        note(END, 0);
    }
    note(END, 0);
}

/* The leader has done every task itself. */
void help(ThreadPool *pool, int64_t thread) {}

/* The log of the last launch. Its length is -1 if it did not fit. */
EXPORT const Entry *log_entries(void) { return entries; }
EXPORT int64_t log_length(void) { return length <= MOST_ENTRIES ? length : -1; }
