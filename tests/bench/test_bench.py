import json
import subprocess
import sys

import pytest

from nanoinfer.bench.__main__ import main
from nanoinfer.kernels.cpu.calls import CpuKernels


@pytest.fixture
def bench(tiny_model, monkeypatch):
    def bench(*flags):
        monkeypatch.setattr(sys, "argv", ["bench", "--model", *map(str, [tiny_model, *flags])])
        main()

    return bench


def test_both_sweeps_make_a_table_json_and_a_plot(bench, tmp_path, capsys):
    files = ["--json", tmp_path / "b.json", "--plot", tmp_path / "b.png"]
    bench("--batch-sizes", "1,3", "--input-len", 20, "--output-len", 13, *files)
    saved = json.loads((tmp_path / "b.json").read_text())
    assert saved["version"] == 1
    assert [(run["output_len"], run["peak_blocks"]) for run in saved["batch"]] == [(13, 2), (13, 6)]
    assert [run["input_len"] + run["output_len"] for run in saved["length"]] == [32, 48, 80, 128]
    assert all(run["logprob_error"] < 1e-3 for run in saved["length"])
    assert capsys.readouterr().out.count("tokens/s") == 2
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")


def test_a_runs_memory_leaves_out_the_blocks_that_earlier_runs_wrote(tiny_model, tmp_path):
    """In a process of its own: this one has freed memory, which would hide any growth."""
    file = tmp_path / "b.json"
    cache = ["--block-size", 1024, "--num-blocks", 256]  # one key touches all of a block's pages
    sizes = ["--batch-sizes", "256,1", "--input-len", 2, "--output-len", 1, "--lengths", 16]
    flags = [*cache, *sizes, "--model", tiny_model, "--device", "cpu", "--json", file]
    subprocess.run([sys.executable, "-m", "nanoinfer.bench", *map(str, flags)], check=True)
    saved = json.loads(file.read_text())
    alone, crowd, after = (run["peak_memory"] for run in saved["batch"] + saved["length"])
    assert max(alone, after) < crowd - 50e6


def test_the_length_sweep_catches_a_kernel_that_goes_wrong_late(bench, c_kernels, monkeypatch):
    attention = CpuKernels.attention

    def faulty(self, q, keys, values, batch):
        return attention(self, q, keys, values, batch) * (1.1 if batch.seq_lens.max() > 100 else 1)

    monkeypatch.setattr(CpuKernels, "attention", faulty)
    with pytest.raises(ValueError, match="After 112 tokens"):
        bench("--sweep", "length", "--kernels", c_kernels)


def test_texts_that_do_not_fit_are_refused_rather_than_cut(bench):
    with pytest.raises(ValueError, match="256 tokens"):
        bench()


@pytest.mark.parametrize("sizes", ["0", "1,x", ""])
def test_a_bad_list_of_sizes_is_answered_with_an_example(bench, sizes):
    with pytest.raises(ValueError, match=r"--batch-sizes: .* such as 1,4,16"):
        bench("--batch-sizes", sizes)


def test_the_figures_are_never_saved_over_the_text_that_was_scored(bench, tmp_path):
    (book := tmp_path / "book.txt").write_text("Once upon a time")
    with pytest.raises(ValueError, match="Give each a file of its own"):
        bench("--quality", book, "--json", book)
    assert book.read_text() == "Once upon a time"
