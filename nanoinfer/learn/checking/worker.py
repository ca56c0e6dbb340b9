"""The process in which answers run. For each job: collect the tests, swap the answer in, run them.

pytest's own report would show the engine's source, which is the solution. So it is thrown away,
and explain.py says what went wrong.
"""

import builtins
import ctypes
import faulthandler
import gc
import io
import json
import os
import pickle
import signal
import sys
from collections.abc import Generator
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import pytest

from nanoinfer.learn.checking.compilers import compile_for_a_gpu
from nanoinfer.learn.checking.explain import explain
from nanoinfer.learn.checking.limits import wall_seconds
from nanoinfer.learn.checking.runner import MARK, Job
from nanoinfer.learn.exercise import CFile, CudaFile, Exercise, TritonFunction
from nanoinfer.learn.folder import is_checkout
from nanoinfer.learn.handouts import targets_of
from nanoinfer.learn.mine import answer
from nanoinfer.learn.project.package import NotBegun, check_begun, chosen, imported
from nanoinfer.learn.project.stages import Stage
from nanoinfer.learn.swap import BadAnswer, Use, renamed
from nanoinfer.learn.targets import PACKAGE

# A wheel carries a copy of tests/: see setup.py.
ROOT = PACKAGE.parent if is_checkout(PACKAGE.parent) else PACKAGE / "learn" / "shipped"
OPTIONS = ["--exitfirst", "--capture=no", "--tb=native", "--import-mode=importlib"]
NO_TRITON = "There is no triton. On Linux, `pip install triton`. From a Mac or Windows, use Colab."
UNUSED_PLUGINS = ["cacheprovider", "debugging", "faulthandler", "unraisableexception"]


def main(scratch: Path) -> None:
    faulthandler.enable(all_threads=False)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash should leave no huge file
        faulthandler.register(signal.SIGTERM, all_threads=False, chain=True)
    builtins.input = sys.breakpointhook = no_keyboard
    # The tests import `tests.tiny`, and some other library may have installed a `tests` too.
    sys.modules["tests"] = ModuleType("tests")
    sys.modules["tests"].__path__ = [str(ROOT / "tests")]
    (scratch / "pytest.ini").write_text("[pytest]\n")
    for job in pickle.loads((scratch / "jobs").read_bytes()):
        report("done", **run(job, scratch))


def no_keyboard(*_: object, **__: object) -> NoReturn:
    raise EOFError


def report(event: str, **facts: Any) -> None:
    with suppress(OSError, TypeError):
        ctypes.CDLL(None).fflush(None)  # what C has printed belongs before this
    facts |= {"event": event, "pid": os.getpid()}
    os.write(1, f"\n{MARK}{json.dumps(facts)}\n".encode())


def run(job: Job, scratch: Path) -> dict[str, Any]:
    files = dict.fromkeys(str(ROOT / test.partition("::")[0]) for test in job.exercise.tests)
    places = [f"--rootdir={ROOT}", f"--confcutdir={ROOT / 'tests'}", f"--basetemp={scratch}/tmp"]
    places += ["-c", str(scratch / "pytest.ini")]
    check = Check(job)
    with redirect_stdout(io.StringIO()) as pytests_report, redirect_stderr(pytests_report):
        pytest.main([*files, *OPTIONS, *places, *(f"-pno:{p}" for p in UNUSED_PLUGINS)], [check])
    return check.outcome or {"status": "error", "message": pytests_report.getvalue()[-3000:]}


