"""--prompts, --output and --resume."""

import json
import subprocess
import sys
import time

import pytest

from nanoinfer.cli.main import main
from nanoinfer.offline.results_file import check_same_job, only_writer
from tests.tiny import save_tiny_model, tiny_weights


@pytest.fixture
def flags(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("".join(f"prompt {i}\n" for i in range(10)))
    return (
        f"--prompts in.txt --output out.jsonl --seed 1 --max-tokens 5 --model {tiny_model}".split()
    )


@pytest.fixture
def job(flags, monkeypatch):
    def job(*more):
        monkeypatch.setattr(sys, "argv", ["nanoinfer", *flags, *map(str, more)])
        main()
        with open("out.jsonl", encoding="utf-8") as file:
            return sorted(map(json.loads, file.read().splitlines()), key=lambda row: row["index"])

    return job


def test_rows_keep_their_own_columns_and_a_bad_one_gets_its_cause(job, tmp_path):
    (tmp_path / "in.jsonl").write_text(
        '{"id": 7, "Prompt": "a", "text": "mine", "index": "x", "tags": [NaN, "\\u2028\\ud800"]}\n'
        f'{{"id": 8, "prompt": "{"a" * 200}"}}\n'
        "torn {\n"
        '{"prompt_token_ids": [97]}\n'
    )
    good, long, torn, ids = job("--prompts", "in.jsonl", "--n", 2, "--logprobs", 1, "--top-k", 1)
    own = {"id": 7, "input_text": "mine", "input_index": "x", "tags": [None, "\u2028\ud800"]}
    assert good.items() >= (own | {"index": 0, "prompt": "a", "nanoinfer_format": 1}).items()
    assert good["text"] == good["outputs"][0]["text"] == ids["text"]
    assert [position[0]["token_id"] for position in good["logprobs"]] == good["token_ids"]
    assert (long["id"], long["finish_reason"]) == (8, "error") and "200 tokens" in long["error"]
    assert "Line 3" in torn["error"]


def test_earlier_results_are_destroyed_only_when_asked(job, tmp_path):
    (tmp_path / "out.jsonl").write_text("precious")
    for more in [], ["--resume"], ["--overwrite", "--model", "./typo"], ["--trace", "out.jsonl"]:
        with pytest.raises(ValueError):
            job(*more)
        assert (tmp_path / "out.jsonl").read_text() == "precious"
    assert len(job("--overwrite")) == 10


def test_the_prompts_are_never_overwritten(job):
    with pytest.raises(ValueError, match="is the file of prompts"):
        job("--output", "./in.txt", "--overwrite")


def test_a_job_cut_off_at_any_byte_is_completed(job, tmp_path):
    whole, path = job("--resume"), tmp_path / "out.jsonl"
    data = path.read_bytes()
    first = data.index(b"\n")
    for end in 0, 1, first - 1, first, first + 1, len(data) // 2, len(data):
        path.write_bytes(data[:end])
        assert job("--resume", "--max-num-seqs", 3) == whole


def test_a_killed_job_is_completed_with_nothing_lost_or_repeated(job, flags, tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"prompt {i}\n" for i in range(1000)))
    path, command = tmp_path / "out.jsonl", [sys.executable, "-m", "nanoinfer", *flags]
    with subprocess.Popen([*command, "--max-num-seqs", "1"]) as process:
        while process.poll() is None and not (path.exists() and path.stat().st_size):
            time.sleep(0.005)
        process.kill()
    assert 0 < path.read_bytes().count(b"\n") < 1000
    assert job("--resume") == job("--overwrite")


def test_a_changed_job_is_not_resumed(job, tmp_path):
    whole, other = job(), save_tiny_model(tmp_path / "other", weights=tiny_weights(seed=1))
    (tmp_path / "other.txt").write_text("prompt 0\n")
    for cause, more in {
        "seed changed from 1 to 2": ["--seed", 2],
        "stop changed": ["--stop", "x"],
        "dtype changed": ["--dtype", "bfloat16"],
        "template changed": ["--template", "{prompt}!"],
        "input changed": ["--prompts", "other.txt"],
        "model changed": ["--model", other],
        "longest text changed": ["--num-blocks", 1],
    }.items():
        with pytest.raises(ValueError, match=cause):
            job("--resume", *more)
    assert job("--resume") == whole


def test_a_job_of_version_1_is_resumed(job, tmp_path):
    """If this fails, so will every job that was started before the change."""
    whole = job()
    stored = json.loads((tmp_path / "out.jsonl.job.json").read_text())["job"]
    digests = {"input": stored["input"], "model": stored["model"]}
    settings = {"dtype": "float32", "longest text": 128, "seed": 1, "top_k": 50, "max_tokens": 5}
    content = {"format": "nanoinfer-job", "version": 1, "job": digests | settings}
    (tmp_path / "out.jsonl.job.json").write_text(json.dumps(content))
    (tmp_path / "out.jsonl").write_text('{"index": 0, "text": "old", "nanoinfer_format": 1}\n')
    first, *rest = job("--resume")
    assert first["text"] == "old" and rest == whole[1:]


@pytest.mark.parametrize("description", ["[]", "7", "null"])
def test_a_damaged_description_is_named(tmp_path, description):
    path = tmp_path / "results.jsonl.job.json"
    path.write_text(f'{{"format": "nanoinfer-job", "version": 1, "job": {description}}}')
    with pytest.raises(ValueError, match=r"results\.jsonl\.job\.json is damaged"):
        check_same_job(path, {"input": "abc"})


def test_a_damaged_line_is_named_and_left_alone(job, tmp_path):
    job()
    path = tmp_path / "out.jsonl"
    path.write_bytes(damaged := b"oops\n" + path.read_bytes())
    with pytest.raises(ValueError, match="line 1"):
        job("--resume")
    assert path.read_bytes() == damaged


def test_two_jobs_cannot_write_one_file(job, tmp_path):
    with only_writer(tmp_path / "out.jsonl"), pytest.raises(ValueError, match="Another job"):
        job("--resume")
