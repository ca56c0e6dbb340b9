"""The race's arithmetic, which would be wrong without any error. No engine runs here."""

import argparse
import json
import sys

import pytest

from benchmarks.race import run
from benchmarks.race.__main__ import enter, setting
from benchmarks.race.cost import Sizes, cost_per_token
from benchmarks.race.report import END, START, publish, with_tables
from benchmarks.race.results import QUANTISING, Cell, Entry, Results, StartUp, load_results
from benchmarks.race.schedule import USUAL, Race, choose_races
from benchmarks.race.tables import absences, goals_table, markdown, speed_table
from benchmarks.race.work_folder import WorkFolder
from benchmarks.race.workloads import (
    WORKLOADS,
    Request,
    Run,
    Workload,
    converse,
    draw_requests,
    find_leaders,
    tokens_per_second,
    uncached_positions,
)

SIZES = Sizes(
    layer_weights=1000, head_weights=100, attention_width=1, weight_bytes=500, cache_bytes=2
)


def cell(name="decode-32", bits=8, model="llama-1b", **rates):
    limits = [{"bytes": 1000.0, "operations": 4000.0}] * len(next(iter(rates.values())))
    return Cell(model, bits, name, rates, limits, cost={"bytes": 10.0, "operations": 2.0})


def goal_rows(*cells, entries=(), start_ups=()):
    return goals_table(Results("a CPU", {}, cells, entries, start_ups)).splitlines()[2:]


@pytest.mark.parametrize("phase, rate", [("prefill", 20 / 2), ("decode", 4 / 8), ("whole", 6 / 10)])
def test_a_phase_counts_its_own_tokens_over_its_own_time(phase, rate):
    run = Run(first_token=2, seconds=10, outputs=[[7, 7, 7]] * 2)
    assert tokens_per_second(phase, [Request([1] * 10, 3)] * 2, run) == rate


def test_an_engine_that_stops_early_gets_no_rate():
    with pytest.raises(ValueError, match=r"asked for \[3\] tokens, and made \[2\]"):
        tokens_per_second("whole", [Request([1], 3)], Run(1, 2, [[7, 7]]))


def test_prefixes_are_shared_within_a_round_and_never_between_rounds():
    first, again, second = (draw_requests(WORKLOADS["mixed"], seed) for seed in (0, 0, 1))
    assert first == again
    assert find_leaders(first) == {index: (index % 3, 96) for index in range(3, 24)}
    assert all(index % 24 >= 3 for index in find_leaders(first + second))
    assert not find_leaders(draw_requests(WORKLOADS["decode-32"], 0))


TWO_TURNS_OF_TWO = Workload([(5, 3)] * 4, ["turns"], prefix_length=10, conversations=2)


def test_a_turn_continues_from_the_engines_own_answer_and_the_times_are_added():
    requests, seen = draw_requests(TWO_TURNS_OF_TWO, 0), []

    def reply(conversation, request):
        seen.append((conversation, request.prompt))
        return Run(1, 5, [[len(seen)] * 3])

    assert converse(reply, requests, 2) == Run(4, 20, [[n] * 3 for n in (1, 2, 3, 4)])
    assert [conversation for conversation, _ in seen] == [0, 1, 0, 1]
    assert seen[3][1] == [*requests[1].prompt, 2, 2, 2, *requests[3].prompt[-5:]]


def test_turns_count_only_what_no_cache_could_hold():
    requests = draw_requests(TWO_TURNS_OF_TWO, 0)
    later = [*range(17, 23)]  # the answer's last token, and the message
    assert uncached_positions(requests) == [*range(15), *range(10, 15), *later, *later]
    assert tokens_per_second("turns", requests, Run(4, 20, [[7] * 3] * 4)) == 32 / 4
    assert cost_per_token("turns", requests, SIZES)["bytes"] == (4 * 500 + 2 * 2 * (15 + 23)) / 32


def test_a_decode_step_reads_the_weights_once_for_the_whole_batch():
    cost = cost_per_token("decode", [Request([1] * 9, 2), Request([2] * 9, 2)], SIZES)
    assert cost == {"operations": 2 * (1000 + 100 + 2 * 10), "bytes": 500 / 2 + 10 * 2}


def test_a_shared_prefix_costs_once():
    requests = [Request([1] * 8 + [last], 1) for last in (2, 3)]
    cost = cost_per_token("whole", requests, SIZES._replace(attention_width=0))
    assert cost["operations"] == 2 * ((8 + 1 + 1) * 1000 + 2 * 100) / 2


def test_a_ratio_is_the_median_within_rounds_against_the_best_peer():
    raced = cell(nanoinfer=[10, 40, 90], slow=[1, 1, 1], fast=[5, 50, 30])
    assert (raced.best_peer, raced.ratio) == ("fast", 2), "the medians alone would give 40 / 30"


