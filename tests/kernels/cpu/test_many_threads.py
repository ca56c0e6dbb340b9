"""A large pool cuts work smaller than a small one does. That must not change a bit."""

import pytest
import torch

from nanoinfer.batch import Chunk, build_batch
from nanoinfer.cache.kv_cache import KVCache
from nanoinfer.kernels.choosing import BITS, cpu_kernels
from tests.kernels.cpu.compare import assert_same_bits
from tests.kernels.cpu.test_expert_kernels import layer, stacked
from tests.kernels.cpu.test_gguf import Run, random_matrix
from tests.kernels.cpu.test_quantised import packed

pytestmark = pytest.mark.usefixtures("c_kernels")


@pytest.fixture
def assert_same_on_any_pool(set_threads):
    """Every result is kept, so that a part left unwritten cannot hold the last run's answer."""

    def check(compute):
        results = []
        for threads in 1, 3, 6, 16:
            set_threads(threads)
            results.append(compute())
            assert_same_bits(results[-1], results[0])
        set_threads(1)

    return check


@pytest.mark.parametrize("tokens", [1, 7, 37])
def test_small_operations_may_be_cut_within_a_row(tokens, assert_same_on_any_pool):
    cpu, x = cpu_kernels(None), torch.randn(tokens, 67, 134)
    weight, cos_sin, rows = torch.randn(134), torch.randn(tokens, 2, 67), x.flatten(1)
    router = torch.randn(11, rows.shape[1]) / 100
    assert_same_on_any_pool(lambda: cpu.rms_norm(x, weight, 1e-5))
    assert_same_on_any_pool(lambda: cpu.rope(x, cos_sin))
    assert_same_on_any_pool(lambda: cpu.swiglu(rows))
    assert_same_on_any_pool(lambda: cpu.scale_and_add(rows, 0.3, rows))
    assert_same_on_any_pool(lambda: cpu.route(rows, router, 3, False).shares)


def test_a_prompts_keys_and_values_may_be_written_by_several_threads_a_head(set_threads):
    k, v = torch.randn(2, 96, 2, 64)
    cache, batch = KVCache(6, 16, 1, 2, 64), build_batch([Chunk([0] * 96, 0, range(6))], 16)
    set_threads(16)
    cpu_kernels(None).write_kv(k, v, cache.keys[0], cache.values[0], batch)
    assert_same_bits(cache.keys[0].flatten(0, 1), k)
    assert_same_bits(cache.values[0].flatten(0, 1), v)


@pytest.mark.parametrize("form", ["float32", "int8", "gguf"])
def test_a_narrow_product_may_be_cut_along_its_inputs_and_rows(form, assert_same_on_any_pool):
    cpu = cpu_kernels(BITS.get(form))
    if form == "gguf":
        weight, _ = random_matrix(cpu, [Run(8, 50)], 6176)
    else:
        weight = packed(cpu, torch.randn(50, 6176) + 1)
    for rows in 1, 7, 101:
        x = torch.randn(rows, 6176)
        assert_same_on_any_pool(lambda x=x: cpu.linear(x, weight, 50))


@pytest.mark.parametrize("form", ["float32", "int4"])
@pytest.mark.parametrize(("tokens", "top_k"), [(1, 8), (1, 13), (9, 5)])
def test_experts_may_run_side_by_side(form, tokens, top_k, assert_same_on_any_pool):
    cpu = cpu_kernels(BITS.get(form))
    x, routing, *values = layer(tokens, 21, top_k, 530, 40)
    stacks = [stacked(cpu, own, torch.float32) for own in values]
    assert_same_on_any_pool(lambda: cpu.experts(x, routing, *stacks, 40))
