"""python -m nanoinfer.learn"""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from nanoinfer.learn.catalog import find
from nanoinfer.learn.commands import main
from nanoinfer.learn.folder import exercises_folder
from tests.learn.answer import solved_text
from tests.learn.learner import ROOT, own_folder, python, write  # noqa: F401
from tests.tools import has_pip, require

pytestmark = pytest.mark.slow

WRONG = solved_text(find("free")).replace("reversed", "list")


@pytest.fixture
def learn(monkeypatch, capsys):
    """Runs a command, and returns what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["learn", *map(str, arguments)])
        assert main() == status
        return capsys.readouterr().out

    return run


def test_a_learner_goes_from_a_stub_to_a_tick(learn, folder):
    assert "Next: python -m nanoinfer.learn start 1" in learn()
    assert "start free" in learn("check", "free", status=1)
    learn("start", 4)
    assert "raise NotImplementedError" in (folder / "04_free.py").read_text()
    assert "Stop button" in (folder / "04_hunt_4.py").read_text()
    assert "0 of 4 solved" in learn("check", status=1)

    write(folder, "free", WRONG)
    assert "at test 2 of 7: free releases the last block first" in learn("check", 4, status=1)
    assert "[~] free" in learn() and "check free" in learn()
    write(folder, "free")
    assert "PASSED" in learn("check", "free")
    assert "[x] free" in learn("progress")
    write(folder, "free", WRONG)
    assert "[~] free" in learn(), "the pass belonged to another text"


def test_start_never_touches_a_file_that_is_there(learn, folder):
    path = write(folder, "resize", "half a thought")
    assert learn("start", 4).startswith("kept")
    assert path.read_text() == "half a thought"


def test_a_tilde_that_the_shell_has_left_means_the_home_folder(learn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    learn("start", "free", "--dir=~/work")
    assert (tmp_path / "home/work/04_free.py").exists()


def test_hints_get_stronger_and_move_on_to_the_next_exercise(learn, folder):
    assert learn("hint", 4).startswith("Hint 1 of 2 for resize")
    assert learn("hint", 4).startswith("Hint 2 of 2 for resize")
    write(folder, "resize")
    learn("check", "resize")
    assert learn("hint", 4).startswith("Hint 1 of 2 for free")
    assert "self.release_block(table.pop())" in learn("solution", 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_a_windows_editor_passes(learn, folder, encoding):
    text = "# caf\N{LATIN SMALL LETTER E WITH ACUTE}\n" + solved_text(find("free"))
    write(folder, "free").write_text(text, encoding=encoding, newline="\r\n")
    assert "PASSED" in learn("check", "free")


def test_a_score_has_a_row_for_each_exercise_and_leaves_the_submission_alone(learn, tmp_path):
    submission = tmp_path / "a submission"
    files = [write(submission, "resize", "while True: pass"), write(submission, "free")]
    score = json.loads(
        learn("check", 4, "--dir", submission, "--json", "--time-limit", 1, status=1)
    )
    assert (score["format"], score["passed"], score["total"]) == (1, 1, 4)
    assert [row["status"] for row in score["exercises"]] == ["failed", "passed", "todo", "todo"]
    assert score["exercises"][1] == {
        "name": "free",
        "chapter": 4,
        "status": "passed",
        "tests_passed": 7,
        "tests_total": 7,
        "failed_test": None,
        "message": "",
    }
    assert set(submission.iterdir()) == set(files)


def test_watch_checks_again_on_each_save(folder):
    write(folder, "free", WRONG)
    command = [sys.executable, "-m", "nanoinfer.learn", "check", "4", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as watcher:
        try:
            verdicts = (line for line in watcher.stdout if line.startswith(("PASSED", "FAILED")))
            assert next(verdicts).startswith("FAILED")
            write(folder, "free")
            assert next(verdicts).startswith("PASSED")
        finally:
            watcher.kill()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["chek"], "must be one of"),
        (["check", "0"], "no chapter 0"),
        (["check", "resise"], "Did you mean 'resize'?"),
        (["start"], "needs a chapter"),
        (["start", "1", "--json"], "go with check"),
        (["check", "--dir", "no/such/folder"], "not a folder"),
        (["start", "1", "--dir", "README.md"], "not a folder"),
        (["check", "--time-limit", "nan"], "--time-limit"),
        (["watch", "--json"], "Choose one"),
    ],
)
def test_a_mistake_gets_one_line(arguments, words):
    result = python("-m", "nanoinfer.learn", *arguments)
    assert result.returncode == 2 and words in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("damage", ["{", "[]", '{"format": 1, "passed": 3}'])
def test_damaged_progress_is_rebuilt(learn, folder, damage):
    write(folder, "free")
    (folder / "progress.json").write_text(damage)
    learn("check", "free")
    assert "[x] free" in learn()


def test_files_from_a_later_release_are_refused_and_kept(learn, folder):
    write(folder, "free", "# nanoinfer exercise free, format 2\n" + solved_text(find("free")))
    assert "Upgrade nanoinfer" in learn("check", "free", status=1)
    (folder / "progress.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="Upgrade nanoinfer"):
        learn("hint")
    assert (folder / "progress.json").read_text() == '{"format": 2}'


def test_the_folder_is_in_the_checkouts_root_or_else_right_here(tmp_path, monkeypatch):
    monkeypatch.delenv("NANOINFER_EXERCISES")
    monkeypatch.chdir(ROOT / "tests" / "learn")
    assert exercises_folder() == ROOT / "exercises"
    monkeypatch.chdir(tmp_path)
    assert exercises_folder() == tmp_path / "exercises"


@pytest.mark.toolchain
def test_checks_work_from_a_wheel_with_no_checkout(folder, tmp_path):
    require(find_spec("build") and has_pip(), "the build package and pip")
    project, site = tmp_path / "project", tmp_path / "site"
    for name in "nanoinfer", "tests":
        shutil.copytree(ROOT / name, project / name)
    for name in "pyproject.toml", "setup.py", "README.md", "LICENSE":
        shutil.copy(ROOT / name, project)
    built = python("-m", "build", "--no-isolation", cwd=project)  # the sdist, and a wheel from that
    assert built.returncode == 0, built.stderr
    (wheel,) = (project / "dist").glob("*.whl")
    python("-m", "pip", "install", "--no-index", "--no-deps", "--target", site, wheel)
    shutil.rmtree(project)
    (site / "tests").mkdir()
    (site / "tests" / "__init__.py").touch()  # as some careless library on Colab might leave

    where = "from nanoinfer.learn.checking.worker import ROOT; print(ROOT)"
    elsewhere = {"cwd": tmp_path, "PYTHONPATH": str(site)}
    assert python("-c", where, **elsewhere).stdout.startswith(str(site))
    write(folder, "prefill")
    write(folder, "free", WRONG)
    result = python("-m", "nanoinfer.learn", "check", **elsewhere)
    assert "PASSED  prefill" in result.stdout and "[3, 0, 2]" in result.stdout, result.stdout
