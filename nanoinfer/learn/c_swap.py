"""Putting a learner's C file in the place of one of the package's.

All C reaches Python through `load_library(sources)`. While the answer is in, any library that
would be built from the package's file is built from the learner's instead.
"""

import ctypes
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nanoinfer.kernels.cpu import build
from nanoinfer.learn.exercise import CFile
from nanoinfer.learn.folder import read_answer, shown
from nanoinfer.learn.handouts import c_tokens, targets_of
from nanoinfer.learn.swap import BadAnswer, Use, renamed

# A compiler may only warn of these, but the program that it then builds is almost always wrong.
MISTAKES = ["implicit-function-declaration", "incompatible-pointer-types", "int-conversion"]
MOST_LINES = 25  # of the compiler's report


@contextmanager
def c_answer(exercise: CFile, path: Path) -> Iterator[list[Use]]:
    (target,) = targets_of(exercise)
    use, load_library = Use(target), build.load_library

    def stand_in(
        sources: Sequence[Path] = build.KERNELS, extras: build.Extras = ((),)
    ) -> ctypes.CDLL:
        chosen = [copy if source.resolve() == target.path else source for source in sources]
        library = load_library(chosen, extras)
        if copy in chosen:  # only other C calls it, which we cannot see
            use.calls += 1
        return library

    with tempfile.TemporaryDirectory() as scratch:
        for header in [*build.SOURCES.glob("*.h"), *target.path.parent.glob("*.h")]:
            shutil.copy(header, scratch)
        copy, text = Path(scratch, target.path.name), read_answer(path)
        check_is_whole(exercise, text)
        copy.write_text(text, encoding="utf-8")
        compile_alone(copy, shown(path))
        with renamed(load_library, stand_in):
            yield [use]


def compiler() -> list[str]:
    for command in build.find_compilers():
        if shutil.which(command[0]):
            return command
    raise build.BuildError(f"There is no C compiler. {build.GET_A_COMPILER}")


def compile_alone(copy: Path, name: str) -> None:
    """Raise BadAnswer, in the compiler's own words, if the file is not valid C."""
    flags = ["-std=gnu11", *build.instruction_flags(), *(f"-Werror={kind}" for kind in MISTAKES)]
    command = [*compiler(), *flags, "-c", copy.name]
    result = subprocess.run(command, cwd=copy.parent, capture_output=True)
    if result.returncode != 0:
        complaint = result.stderr.decode(errors="replace")
        complaint = re.sub(rf"(?m)^{re.escape(copy.name)}", lambda _: name, complaint)
        lines = complaint.splitlines()[:MOST_LINES]
        raise BadAnswer("\n".join(["Your C does not compile. Begin with the first error:", *lines]))


def check_is_whole(exercise: CFile, text: str) -> None:
    if re.search(r'(?m)^\s*#\s*include\s*["<].*\.c[">]', text):
        raise BadAnswer("Your file includes another .c file. Write the code in this one.")
    if exercise.entry_point not in c_tokens(text):
        raise BadAnswer(f"Your file has no function called {exercise.entry_point}. Keep that name.")
