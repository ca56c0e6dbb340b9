"""Floats as small whole numbers, the codes, with one scale for each group of neighbours.

    numbers   0.30 -0.12  0.04  0.70 | 2.10 -14.0  5.20  0.40
    scales            0.1            |           2
    codes        3    -1     0     7 |    1    -7     3     0

A number is rounded by up to half of its scale, and the scale is set by the largest in the group.
So groups are small: an outlier then costs only its 31 neighbours their precision.
"""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

GROUP = 32  # as in cpu/quantised/layout.h
TINY = 1e-30  # to divide by, in place of 0


def into_groups(x: Tensor, size: int = GROUP) -> Tensor:
    """Cut [..., width] into [..., groups, size]. Zeros fill up the last group."""
    return F.pad(x, (0, -x.shape[-1] % size)).unflatten(-1, (-1, size))


def quantise(groups: Tensor, largest_code: int = 127) -> tuple[Tensor, Tensor]:
    """Return (codes, scales) such that codes * scales is as near as can be to `groups`.

    `groups` is [..., size], with each group along the last dimension, and is left as it is. The
    codes have its shape, and are whole numbers, still stored as floats. The scales are [..., 1],
    and never negative. In each group, the number furthest from zero gets the code `largest_code`
    or `-largest_code`. A group of zeros gets codes of zero.
    """
    scales = groups.abs().amax(dim=-1, keepdim=True) / largest_code
    return (groups / scales.clamp(min=TINY)).round(), scales


def quantise_to_4_bits(groups: Tensor) -> tuple[Tensor, Tensor]:
    """As `quantise`, for codes from -8 to 7. With so few, the choice of scale matters more.

    A scale may be negative, so that the largest magnitude always maps to the negative side, which
    has one more code. We try mapping it to several values. Past -8 it is clipped, but all the other
    numbers get finer steps.
    """
    low, high = groups.amin(dim=-1, keepdim=True), groups.amax(dim=-1, keepdim=True)
    fractions = groups / torch.where(high > -low, high, low.clamp(max=-TINY))  # of the peak
    best_fit, best_end, best_scales = (torch.zeros_like(high) for _ in range(3))
    for end in -7, -7.75, -8.5:
        codes = (fractions * end).round_().clamp_(-8, 7)
        overlap = add_group(codes * groups)
        scales = overlap / codes.square_().sum(dim=-1, keepdim=True).clamp(min=1)  # least squares
        fit = overlap * scales  # how much of the group's sum of squares these codes account for
        worse = fit < best_fit
        best_fit, best_end = best_fit.where(worse, fit), best_end.where(worse, end)
        best_scales = best_scales.where(worse, scales)
    return (fractions * best_end).round_().clamp_(-8, 7), best_scales


def add_group(x: Tensor) -> Tensor:
    """x.sum(dim=-1, keepdim=True), in an order that is the same on every processor, and in C."""
    runs = x.split(math.gcd(8, x.shape[-1]), dim=-1)
    parts = reduce(torch.add, runs).split(1, dim=-1)
    return reduce(torch.add, parts) + 0.0  # which turns -0.0 into 0.0


def round_inputs(x: Tensor) -> Tensor:
    """Return a product's inputs, [tokens, width], as they are after rounding to 8 bits."""
    codes, scales = quantise(into_groups(x))
    return (codes * scales).flatten(1)[:, : x.shape[1]]


def count_groups(width: int) -> int:
    return math.ceil(width / GROUP)
