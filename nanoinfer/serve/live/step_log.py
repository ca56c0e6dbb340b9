"""The latest steps of an engine, for the page's timeline.

The page polls about ten times a second, and a step may be much shorter than that. So an observer
(plugins/tracing/) writes down every step. Recording takes time, so the observer removes itself
once no page reads it.
"""

import secrets
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from nanoinfer.engine.engine import Engine
from nanoinfer.plugins.tracing.recorder import recorder_of
from nanoinfer.plugins.tracing.step import Step

MOST_STEPS, MOST_NAMES, MOST_WAITING = 160, 2048, 32
UNREAD_SECONDS = 5.0


class StepLog:
    """An observer of the latest steps. Only the engine's thread uses it, so it needs no lock."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.last_read = engine, time.monotonic()
        self.id = secrets.token_hex(4)  # differs between replicas, and after a restart
        self.steps: deque[dict[str, Any]] = deque(maxlen=MOST_STEPS)
        self.cursors: deque[str] = deque([f"{self.id}.start"], maxlen=MOST_STEPS + 1)
        self.names: dict[int, str] = {}  # by group number; the engine forgets a finished group

    def __call__(self, step: Step) -> None:
        if time.monotonic() - self.last_read > UNREAD_SECONDS + step.seconds:
            recorder_of(self.engine).observers.remove(self)
            return
        self.note_names()
        self.cursors.append(f"{self.id}.{step.index}")
        self.steps.append(
            {
                "seconds": step.seconds,
                "batch": [[w.request_id, w.kind, w.start, w.num_tokens] for w in step.batch],
                "waiting": step.waiting[:MOST_WAITING],
                "preempted": step.preempted,
            }
        )

    @property
    def cursor(self) -> str:
        """A name for the end of the log. A page sends it back, to get only the later steps."""
        return self.cursors[-1]

    def steps_after(self, seen: Sequence[str]) -> list[dict[str, Any]]:
        """Return the steps after this log's cursor in `seen`, or all of them if it has none."""
        start = next((i for i, cursor in enumerate(self.cursors) if cursor in seen), 0)
        return list(self.steps)[start:]

    def requests_of(self, response_ids: Sequence[str]) -> dict[int, tuple[int, int]]:
        """For each group of those responses, return which response and which prompt it is."""
        self.note_names()
        places = {response_id: place for place, response_id in enumerate(response_ids)}
        found = {}
        for number, name in self.names.items():
            # A name is RESPONSE_ID-PROMPT. On a replica, a dot and the attempt's id follow.
            response_id, _, prompt = name.partition(".")[0].rpartition("-")
            if response_id and response_id in places and prompt.isdecimal():
                found[number] = places[response_id], int(prompt)
        return found

    def note_names(self) -> None:
        self.names |= {number: group.name for number, group in self.engine.groups.items()}
        for number in list(self.names)[:-MOST_NAMES]:
            del self.names[number]


def step_log_of(engine: Engine) -> StepLog:
    """Return the engine's log, and keep it recording. If it has none, start one."""
    observers = recorder_of(engine).observers
    log = next((observer for observer in observers if isinstance(observer, StepLog)), None)
    if log is None:
        observers.append(log := StepLog(engine))
    log.last_read = time.monotonic()
    return log
