"""Every version of the dot product of bytes that this machine can run."""

import ctypes
import shutil

import pytest
import torch

from nanoinfer.kernels.cpu import build
from nanoinfer.kernels.cpu.launcher import Launcher
from nanoinfer.kernels.cpu.quantised.calls import arm_flags
from tests.kernels.cpu import builds
from tests.kernels.cpu.builds import ARM_GCC, AVX2, AVX512, driver, require_compiler
from tests.kernels.cpu.remote import RemoteLibrary
from tests.tools import require

CALLED = [build.SOURCES / f"{name}.c" for name in ("experts", "linear", "multiply", "swiglu")]
DOTPROD, ZIG_DOTPROD = arm_flags("dotprod")
I8MM, ZIG_I8MM = arm_flags("dotprod+i8mm")
AVX_VNNI = [*AVX2, "-mavxvnni"]
COMMANDS = {  # and the feature that a CPU needs to run it
    "gcc plain": (["gcc"], "sse2"),
    "gcc AVX2": (["gcc", *AVX2], "avx2"),
    "clang AVX-VNNI": (["clang", *AVX_VNNI], "avx_vnni"),
    "clang AVX512": (["clang", *AVX512, "-mavx512bw"], "avx512_bw"),
    "gcc NEON": ([ARM_GCC, *DOTPROD], None),
    "gcc i8mm": ([ARM_GCC, *I8MM], None),
}
OTHER_BUILDS = [pytest.param(name, marks=pytest.mark.toolchain) for name in ["guarded", *COMMANDS]]


def open_library(name, sources, load_default, folder):
    """Only `sources` and what they call are compiled. The other kernels have their own tests."""
    if name == "default":
        return load_default()
    if not builds.ON_X86_LINUX:
        pytest.skip("made on x86-64 Linux")
    if name == "guarded":
        return RemoteLibrary([driver(build.find_compilers()[0], folder), load_default()._name])

    (command, feature), path = COMMANDS[name], folder / "kernels.so"
    require_compiler(command)
    build.compile_library(command, [*sources, *CALLED, *build.THREADS], path)
    if feature is None:
        require(shutil.which("qemu-aarch64"), "qemu-user")
        return RemoteLibrary(
            ["qemu-aarch64", "-L", builds.ARM_ROOT, driver([ARM_GCC], folder), path]
        )
    if not torch.cpu.get_capabilities()[feature]:
        pytest.skip("it compiled, but this CPU cannot run it")
    return ctypes.CDLL(str(path))


def without_the_float_kernels(self, library):
    """Takes the place of `CpuKernels.__init__`, for a library that lacks them."""
    self.launcher = Launcher(library)
    self.launch = self.launcher.launch
