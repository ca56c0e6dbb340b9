"""Answering in a notebook."""

import linecache
import sys
from importlib.util import find_spec

import pytest

from nanoinfer import learn
from nanoinfer.cache.block_allocator import BlockAllocator
from nanoinfer.learn.catalog import all_exercises, find
from nanoinfer.learn.cells import answer_text
from nanoinfer.learn.exercise import CFile, TritonFunction
from nanoinfer.learn.handouts import is_attempt, targets_of
from tests.learn.answer import solved_text
from tests.learn.learner import ROOT, own_folder, python, write  # noqa: F401
from tests.tools import require

WRONG = "def free(self, request_id):\n    self.block_table.pop(request_id)\n"
WITH_HELPERS = """
import itertools as it
from collections import deque
from dataclasses import dataclass
from math import inf

NOTHING = []
unused = object()

@dataclass
class Stack:
    blocks: deque

def backwards(table):
    stack = Stack(deque(it.chain(table)))
    return [stack.blocks.pop() for _ in table if len(table) < inf]

def my_free(self, request_id):
    unused = self.num_tokens.pop(request_id, None)
    for block in backwards(self.block_table.pop(request_id, NOTHING)):
        self.release_block(block)
"""


def cell(text):
    """Run `text` much as a notebook would, and return its names."""
    names = {"__name__": "__main__", "In": [text]}
    file = f"<cell {hash(text)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names)
    return names


def test_importing_learn_and_reading_its_stubs_needs_no_torch():
    code = (
        "import sys; from nanoinfer import learn; from nanoinfer.learn.catalog import *;"
        "[learn.stub(e.name) for e in all_exercises()]; learn.check(1); learn.solution(1);"
        "sys.exit('torch' in sys.modules)"
    )
    assert python("-c", code).returncode == 0


@pytest.mark.parametrize("exercise", all_exercises(), ids=lambda exercise: exercise.name)
def test_an_untouched_cell_runs_is_to_do_and_saves_nothing(exercise, folder, capsys):
    answer = [learn.stub(exercise.name)]
    if not isinstance(exercise, CFile | TritonFunction):
        names = cell(*answer)
        answer = [names[target.name] for target in targets_of(exercise)]
        solved = cell(solved_text(exercise))
        assert is_attempt(exercise, answer_text(exercise, [solved[f.__name__] for f in answer]))
    learn.check(exercise.name, *answer)
    assert capsys.readouterr().out.startswith("TO DO")
    assert not folder.exists()


def test_an_answer_is_saved_with_what_it_needs_and_no_more(folder, capsys):
    learn.check("free", cell(WITH_HELPERS)["my_free"])
    assert capsys.readouterr().out.startswith("PASSED")
    saved = (folder / "04_free.py").read_text()
    assert saved.startswith("# nanoinfer exercise free, format 1\n")
    assert "object()" not in saved


def test_a_class_is_saved_without_the_notebooks_own_name_and_annotations():
    names = cell(f"block_size: int = 4\n{WITH_HELPERS}")
    saved = answer_text(find("free"), [names["my_free"]])
    assert "class Stack" in saved and "__main__" not in saved


def test_the_import_of_a_submodule_is_saved_whole():
    text = "import xml.dom.minidom\ndef free(self, request_id):\n    xml.dom.minidom.Document()"
    names = cell(text)
    names["In"] += ["import xml.misspelt", "a cell that is not Python"]
    done = python("-c", answer_text(find("free"), [names["free"]]) + "free(None, 0)")
    assert done.returncode == 0, done.stderr


def test_a_new_answer_keeps_the_ones_before(folder, capsys):
    first = write(folder, "free", "my notes, and a syntax error").read_bytes()
    for text in WRONG, WRONG, solved_text(find("free")):
        learn.check("free", cell(text)["free"])
    assert "04_free.2.py" in capsys.readouterr().out
    kept = sorted((folder / "history").iterdir())
    assert len(kept) == 2, "checking the same text again displaces nothing"
    assert kept[0].read_bytes() == first and kept[1].read_text().endswith(WRONG)


