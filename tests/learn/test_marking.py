"""python -m nanoinfer.learn mark, and `check --dir` on a folder that a learner has handed in."""

import csv
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from nanoinfer.learn.catalog import find
from nanoinfer.learn.checking import verdicts
from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.commands import main
from nanoinfer.learn.handouts import stub_text
from nanoinfer.learn.marking.sheet import text_cell
from nanoinfer.learn.marking.submission import Doubt, Submission
from nanoinfer.learn.project import verdicts as project_verdicts
from tests.learn.answer import solved_text
from tests.learn.learner import ROOT, own_folder  # noqa: F401

FREE = find("free")
RIGHT, STUB = solved_text(FREE), stub_text(FREE)
WRONG = RIGHT.replace("reversed", "list")
EXPORTS = "from .block_allocator import BlockAllocator\n"


def fill(folder, files):
    """Write each text at its path. A dict in place of a text makes a zip archive."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with zipfile.ZipFile(path, "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        else:
            path.write_text(content, encoding="utf-8")
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def learn(monkeypatch, capsys):
    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["learn", *map(str, arguments)])
        assert main() == status
        return capsys.readouterr()

    return run


@pytest.fixture
def mark(learn, tmp_path):
    """Marks a class, and returns the rows by learner, and what was printed."""

    def run(files, *options, status=0):
        submissions, sheet = fill(tmp_path / "class", files), tmp_path / "marks.csv"
        before = contents(submissions)
        printed = learn("mark", submissions, "--csv", sheet, *options, status=status).out
        assert contents(submissions) == before
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            return {row["learner"]: row for row in csv.DictReader(file)}, printed

    return run


@pytest.fixture
def checked(monkeypatch):
    """Replaces the worker: an answer's text decides its verdict. Lists the jobs that it got."""
    seen = []

    def run_jobs(jobs):
        for job in jobs:
            seen.append(job)
            text = (job.path / "__init__.py" if job.path.is_dir() else job.path).read_text("utf-8")
            if "raises" in text:
                raise RuntimeError("The worker broke.")
            if "no compiler" in text:
                yield Verdict(job.exercise, "error", "There is no C compiler.")
            else:
                yield Verdict(job.exercise, "failed" if text == WRONG else "passed")

    monkeypatch.setattr(verdicts, "run_jobs", run_jobs)
    monkeypatch.setattr(project_verdicts, "run_jobs", run_jobs)
    return seen


@pytest.mark.parametrize(
    "name",
    ["04_Free.py", "04_free.PY", "04_free.py.txt", "04_free (1).py", "4-free.py", "free.py"],
)
def test_a_misnamed_answer_is_found_and_named(tmp_path, name):
    path, note = Submission(fill(tmp_path, {f"lab/{name}": RIGHT})).answer(FREE)
    assert path == tmp_path / "lab" / name and name in note and "`04_free.py`" in note


def test_an_answer_under_any_name_is_known_by_its_first_line(tmp_path):
    fill(tmp_path, {"final.py": f"# nanoinfer exercise free, format 1\n{RIGHT}"})
    assert Submission(tmp_path).answer(FREE)[0] == tmp_path / "final.py"


def test_a_misnamed_answer_is_found_among_a_projects_files(tmp_path):
    fill(tmp_path, {"__init__.py": EXPORTS, "04_Free.py": RIGHT})
    assert Submission(tmp_path).answer(FREE)[0] == tmp_path / "04_Free.py"


def test_a_name_that_contains_another_belongs_to_the_longer(tmp_path):
    submission = Submission(fill(tmp_path, {"03_Decode_Step.py": "x = 1"}))
    assert list(submission.copies) == [find("decode_step")]


@pytest.mark.parametrize(
    "other", ["history/04_free.py", ".ipynb_checkpoints/04_free.py", "__MACOSX/a/04_free.py"]
)
def test_the_copies_that_tools_make_are_ignored(tmp_path, other):
    submission = Submission(fill(tmp_path, {"a/04_free.py": RIGHT, other: WRONG}))
    assert submission.answer(FREE) == (tmp_path / "a/04_free.py", "") and not submission.notes()


