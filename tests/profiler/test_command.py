"""`python -m nanoinfer.learn profile`, on whole programs."""

import subprocess
import sys

import pytest

from nanoinfer import learn
from nanoinfer.kernels.gpu.cuda.build import find_nvcc
from nanoinfer.learn.profiler import commands, nvcc
from tests.tools import require

pytestmark = pytest.mark.slow  # each program is compiled afresh

PROGRAM = """#include <cstdio>
#include <cstdlib>
#include <vector>
#ifndef STRIDE
#define STRIDE 1
#endif
template <typename T>
__global__ void __launch_bounds__(64) twice(const T *in, T *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = 2 * in[i * STRIDE];
}
int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 100;
    std::vector<float> x(n, 1.5f);
    float *d_in, *d_out;
    cudaMalloc((void **)&d_in, n * sizeof(float));
    cudaMalloc(&d_out, n * sizeof(float));
    cudaMemcpy(d_in, x.data(), n * sizeof(float), cudaMemcpyHostToDevice);
    twice<<<(n + 63) / 64,
            64>>>(d_in, d_out, n);
    cudaMemcpy(x.data(), d_out, n * sizeof(float), cudaMemcpyDeviceToHost);
    printf("k<<<1, 1>>>() and __global__ are only text: %g\\n", x[n - 1]);
    return 0;
}
"""
COPY_BACK = "cudaMemcpy(x.data(), d_out, n * sizeof(float), cudaMemcpyDeviceToHost);"
LINE_10 = "if (i < n) out[i] = 2 * in[i * STRIDE];"


@pytest.fixture
def profile(tmp_path, monkeypatch, capfd):
    """Profile a program as on a laptop with no nvcc. Returns the status and the output."""
    monkeypatch.chdir(tmp_path)

    def run(text, *words, name="twice.cu", with_nvcc=False):
        require(not with_nvcc or find_nvcc(), "nvcc")
        monkeypatch.setattr(nvcc, "find_nvcc", find_nvcc if with_nvcc else lambda: None)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        status = commands.main([name, *words])
        return status, " ".join("".join(capfd.readouterr()).split())

    return run


def test_a_right_program_runs_and_is_counted(profile, each_compiler):
    status, text = profile(PROGRAM)
    assert status == 0 and "k<<<1, 1>>>() and __global__ are only text: 3 twice<<<2, 64>>>" in text
    assert f"10 | {LINE_10} load in, 4 bytes a lane 4 13 3.2 416 400" in text
    assert "divergent branch 1" in text and "estimate, not a measurement" in text
    assert "need nvcc" in text and text.endswith("No faults were found.")


def test_the_command_exits_with_1_at_a_fault(tmp_path):
    (tmp_path / "a.cu").write_text(PROGRAM)
    command = [
        sys.executable,
        "-m",
        "nanoinfer.learn",
        "profile",
        "a.cu",
        "-D",
        "STRIDE=2",
        "--",
        "64",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert "Out of bounds at a.cu, line 10:\n  Thread 32 of block 0 reads `in[64]`" in done.stdout


def test_nvcc_adds_registers_and_occupancy(profile):
    status, text = profile(PROGRAM, with_nvcc=True)
    table = text.partition("compiled by nvcc")[2].split()
    assert status == 0 and 4 < int(table[table.index("T4") + 1]) < 32 and table.count("100%") == 2


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("mon dossier/é 1.cu", "utf-8-sig"), ("TWICE.CU", "utf-16"), ("a.cu", "cp1252")],
)
def test_a_file_may_be_saved_as_editors_save_it(profile, name, encoding, each_compiler):
    text = PROGRAM.replace("int n) {", "int n) { // doublé").replace("\n", "\r\n").rstrip()
    status, printed = profile(text.encode(encoding), name=name)
    assert status == 0 and f"10 | {LINE_10} load in" in printed


def test_a_fault_in_a_header_names_the_header(profile, tmp_path, each_compiler):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/get.cuh").write_text("__device__ float get(const float *p) {\nreturn p[1];\n}")
    program = '#include "get.cuh"\n' + PROGRAM.replace("in[i * STRIDE]", "get(in + i)")
    status, text = profile(program, name="src/main.cu")
    assert status == 1 and "at src/get.cuh, line 2: Thread 35 of block 1" in text
    assert text.endswith("2 | return p[1];")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (COPY_BACK, "x[0] = d_out[0];", "line 21: The host reads `d_out[0]`"),
        ("(x.data(), d_out, n *", "(d_out, x.data(), n *", "line 21: The destination of the copy"),
        (
            "(d_in, x.data(), n *",
            "(d_in, x.data(), 2 * n *",
            "800 bytes long, but `d_in` has only 400",
        ),
        ("(d_in, d_out, n)", "(x.data(), d_out, n)", "not from cudaMalloc"),
        ("    twice<<<", "    cudaFree(d_in); twice<<<", "freed"),
        (
            "2 * in[i * STRIDE]",
            "1; assert(i < 7)",
            "Thread 7 of block 0, at this line or soon after",
        ),
        (
            "    twice<<<(n + 63) / 64,\n            64>>>(d_in,",
            "static float h[100]; twice<<<2, 64>>>(h,",
            "not from cudaMalloc",
        ),
        ("<<<(n + 63) / 64,\n            64>>>", "", "called with no <<<blocks, threads>>>"),
        ("return 0;", "return 3;", "it ends with the status 3"),
    ],
)
def test_a_mistake_of_the_hosts_or_a_crash_is_a_fault(profile, old, new, words):
    status, text = profile(PROGRAM.replace(old, new))
    assert status == 1 and words in text


