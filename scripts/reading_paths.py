"""Count the lines that a reader goes through, from prompt to text.

The paths are measured, so no file can be left out. A profiler notes every function of the package
that runs while a tiny GPT-2 answers a prompt, on the reference kernels and with no replay. Loading
the model comes before that. The second path starts at `Engine`, below api/.

Each of those files counts whole. Its code lines are those that are neither blank, nor a comment,
nor a docstring. The last column has only the functions that ran, with their docstrings.
"""

import ast
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import FrameType

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "nanoinfer"
sys.path.insert(0, str(ROOT))

from nanoinfer import LLM, InferenceEngine  # noqa: E402
from nanoinfer.sampling.config import SamplingConfig  # noqa: E402
from tests.tiny import save_tiny_model  # noqa: E402

Functions = dict[str, set[int]]  # for each file, the first lines of the functions that ran

# These only hold data, or run only while an engine is set up. A reader needs them all the same.
DATA = ["cache/kv_cache.py", "kernels/backend.py"]
MORE_DATA = ["engine/config.py", "sampling/config.py", "sampling/result.py"]


def functions_run(action: Callable[[], object]) -> Functions:
    """Return the functions of the package that `action` calls, by file, in the order reached."""
    found: Functions = defaultdict(set)

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(PACKAGE):
            found[path.relative_to(PACKAGE).as_posix()].add(frame.f_code.co_firstlineno)

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return found


def one_request(model: Path) -> Functions:
    engine = InferenceEngine(8, 4, 8, model=model, kernels="reference", device="cpu", seed=0)
    engine.model.wrapper = None
    return functions_run(lambda: engine.generate("Hello")) | {file: set() for file in DATA}


def many_requests(model: Path) -> Functions:
    engine = LLM(model, kernels="reference", device="cpu", block_size=4, seed=0).engine
    engine.runner.model.wrapper = None

    def serve() -> None:
        for prompt in "Hello, world", "Hello, you":
            engine.add(engine.tokenizer.encode(prompt), SamplingConfig())
        while engine.groups:
            engine.step()

    return functions_run(serve) | {file: set() for file in DATA + MORE_DATA}


def count_lines(source: str, first_lines: set[int]) -> tuple[int, int, int]:
    """Return the number of lines, of code lines, and of lines in the functions that start there."""
    lines = dict(enumerate(source.splitlines(), start=1))
    code = {number for number, line in lines.items() if line.strip()[:1] not in ("", "#")}
    ran: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Expr(value=ast.Constant(value=str())):
                code -= set(range(node.lineno, node.end_lineno + 1))
            case ast.FunctionDef() if (node.decorator_list or [node])[0].lineno in first_lines:
                ran |= set(range(node.lineno, node.end_lineno + 1))
    return len(lines), len(code), len(ran)


def count_files(path: Functions) -> dict[str, tuple[int, int, int]]:
    return {file: count_lines((PACKAGE / file).read_text("utf-8"), path[file]) for file in path}


def show(title: str, path: Functions) -> None:
    counts = count_files(path)
    totals = tuple(map(sum, zip(*counts.values(), strict=True)))
    print("lines  code   ran")
    for name, numbers in [*counts.items(), (f"{title}: {len(counts)} files\n", totals)]:
        print(*(f"{number:5}" for number in numbers), f" {name}")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = save_tiny_model(Path(folder))
        show("ONE REQUEST", one_request(model))
        show("MANY REQUESTS", many_requests(model))


if __name__ == "__main__":
    main()
