"""Arm's three versions of the quantised product, against each other, under qemu."""

import shutil
import signal

import pytest
import torch

from nanoinfer.kernels.cpu import build, calls
from nanoinfer.kernels.cpu.quantised.calls import SOURCES, QuantisedCpuKernels
from tests.kernels.cpu.builds import ARM_GCC, ARM_ROOT, ON_X86_LINUX, driver, require_compiler
from tests.kernels.cpu.compare import assert_same_bits
from tests.kernels.cpu.dot_builds import CALLED, DOTPROD, I8MM, without_the_float_kernels
from tests.kernels.cpu.remote import RemoteLibrary
from tests.kernels.cpu.test_quantised import layer, packed
from tests.tools import require

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(not ON_X86_LINUX, reason="made on x86-64 Linux"),
    pytest.mark.parametrize("bits", [8, 4]),
]
CLANG = ["clang", "--target=aarch64-linux-gnu"]
COMMANDS = {"plain": CLANG, "dotprod": [*CLANG, *DOTPROD], "i8mm": [*CLANG, *I8MM]}
WITHOUT_I8MM = "neoverse-n1"  # which does have dotprod


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    require_compiler(CLANG)
    require(shutil.which(ARM_GCC) and shutil.which("qemu-aarch64"), f"{ARM_GCC} and qemu-user")
    folder = tmp_path_factory.mktemp("arm")
    driver([ARM_GCC], folder)
    for name, command in COMMANDS.items():
        build.compile_library(command, [*SOURCES, *CALLED, *build.THREADS], folder / f"{name}.so")
    return folder


@pytest.fixture
def products(folder, bits, monkeypatch):
    """Multiplies some numbers of rows by one weight, with a build, on an emulated CPU."""
    monkeypatch.setattr(calls.CpuKernels, "__init__", without_the_float_kernels)
    monkeypatch.chdir(folder)  # a crash may leave a core file
    x, values, bias, residual = layer(385, 70, 21)

    def run(name, counts, cpu="max"):
        qemu = ["qemu-aarch64", "-cpu", cpu, "-L", ARM_ROOT]
        with RemoteLibrary([*qemu, folder / "remote", folder / f"{name}.so"]) as library:
            kernels = QuantisedCpuKernels(library, bits)
            weight = packed(kernels, values)
            return torch.cat(
                [kernels.linear(x[:n], weight, 21, bias, None, residual[:n]) for n in counts]
            )

    return run


def test_sdot_and_smmla_give_the_bits_of_plain_vectors(products):
    counts = [*range(1, 10), 191, 192, 385]
    expected = products("plain", counts)
    assert_same_bits(products("dotprod", counts), expected)
    assert_same_bits(products("i8mm", counts), expected)


def test_four_rows_really_run_smmla_and_three_do_not(products):
    products("dotprod", [4], WITHOUT_I8MM)
    products("i8mm", [3], WITHOUT_I8MM)
    with pytest.raises(AssertionError, match=f"exit status -{signal.SIGILL.value}"):
        products("i8mm", [4], WITHOUT_I8MM)