@pytest.mark.parametrize("other", [RIGHT, RIGHT.replace("\n", "\r\n"), STUB])
def test_an_equal_copy_or_a_stub_is_no_rival(tmp_path, other):
    fill(tmp_path, {"a/04_free.py": RIGHT, "b/04_free.py": other})
    assert Submission(tmp_path).answer(FREE) == (tmp_path / "a/04_free.py", "")


def test_the_right_name_wins_and_the_other_copy_is_named(tmp_path):
    fill(tmp_path, {"04_free.py": RIGHT, "04_free_old.py": WRONG})
    path, note = Submission(tmp_path).answer(FREE)
    assert path.name == "04_free.py" and "not `04_free_old.py`" in note


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"04_free.py": RIGHT, "b/04_free.py": WRONG}, "differ: `04_free.py`, `b/04_free.py`"),
        ({"04_free.py": STUB, "04_free (1).py": RIGHT}, "04_free (1).py"),
        ({"04_free.docx": "PK"}, "not a source file"),
        ({"04_free.py": "#" * 1_000_001}, "1,000,000 bytes"),
        ({"04_free.py": "# nanoinfer exercise free, format 2\n"}, "Upgrade nanoinfer"),
        ({"04_fere.py": RIGHT, "04_resize.py": "x = 1"}, "04_fere.py"),
        ({"04_paged_memory.ipynb": "{}", "01_gpt.py": "x = 1"}, "04_paged_memory.ipynb"),
        ({"Untitled.ipynb": "{}"}, "Untitled.ipynb"),
        ({"answers.py": RIGHT}, "answers.py"),
        ({"work.zip": {"exercises/04_free.py": RIGHT}, "01_gpt.py": "x = 1"}, "work.zip"),
        ({"work.zip": {"exercises/04_fere.py": RIGHT}}, "work.zip"),
        ({"work.zip": "cut short"}, "work.zip"),
        ({"work.rar": "Rar!"}, "work.rar"),
    ],
)
def test_work_that_needs_a_person_is_in_doubt(tmp_path, files, words):
    with pytest.raises(Doubt) as doubt:
        Submission(fill(tmp_path, files)).answer(FREE)
    assert words in str(doubt.value)


@pytest.mark.parametrize(
    "files",
    [
        {"04_free.py": STUB},
        {"01_gpt.py": "x = 1", "notebooks/04_paged_memory.ipynb": "{}"},
        {"01_gpt.py": "x = 1", "unpacked.zip": {"01_gpt.py": "x = 1"}},
        {"engine/__init__.py": EXPORTS, "engine/free.py": "x = 1", "try_it.py": "x = 1"},
    ],
)
def test_an_exercise_that_is_not_begun_is_not_in_doubt(tmp_path, files):
    assert Submission(fill(tmp_path, files)).answer(FREE) == (None, "")


def test_our_own_answers_in_a_whole_checkout_are_not_the_learners(tmp_path):
    files = {"nanoinfer/learn/chapters/c.py": "", "nanoinfer/scratch/__init__.py": EXPORTS}
    fill(tmp_path / "nanoinfer", files | {"tests/released/04_free.py": RIGHT})
    submission = Submission(tmp_path)
    assert submission.answer(FREE) == (None, "") and submission.project() is None


