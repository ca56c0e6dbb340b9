"""Joining the splits of a long context into one answer. A program takes one head of one token.

parts     [token][head][split][dim]
log_sums  [token][head][split]
out       [token][head][dim]
"""

import triton
import triton.language as tl

from nanoinfer.kernels.gpu.dependent_launch import wait_for_inputs


@triton.jit
def merge_splits(
    parts, log_sums, out, SPLITS: tl.constexpr, HEAD_DIM: tl.constexpr, DIM: tl.constexpr
):
    """Store the attention over all of a row's tokens, given the attention over each split.

    A split's part is a finished weighted mean of its own values. Its log sum is the log of the
    sum of exp(score) over its tokens, or a hugely negative number if it has none.
    """
    row, dims = tl.program_id(0).to(tl.int64), tl.arange(0, DIM)
    splits, in_head = row * SPLITS + tl.arange(0, SPLITS), dims < HEAD_DIM
    means = tl.load(parts + splits[:, None] * HEAD_DIM + dims[None, :], in_head[None, :], 0.0)
    logs = tl.load(log_sums + splits)
    weights = tl.exp(logs - tl.max(logs, axis=0))
    mean = tl.sum(means * weights[:, None], axis=0) / tl.sum(weights, axis=0)
    tl.store(out + row * HEAD_DIM + dims, mean, in_head)


@triton.jit
def merge(parts, log_sums, out, SPLITS: tl.constexpr, HEAD_DIM: tl.constexpr, DIM: tl.constexpr):
    """The kernel that is launched. The wait is here, so that it also guards a learner's merge."""
    wait_for_inputs()
    merge_splits(parts, log_sums, out, SPLITS, HEAD_DIM, DIM)
