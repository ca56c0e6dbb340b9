"""Calling a function of a .cu file on tensors. The function runs on the host, and launches kernels.

    source = '''
    __global__ void twice_kernel(float *x) { x[threadIdx.x] *= 2; }
    void twice(float *x, int n) { twice_kernel<<<1, n>>>(x); }
    '''
    run(source, "twice", x=x, n=32)                 # on the GPU if x is there, or else in the shim
    result = profile(source, "twice", x=x, n=32)    # in the shim, counted and checked
    print(profile_text(result))

The arguments are passed in their order. Their names are those of the arrays in the profile. A
tensor counts as being in the GPU's memory, and a numpy array as being in the host's. Numbers are
converted as in C. The call runs in this process, on CUDA's default stream, and one at a time.
"""

import ctypes
import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nanoinfer.kernels.gpu.cuda import build
from nanoinfer.kernels.gpu.cuda.launches import LaunchError
from nanoinfer.kernels.gpu.shim.build import CompileError
from nanoinfer.learn.profiler import nvcc
from nanoinfer.learn.profiler.build import load_profiled
from nanoinfer.learn.profiler.gpus import GPUS, T4, Gpu
from nanoinfer.learn.profiler.records import Profile
from nanoinfer.learn.profiler.tensors import lent, profile_call
from nanoinfer.learn.profiler.validity import InvalidCuda, explained_refusal

Argument = Tensor | np.ndarray | int | float
SECONDS = 120  # the most that one profiled call may take
GAP_BYTES = 1 << 18  # round each tensor, so that a stray index does not land in the next one
C_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
    torch.int8: "int8_t",
    torch.uint8: "uint8_t",
    torch.int32: "int",
    torch.int64: "int64_t",
}
CALLER = """#include "{function}.cu"
#include <stdint.h>
extern "C" __attribute__((visibility("default"))) const char *call_from_python({parameters}) {{
    cudaSetDevice({device});
    ::{function}({arguments});
    cudaError_t error = cudaGetLastError();
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}}
"""


def run(source: str, function: str, /, **arguments: Argument) -> None:
    """Call the function, with nothing counted or checked."""
    bind(source, function, **arguments)()


def bind(source: str, function: str, /, **arguments: Argument) -> Callable[[], None]:
    """Compile the function for the tensors' device, and return the call, to be timed."""
    sources, device = with_caller(source, function, arguments), device_of(arguments)
    library = load(partial(build.load_sources, sources, device), sources, function, arguments)

    def call() -> None:
        with lent(library, tensors_in(arguments)) if device.type == "cpu" else nullcontext():
            problem = call_library(library, arguments)
        if problem:
            raise LaunchError(f"CUDA reports, in {function}: {problem.removesuffix('.')}.")

    return call


def profile(source: str, function: str, /, **arguments: Argument) -> Profile:
    """Call the function in the shim, and return its counters and its faults."""
    if device_of(arguments).type != "cpu":
        raise ValueError("The profiler runs on the CPU. Move the tensors there with .cpu().")
    sources = with_caller(source, function, arguments)
    library = load(partial(load_profiled, sources), sources, function, arguments)
    tensors = tensors_in(arguments)
    copies = spaced_copies(tensors)
    call = partial(call_library, library, {**arguments, **copies})
    result = profile_call(library, sources, copies, call, SECONDS)
    for name, tensor in tensors.items():
        tensor.detach().copy_(copies[name])
    return result


def compiled(source: str) -> dict[Gpu, nvcc.Kernels]:
    """Return what nvcc makes of the source for each GPU, if there is an nvcc."""
    answers = {gpu: nvcc.compile_sources({build.MAIN: source}, gpu.architecture) for gpu in GPUS}
    return {gpu: kernels for gpu, kernels in answers.items() if kernels is not None}


