/* The shim's Observer, which passes each event on to the counters and the checks. */
#include <unistd.h>

#include <chrono>
#include <set>

#include "profiler.h"

extern "C" const char shim_site_table[]; /* JSON, which assembly.py adds */

namespace shim {

static double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

void observe_access(const void *pointer, size_t bytes, Access access, Place place) {
    uintptr_t address = (uintptr_t)pointer;
    if (address - (uintptr_t)current->stack < STACK_BYTES) return; /* a local variable */
    int site = site_of(place);
    if (Array *array = checked_array(address, bytes, access, place, array_last_used_at(site))) {
        count_access(site, *array, address, bytes, access);
        check_races(site, *array, address, bytes, access);
        look_for_guess(site, address, access);
        if (access != Access::LOAD) watch_store(site, *array, address, bytes);
    }
}

struct Profiler : Observer {
    bool is_a_program = false, is_launching = false, has_stopped = false;
    double time_limit = 0, deadline = 0, launch_time = 0;
    long steps = 0, barriers = 0, tensor_operations = 0;
    size_t shared_bytes = 0; /* of the __shared__ variables that this launch has declared */
    std::set<const Array *> shared_arrays;
    std::set<Place> kernels_seen;
    std::set<uintptr_t> older_arrays; /* those that were there when the profile began */

    void launch_begins() override {
        write_findings();
        reset_counters();
        reset_races();
        reset_guesses();
        reset_undefined_values();
        shared_arrays.clear();
        barriers = tensor_operations = shared_bytes = 0;
        is_launching = true;
        has_stopped = false;
        launch_time = seconds_now();
    }

    void launch_ends() override {
        is_launching = false;
        excuse_guesses();
        if (output) write_launch();
        write_findings();
        if (is_a_program && has_stopped) { /* a GPU would do no more either */
            fflush(nullptr);
            _exit(1);
        }
    }

    void write_launch() {
        fprintf(output,
                "{\"kernel\": %s, \"site\": %d, \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], "
                "\"shared_bytes\": %zu, \"dynamic_shared_bytes\": %zu, \"barriers\": %ld, "
                "\"tensor_operations\": %ld, \"has_finished\": %s, ",
                quoted(running.kernel).c_str(), site_of(running.place), gridDim.x, gridDim.y,
                gridDim.z, blockDim.x, blockDim.y, blockDim.z, shared_bytes,
                running.dynamic_shared_bytes, barriers, tensor_operations,
                has_stopped ? "false" : "true");
        write_counters(kernels_seen.insert(running.place).second);
        fputs("}\n", output);
    }

    /* A launch that would take far too long is refused after two seconds, and not at the limit. */
    void check_time() {
        double now = seconds_now(), spent = now - launch_time;
        double blocks = (double)gridDim.x * gridDim.y * gridDim.z;
        double needed = spent / (running.block + 1) * blocks;
        if (!time_limit || (now < deadline && (spent < 2 || launch_time + needed / 2 < deadline)))
            return;
        std::string rest = !running.block && spent > time_limit / 2
                               ? "Its first block has not ended. Does a loop never end?"
                           : needed > time_limit
                               ? format("It would take about %.0f seconds.", needed)
                               : "What came before it has used up the time.";
        stop_launch(
            "limit", nullptr,
            format("%s cannot finish within the limit of %g seconds. %s The counters for each "
                   "element are the same for smaller arrays, so try those.",
                   running.kernel, time_limit, rest.c_str()));
    }

    void note_leaks() {
        for (auto &[start, array] : arrays())
            if (array.is_allocated && !older_arrays.count(start))
                report("note", NO_SITE, &array,
                       format("`%s` is allocated, and not freed.", array.name.c_str()));
    }

    void step_ends(int warp, unsigned lanes, Place start) override {
        check_finished_stores();
        check_watched_stores();
        count_step(warp, lanes, start);
        if (++steps % 4096 == 0) check_time();
    }

    void block_begins() override { begin_block(); }

    void block_meets() override {
        const Thread *first = nullptr;
        for (const Thread *thread = threads; thread < threads + running.threads; thread++) {
            if (thread->state != State::WAITS_FOR_BLOCK) continue;
            if (!first) first = thread;
            if (thread->position.place != first->position.place)
                stop_launch(
                    "barrier", first->position.place,
                    format("%s waits at this __syncthreads(), but %s at another. All the "
                           "threads of a thread block must come to the same one. Is it inside "
                           "an `if` or a loop that only some threads enter?",
                           thread_name(first->number).c_str(),
                           thread_name(thread->number).c_str()));
        }
        barriers++;
        order_block();
    }

    void warp_meets(int warp, unsigned lanes) override {
        const char *operation = threads[warp * WARP + first_lane(lanes)].operation;
        if (orders_memory(operation)) order_lanes(warp, lanes);
    }

    void access(const void *address, size_t bytes, Access access, Place place) override {
        check_finished_stores();
        observe_access(address, bytes, access, place);
    }

    void array_is_declared(Array &array) override {
        if (!is_launching || array.space != Space::SHARED || !shared_arrays.insert(&array).second)
            return;
        shared_bytes += array.bytes;
        size_t total = shared_bytes + (has_raised_shared_limit ? 0 : running.dynamic_shared_bytes);
        if (total > cudaDeviceProp().sharedMemPerBlock)
            stop_launch(
                "launch", running.place,
                format("With `%s`, %s has %zu bytes of shared memory, and the limit is 48 KB.",
                       array.name.c_str(), running.kernel, total));
    }

    void fence(bool reaches_other_blocks) override { publish_writes(reaches_other_blocks); }
    void undefined_value(Place place, const std::string &why) override {
        note_undefined_value(site_of(place), why);
    }
    void tensor_cores_compute(int operations) override { tensor_operations += operations; }
    void note(Place place, const std::string &text) override {
        report("note", site_of(place), nullptr, text);
    }

    void fault(const char *kind, Place place, const std::string &text) override {
        report(kind, place ? site_of(place) : NO_SITE, nullptr, text);
        has_stopped = is_launching;
        if (!is_launching) write_findings();
    }
};

static Profiler &profiler() {
    static auto *only = new Profiler;
    return *only;
}

Observer &observer() { return profiler(); }

void begin_profile(const char *path, double seconds, bool is_a_program) {
    Profiler &it = profiler();
    it.is_a_program = is_a_program;
    it.time_limit = seconds;
    it.deadline = seconds_now() + seconds;
    it.kernels_seen.clear();
    it.older_arrays.clear();
    for (auto &[start, array] : arrays()) it.older_arrays.insert(start);
    write_findings();
    cudaGetLastError(); /* forget what came before */
    if ((output = fopen(path, "w"))) fprintf(output, "%s\n", shim_site_table);
}

void end_profile() {
    if (!profiler().is_a_program) profiler().note_leaks();
    write_findings();
    if (output) fclose(output);
    output = nullptr;
}

} // namespace shim
