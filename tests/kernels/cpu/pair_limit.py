"""The definition of pair_limit.h's rounding, for comparing the C kernels with the reference."""

from contextlib import nullcontext
from unittest.mock import patch

import torch

from nanoinfer.kernels.quantised import columns
from nanoinfer.kernels.quantised.groups import TINY, into_groups


def round_with_limited_pairs(x):
    """What pair_limit.h does in the place of `round_inputs`."""

    def rounded(groups):
        sums = groups[..., ::2] + groups[..., 1::2]
        scales = torch.cat([groups, sums], dim=-1).abs().amax(dim=-1, keepdim=True) / 127
        return (groups / scales.clamp(min=TINY)).round() * scales

    groups = into_groups(x)
    result, peak = rounded(groups), (torch.arange(len(x)), groups.abs().amax(-1).argmax(-1))
    result[peak] += rounded(groups[peak] - result[peak])
    return result.flatten(1)[:, : x.shape[1]]


def rounding_of(kernels):
    """Inside `with`, the reference rounds a product's inputs as these C kernels do."""
    if getattr(kernels, "bits", None) == 8 and kernels.launcher.library.quantised_limits_pairs():
        return patch.object(columns, "round_inputs", round_with_limited_pairs)
    return nullcontext()
