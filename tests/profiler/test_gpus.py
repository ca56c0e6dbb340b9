"""Occupancy against NVIDIA's own calculator, the estimate, and what nvcc says of a kernel."""

import itertools
import subprocess

import pytest
import torch

from nanoinfer.kernels.gpu.cuda.build import find_nvcc
from nanoinfer.learn.profiler import functions
from nanoinfer.learn.profiler.gpus import H100, T4, estimate, occupancy
from nanoinfer.learn.profiler.nvcc import resources_of
from tests.profiler.test_counters import launch_of
from tests.tools import require

# The calculator is a header of the CUDA toolkit. It is given each GPU's limits from the
# programming guide's table, and knows the rules of allocation by itself.
CALCULATOR = """
#include <cuda_occupancy.h>
#include <stdio.h>
int main() {
    int major, threads, registers, shared;
    while (scanf("%d %d %d %d", &major, &threads, &registers, &shared) == 4) {
        cudaOccDeviceProp gpu;
        bool is_t4 = major == 7;
        gpu.computeMajor = major, gpu.computeMinor = is_t4 ? 5 : 0;
        gpu.numSms = 1, gpu.warpSize = 32;
        gpu.maxThreadsPerBlock = 1024, gpu.maxThreadsPerMultiprocessor = is_t4 ? 1024 : 2048;
        gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536, gpu.sharedMemPerBlock = 48 << 10;
        gpu.sharedMemPerMultiprocessor = (is_t4 ? 64 : 228) << 10;
        gpu.sharedMemPerBlockOptin = (is_t4 ? 64 : 227) << 10;
        gpu.reservedSharedMemPerBlock = is_t4 ? 0 : 1024;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers;
        kernel.sharedSizeBytes = shared;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, 0))
            return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""
SPILLS = """
template <int N>
static __global__ void __launch_bounds__(1024) hoard(float *x) {
    __shared__ float tile[N];
    float kept[N];
#pragma unroll
    for (int i = 0; i < N; i++) kept[i] = x[i];
    __syncthreads();
    for (int i = 0; i < N; i++) x[i] = tile[i] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++) x[i] = kept[N - 1 - i] + tile[(int)x[i]];
}
void both(float *x) { hoard<4><<<1, 1>>>(x), hoard<100><<<1, 1>>>(x); }
"""


@pytest.mark.toolchain
def test_occupancy_agrees_with_nvidias_calculator(tmp_path):
    require(find_nvcc(), "nvcc")
    (tmp_path / "calculator.cpp").write_text(CALCULATOR)
    build = [find_nvcc(), "--cudart=none", "--no-device-link", "-c", "calculator.cpp"]
    subprocess.run(build, cwd=tmp_path, check=True)
    subprocess.run(["g++", "calculator.o", "-o", "calculator"], cwd=tmp_path, check=True)
    sizes = (
        [32, 48, 96, 256, 672, 1024],
        [16, 33, 64, 65, 100, 168, 255],
        [0, 100, 4224, 21800, 49152],
    )
    cases = list(itertools.product([T4, H100], *sizes))
    questions = "".join(f"{gpu.architecture[3]} {a} {b} {c}\n" for gpu, a, b, c in cases)
    answers = subprocess.check_output(tmp_path / "calculator", input=questions, text=True)
    assert [occupancy(*case).blocks for case in cases] == list(map(int, answers.split()))


def test_occupancy_names_what_runs_out():
    assert occupancy(T4, 256, 128) == (2, 0.5, "registers")
    assert occupancy(T4, 128, 32, 32 << 10) == (2, 0.25, "shared memory")
    assert occupancy(H100, 32, 32) == (32, 0.5, "thread blocks")


@pytest.mark.toolchain
def test_each_version_of_a_template_gets_its_own_registers_and_spills():
    require(find_nvcc(), "nvcc")
    launches = functions.profile(SPILLS, "both", x=torch.zeros(100)).launches
    small, large = (resources_of(launch, functions.compiled(SPILLS)[T4]) for launch in launches)
    assert (
        (small.shared_bytes, large.shared_bytes)
        == (16, 400)
        == tuple(k.shared_bytes for k in launches)
    )
    assert (
        small.spilled_bytes == 0 < large.spilled_bytes and small.registers < large.registers == 64
    )


def test_the_estimate_is_that_of_the_slowest_part():
    strided = launch_of("a stride of 32")
    assert estimate(T4, strided) == (pytest.approx(36 * 32 / 320e9), "global memory")
    assert estimate(T4, launch_of("a column of a tile")).limit == "shared memory"


@pytest.mark.parametrize("threads", [0, 1025])
def test_a_thread_block_that_cannot_be_launched_has_no_occupancy(threads):
    with pytest.raises(ValueError, match="threads must be a whole number from 1 to 1024"):
        occupancy(H100, threads, 32)
