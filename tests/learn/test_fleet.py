"""Chapter 19's simulator, against cases worked by hand, the real engine and torch's own count."""

from dataclasses import replace

import pytest
import torch
from pytest import approx
from torch.utils.flop_counter import FlopCounterMode

from nanoinfer import LLM
from nanoinfer.learn.fleet.costs import GPU, H100, LLAMA_3_70B, Costs
from nanoinfer.learn.fleet.simulator import simulate
from nanoinfer.learn.fleet.workload import (
    Answer,
    Goal,
    Question,
    percent_cached,
    percentile,
    questions_about_documents,
)
from nanoinfer.learn.traffic import Arrival, play
from nanoinfer.models.llama_config import LlamaConfig

SMALL = LlamaConfig(
    vocab_size=10, n_positions=64, n_embd=4, n_inner=8, n_layer=2, n_head=2, n_kv_head=1, head_dim=2
)


class Toy:
    """A step takes 1 second and 0.1 for each token, and a block takes 1 second to send."""

    def __init__(self, cache_tokens=1600):
        self.cache_tokens, self.steps = cache_tokens, []

    def step_seconds(self, chunks):
        self.steps.append(chunks)
        return 1 + 0.1 * sum(count for _, count in chunks)

    def transfer_seconds(self, num_tokens):
        return num_tokens / 16


def times(questions, **fleet):
    return [approx(answer.token_times) for answer in simulate(questions, Toy(), **fleet)]


def test_a_step_costs_what_was_worked_out_by_hand():
    costs = Costs(model=SMALL, gpu=GPU(100, 50, 1000), num_gpus=2, share_of_bandwidth=1)
    # Both limits are 100. A layer has 16 + 8 + 8 + 16 + 3 * 32 = 144 weights, and the head 40.
    assert (costs.weight_bytes, costs.kv_bytes_per_token) == (2 * (288 + 80), 16)
    assert costs.cache_tokens == (1800 - 736) // 16
    # 3 rows, 2 of them through the head. The queries see 6, and 1 + 2, tokens. 8 are read.
    assert costs.products(3, 2) == (2 * (3 * 288 + 2 * 40), 2 * 328)
    assert costs.attention([(5, 1), (0, 2)]) == (9 * 4 * 4 * 2, 8 * 16)
    assert costs.step_seconds([(5, 1), (0, 2)]) == approx(18.88 + 2.88)
    slow_memory = replace(costs, share_of_bandwidth=0.1, network_bytes_a_second=8)
    assert slow_memory.step_seconds([(5, 1), (0, 2)]) == approx(65.6 + 12.8)
    assert slow_memory.transfer_seconds(3) == 6


def test_the_large_model_has_the_weights_and_the_arithmetic_that_transformers_gives_it():
    import transformers

    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(num_hidden_layers=2, **sizes, **heads)
        )
    costs = Costs(model=replace(LLAMA_3_70B, n_layer=2), gpu=H100, num_gpus=4)
    assert costs.weight_bytes == 2 * sum(w.numel() for w in model.parameters() if w.ndim == 2)
    with FlopCounterMode(display=False) as counter:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer(torch.empty(7, layer.in_features, device="meta"))
    assert costs.products(7, 7).operations == counter.get_total_flops()
    assert round(replace(costs, model=LLAMA_3_70B).weight_bytes / 2e9, 1) == 70.6


def test_a_model_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"141 GB.*Raise num_gpus"):
        Costs(model=LLAMA_3_70B, gpu=H100, num_gpus=1)


@pytest.mark.parametrize(
    "name", ["share_of_arithmetic", "share_of_bandwidth", "network_bytes_a_second"]
)
def test_a_speed_of_zero_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} must be above 0"):
        Costs(model=LLAMA_3_70B, gpu=H100, num_gpus=4, **{name: 0})


def test_a_lone_request_takes_a_prefill_and_then_a_step_for_each_token():
    assert times([Question(5, [1] * 20, 3)], replicas=1) == [[8, 9.1, 10.2]]
    assert times([Question(5, [1] * 20, 2)], replicas=1, budget=15) == [[9, 10.1]]


def test_a_prompt_waits_for_the_step_under_way_and_then_stalls_its_neighbour():
    questions = [Question(0, [1] * 10, 3), Question(1, [2] * 30, 2)]
    assert times(questions, replicas=1) == [[2, 6.1, 7.3], [6.1, 7.3]]
    assert times(questions, replicas=2) == [[2, 3.1, 4.2], [5, 6.1]]