def test_a_share_is_of_the_limit_in_the_same_round():
    raced = cell(nanoinfer=[50, 100, 60])
    raced.limits = [{"bytes": limit} for limit in (1000, 2000, 600)]
    assert raced.share("bytes") == 0.5


def test_a_lost_cell_is_marked_and_an_absent_engine_leaves_a_gap():
    won = cell(bits=32, nanoinfer=[30, 10, 20], a=[10, 10, 10], b=[5, 5, 5])
    assert speed_table([won, cell(nanoinfer=[9], b=[10])]).splitlines()[2:] == [
        "| 32 bits | Decode, batch 32 | 3 | 20.0 (10.0-30.0) | 10.0 (10.0-10.0) | 5.0 (5.0-5.0) "
        "| 2.00 (1.00-3.00) | 20% | 1% |",
        "| 8 bits | Decode, batch 32 | 1 | 9.0 |  | 10.0 | **0.90, lost** | 9% | 0% |",
    ]


def test_one_cell_short_of_a_goal_misses_it():
    [row] = goal_rows(cell(nanoinfer=[30], a=[10]), cell(bits=4, nanoinfer=[14], a=[10]))
    assert "| **Missed** | 1 of 2 | 1.40: Llama 3.2 1B's shape, 4 bits" in row


def test_each_size_has_its_own_bandwidth_goal_and_no_peer_is_no_win():
    models = "llama-1b", "smollm2", "granite-moe"
    cells = [cell("decode-4096", model=model, nanoinfer=[86]) for model in models]
    large, small = goal_rows(*cells, cell("prefill", nanoinfer=[50]))
    assert "90% of the bandwidth, on 1B | **Missed** | 0 of 1 | 86.0%" in large
    assert "75% of the bandwidth, on 135M | Met | 1 of 1 | 86.0%" in small


@pytest.mark.parametrize("ours, outcome", [(0.010001, "| Met |"), (0.011, "| **Missed** |")])
def test_the_divergence_is_held_to_the_lowest_of_the_peers_in_that_format(ours, outcome):
    measured = [(8, "nanoinfer", ours), (8, "a", 0.5), (8, "b", 0.01), (8, "c", None), (16, "a", 0)]
    [row] = goal_rows(entries=[Entry("gpt2", b, e, kl_divergence=kl) for b, e, kl in measured])
    assert outcome in row and "b's 0.01000" in row


@pytest.mark.parametrize("seconds, outcome", [(3.9, "| Met |"), (4.1, "| **Missed** |")])
def test_a_start_from_a_ready_file_may_take_two_seconds_more_than_torch(seconds, outcome):
    start_ups = [
        StartUp("llama-1b", 8, "nanoinfer", "a saved folder", [2, seconds, 9], [2, 2, 2]),
        StartUp("llama-1b", 8, "nanoinfer", QUANTISING, [20], [2]),
        StartUp("llama-1b", 8, "OpenVINO", "a saved folder", [20], [2]),
    ]
    [row] = goal_rows(start_ups=start_ups)
    assert outcome in row


def test_the_tables_come_from_the_file_alone(tmp_path):
    entries = [
        Entry("gpt2", 8, "nanoinfer", peak_memory=5 * 10**8, kl_divergence=0.001),
        Entry("gpt2", 8, "a", absent="it has none"),
    ]
    Results("a CPU", {}, [cell(nanoinfer=[1, 2])], entries).save(tmp_path / "race.json")
    text = markdown(load_results(tmp_path / "race.json"))
    assert "| GPT-2, 8 bits | 500 MB, KL 0.00100 |" in text and "- a: it has none." in text


def test_an_absence_says_where_it_applies():
    entries = [Entry(model, bits, "a") for model in ("gpt2", "smollm2") for bits in (8, 4)]
    entries[1].absent = entries[3].absent = "no format"
    entries[0].settings, entries[2].gaps = {"agent": {}}, {"agent": "no cache"}
    assert absences(entries) == [
        "- a, 4 bits: no format.",
        "- a, SmolLM2-135M, `agent`: no cache.",
    ]


def test_a_file_of_version_1_still_opens(tmp_path):
    where = {"model": "gpt2", "bits": 8}
    figures = {"limits": [{"bytes": 1e9, "operations": 1e9}], "cost": {"bytes": 1, "operations": 1}}
    entry = {"absent": None, "settings": {}, "peak_memory": 10**8, "kl_divergence": 0.5}
    content = {
        "format": "nanoinfer-race",
        "version": 1,
        "machine": "a CPU",
        "versions": {},
        "cells": [where | {"name": "long-prefill", "rates": {"nanoinfer": [200]}} | figures],
        "entries": [where | {"engine": "nanoinfer"} | entry],
        "start_up": {"import torch": [1.5], "first token": [2.5]},
    }
    (tmp_path / "race.json").write_text(json.dumps(content))
    text = markdown(load_results(tmp_path / "race.json"))
    assert "| Long prefill | 1 | 200 |" in text and "| 1 | 2.50 | 1.50 |" in text