def test_an_untouched_stub_never_replaces_an_answer(folder, capsys):
    path = write(folder, "free")
    learn.check("free", cell(learn.stub("free"))["free"])
    assert "PASSED" in capsys.readouterr().out
    assert path.read_text() == solved_text(find("free"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fre"], "Did you mean 'free'?"),
        ([99], "no chapter 99"),
        ([None], "no exercise None"),
        (["free", None], "not a NoneType"),
        (["free", len, len], "learn.check('free', free)"),
        (["free", BlockAllocator.free], "engine's own"),
        (["free", lambda self, request_id: None], "lambda"),
        (["free", cell("def free(request_id): pass")["free"]], "takes (self, request_id)"),
        (["free", cell("t = object()\ndef free(self, request_id): t")["free"]], "uses `t`"),
    ],
)
def test_a_mistaken_call_is_explained_and_neither_raises_nor_saves(
    arguments, words, folder, capsys
):
    learn.check(*arguments)
    assert words in capsys.readouterr().out
    assert not folder.exists()


def test_a_folder_that_cannot_be_written_does_not_raise(folder, capsys):
    folder.write_text("a file is in the way")
    learn.check("free", WRONG)
    assert capsys.readouterr().out.startswith("Not checked.")


def test_there_are_two_hints(capsys):
    for level in 1, 2:
        learn.hint("free", level)
        assert find("free").hints[level - 1] in " ".join(capsys.readouterr().out.split())
    with pytest.raises(ValueError, match="from 1 to 2"):
        learn.hint("free", 3)


@pytest.mark.parametrize(
    ("what", "words"),
    [
        (BlockAllocator, "class BlockAllocator:"),
        (BlockAllocator(1, 1).take_block, "\ndef take_block(self)"),
        (BlockAllocator.num_free_blocks, "@property\ndef num_free_blocks"),
        (sys.modules[BlockAllocator.__module__], "class OutOfBlocksError"),
        ("kernels/cpu/linear.c", "#include"),
        ("nanoinfer/batch.py::Batch.of", "def of("),
    ],
)
def test_source_shows_any_part_of_the_engine(what, words, capsys):
    learn.source(what)
    assert words in capsys.readouterr().out


@pytest.mark.parametrize("what", [len, pytest.fail, 3, "nothing.py", "batch.py::nothing"])
def test_source_refuses_what_is_not_the_engines(what):
    with pytest.raises(ValueError, match="nanoinfer"):
        learn.source(what)


@pytest.mark.parametrize(
    ("what", "words"),
    [("kernels/cpu/linear.c::linear", "Leave out '::linear'"), (ROOT / "LICENSE", "has no file")],
)
def test_source_explains_a_path_that_it_cannot_show(what, words):
    with pytest.raises(ValueError, match=words):
        learn.source(what)


def test_it_all_works_in_a_real_kernel(tmp_path):
    require(find_spec("nbclient") and find_spec("ipykernel"), "Jupyter")
    import nbclient
    from nbformat.v4 import new_code_cell, new_notebook

    texts = [
        "from nanoinfer import BlockAllocator, learn",
        WITH_HELPERS,
        'learn.check("free", my_free)',
        'learn.solution("free")',
        "learn.source(BlockAllocator, folded=False)",
        "with learn.my_code():\n    BlockAllocator(1, 1).free(0)",
    ]
    notebook = new_notebook(cells=[new_code_cell(text) for text in texts])
    nbclient.execute(notebook, cwd=tmp_path)
    checked, solution, source, ran = (cell.outputs[0] for cell in notebook.cells[2:])
    assert checked.text.startswith("PASSED")
    assert solution.data["text/html"].startswith("<details><summary")
    assert "release_block" in solution.data["text/html"]
    assert "release_block" not in solution.data["text/plain"]
    assert source.data["text/html"].startswith("<details open>")
    assert (ran.name, ran.text) == ("stdout", "Your code ran: BlockAllocator.free (1x).\n")
