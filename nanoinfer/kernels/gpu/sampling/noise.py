"""The noise of sampling/noise.py, in float32, as most GPUs are very slow in float64."""

import triton
import triton.language as tl


@triton.jit
def scramble(x):
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def gumbel_noise(key_high, key_low, token_ids):
    """Return -log(-log(u)), where u is each token's hash, as a number between 0 and 1."""
    bits = scramble(scramble(token_ids.to(tl.uint32) ^ key_low) + key_high)
    uniform = (bits.to(tl.float32) + 0.5) * 2.0**-32

    # Winners have a u very near 1, where float32 is coarse. So there we start from the gap 1 - u,
    # which is precise, and use the series -log(1 - gap) = gap + gap^2 / 2 + gap^3 / 3 + ...
    gap = ((bits ^ 0xFFFFFFFF).to(tl.float32) + 0.5) * 2.0**-32
    series = gap * (1 + gap * (1 / 2 + gap * (1 / 3 + gap * (1 / 4))))
    return -tl.log(tl.where(gap < 1 / 64, series, -tl.log(uniform)))