@pytest.mark.parametrize("content", ["", "[]", '{"format": "nanoinfer-race", "version": 3}'])
def test_another_file_is_refused(tmp_path, content):
    (tmp_path / "race.json").write_text(content)
    with pytest.raises(SystemExit, match="Name the JSON of a race"):
        load_results(tmp_path / "race.json")


def test_a_report_replaces_only_the_last_report():
    page = with_tables(f"method\n{START}\nold\n{END}\nmore", "new")
    assert page == f"method\n{START}\n\nnew\n\n{END}\nmore"


def test_a_cpu_gets_one_page_which_keeps_its_prose_and_is_linked_once(tmp_path):
    (method := tmp_path / "race.md").write_text("# The race\n\n## Results\n\n- another\n")
    cells = [cell(nanoinfer=[9], a=[10]), cell("agent", "Q4_K_M", "smollm2", nanoinfer=[2], a=[1])]
    entries = [Entry(raced.model, raced.bits, "nanoinfer") for raced in cells]
    Results("Z (family 1, model 2), AVX2, 2 threads", {}, cells, entries).save(tmp_path / "a.json")
    page = publish(tmp_path / "a.json", None, method)
    page.write_text(page.read_text() + "Why it lost.")
    assert publish(tmp_path / "a.json", None, method) == tmp_path / "race/z-1-2-avx2.md"
    assert page.read_text().endswith("Why it lost.") and page.with_suffix(".png").exists()
    assert page.read_text().count("**0.90, lost**") == 1
    link = "- [Z (family 1, model 2), AVX2](race/z-1-2-avx2.md)"
    assert method.read_text() == f"# The race\n\n## Results\n\n{link}\n- another\n"


def test_what_is_named_is_raced_though_the_schedule_leaves_it_out():
    usual = choose_races(USUAL)
    assert usual[0].model == "llama-1b" and "transformers" not in usual[0].engines
    assert not [race for race in usual if race.model == "gpt2" or race.bits == 32]
    named = ["llama-1b", "gpt2"], [32], ["transformers"], ["4096", "long-decode", "quality"]
    assert choose_races(USUAL, *named) == [
        Race("llama-1b", 32, ["transformers"], ["long-decode", "4096"]),
        Race("gpt2", 32, ["transformers"], ["long-decode", "quality"]),
    ]


def test_a_setting_that_a_peer_would_ignore_is_refused():
    assert setting("llama.cpp:n_ubatch=128") == ("llama.cpp", "n_ubatch", 128)
    with pytest.raises(argparse.ArgumentTypeError, match=r"no setting ubatch\. It has .*n_ubatch"):
        setting("llama.cpp:ubatch=128")


def test_ik_llama_cpp_is_left_out_without_its_program():
    race = Race("smollm2", 8, [], ["prefill"])
    assert "--ik-llama" in enter("ik_llama.cpp", race, [], has_ik_llama=False).absent


# It prints a row as llama-batched-bench does, and cannot run a batch of 8.
MOCK_BENCH = """#!{python}
import sys

flags = dict(zip(sys.argv, sys.argv[1:]))
assert flags["-npl"] != "8" and flags["-ub"] == "64"
sizes = "".join(f"|{{flags[name]:>6}} " for name in ("-npp", "-ntg", "-npl", "-c"))
print(sizes + "|    1.000 |   200.00 |    1.000 |    25.00 |    2.000 |    1.00 |")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="The race needs Linux.")
def test_one_run_gives_two_cells_and_a_peer_that_fails_misses_only_that_workload(
    tmp_path, monkeypatch
):
    (program := tmp_path / "bench").write_text(MOCK_BENCH.format(python=sys.executable))
    program.chmod(0o755)
    (tmp_path / "models/smollm2/llama.cpp-Q8_0").mkdir(parents=True)
    for limit in "memory_bandwidth", "multiply_add_rate":
        monkeypatch.setattr(run, limit, lambda: 1.0)
    rounds, changes = {"decode-8": 2, "4096": 2}, [("ik_llama.cpp", "n_ubatch", 64)]
    entry = enter("ik_llama.cpp-rtr", Race("smollm2", 8, [], list(rounds)), changes, True)

    *_, cells = run.run_model(WorkFolder(tmp_path, program), [entry], rounds)
    assert {raced.name: raced.rates[entry.engine] for raced in cells} == {
        "prefill-4096": pytest.approx([200, 200]),
        "decode-4096": pytest.approx([25, 25]),
    }
    assert "gave no result" in entry.gaps["decode-8"]
