/* The counters. The lanes of one step that access memory at the same site make one *request*.
 *
 * Global memory serves a request in sectors of 32 bytes, however few of those bytes are wanted.
 * Shared memory has 32 banks, and word i lies in bank i % 32. In one *pass*, each bank serves one
 * word, to all the lanes that want it. Each further pass that a request needs is a bank conflict.
 */
#include <algorithm>
#include <deque>

#include "profiler.h"

namespace shim {

constexpr size_t SECTOR_BYTES = 32, BANKS = 32, WORD_BYTES = 4, MOST_EXAMPLES = 256;

struct Request {
    struct Counter *counter;
    int warp;
    unsigned lanes;
    uintptr_t addresses[WARP];
};

struct Counter { /* for one site's accesses of one size to one array */
    int site;
    Array *array;
    Access access;
    size_t bytes;
    long requests = 0, lanes = 0, sectors = 0, passes = 0, conflicts = 0;
    uint64_t example_block = running.block;
    std::vector<Request> examples = {}; /* those of the first thread block that comes here */
};

struct Site {
    long steps = 0, lanes = 0, divergent = 0; /* of the steps that start here */
    Array *last_array = nullptr;
    std::vector<Counter *> counters;
};

static struct Counters {
    std::deque<Counter> all;
    std::vector<Site> sites;
    std::vector<Request> requests; /* of the step that is running */
    const Thread *thread;          /* the last to make an access, */
    size_t next_request;           /* and the request that its next one most likely belongs to */
} *counters;

void reset_counters() {
    delete counters;
    counters = new Counters{{}, std::vector<Site>(site_count() + 1), {}, nullptr, 0};
}

static Site &counts_at(int site) { return counters->sites[site - NO_SITE]; }

Array *array_last_used_at(int site) { return counts_at(site).last_array; }

static Counter *counter_for(int site, Array &array, size_t bytes, Access access) {
    Site &counts = counts_at(site);
    counts.last_array = &array;
    for (Counter *counter : counts.counters)
        if (counter->array == &array && counter->bytes == bytes && counter->access == access)
            return counter;
    return counts.counters.emplace_back(
        &counters->all.emplace_back(Counter{site, &array, access, bytes}));
}

void count_access(int site, Array &array, uintptr_t address, size_t bytes, Access access) {
    Counter *counter = counter_for(site, array, bytes, access);
    std::vector<Request> &requests = counters->requests;
    size_t index = counters->thread == current ? counters->next_request : 0;
    while (index < requests.size() && requests[index].counter != counter) index++;
    if (index == requests.size()) requests.push_back({counter, current->number / WARP, 0, {}});

    int lane = current->number % WARP;
    requests[index].lanes |= 1u << lane;
    requests[index].addresses[lane] = address;
    counters->thread = current;
    counters->next_request = index + 1;
}

/* Fill `units` with the different units of this size that some lanes touch, and return how many. */
static int distinct_units(const Request &request, unsigned lanes, size_t unit_bytes,
                          uintptr_t *units) {
    int count = 0;
    for (int lane : Lanes{lanes}) {
        uintptr_t unit = request.addresses[lane] / unit_bytes;
        if (count && units[count - 1] == unit) continue;
        if (std::find(units, units + count, unit) == units + count) units[count++] = unit;
    }
    return count;
}

/* A pass moves at most 128 bytes. So 8-byte accesses are served half a warp at a time, and 16-byte
 * accesses a quarter at a time, and only lanes of the same part can conflict. */
static void count_passes(const Request &request, Counter &counter) {
    int part = BANKS * WORD_BYTES / std::max(counter.bytes, WORD_BYTES);
    for (int first = 0; first < WARP; first += part) {
        unsigned lanes = request.lanes & ALL_LANES >> (WARP - part) << first;
        uintptr_t words[WARP];
        int words_in_bank[BANKS] = {}, passes = 0;
        for (int i = distinct_units(request, lanes, WORD_BYTES, words); i--;)
            passes = std::max(passes, ++words_in_bank[words[i] % BANKS]);
        counter.passes += passes;
        counter.conflicts += std::max(passes - 1, 0);
    }
}

static void count_request(const Request &request) {
    Counter &counter = *request.counter;
    uintptr_t sectors[WARP];
    counter.requests++;
    counter.lanes += __builtin_popcount(request.lanes);
    if (counter.array->space == Space::SHARED) count_passes(request, counter);
    else if (counter.array->space != Space::CONSTANT)
        counter.sectors += distinct_units(request, request.lanes, SECTOR_BYTES, sectors);
    if (running.block == counter.example_block && counter.examples.size() < MOST_EXAMPLES)
        counter.examples.push_back(request);
}

void count_step(int warp, unsigned lanes, Place start) {
    for (const Request &request : counters->requests) count_request(request);
    counters->requests.clear();
    counters->thread = nullptr;

    current = nullptr; /* so that a step with no site is not charged to the last lane's next one */
    Site &counts = counts_at(site_of(start));
    counts.steps++;
    counts.lanes += __builtin_popcount(lanes);
    const Thread *first = &threads[warp * WARP];
    for (int lane : Lanes{lanes})
        if (first[lane].position.place != first[first_lane(lanes)].position.place) {
            counts.divergent++;
            break;
        }
}

static void write_example(const Request &request) {
    fprintf(output, "[%d", request.warp);
    for (int lane = 0; lane < WARP; lane++)
        if (request.lanes >> lane & 1)
            fprintf(output, ",%zu", request.addresses[lane] - request.counter->array->start);
        else fputs(",null", output);
    fputs("]", output);
}

void write_counters(bool with_examples) {
    const char *comma = "";
    fputs("\"accesses\": [", output);
    for (const Counter &counter : counters->all) {
        const Array &array = *counter.array;
        fprintf(output,
                "%s{\"site\": %d, \"kind\": %d, \"width\": %zu, \"requests\": %ld, \"lanes\": %ld, "
                "\"sectors\": %ld, \"passes\": %ld, \"conflicts\": %ld, \"array\": {\"name\": %s, "
                "\"own_name\": %s, \"space\": %d, \"start\": %zu, \"bytes\": %zu, \"item_bytes\": "
                "%zu, \"columns\": %zu, "
                "\"sectors_touched\": %zu}, \"examples\": [",
                comma, counter.site, (int)counter.access, counter.bytes, counter.requests,
                counter.lanes, counter.sectors, counter.passes, counter.conflicts,
                quoted(name_of(array)).c_str(), quoted(array.name).c_str(), (int)array.space,
                array.start, array.bytes, array.item_bytes, array.columns, sectors_touched(array));
        for (size_t i = 0; with_examples && i < counter.examples.size(); i++) {
            if (i) fputs(",", output);
            write_example(counter.examples[i]);
        }
        fputs("]}", output);
        comma = ", ";
    }

    fputs("], \"steps\": [", output);
    comma = "";
    for (int site = 0; site < site_count(); site++)
        if (const Site &counts = counts_at(site); counts.steps) {
            fprintf(output, "%s[%d, %ld, %ld, %ld]", comma, site, counts.steps, counts.lanes,
                    counts.divergent);
            comma = ", ";
        }
    fputs("]", output);
}

} // namespace shim
