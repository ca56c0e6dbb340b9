"""Saying what went wrong, with the learner's own lines and never the engine's."""

import ast
import linecache
import re
import reprlib
import signal
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nanoinfer.learn.folder import shown
from nanoinfer.learn.swap import BadAnswer, Use

CRASH_REPORT = re.compile(r"Fatal Python error|Windows fatal|Stack \(most recent call first")
ADVICE: dict[type[BaseException], str] = {
    NotImplementedError: "This part is still to be written.",
    SystemExit: "Your code calls exit(), which would end the whole engine. Return instead.",
    EOFError: "A check has no keyboard, so input() and breakpoint() cannot work. Use print(), or "
    "`pytest --mine --pdb`.",
    RecursionError: "Your code calls itself without end. Does it call the engine's own version,\n"
    "directly or through another function? Yours has taken its place, so it has to do the work.",
}


def explain(error: BaseException, path: Path, uses: list[Use]) -> str:
    """Return what to tell a learner whose answer, in the file or folder `path`, led to `error`."""
    while type(error).__name__ == "InterpreterError" and error.__cause__:  # Triton's wrapping
        error = error.__cause__
    if isinstance(error, BadAnswer):
        return str(error)
    if isinstance(error, SyntaxError) and Path(error.filename or "").is_relative_to(path):
        return explain_syntax(error, Path(error.filename or ""))
    frames = traceback.extract_tb(error.__traceback__)
    lines = learners_lines(frames, path)
    what = f"{type(error).__name__}: {error}".removesuffix(": ")
    if lines and not (isinstance(error, RecursionError) and path.is_dir()):
        what = next((text for kind, text in ADVICE.items() if isinstance(error, kind)), what)
    elif isinstance(error, AssertionError) or type(error).__name__ == "Failed":  # pytest.fail
        what = assertion_text(str(error))
    elif path.is_dir():
        what = f"The check could not use what your code gave it.\n{what}"
    elif any(use.calls for use in uses):
        what = f"{frames[-1].name} could not go on from what your code gave it.\n{what}"
    return "\n\n".join(filter(None, [what, lines, *map(last_call, uses)]))


def explain_syntax(error: SyntaxError, path: Path) -> str:
    lines = [f"Python cannot read {shown(path)}, line {error.lineno}: {error.msg}"]
    if error.text:
        lines += [f"    {error.text.rstrip()}", " " * (3 + (error.offset or 1)) + "^"]
    return "\n".join(lines)


def assertion_text(text: str) -> str:
    """Return a test's own message. pytest's comparison is kept if the message is one line."""
    message, found, comparison = text.partition("\nassert ")
    first, _, rest = message.partition("\n")
    if found and rest:
        return first + "\n" + re.sub(r"(?m)^  ", "", rest)  # pytest indents these
    comparison = comparison.partition("\n")[0]
    return f"{message}\n(The test asserts that {comparison}.)" if " == " in comparison else message


def learners_lines(frames: Iterable[traceback.FrameSummary], path: Path) -> str:
    """Return the innermost few lines of a stack that are in the learner's file."""
    theirs: dict[str, str] = {}
    for frame in frames:
        if (file := Path(frame.filename)).is_relative_to(path):
            place = f"{shown(file)}, line {frame.lineno}, in {frame.name}"
            theirs.setdefault(place, f"{place}\n    {frame.line}")
    return "\n".join(list(theirs.values())[-3:])


def last_call(use: Use) -> str:
    """Return the arguments of the last call, which is usually the one that went wrong."""
    if not (use.calls and use.function and (use.last_arguments or use.last_keywords)):
        return ""
    names, returns = use.target.positional_names(), use.target.function().returns
    given = dict(zip(names, use.last_arguments, strict=False)) | use.last_keywords
    arguments = [f"{name}={briefly(value)}" for name, value in given.items() if name != "self"]
    text = f"The last call was {use.target.name}({', '.join(arguments)})."
    if len(text) > 90:
        text = "\n    ".join([f"The last call of {use.target.name} was with", *arguments])
    promised = ast.unparse(returns) if returns else "None"
    if use.returned_none and "None" not in promised:
        text += f"\nIt returned None. Is a `{'yield' if 'Iter' in promised else 'return'}` missing?"
    return text


def briefly(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"<tensor {[int(size) for size in value.shape]}>"
    if value is None or isinstance(value, int | float | str | list | tuple):
        return reprlib.repr(value)
    return f"<{type(value).__name__}>"


def explain_end(
    exceeded_limit: str | None, status: int, printed: list[str], path: Path
) -> tuple[str, list[str]]:
    """Return why a worker ended, and the lines that it printed before Python's crash report."""
    end = next((i for i, line in enumerate(printed) if CRASH_REPORT.search(line)), len(printed))
    if exceeded_limit:
        cause = f"{exceeded_limit}, and was stopped.\nIs there a loop that never reaches its end?"
    elif status == -signal.SIGFPE:
        cause = "crashed Python by dividing a whole number by zero."
    elif status == -getattr(signal, "SIGKILL", 9):
        cause = "was killed by the system, most likely for using too much memory."
    elif status == -signal.SIGABRT:
        cause = "aborted Python. In C, that is a failed assert, or a write past an array's end."
    elif status < 0 or end < len(printed):
        cause = (
            "crashed Python, most likely by touching memory that is not its own.\n"
            "Check each index against its array's size, above all in the last row and column."
        )
    else:
        cause = f"ended the whole process, with status {status}. Return instead."
    # The crash report escapes a path's non-ASCII characters, so we match only the path's end.
    own_part = rf'[\\/]{re.escape(path.name)}(?:[\\/]([^"]+))?", line (\d+) in (\S+)'
    stack = re.findall(own_part, "\n".join(printed[end:]))[::-1]
    linecache.checkcache()
    frames = [traceback.FrameSummary(str(path / file), int(at), name) for file, at, name in stack]
    return f"Your code {cause}\n\n{learners_lines(frames, path)}".strip(), printed[:end]
