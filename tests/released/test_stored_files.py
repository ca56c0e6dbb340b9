"""What a release stored opens whole."""

import json
import shutil
import subprocess
import sys
from operator import attrgetter

import pytest

from nanoinfer import LLM, SamplingParams, Trace
from nanoinfer.learn.catalog import find
from nanoinfer.learn.progress import has_passed, next_hint
from tests.released.freeze import PROMPT
from tests.released.frozen import RELEASES

GREEDY = SamplingParams(temperature=0, max_tokens=4)


@pytest.fixture(params=RELEASES, ids=attrgetter("name"))
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def traced_tokens(stored):
    return [step.new_tokens["0"] for step in Trace.load(stored / "trace.json").steps]


def test_a_trace_loses_nothing(stored):
    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], old[key]) for key in old.keys() - {"version"})
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old

    Trace.load(stored / "trace.json").save(stored / "again.json")
    assert holds(
        *(json.loads((stored / f"{name}.json").read_text()) for name in ("again", "trace"))
    )


def test_a_kv_store_gives_hits_and_the_same_answer(stored):
    llm = LLM(stored / "model", kernels="reference", kv_store=stored / "store")
    [output] = llm.generate(PROMPT, GREEDY)
    assert output.num_cached_tokens == 32 and output.outputs[0].token_ids == traced_tokens(stored)


def test_heads_draft_for_their_model(stored):
    config = {"method": "heads", "model": str(stored / "heads.safetensors"), "back_off": False}
    llm = LLM(stored / "model", speculative_config=config)
    assert llm.generate(PROMPT, GREEDY)[0].outputs[0].token_ids == traced_tokens(stored)
    assert llm.stats().num_draft_tokens > 0


def test_a_job_is_resumed(stored):
    results = stored / "results.jsonl"
    whole = results.read_bytes().splitlines(keepends=True)
    results.write_bytes(b"".join(whole[:2]))
    job = "--prompts prompts.csv --output results.jsonl --temperature 0 --max-tokens 4 --resume"
    command = [sys.executable, "-m", "nanoinfer", "--model", "model", *job.split()]
    subprocess.run(command, cwd=stored, check=True)
    again = results.read_bytes().splitlines(keepends=True)
    assert again[:2] == whole[:2] and len(again) == 3
    assert json.loads(again[2]).items() >= json.loads(whole[2]).items()


def test_a_learners_progress_is_kept(stored):
    assert has_passed(find("resize"), stored / "exercises")
    assert next_hint(find("free"), stored / "exercises") == 2
