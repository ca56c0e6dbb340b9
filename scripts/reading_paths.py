"""Count the lines that a reader goes through, from prompt to text.

A file counts whole, even where only a part of it is on the way. Its code lines are those that
are neither blank, nor a comment, nor a docstring; imports are code.

On neither path are: loading a model and its vocabulary, the checks in validation.py, and what
only makes it faster (the C and GPU kernels, graphs/replay.py and models/fusion.py). The second
starts at `Engine`, below api/, and passes by the seams of images, processors and observers.
"""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "nanoinfer"

ONE_REQUEST = [
    "simple/inference_engine.py",
    "text/tokenizer.py",
    "simple/prefill.py",
    "cache/block_allocator.py",
    "batch.py",
    "models/model.py",
    "models/gpt2.py",
    "models/attention.py",
    "cache/kv_cache.py",
    "models/layers.py",
    "kernels/backend.py",
    "kernels/reference.py",
    "sampling/top_k.py",
    "sampling/noise.py",
    "simple/decode.py",
    "text/detokenizer.py",
]
MANY_REQUESTS = [
    "engine/engine.py",
    "engine/config.py",
    "sampling/params.py",
    "engine/group.py",
    "engine/request.py",
    "engine/scheduler.py",
    "cache/prefix_cache.py",
    "engine/runner.py",
    "sampling/sampler.py",
    "sampling/result.py",
    "text/output_text.py",
    "engine/stats.py",
]
SHARED = [file for file in ONE_REQUEST if not file.startswith("simple/")]


def count_lines(source: str) -> tuple[int, int]:
    """Return the number of lines, and the number of those that are code."""
    lines = dict(enumerate(source.splitlines(), start=1))
    code = {number for number, line in lines.items() if line.strip()[:1] not in ("", "#")}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Expr(value=ast.Constant(value=str())):
                code -= set(range(node.lineno, node.end_lineno + 1))
    return len(lines), len(code)


def count_files(files: list[str]) -> tuple[int, int]:
    counts = [count_lines((PACKAGE / file).read_text("utf-8")) for file in files]
    return sum(lines for lines, _ in counts), sum(code for _, code in counts)


def show(title: str, files: list[str]) -> None:
    lines, code = count_files(files)
    print(f"{lines:5} {code:5}  {title}")


def main() -> None:
    print("lines  code")
    for file in ONE_REQUEST:
        show(file, [file])
    show("ONE REQUEST\n", ONE_REQUEST)
    for file in MANY_REQUESTS:
        show(file, [file])
    show("the files above that are not in simple/", SHARED)
    show("MANY REQUESTS", MANY_REQUESTS + SHARED)


if __name__ == "__main__":
    main()
