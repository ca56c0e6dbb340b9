"""The kernels of quantization="bf16", with the CPU's instruction if it has one, and without."""

import ctypes
from contextlib import nullcontext

import pytest
import torch

from nanoinfer.kernels import choosing
from nanoinfer.kernels.cpu import build
from nanoinfer.kernels.cpu.attention_calls import SEGMENT
from nanoinfer.kernels.cpu.packed_bf16 import calls
from nanoinfer.kernels.cpu.packed_bf16.calls import (
    SOURCES,
    PackedBf16Kernels,
    load_packed_bf16_library,
)
from nanoinfer.kernels.cpu.quantised import calls as quantised_calls
from nanoinfer.kernels.quantised.bfloat16 import Bfloat16Kernels
from nanoinfer.kernels.reference_masked import Mask
from tests.kernels.cpu import builds
from tests.kernels.cpu.compare import assert_close, assert_same_bits, packed
from tests.kernels.cpu.remote import RemoteLibrary
from tests.kernels.cpu.test_attention import Pools, text
from tests.kernels.long_context_cases import both_attentions

REFERENCE = Bfloat16Kernels()
OTHER_BUILDS = [pytest.param(name, marks=pytest.mark.toolchain) for name in ["guarded", "plain"]]

# (rows, inputs, outputs): every height of tile, and more numbers than are rounded in one task
SIZES = [(rows, 38, 150) for rows in [*range(1, 10), 193]]
SIZES += [(rows, inputs, 49) for rows in (1, 20) for inputs in (2, 16, 770)]


@pytest.fixture(scope="module", params=["default", *OTHER_BUILDS])
def library(request, c_kernels, tmp_path_factory):
    if request.param == "default":
        return load_packed_bf16_library()
    if not builds.ON_X86_LINUX:
        pytest.skip("made on x86-64 Linux")
    folder, compiler = tmp_path_factory.mktemp("build"), build.find_compilers()[0]
    if request.param == "guarded":
        return RemoteLibrary([builds.driver(compiler, folder), load_packed_bf16_library()._name])
    build.compile_library(compiler, [*build.KERNELS, *SOURCES], folder / "kernels.so")
    return ctypes.CDLL(str(folder / "kernels.so"))


@pytest.fixture
def cpu(library):
    with library if isinstance(library, RemoteLibrary) else nullcontext():
        yield PackedBf16Kernels(library)


def test_the_definition_rounds_both_factors_and_not_the_sum():
    x = torch.tensor([[1 + 2**-9, 2**-10]])  # bfloat16 has 7 bits after the point
    weight = packed(REFERENCE, torch.tensor([[1 + 2**-9, 1.0]]))
    assert REFERENCE.linear(x, weight, 1).item() == 1 + 2**-10


def test_linear_matches_the_reference_at_awkward_sizes(cpu):
    for rows, inputs, outputs in SIZES:
        x, values = torch.randn(rows, inputs), torch.randn(inputs, outputs).T / inputs**0.5
        options = outputs, torch.randn(outputs), "gelu", torch.randn(rows, outputs)
        assert_close(
            cpu.linear(x, packed(cpu, values), *options),
            REFERENCE.linear(x, packed(REFERENCE, values), *options),
        )


def test_a_row_has_the_same_bits_alone_and_in_any_batch_on_any_threads(cpu, set_threads):
    x, weight = torch.randn(401, 38), packed(cpu, torch.randn(150, 38))
    x[0] = torch.nan
    set_threads(1)
    whole = cpu.linear(x, weight, 150)
    set_threads(3)
    for count in *range(1, 10), 200:
        assert_same_bits(cpu.linear(x[count : 2 * count], weight, 150), whole[count : 2 * count])


def test_an_embedding_is_its_row_in_bfloat16(cpu):
    table, ids, residual = torch.randn(101, 6), torch.tensor([100, 0, 48, 47]), torch.randn(4, 6)
    expected = table.bfloat16().float()[ids] + residual
    assert_same_bits(cpu.embed(ids, packed(cpu, table), 101, residual), expected)


def test_odd_or_mismatched_input_sizes_are_refused(cpu):
    with pytest.raises(ValueError, match=r"a matrix has 5\. Leave out quantization"):
        packed(cpu, torch.randn(3, 5))
    with pytest.raises(ValueError, match=r"need x .* shape \(1, 4\)"):
        cpu.linear(torch.randn(1, 5), packed(cpu, torch.randn(3, 4)), 3)