def test_launches_that_are_alike_are_shown_once(profile):
    _, text = profile(PROGRAM.replace("    twice<<<", "    for (int i = 0; i < 50; i++) twice<<<"))
    assert text.count("twice<<<2, 64>>>") == 1 and "launched 50 times" in text


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (LINE_10, "while (in[0] > 0) {}", "Does a loop never end?"),
        ("return 0;", "for (;;) {}", "The host's code was still running"),
    ],
)
def test_a_program_that_never_ends_is_stopped(profile, old, new, words):
    status, text = profile(PROGRAM.replace(old, new), "--time-limit", "0.5")
    assert status == 2 and words in text and "--time-limit changes it" in text


def test_a_launch_that_would_take_hours_is_refused_long_before_the_limit(profile):
    status, text = profile(PROGRAM.replace("(n + 63) / 64", "2000000000"), "--time-limit", "600")
    assert status == 2 and "It would take about" in text


@pytest.mark.parametrize("with_nvcc", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (LINE_10, 'asm volatile("mov.u32 %0, %%laneid;" : "=r"(i));', "line 10: the shim does not"),
        (
            "<vector>",
            "<vector>\n#include <cuda_pipeline.h>",
            "does not support asynchronous copies",
        ),
        ("2 * in[i * STRIDE]", "__vsadu4(i, n)", "does not support it"),
        ("2 * in[i * STRIDE]", "*(T *)malloc(4)", "does not support malloc"),
    ],
)
def test_what_the_shim_lacks_is_not_called_a_mistake(profile, old, new, words, with_nvcc):
    status, text = profile(PROGRAM.replace(old, new), with_nvcc=with_nvcc)
    assert status == 2 and words in text and "not compile" not in text


@pytest.mark.parametrize("with_nvcc", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("2 * in[i * STRIDE]", "2 * in[i] 3", "does not compile"),
        ("2 * in[i * STRIDE]", "two * in[i]", "with the first"),
        ("2 * in[i * STRIDE]", "std::max(in[i], 0.f)", "nvcc"),
        ("out[i] = 2 * in[i * STRIDE]", "atomicMax(out, in[i])", "atomicMax"),
        ("int main(", "int start(", "has no main()"),
    ],
)
def test_a_mistake_in_the_source_is_explained(profile, old, new, words, with_nvcc):
    status, text = profile(PROGRAM.replace(old, new), with_nvcc=with_nvcc)
    assert status == 2 and words in text and "twice.cu" in text


@pytest.mark.parametrize(
    ("content", "words", "complaint"),
    [
        (b"\x7fELF\2\1\1\0\0\0", [], "not a text file"),
        (b" " * 2**21, [], "larger than 1 MB"),
        (b"", ["--plot", "a.txt"], r"\.png, \.svg or \.pdf"),
        (b"", ["--time-limit", "0"], "--time-limit"),
    ],
    ids=["binary", "huge", "plot", "limit"],
)
def test_bad_input_is_refused(profile, content, words, complaint):
    with pytest.raises(ValueError, match=complaint):
        profile(content, *words)


def test_the_accesses_are_drawn(profile, tmp_path):
    assert profile(PROGRAM, "--plot", "twice.png")[0] == 0
    assert (tmp_path / "twice.png").read_bytes().startswith(b"\x89PNG")


def test_a_kernel_that_only_reads_constant_memory_has_nothing_to_draw(profile):
    program = """#include <assert.h>
    __constant__ int limit = 1;
    __global__ void check() { assert(threadIdx.x < limit); }
    int main() { check<<<1, 1>>>(); }
    """
    status, text = profile(program, "--plot", "check.png")
    assert status == 0 and "load limit" in text and "Nothing is drawn in check.png" in text


def test_a_notebook_gets_the_output_and_the_report_and_no_exception(capsys):
    learn.profile(PROGRAM)
    assert capsys.readouterr().out.startswith(
        "k<<<1, 1>>>() and __global__ are only text: 3\n\ntwice"
    )
    learn.profile(PROGRAM.replace(LINE_10, "oops"))
    assert "oops" in capsys.readouterr().out


LAUNCHES = """#include <stdio.h>
namespace ops { template <int N, typename T> __global__ void add(T *x, int by = N) { *x += by; } }
template <typename F> __global__ void apply(int *x, F f) { *x = f(*x); }
__global__ void twice(int *x) { *x *= 2; }
struct Table { void (*kernels[1])(int *); };
#define LAUNCH(kernel, ...) do kernel<<<1, 1>>>(__VA_ARGS__); while (0)
int main() {
    int *x, n = 1;
    cudaMallocManaged(&x, sizeof *x);
    *x = 0;
    Table table = {{twice}};
    if (n > 5) twice<<<1, 1>>>(x); else ops::add<(2 > 1), int><<<n, 1>>>(x, n--);
    if (!n) (*table.kernels[0])<<<dim3(1, 1), 1 >> 0>>>(x);
    n ? twice<<<1, 1>>>(x) : ::ops::add<3> << <1, 1 >> >(x);
    (&table)->kernels[0]<<<1, 1, 0, 0>>>(x);
    LAUNCH(twice, x);
    apply<<<1, 1>>>(x, [=] __device__(int v) mutable { return v + n + 1; });
    cudaDeviceSynchronize();
    printf("x is %d.\\n", *x);
}
"""


def test_a_launch_may_be_written_in_any_of_cudas_ways(profile, each_compiler):
    status, text = profile(LAUNCHES, with_nvcc=True)
    assert status == 0 and "x is 21." in text, text