@pytest.mark.parametrize("place", [".", "my_engine", "week 9/My Engine (final)"])
def test_a_project_is_found_under_any_name(tmp_path, place):
    fill(tmp_path, {f"{place}/__init__.py": EXPORTS, f"{place}/part/__init__.py": EXPORTS})
    assert Submission(tmp_path).project() == tmp_path / place


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/__init__.py": EXPORTS, "b/__init__.py": f"{EXPORTS}x = 1"}, "differ: `a`, `b`"),
        ({"my_engine/weights.py": "x = 1"}, "no `__init__.py`"),
        ({"engine/_init_.py": EXPORTS}, "engine/_init_.py"),
        ({"engine/__init__.py.txt": EXPORTS}, "engine/__init__.py.txt"),
        ({"04_free.py": RIGHT, "p.zip": {"engine/__init__.py": EXPORTS}}, "p.zip"),
    ],
)
def test_a_project_that_needs_a_person_is_in_doubt(tmp_path, files, words):
    with pytest.raises(Doubt) as doubt:
        Submission(fill(tmp_path, files)).project()
    assert words in str(doubt.value)


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and named pipes")
def test_links_and_pipes_are_named_and_not_followed(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.py")
    assert "`loop`, `pipe.py`" in Submission(tmp_path).notes()[0]


def test_each_learner_gets_a_row(mark, checked):
    files = {"b/deep/04_free.py": WRONG, "a/04_free.py": RIGHT, "a/e/__init__.py": EXPORTS}
    files |= {"c/essay.pdf": "", "__MACOSX/a/04_free.py": "", "a.zip": {}, "04_free.py": RIGHT}
    rows, printed = mark(files, "--chapters", "4,3", "--stages", "5-6")
    assert list(rows) == ["a", "b", "c"]
    assert list(rows["a"].items())[:10] == [
        ("learner", "a"),
        ("exercises (of 7)", "1"),
        ("stages (of 2)", "2"),
        ("not marked", "0"),
        ("chapter 3 (of 3)", "0"),
        ("chapter 4 (of 4)", "1"),
        ("stage 5 (generate)", "1"),
        ("stage 6 (blocks)", "1"),
        ("failed", ""),
        ("notes", ""),
    ]
    assert (rows["b"]["exercises (of 7)"], rows["b"]["failed"]) == ("0", "free")
    assert "essay.pdf" in rows["c"]["notes"]
    assert "[2/3] b: 0 of 7 exercises passed" in printed
    assert "not marked:\n    04_free.py\n    a.zip\n" in printed


def test_only_what_is_named_is_checked(mark, checked):
    files = {"a/04_free.py": RIGHT, "a/01_gpt.py": "x = 1", "a/e/__init__.py": EXPORTS}
    mark(files, "--chapters", 4)
    mark(files, "--stages", "blocks")
    assert [job.exercise.name for job in checked] == ["free", "blocks"]


def test_an_error_is_never_a_zero_and_harms_no_other_learner(mark, checked):
    files = {"a/04_free.py": "'raises'", "b/04_free.py": RIGHT, "b/09_tile.c": "no compiler"}
    rows, _ = mark(files | {"c.zip": {"04_free.py": RIGHT}}, "--chapters", 4, 9, status=1)
    assert rows["a"]["chapter 4 (of 4)"] == "not marked" and "broke" in rows["a"]["notes"]
    assert (rows["b"]["chapter 4 (of 4)"], rows["b"]["chapter 9 (of 4)"]) == ("1", "not marked")
    assert rows["b"]["exercises (of 8)"] == "1 passed, 1 not marked"
    assert rows["b"]["notes"] == "Not marked (tile): There is no C compiler."
    assert rows["c.zip"]["exercises (of 8)"] == "not marked"


@pytest.mark.parametrize(
    "name", ["=1+1", "+1", "-1", "@a", "007", "1-2", "1e5", " =a", "Mar-1", "SEPT2", "true", "'a"]
)
def test_a_name_that_a_spreadsheet_would_convert_gets_an_apostrophe(name):
    assert text_cell(name) == f"'{name}"


@pytest.mark.parametrize("name", ["s007", "May", "Mark 2", "Zoë", "李"])
def test_any_other_name_is_kept(name):
    assert text_cell(name) == name


def test_a_name_that_is_not_text_is_spelled_out():
    assert text_cell("a\r=b\udce9") == r"a\r=b\udce9"


def test_the_file_is_utf_8_with_a_byte_order_mark(mark, tmp_path):
    rows, _ = mark({"李, 明/a.pdf": "", "007/a.pdf": ""})
    assert list(rows) == ["'007", "李, 明"]
    assert (tmp_path / "marks.csv").read_bytes().startswith(b"\xef\xbb\xbflearner,")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("class --csv no/marks.csv", "Cannot write"),
        ("class --csv marks.xlsx", "ends in .csv"),
        ("class --csv folder.csv", "name of a file"),
        ("class --csv class/a/marks.csv", "among the submissions"),
        ("class/a --csv marks.csv", "holds no folders, only `04_free.py`"),
        ("class.zip --csv marks.csv", "not a folder"),
        ("class --csv marks.csv --chapters 4-99", "no chapter"),
        ("class --csv marks.csv --stages 3-1", "no stage"),
        ("class --csv marks.csv --time-limit 0", "--time-limit"),
        ("class", "--csv"),
    ],
)
def test_a_mistake_is_refused_before_any_check(
    learn, checked, tmp_path, monkeypatch, arguments, words
):
    monkeypatch.chdir(fill(tmp_path, {"class/a/04_free.py": RIGHT, "folder.csv/a": ""}))
    with pytest.raises(ValueError, match=words):
        learn("mark", *arguments.split())
    assert not checked


