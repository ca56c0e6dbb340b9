"""Freeze what users keep from a release, so that the tests can hold every later one to it.

    git worktree add ../release COMMIT
    cd ../release && PYTHONPATH=. python CHECKOUT/tests/released/freeze.py COMMIT

The release's own code writes tests/released/COMMIT/, which is never edited afterwards.
"""

import ast
import inspect
import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import is_typeddict

import nanoinfer
from nanoinfer import LLM, GPTConfig, SamplingParams, Trace
from nanoinfer.learn.catalog import all_exercises, find
from nanoinfer.learn.folder import save
from nanoinfer.learn.handouts import stub_text
from tests.learn.answer import solved_text
from tests.test_public_interface import INTERNAL, members
from tests.tiny import save_tiny_model

CONFIG = GPTConfig(vocab_size=257, n_positions=128, n_embd=16, n_layer=2, n_head=2)
PROMPT = "A prompt that is long enough to fill two blocks."
COMMANDS = ["nanoinfer", "nanoinfer.serve", "nanoinfer.bench", "nanoinfer.train_heads"]


def freeze_interface():
    """Return the parameters of each public name and method, and the flags of each command."""
    names = {}
    for name in nanoinfer.__all__:
        thing = getattr(nanoinfer, name)
        methods = members(thing) if isinstance(thing, type) else {}
        promised = {
            f"{name}.{m}": it for m, it in methods.items() if m not in INTERNAL.get(name, ())
        }
        names |= {key: parameters_of(it) for key, it in ({name: thing} | promised).items()}
    return {"names": names, "flags": {command: flags_of(command) for command in COMMANDS}}


def parameters_of(thing):
    """Return each parameter as [name, kind, default]. A property or a TypedDict has none."""
    if isinstance(thing, property) or is_typeddict(thing):
        return []
    parameters = inspect.signature(thing).parameters.values()
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters
    ]


def flags_of(command):
    text = subprocess.check_output([sys.executable, "-m", command, "--help"], text=True)
    return sorted(
        set(re.findall(r"(?:^  |, )(--[a-z][a-z0-9-]*[a-z0-9]|--[a-z])", text, re.MULTILINE))
    )


def freeze_answers():
    """Return each exercise's stub, and its right answers by description."""
    frozen = {
        exercise.name: {"stub": stub_text(exercise), "right": {"solution": solved_text(exercise)}}
        for exercise in all_exercises()
    }
    for file in sorted(Path("tests/learn/answers").glob("c*.py")):
        for answer in import_module(f"tests.learn.answers.{file.stem}").RIGHT:
            frozen[answer.exercise]["right"][answer.description] = answer.source()
    return frozen


def freeze_notebooks():
    """Return the notebooks' imports from nanoinfer, and the files whose source they show."""
    imports, sources = set(), set()
    for path in Path("notebooks").glob("*.ipynb"):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        for code in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            sources |= set(re.findall(r'learn\.source\(\s*"([^"]+)"', code))
            nodes = ast.walk(ast.parse(code))
            lines = (ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom))
            imports |= {line for line in lines if line.split()[1].startswith("nanoinfer")}
    return {"imports": sorted(imports), "sources": sorted(sources)}


def freeze_stored_files(folder):
    def run(module, *arguments):
        command = [sys.executable, "-m", module, *arguments]
        subprocess.run(command, cwd=folder, env={"PYTHONPATH": str(Path.cwd())}, check=True)

    model = save_tiny_model(folder / "model", CONFIG)
    llm = LLM(model, kernels="reference", kv_store=folder / "store", kv_store_writes="sync")
    with llm.observe(Trace()) as trace:
        llm.generate(PROMPT, SamplingParams(temperature=0, max_tokens=4))
    trace.save(folder / "trace.json")

    (folder / "prompts.csv").write_text("id,prompt\n1,One\n2,Two\n3,Three\n")
    job = "--prompts", "prompts.csv", "--output", "results.jsonl", "--temperature", "0"
    run("nanoinfer", "--model", "model", *job, "--max-tokens", "4")
    heads = "--output", "heads.safetensors", "--num-tokens", "512"
    run("nanoinfer.train_heads", "--model", "model", *heads)

    save(find("resize"), folder / "exercises", solved_text(find("resize")))
    run("nanoinfer.learn", "check", "resize", "--dir", "exercises")
    run("nanoinfer.learn", "hint", "free", "--dir", "exercises")


if __name__ == "__main__":
    (release := Path(__file__).resolve().with_name(sys.argv[1])).mkdir()
    parts = {
        "interface": freeze_interface,
        "answers": freeze_answers,
        "notebooks": freeze_notebooks,
    }
    for name, freeze in parts.items():
        (release / f"{name}.json").write_text(json.dumps(freeze(), indent=1) + "\n")
    freeze_stored_files(release)
