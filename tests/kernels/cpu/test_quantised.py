"""The quantised C kernels, on every version of the dot product that this machine can run."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

from nanoinfer.kernels.cpu import build, calls
from nanoinfer.kernels.cpu.quantised.calls import (
    SOURCES,
    QuantisedCpuKernels,
    dot_product_flags,
    load_quantised_library,
)
from nanoinfer.kernels.quantised import layout
from nanoinfer.kernels.quantised.reference import QuantisedKernels
from tests.kernels.cpu.builds import require_compiler
from tests.kernels.cpu.compare import assert_close, assert_same_bits
from tests.kernels.cpu.dot_builds import (
    AVX_VNNI,
    DOTPROD,
    I8MM,
    OTHER_BUILDS,
    ZIG_DOTPROD,
    ZIG_I8MM,
    open_library,
    without_the_float_kernels,
)
from tests.kernels.cpu.pair_limit import rounding_of
from tests.kernels.cpu.remote import RemoteLibrary

# (rows, inputs, outputs): every height of tile, and each side of the edges of groups and panels
SIZES = [(rows, 37, 150) for rows in [*range(1, 10), 13, 193]]
SIZES += [(rows, 5, outputs) for rows in (1, 7) for outputs in (1, 7, 16, 33, 300)]
SIZES += [(2, inputs, 49) for inputs in (1, 31, 32, 33, 769)]


@pytest.fixture(scope="module", params=["default", *OTHER_BUILDS])
def library(request, c_kernels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    return open_library(request.param, SOURCES, load_quantised_library, folder)


@pytest.fixture(params=[8, 4])
def cpu(request, library, monkeypatch):
    monkeypatch.setattr(calls.CpuKernels, "__init__", without_the_float_kernels)
    with library if isinstance(library, RemoteLibrary) else nullcontext():
        yield QuantisedCpuKernels(library, request.param)


def packed(kernels, values):
    weight = kernels.empty_weight(*values.shape, values.dtype, values.device)
    weight.fill_(127)  # as new memory may be: as a scale, that is NaN
    kernels.fill_weight(weight, values)
    return weight


def layer(rows, inputs, outputs):
    """Return x, a weight, a bias and a residual."""
    weight = (torch.randn(outputs, inputs) + torch.randn(inputs)) * torch.rand(inputs) / inputs**0.5
    return torch.randn(rows, inputs), weight, torch.randn(outputs), torch.randn(rows, outputs)


def assert_matches_the_reference(cpu, x, values, *options):
    reference = QuantisedKernels(cpu.bits)
    with rounding_of(cpu):
        expected = reference.linear(x, packed(reference, values), len(values), *options)
    assert_close(cpu.linear(x, packed(cpu, values), len(values), *options), expected)


def test_linear_matches_the_reference_at_awkward_sizes(cpu):
    for size in SIZES:
        x, values, bias, residual = layer(*size)
        assert_matches_the_reference(cpu, x, values, bias, "gelu", residual)
    assert_matches_the_reference(cpu, x, values)
    assert_matches_the_reference(cpu, x, values, None, "exact_gelu")
    assert_matches_the_reference(cpu, x[:0], values)


def test_the_largest_codes_overflow_nothing(cpu):
    signs = torch.tensor([[1.0] * 64, [-1.0] * 64, [1.0, -1.0] * 32, [-1.0, 1.0] * 32])
    assert_matches_the_reference(cpu, torch.cat([signs, 0 * signs, 1e-38 * signs]), signs)


def test_pairs_whose_codes_both_round_up_overflow_nothing(cpu):
    halves = torch.arange(0.5, 127)[:, None]
    x = torch.cat([halves, 127 - halves], dim=1).repeat(1, 32)
    assert_matches_the_reference(cpu, torch.cat([x, -x]), torch.tensor([[1.0] * 64, [-1.0] * 64]))


def test_the_largest_input_may_be_in_any_group_or_in_two(cpu):
    x, values, _, _ = layer(101, 100, 20)
    x[:100] += 300 * torch.eye(100)
    assert_matches_the_reference(cpu, x, values)
    x = torch.randn(3, 100) / 100
    x[:, 43], x[:, 64] = 1, -1  # every column has the same spread, so these two are a tie
    assert_matches_the_reference(cpu, x, torch.randn(20, 1).expand(20, 100))


def test_a_row_has_the_same_bits_alone_and_in_any_batch_on_any_threads(cpu, set_threads):
    x, values, bias, residual = layer(401, 37, 150)
    weight = packed(cpu, values)

    def run(rows):
        return cpu.linear(x[rows], weight, 150, bias, "gelu", residual[rows])

    set_threads(1)
    whole = run(slice(None))
    for threads in 1, 2, 5:
        set_threads(threads)
        for count in *range(1, 10), 13, 200:
            rows = slice(count, 2 * count)
            assert_same_bits(run(rows), whole[rows])


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_input_shows_in_its_row_and_leaves_its_neighbours_alone(cpu, bad):
    x, values, _, _ = layer(7, 40, 35)
    before = cpu.linear(x, packed(cpu, values), 35)
    x[3, 39] = bad
    after = cpu.linear(x, packed(cpu, values), 35)
    assert not after[3].isfinite().any()
    assert_same_bits(after[[0, 1, 2, 4, 5, 6]], before[[0, 1, 2, 4, 5, 6]])


def test_embed_gives_the_references_bits(cpu):
    reference = QuantisedKernels(cpu.bits)
    table, ids = torch.randn(67, 45), torch.randperm(67)
    for residual in None, torch.randn(67, 45):
        assert_same_bits(
            cpu.embed(ids, packed(cpu, table), 67, residual),
            reference.embed(ids, packed(reference, table), 67, residual),
        )


def by_the_definition(kernels, values):
    weight = kernels.empty_weight(*values.shape, values.dtype, values.device).fill_(127)
    layout.write_matrix(weight, kernels.layout(weight, len(values)), values.detach())
    return weight


def assert_has_the_definitions_bytes(cpu, values):
    assert torch.equal(packed(cpu, values), by_the_definition(cpu, values)), values.shape


def test_quantising_gives_the_definitions_bytes_at_awkward_sizes(cpu, dtype):
    for outputs, inputs in (1, 1), (1, 40), (300, 1), (7, 31), (16, 32), (33, 33), (75, 261):
        values = layer(1, inputs, outputs)[1].to(dtype)
        assert_has_the_definitions_bytes(cpu, values)
        assert_has_the_definitions_bytes(cpu, values.T.contiguous().T)


def test_quantising_many_slabs_gives_the_definitions_bytes_on_any_threads(
    cpu, set_threads, monkeypatch
):
    monkeypatch.setattr(layout, "SLAB", 96 * 515)  # 11 slabs, and the last has 43 rows
    values = layer(1, 515, 1003)[1] * torch.rand(1003, 1)
    expected = by_the_definition(cpu, values)
    for threads in 1, 2, 5:
        set_threads(threads)
        assert torch.equal(packed(cpu, values), expected)


def test_quantising_reads_any_view_and_any_float(cpu):
    stack = torch.randn(3, 50, 90)
    views = [stack[2], stack[:, 1], stack[1, 3:, 5:70], stack.mT[2, 5:70, 3:], stack[0, ::2, ::3]]
    views += [stack[0, :1].expand(20, -1), stack[0].double(), stack[0].clone().requires_grad_()]
    for values in views:
        assert_has_the_definitions_bytes(cpu, values)


def test_quantising_zeros_ties_and_extremes_gives_the_definitions_bytes(cpu):
    values, ties = torch.randn(40, 100), torch.randint(-8, 9, (20, 100)).float()
    values[3], values[:, 32:64], values[:, 70] = 0, 0, 5
    for each in values, 0 * values, 1e-20 * values, 1e-40 * values, 1e17 * values:
        assert_has_the_definitions_bytes(cpu, each)
    assert_has_the_definitions_bytes(cpu, torch.cat([ties, -ties, 0 * ties]))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -1e30])
def test_a_bad_weight_makes_the_whole_matrix_nan_as_in_the_definition(cpu, bad):
    """Which NaN it is, and which code stands beside it, is up to the processor."""
    values = torch.randn(35, 40)
    values[20, 39] = bad
    for weight in packed(cpu, values), by_the_definition(cpu, values):
        parts = layout.read_rows(weight, cpu.layout(weight, 35), torch.arange(35))
        assert all(part.isnan().all() for part in parts)


def test_quantising_copies_no_matrix_even_if_it_is_transposed(c_kernels, set_threads):
    cpu = QuantisedCpuKernels(load_quantised_library(), 4)
    set_threads(1)
    for values in torch.randn(512, 1024).bfloat16(), torch.randn(512, 1024).T:
        with torch.profiler.profile(profile_memory=True) as profile:
            packed(cpu, values)
        largest = max(event.self_cpu_memory_usage for event in profile.events())
        assert 0 < largest <= values.nbytes / 3


def test_what_would_send_c_out_of_bounds_is_refused(c_kernels):
    cpu = QuantisedCpuKernels(load_quantised_library(), 8)
    x, values, bias, _ = layer(2, 40, 35)
    weight = packed(cpu, values)
    for call in (
        lambda: cpu.linear(x, weight, 350),
        lambda: cpu.linear(x, values, 35),
        lambda: cpu.linear(x, weight.view(torch.uint8), 35),
        lambda: cpu.linear(x[:, :32].contiguous(), weight, 35),
        lambda: cpu.linear(x, weight, 35, bias[:34]),
        lambda: cpu.linear(x, weight, 35, activation="relu"),
        lambda: cpu.fill_weight(weight, torch.randn(350, 40)),
        lambda: cpu.fill_weight(weight, values[:, :39]),
        lambda: cpu.fill_weight(weight.T.contiguous().T, values),
        lambda: cpu.embed(torch.tensor([35]), weight, 35),
    ):
        with pytest.raises(ValueError):
            call()


def test_a_cpu_is_only_given_instructions_that_it_has():
    everything = {"avx512_vnni": True, "avx_vnni": True}
    assert dot_product_flags("AVX512", everything)[0] == ["-mavx512vnni"]
    assert dot_product_flags("AVX2", everything)[0] == ["-mavxvnni"]
    assert dot_product_flags("AVX512", {}) == [["-mavx512bw"]]
    assert dot_product_flags("AVX2", {}) == dot_product_flags("DEFAULT", everything) == [[]]


def test_i8mm_is_tried_first_where_it_is_there_and_is_faster(monkeypatch):
    older, everything = [DOTPROD, ZIG_DOTPROD, []], {"dot": True, "i8mm": True}
    monkeypatch.setattr(sys, "platform", "linux")
    assert dot_product_flags("DEFAULT", everything) == [I8MM, ZIG_I8MM, *older]
    assert dot_product_flags("DEFAULT", {"dot": True, "i8mm": False}) == older
    monkeypatch.setattr(sys, "platform", "darwin")
    assert dot_product_flags("DEFAULT", everything) == older


def test_a_flag_that_the_compiler_does_not_know_is_passed_over(c_kernels, tmp_path, monkeypatch):
    monkeypatch.setenv("NANOINFER_CACHE", str(tmp_path))
    source = tmp_path / "answer.c"
    source.write_text('#include "vector.h"\nEXPORT int answer(void) { return ANSWER; }\n')
    assert build.load_library([source], [["-mno-such-thing"], ["-DANSWER=1"]]).answer() == 1
    assert build.load_library([source], [["-DANSWER=2"]]).answer() == 2, "a library of its own"


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("target", "flags", "instruction"),
    [
        ("aarch64-macos", ZIG_DOTPROD, "sdot"),
        ("aarch64-linux-gnu", ZIG_I8MM, "smmla"),
        ("x86_64-windows-gnu", AVX_VNNI, "vpdpbusd"),
    ],
    ids=["macos", "i8mm", "windows"],
)
def test_other_systems_get_their_dot_product_too(tmp_path, target, flags, instruction):
    """Nothing is linked: zig would first build its whole runtime again for these flags."""
    require_compiler(build.ZIG)
    command = [*build.ZIG, "-target", target, *flags, "-O2", "-S", f"-I{build.SOURCES}"]
    for source in SOURCES:
        subprocess.run([*command, source, "-o", tmp_path / f"{source.stem}.s"], check=True)
    assert instruction in (tmp_path / "linear.s").read_text()