def assert_close_in_bfloat16(actual, expected):
    """A query and a weight are each rounded to 8 significant bits."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.02)
    assert (actual - expected).abs().mean() < 0.002


@pytest.mark.parametrize("head_dim", [2, 22, 80])
def test_narrow_attention_stays_near_torch_under_every_mask(cpu, head_dim):
    decode = [(SEGMENT - 1, 1), (SEGMENT, 1), (0, 1), *((40, new) for new in range(1, 9))]
    prefill = [(SEGMENT - 21, 41), (0, 30)]
    for mask in Mask(), Mask(window=6), Mask(window=7), Mask(bidirectional=True):
        for requests in decode, prefill:
            sizes = 16, 2, 1, head_dim
            assert_close_in_bfloat16(*both_attentions(cpu, requests, mask, sizes, torch.bfloat16))


def test_narrow_attention_rounds_the_query_and_the_weights_but_not_their_total(cpu):
    tokens = torch.zeros(2, 3, 2, 16)
    tokens[1, 0, :, 0], tokens[0, 1, :, 0], tokens[0, 2] = 1 + 2**-9, -4, 1
    weight = torch.tensor(-1.0).exp()  # of the first token, once the query is rounded to 1
    result = Pools(cpu, [tokens], 16, torch.bfloat16).step((0, 0, 2))[1]
    assert_close(result, (weight.bfloat16().float() / (1 + weight)).expand(2, 16))


def test_narrow_attention_with_equal_scores_counts_every_value_once(cpu):
    tokens = text(2 * SEGMENT + 9, 16).bfloat16().float()
    tokens[:, 0] = 0
    means = tokens[:, 2].cumsum(0) / torch.arange(1, len(tokens) + 1)[:, None, None]
    assert_close(Pools(cpu, [tokens], 16, torch.bfloat16).step((0, 0, len(tokens))), means)


def test_narrow_attention_has_the_same_bits_copied_or_read_in_place(cpu, set_threads):
    cases = (1, 16, 1), (1, 16, 2), (1, 48, 16), (1, 5, 3), (2, 16, 1), (11, 512, 4), (30, 7, 2)
    for length in 2 * SEGMENT + 9, SEGMENT + 16:
        for mask in Mask(), Mask(window=SEGMENT + 5), Mask(window=8):
            set_threads(1)
            whole, _ = both_attentions(cpu, [(0, length)], mask, (16, 1, 2, 80), torch.bfloat16)
            for new, block_size, threads in cases:
                set_threads(threads)
                request, sizes = (length - new, new), (block_size, 1, 2, 80)
                part, _ = both_attentions(cpu, [request], mask, sizes, torch.bfloat16)
                assert_same_bits(part, whole[-new:])


def test_a_nan_in_a_key_is_not_lost_when_the_weights_are_rounded(cpu):
    tokens = text(40, 16)
    tokens[21, 1, :, 5] = torch.nan
    result = Pools(cpu, [tokens], 16, torch.bfloat16).step((0, 0, 40))
    assert result[21:].isnan().all() and result[:21].isfinite().all()


@pytest.mark.parametrize(
    ("dtype", "head_dim"), [(torch.float16, 16), (torch.int8, 16), (torch.bfloat16, 3)], ids=str
)
def test_attention_stays_float32_over_another_cache_or_with_an_odd_head(cpu, dtype, head_dim):
    assert_close(*both_attentions(cpu, [(3, 30), (9, 1)], Mask(), (16, 1, 2, head_dim), dtype))


@pytest.mark.parametrize(
    ("features", "gains"),
    [
        ({"avx512_bf16": True, "sse4a": True}, True),
        ({"avx512_bf16": True}, False),
        ({"sse4a": True}, False),
    ],
    ids=["Zen 4", "Xeon", "AMD without it"],
)
def test_only_amds_bf16_product_counts_as_a_gain(monkeypatch, features, gains):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(calls, "cpu_features", lambda: features)
    assert calls.gains_from_bf16() == gains


@pytest.mark.toolchain
@pytest.mark.parametrize("quantization", ["int8", "gguf"])
@pytest.mark.parametrize("gains", [False, True])
def test_quantised_weights_get_narrow_attention_where_it_gains(
    c_kernels, monkeypatch, quantization, gains
):
    if not calls.has_bf16_dot_product():  # build the same sums from ordinary multiply-adds
        monkeypatch.setattr(quantised_calls, "BF16_FLAG", "-DNO_BF16")
    for module in quantised_calls, choosing:
        monkeypatch.setattr(module, "gains_from_bf16", lambda: gains)
    kernels = choosing.choose_kernels("cpu", torch.device("cpu"), quantization=quantization)
    actual, expected = both_attentions(kernels, [(3, 30)], Mask(), (16, 1, 2, 16), torch.bfloat16)
    assert_close_in_bfloat16(actual, expected)
    assert torch.allclose(actual, expected, atol=1e-4) != gains
