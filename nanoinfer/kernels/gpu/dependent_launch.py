"""Letting a kernel start before the one in front of it has finished.

At batch 1, most kernels last a few microseconds, and the memory is idle while one drains and the
next starts. An H100 can overlap the two, which CUDA calls programmatic dependent launch (PDL):

    plain     | product |    | norm |    | product: load the weights, multiply |
    PDL       | product | norm |
                     | product: load the weights ... | multiply |

A kernel that is launched in this way must call `wait_for_inputs` before it writes anything, and
before it reads anything that the forward pass computes. Weights and the batch may be read sooner.
"""

from typing import Any

import triton
import triton.language as tl
from triton.language.target_info import cuda_capability_geq

from nanoinfer.kernels.gpu.online_softmax import INTERPRETING


@triton.jit
def wait_for_inputs():
    """Let the next kernel start, and wait until every kernel before this one has finished."""
    if not INTERPRETING:  # noqa: SIM102 (two tests, both made while compiling)
        if cuda_capability_geq(9):
            tl.extra.cuda.gdc_launch_dependents()
            tl.extra.cuda.gdc_wait()


def waits_for_inputs(kernel: Any) -> bool:
    """Return whether a kernel calls `wait_for_inputs`. Any other must be launched the plain way."""
    return "wait_for_inputs" in kernel.fn.__code__.co_names