def test_a_write_that_is_interrupted_leaves_the_earlier_marks(mark, checked, tmp_path, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[:20])
        raise KeyboardInterrupt

    fill(tmp_path, {"marks.csv": "earlier"})
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(KeyboardInterrupt):
        mark({"a/04_free.py": RIGHT})
    assert (tmp_path / "marks.csv").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"class", "marks.csv"}


def test_a_score_finds_nested_answers_and_keeps_its_fields(learn, checked, tmp_path):
    files = {"lab/04_Free.py": RIGHT, "a/04_resize.py": "a", "b/04_resize.py": "b", "x.zip": {}}
    printed = learn("check", 4, "--dir", fill(tmp_path, files), "--json", status=1)
    score = json.loads(printed.out)
    assert list(score) == ["format", "nanoinfer", "folder", "passed", "total", "exercises"]
    assert (score["passed"], score["total"]) == (1, 4)
    resize, free, *_ = rows = score["exercises"]
    assert [row["status"] for row in rows] == ["error", "passed", "todo", "todo"]
    assert "differ" in resize["message"] and "lab/04_Free.py" in free["message"]
    assert "x.zip" in printed.err


def test_check_takes_the_file_in_its_usual_place_and_names_the_other(learn, checked, tmp_path):
    fill(tmp_path, {"04_free.py": RIGHT, "00_backup/04_free.py": WRONG})
    printed = learn("check", "--dir", tmp_path)
    assert printed.out.startswith("PASSED  free") and "00_backup/04_free.py" in printed.err
    assert "[x] free" in learn("--dir", tmp_path).out


def test_check_names_a_notebook_in_place_of_answers(learn, tmp_path):
    fill(tmp_path, {"04_paged_memory.ipynb": "{}"})
    assert "04_paged_memory.ipynb" in learn("check", "--dir", tmp_path, status=1).err


@pytest.mark.slow
def test_real_checks_keep_each_learner_apart(mark, tmp_path, monkeypatch):
    litter = "open('litter', 'w').close()\nopen(__file__ + '.litter', 'w').close()\n"
    vandal = "import nanoinfer.cache.block_allocator as module\nmodule.BlockAllocator = None\n"
    files = {"a/04_free.py": "while True: pass", "a/04_resize.py": "import os\nos._exit(3)"}
    files |= {"b/04_free.py": vandal, "c/lab/04_Free.py": litter + RIGHT}
    monkeypatch.chdir(fill(tmp_path / "class", files))
    rows, _ = mark({}, "--chapters", 4, "--time-limit", 1)
    assert [row["chapter 4 (of 4)"] for row in rows.values()] == ["0", "0", "1"]
    assert [row["failed"] for row in rows.values()] == ["resize, free", "free", ""]


@pytest.mark.slow
def test_a_real_project_is_marked_beside_an_answer(mark, tmp_path):
    package = fill(tmp_path, {"class/a/__init__.py": EXPORTS, "class/a/04_free.py": RIGHT})
    shutil.copy(ROOT / "nanoinfer/scratch/block_allocator.py", package / "class/a")
    rows, _ = mark({}, "--stages", 6, 7)
    assert (rows["a"]["stage 6 (blocks)"], rows["a"]["stage 7 (paged_attention)"]) == ("1", "0")