class Check:
    """A pytest plugin that runs one exercise's tests on one answer."""

    def __init__(self, job: Job) -> None:
        self.job, self.stdout = job, sys.stdout
        self.uses: list[Use] = []
        self.passed = 0
        self.outcome: dict[str, Any] = {}

    def end(self, status: str, message: str = "", **facts: Any) -> None:
        """Record the outcome, unless an earlier failure has been recorded."""
        facts |= {"status": status, "message": message[:8000], "tests_passed": self.passed}
        self.outcome = self.outcome or facts

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        wanted: list[pytest.Item] = []
        for pattern in self.job.exercise.tests:
            glob = pattern if "::" in pattern else f"{pattern}::*"
            matches = [i for i in items if fnmatchcase(i.nodeid.partition("[")[0], glob)]
            if items and not matches:
                self.end("error", f"No test matches {pattern}.")
            wanted += [item for item in matches if not item.get_closest_marker("gpu")]
        is_c = isinstance(self.job.exercise, CFile)
        items[:] = [item for item in dict.fromkeys(wanted) if is_c or not needs_compiler(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or self.outcome or not session.items:
            return True
        job = self.job
        with redirect_stdout(self.stdout), redirect_stderr(self.stdout), ExitStack() as undo:
            if problem := missing_tool(job.exercise):
                self.end("error", problem)
                return True
            prepare(job, undo)
            report("loading", status="failed", tests_total=len(session.items))
            # The runner stops an endless loop. This is in case the runner has been killed.
            limit = 10 + wall_seconds(job.exercise, job.seconds)
            faulthandler.dump_traceback_later(limit, exit=True)
            undo.callback(faulthandler.cancel_dump_traceback_later)
            try:
                self.load(undo)
            except NotBegun as error:
                self.end("todo", str(error), tests_total=None)
            except BaseException as error:
                self.fail(error)
            else:
                self.run_tests(session.items)
        if not self.outcome:
            self.compile()
        return True

    def load(self, undo: ExitStack) -> None:
        exercise, path = self.job.exercise, self.job.path
        if isinstance(exercise, Stage):
            undo.enter_context(chosen(path))
            with imported(path) as package:
                check_begun(exercise, package)
        else:
            self.uses = undo.enter_context(answer(exercise, path))

    def run_tests(self, items: list[pytest.Item]) -> None:
        for item, following in zip(items, [*items[1:], None], strict=True):
            report("test", test=item.name.partition("[")[0], tests_passed=self.passed)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
            if self.outcome:
                return
            self.passed += 1
        if idle := [str(use.target) for use in self.uses if not use.calls]:
            self.end("failed", f"Your {idle[0]} never ran, so the tests prove nothing.", test=None)

    def compile(self) -> None:
        """Pass an answer that has passed its tests, unless a GPU's compiler refuses it."""
        report("compiling", test=None)  # which stops the learner's clock
        try:
            self.end("passed", compile_for_a_gpu(self.job.exercise, self.job.path))
        except BadAnswer as refusal:
            self.end("failed", str(refusal))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        if call.excinfo:
            self.fail(call.excinfo.value)
        return (yield)

    def fail(self, error: BaseException) -> None:
        exercise, path = self.job.exercise, self.job.path
        if isinstance(error, pytest.skip.Exception):
            self.end("error", f"A test was skipped, so this cannot be checked here: {error}")
        elif isinstance(exercise, CudaFile) and (
            verdict := import_module("nanoinfer.learn.cuda_swap").verdict_on(error, exercise, path)
        ):
            self.end(*verdict)
        else:
            self.end("failed", explain(error, path, self.uses))


def missing_tool(exercise: Exercise) -> str | None:
    """Say what has to be installed before the exercise can be checked, if anything."""
    if isinstance(exercise, TritonFunction) and not find_spec("triton"):
        return NO_TRITON
    if isinstance(exercise, CFile):
        # These import torch, which some Python exercises can do without.
        from nanoinfer.kernels.cpu.build import BuildError
        from nanoinfer.kernels.gpu.shim.build import cxx_command
        from nanoinfer.learn.c_swap import compiler

        find_compiler = cxx_command if isinstance(exercise, CudaFile) else compiler
        try:
            find_compiler()
        except BuildError as error:
            return str(error)
    return None


def prepare(job: Job, undo: ExitStack) -> None:
    """Do the slow imports before the learner's clock starts. Only a C exercise may compile."""
    if isinstance(job.exercise, CudaFile):
        import_module("nanoinfer.learn.cuda_swap")
    elif isinstance(job.exercise, CFile):
        import_module("nanoinfer.learn.c_swap")
    else:
        for target in targets_of(job.exercise):
            import_module(target.module)
    with suppress(OSError):
        if b"torch" in job.path.read_bytes():
            import_module("torch")
    gc.freeze()  # or each collection walks through all of torch

    build: Any = sys.modules.get("nanoinfer.kernels.cpu.build")

    def refuse(*_: object) -> NoReturn:
        raise build.BuildError("The tests of a Python exercise run on the reference kernels.")

    if build and not isinstance(job.exercise, CFile):
        undo.enter_context(renamed(build.load_library, refuse))


def needs_compiler(item: Any) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "c_kernels" in item.fixturenames or parameters.get("kernels") == "cpu"


if __name__ == "__main__":
    main(Path(sys.argv[1]))