def test_the_router_leads_a_request_to_its_cached_blocks():
    questions = [Question(0, [1] * 40, 1), Question(0, [2] * 40, 1), Question(10, [2] * 40, 1)]
    answers = simulate(questions, Toy(), replicas=2)
    assert [(a.replica, a.num_cached_tokens) for a in answers] == [(0, 0), (1, 0), (1, 32)]
    assert answers[2].first_token == approx(1.8)
    assert percent_cached(answers) == approx(100 * 32 / 120)
    idlest = times(questions, replicas=2, route=lambda _, loads: min(loads, key=loads.get))
    assert idlest == [[5], [5], [15]]


def test_a_route_may_choose_only_among_the_replicas_that_it_is_offered():
    with pytest.raises(ValueError, match=r"returned 0, but .* \[1\]"):
        times([Question(0, [1], 5)], replicas=1, prefill_replicas=1, route=lambda _, loads: 0)


def test_apart_a_prompt_is_computed_then_sent_and_then_finished():
    # Both prompts take one step of 9 s, and then 2 s each on the one link. 8 tokens are left over.
    questions = [Question(0, [1] * 40, 2), Question(0, [2] * 40, 1)]
    answers = simulate(questions, Toy(), replicas=1, prefill_replicas=1)
    assert [a.token_times for a in answers] == [approx([12.8, 13.9]), approx([15.7])]
    assert percent_cached(answers) == 0, "blocks that were handed over were computed all the same"


def test_a_decode_replica_with_no_room_for_the_blocks_computes_them_later():
    costs = Toy(cache_tokens=64)
    questions = [Question(0, [1] * 33, 10), Question(1, [2] * 33, 1)]
    simulate(questions, costs, replicas=1, prefill_replicas=1)
    assert costs.steps[-1] == [(0, 33)]


def test_the_steps_are_those_of_a_real_engine_through_chunks_hits_and_preemption(tiny_model):
    prompts = [[1] * 32 + [2] * 3, [3] * 14, [1] * 32 + [4] * 9]
    llm = LLM(tiny_model, kernels="reference", num_blocks=5, max_num_batched_tokens=24)
    real = play(llm.engine, {str(i): Arrival(prompt, 20) for i, prompt in enumerate(prompts)})
    costs = Toy(cache_tokens=80)
    answers = simulate([Question(0, p, 20) for p in prompts], costs, replicas=1, budget=24)
    assert costs.steps == [[(w.start, w.num_tokens) for w in s.batch] for s in real.trace.steps]
    assert any(step.preempted for step in real.trace.steps) and answers[2].num_cached_tokens == 32


@pytest.mark.parametrize(
    ("question", "fleet", "cause"),
    [
        (Question(0, [1] * 1600, 1), {}, "cache of 1600"),
        (Question(0, [], 1), {}, "0 tokens"),
        (Question(0, [1], 0), {}, "asks for 0"),
        (Question(0, [1], 1), {"replicas": 0}, "replicas"),
        (Question(0, [1], 1), {"budget": 0}, "budget"),
    ],
)
def test_what_could_never_finish_is_refused(question, fleet, cause):
    with pytest.raises(ValueError, match=cause):
        simulate([question], Toy(), **{"replicas": 1} | fleet)


def test_an_answer_meets_the_goal_only_if_both_waits_do():
    runs = [[2, 3, 4], [2, 3, 5], [4, 5], [3]]
    answers = [Answer(Question(1, [1], len(run)), token_times=run) for run in runs]
    assert Goal(first_token=2, gap=1).percent_met(answers) == 50
    assert [percentile(range(100, 0, -1), percent) for percent in (0, 50, 95)] == [1, 50, 95]


def test_the_questions_come_at_their_rate_and_a_quarter_bring_a_new_document():
    questions = questions_about_documents(1000, per_second=20)
    assert questions[-1].time == approx(50, rel=0.1)
    assert len({question.token_ids[499] for question in questions}) == 1
    assert len({question.token_ids[500] for question in questions}) == approx(250, rel=0.15)
    assert questions[:9] == questions_about_documents(9, 20) != questions_about_documents(9, 20, 1)


@pytest.mark.parametrize("per_second", [0, -1])
def test_questions_need_a_positive_rate(per_second):
    with pytest.raises(ValueError, match="per_second must be above 0"):
        questions_about_documents(3, per_second)
