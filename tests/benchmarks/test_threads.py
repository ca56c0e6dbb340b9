"""The benchmark that works out, on one thread, what many could do."""

import sys

import numpy as np
import pytest

from benchmarks.threads import (
    END,
    JOB,
    SMOLLM2,
    TASK,
    Cost,
    Step,
    finishing_time,
    launch_cost,
    measure,
    random_model,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs a POSIX clock")


def test_each_task_goes_to_the_first_thread_that_is_free():
    assert finishing_time([4, 1, 1, 1, 1], 2) == 4
    assert finishing_time([1, 1, 1, 1, 4], 2) == 6
    assert finishing_time([3, 5], 16) == 5


def test_a_log_gives_the_work_outside_jobs_and_the_longest_path_through_them():
    inner = [(JOB, 2, 15), (TASK, 1, 15), (END, 0, 35), (TASK, 1, 35), (END, 0, 65), (END, 0, 65)]
    tasks = [(TASK, 1, 10), *inner, (END, 0, 65), (TASK, 1, 65), (END, 0, 72)]
    log = np.array([(TASK, 1, 0), (JOB, 4, 10), *tasks, (END, 0, 72), (END, 0, 75)])
    interrupted = log.copy()
    interrupted[5:, 2] += 1000
    expected = Cost(work=75, best=10 + 5 + 30 + 3, serial=10 + 3, jobs=2, tasks=4)
    assert launch_cost([interrupted, log]) == expected


def test_two_layers_count_for_ten_and_the_head_counts_once(c_kernels):
    model = random_model(SMOLLM2 | {"vocab_size": 1024, "intermediate_size": 8192}, 2, None)
    many, two = (measure(model, Step(1, 1, 20), 10, threads, rounds=1) for threads in (8, 2))
    products = 4 * 10 + 1
    assert (many["linear"].jobs, many["linear"].tasks) == (products, 8 * products)
    assert (two["linear"].jobs, two["linear"].tasks) == (products, 2 * products)
    assert (many["swiglu"].tasks, two["swiglu"].tasks) == (4 * 10, 0), (
        "only a large pool cuts a row"
    )
    assert many["sample"].best == many["sample"].serial == many["sample"].work > 0