def with_caller(source: str, function: str, arguments: Mapping[str, Argument]) -> dict[str, str]:
    """Return the source, and a file that calls it. So the compiler checks the tensors' types."""
    if not re.fullmatch(r"[A-Za-z_]\w*", function, re.ASCII) or f"{function}.cu" == build.MAIN:
        raise ValueError(f"{function!r} cannot be the name of the function. Choose another.")
    names = [f"argument_{number}" for number in range(len(arguments))]
    types = [c_type(name, value) for name, value in arguments.items()]
    parameters = ", ".join(map("{} {}".format, types, names))
    caller = CALLER.format(
        device=device_of(arguments).index or 0,
        function=function,
        parameters=parameters,
        arguments=", ".join(names),
    )
    return {f"{function}.cu": source, build.MAIN: caller}


def c_type(name: str, value: Argument) -> str:
    if isinstance(value, float):
        return "float"
    if isinstance(value, int):
        return "int" if -(2**31) <= value < 2**31 else "int64_t"
    value = torch.from_numpy(value) if isinstance(value, np.ndarray) else value
    if not isinstance(value, Tensor) or value.dtype not in C_TYPES:
        formats = ", ".join(str(dtype).removeprefix("torch.") for dtype in C_TYPES)
        raise ValueError(f"{name} must be an int, a float, or a tensor of one of {formats}.")
    if not value.is_contiguous():
        raise ValueError(f"A kernel gets only the address of {name}, so pass {name}.contiguous().")
    return f"{C_TYPES[value.dtype]} *"


def tensors_in(arguments: Mapping[str, Argument]) -> dict[str, Tensor]:
    return {name: value for name, value in arguments.items() if isinstance(value, Tensor)}


def device_of(arguments: Mapping[str, Argument]) -> torch.device:
    devices = {tensor.device for tensor in tensors_in(arguments).values()}
    if len(devices) > 1:
        raise ValueError(
            f"The tensors are on {sorted(map(str, devices))}. Move them to one device."
        )
    return devices.pop() if devices else torch.device("cpu")


def load(
    compile_all: Callable[[], ctypes.CDLL],
    sources: Mapping[str, str],
    function: str,
    arguments: Mapping[str, Argument],
) -> ctypes.CDLL:
    """Call `compile_all`. An error in our own caller means that the arguments do not fit."""
    ask_nvcc = partial(nvcc.compile_sources, sources, T4.architecture)
    with explained_refusal({f"{function}.cu": sources[f"{function}.cu"]}, ask_nvcc):
        try:
            return compile_all()
        except CompileError as error:
            if not error.first_error.startswith(build.MAIN):
                raise
            wanted = ", ".join(
                f"{c_type(*item)} {item[0]}".replace("* ", "*") for item in arguments.items()
            )
            raise InvalidCuda(
                f"The file has no function that can be called as {function}({wanted})."
            ) from error


def call_library(library: ctypes.CDLL, arguments: Mapping[str, Argument]) -> str | None:
    """Return CUDA's error, if there is one."""
    library.call_from_python.restype = ctypes.c_char_p
    problem: bytes | None = library.call_from_python(*map(c_value, arguments.values()))
    return problem.decode() if problem else None


def c_value(value: Argument) -> object:
    if isinstance(value, Tensor | np.ndarray):
        return ctypes.c_void_p(torch.as_tensor(value).data_ptr())
    kinds: dict[str, Any] = {
        "float": ctypes.c_float,
        "int": ctypes.c_int,
        "int64_t": ctypes.c_int64,
    }
    return kinds[c_type("", value)](value)


def spaced_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors into memory that has gaps round it. Views of one tensor stay views of one."""
    buffers: dict[int, Tensor] = {}
    copies = {}
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in buffers:
            buffers[storage.data_ptr()] = torch.empty(
                storage.nbytes() + 2 * GAP_BYTES, dtype=torch.uint8
            )
        start = GAP_BYTES + int(tensor.storage_offset()) * tensor.itemsize
        copy = buffers[storage.data_ptr()][start : start + tensor.nbytes].view(tensor.dtype)
        copies[name] = copy.view(tensor.shape).copy_(tensor.detach())
    return copies
