"""Checking a submission. Work that is in doubt gets the status "error", and never a zero."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nanoinfer.learn.checking.runner import Verdict
from nanoinfer.learn.checking.verdicts import judge_files, recording
from nanoinfer.learn.exercise import Exercise
from nanoinfer.learn.folder import answer_path, is_attempted
from nanoinfer.learn.marking.submission import Doubt, Submission
from nanoinfer.learn.project import verdicts as project_verdicts
from nanoinfer.learn.project.package import NAME
from nanoinfer.learn.project.stages import Stage


@dataclass
class Marks:
    """One learner's results."""

    learner: str
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Answers:
    """What a submission has for each of some exercises."""

    exercises: Sequence[Exercise]
    paths: dict[Exercise, Path] = field(default_factory=dict)
    doubts: dict[Exercise, str] = field(default_factory=dict)
    notes: dict[Exercise, str] = field(default_factory=dict)


def find_answers(submission: Submission, exercises: Sequence[Exercise]) -> Answers:
    answers = Answers(exercises)
    for exercise in exercises:
        try:
            path, note = submission.answer(exercise)
        except Doubt as doubt:
            answers.doubts[exercise] = str(doubt)
            continue
        if path:
            answers.paths[exercise] = path
        if note:
            answers.notes[exercise] = note
    return answers


def prefer_usual_files(answers: Answers, submission: Submission) -> None:
    """The folder of `check --dir` may be one to work in, with older copies in its subfolders."""
    for exercise in answers.exercises:
        usual = answer_path(exercise, submission.folder)
        if exercise in answers.doubts and is_attempted(exercise, submission.folder):
            answers.notes[exercise] = f"{answers.doubts.pop(exercise)} Checked `{usual.name}`."
            answers.paths[exercise] = usual
        elif answers.paths.get(exercise, usual) != usual and is_attempted(exercise, usual.parent):
            answers.paths[exercise] = usual  # one of several equal copies


def judge_found(answers: Answers, seconds: float | None) -> Iterator[Verdict]:
    """Yield a verdict for each exercise, in order. No other learner's code runs in their worker."""
    for verdict in judge_files(answers.exercises, answers.paths, seconds):
        doubt = answers.doubts.get(verdict.exercise)
        yield Verdict(verdict.exercise, "error", doubt) if doubt else verdict


def check_found(answers: Answers, folder: Path, seconds: float | None) -> Iterator[Verdict]:
    """Yield the verdicts, and note in the folder's progress those on files in their usual place."""
    usual = [e for e, path in answers.paths.items() if path == answer_path(e, folder)]
    return recording(judge_found(answers, seconds), usual, folder)


def with_note(verdict: Verdict, answers: Answers) -> Verdict:
    parts = [verdict.message, answers.notes.get(verdict.exercise)]
    return replace(verdict, message="\n\n".join(filter(None, parts)))


def mark(
    folder: Path, exercises: Sequence[Exercise], stages: Sequence[Stage], seconds: float | None
) -> Marks:
    """Check one learner's work. Their code runs as a copy, in an empty working directory."""
    marks = Marks(folder.name)
    try:
        submission = Submission(folder)
        marks.notes += submission.notes()
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, chdir(scratch):
            answers = find_answers(submission, exercises)
            marks.notes += answers.notes.values()
            for exercise, path in answers.paths.items():
                answers.paths[exercise] = shutil.copyfile(path, answer_path(exercise, Path.cwd()))
            marks.verdicts.extend(judge_found(answers, seconds))
            if stages:
                marks.verdicts.extend(judge_project(submission, stages, Path.cwd() / NAME, seconds))
    except Exception as error:  # whatever one submission does, the others have to be marked
        left = [*exercises, *stages][len(marks.verdicts) :]
        marks.verdicts += [Verdict(e, "error", f"{type(error).__name__}: {error}") for e in left]
    return marks


def judge_project(
    submission: Submission, stages: Sequence[Stage], copy: Path, seconds: float | None
) -> Iterator[Verdict]:
    try:
        project = submission.project()
    except Doubt as doubt:
        yield from [Verdict(stage, "error", str(doubt)) for stage in stages]
        return
    answers = {path for copies in submission.copies.values() for path in copies}
    for path in submission.paths:  # an exercise imports nanoinfer, which no project's file may do
        if project and project in path.parents and path.is_file() and path not in answers:
            target = copy / path.relative_to(project)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    yield from project_verdicts.judge(stages, copy, seconds)
