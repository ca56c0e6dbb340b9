"""The C kernels of a mixture of experts."""

import pytest
import torch

from nanoinfer.kernels.backend import DTYPES
from nanoinfer.kernels.choosing import BITS, cpu_kernels, reference_kernels
from nanoinfer.kernels.reference_experts import Routing
from tests.kernels.cpu.compare import REFERENCE, assert_close, assert_same_bits
from tests.kernels.cpu.pair_limit import rounding_of

CPU = torch.device("cpu")


def stacked(kernels, values, dtype):
    stack = kernels.empty_stack(*values.shape, dtype, CPU)
    for matrix, own in zip(stack, values, strict=True):
        kernels.fill_weight(matrix, own)
    return stack


def layer(tokens, count, top_k, width, inner):
    """Return x, its routing, and the two stacks as plain floats."""
    x = torch.randn(tokens, width)
    routing = REFERENCE.route(x, torch.randn(count, width) / width**0.5, top_k, True)
    return (
        x,
        routing,
        torch.randn(count, 2 * inner, width) / 4,
        torch.randn(count, width, inner) / 4,
    )


def run(kernels, dtype, x, routing, gate_up, down):
    stacks = (stacked(kernels, values, dtype) for values in (gate_up, down))
    return kernels.experts(x, routing, *stacks, down.shape[2])


@pytest.mark.parametrize("normalise", [False, True])
def test_route_matches_the_reference(cpu, normalise):
    for width, count, top_k in (1, 1, 1), (17, 5, 5), (70, 33, 8):
        x, router = torch.randn(21, width), torch.randn(count, width) / 3
        actual, expected = (k.route(x, router, top_k, normalise) for k in (cpu, REFERENCE))
        assert torch.equal(actual.experts, expected.experts)
        assert_close(actual.shares, expected.shares)


def test_ties_and_nan_still_give_different_experts_that_exist(cpu):
    x = torch.tensor([[0.0, 0.0], [torch.nan, 1.0]])
    assert cpu.route(x, torch.randn(6, 2), 3, True).experts.tolist() == [[0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize("sizes", [(1, 4, 2, 19, 7), (9, 6, 3, 50, 33), (200, 2, 2, 8, 5)], ids=str)
def test_experts_match_the_reference(cpu, dtype, sizes):
    arguments = layer(*sizes)
    assert_close(run(cpu, dtype, *arguments), run(REFERENCE, dtype, *arguments))


def test_an_expert_that_nobody_chose_is_not_read(cpu):
    x, routing, gate_up, down = layer(1, 6, 2, 16, 8)
    unused = [e for e in range(6) if e not in routing.experts]
    gate_up[unused], down[unused] = torch.nan, torch.nan
    assert run(cpu, torch.float32, x, routing, gate_up, down).isfinite().all()


@pytest.mark.parametrize("form", [*DTYPES, *BITS])
def test_in_every_format_a_token_has_the_same_bits_alone_and_in_a_batch(
    c_kernels, form, set_threads
):
    kernels, dtype = cpu_kernels(BITS.get(form)), DTYPES.get(form, torch.float32)
    x, routing, *values = layer(260, 3, 2, 38, 70)
    stacks = [stacked(kernels, own, dtype) for own in values]
    alone = [
        kernels.experts(x[t], Routing(*(part[t] for part in routing)), *stacks, 70)
        for t in (slice(i, i + 1) for i in range(260))
    ]
    for threads in 1, 2, 5:
        set_threads(threads)
        assert_same_bits(kernels.experts(x, routing, *stacks, 70), torch.cat(alone))
    with rounding_of(kernels):
        expected = run(reference_kernels(BITS.get(form)), dtype, x, routing, *values)
    error = torch.cat(alone) - expected
    assert error.abs().median() < 1e-4, "only a rounding that goes the other way makes a difference"


def test_what_does_not_fit_never_reaches_c(cpu):
    x, routing, gate_up, down = layer(2, 3, 2, 16, 8)
    with pytest.raises(ValueError, match="experts must be from 0 to 2"):
        run(cpu, torch.float32, x, routing._replace(experts=routing.experts + 3), gate_up, down)
    with pytest.raises(ValueError, match="need down"):
        run(cpu, torch.float32, x, routing, gate_up, down[:2])
    with pytest.raises(ValueError, match="cannot choose 4 of 3"):
        cpu.route(x, torch.randn(3, 16), 4, True)


def test_scale_and_add_matches_the_reference(cpu):
    for shape in (1, 1), (3, 17), (5, 8191):
        x, residual = torch.randn(shape), torch.randn(shape)
        assert_close(cpu.scale_and_add(x, 0.22, residual), 0.22 * x + residual)
        assert_close(cpu.scale_and_add(x, 12), 12 * x)
