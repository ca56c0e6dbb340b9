"""The ranks of a ring as threads of this process, for checks and small experiments.

Only one rank runs at a time, until it has to wait for a message. So we can see the moment at which
no rank can go on, and a wrong ring raises an error where a real one would wait for ever.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from nanoinfer.learn.split.ring import Link
from nanoinfer.validation import whole_number

Result = TypeVar("Result")


class OutOfStep(RuntimeError):
    """The ranks' sends and receives do not match."""


class ThreadLink(Link):
    def __init__(self, rank: int, size: int, ring: list["ThreadLink"], lock: threading.Condition):
        super().__init__(rank, size)
        self.ring, self.lock = ring, lock
        self.inbox: deque[Tensor] = deque()
        self.is_waiting = self.has_ended = False

    def put(self, tensor: Tensor) -> None:
        self.ring[(self.rank + 1) % self.size].inbox.append(tensor)
        self.lock.notify_all()

    def get(self) -> Tensor:
        self.is_waiting = True
        self.lock.wait_for(lambda: self.inbox or not any(link.can_go_on for link in self.ring))
        if not self.inbox:
            raise OutOfStep(
                f"Deadlock: rank {self.rank} of {self.size} waits for a message that will never "
                "come.\nIn each step, every rank has to send first, and then receive once."
            )
        self.is_waiting = False
        return self.inbox.popleft()

    @property
    def can_go_on(self) -> bool:
        return not self.has_ended and (bool(self.inbox) or not self.is_waiting)


def on_threads(size: int, action: Callable[[Link], Result]) -> list[Result]:
    """Call `action(link)` on each of `size` ranks, and return the results in the ranks' order."""
    ring: list[ThreadLink] = []
    lock = threading.Condition()
    ring += [ThreadLink(rank, size, ring, lock) for rank in range(whole_number("size", size, 1))]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def run(link: ThreadLink) -> None:
        with lock, torch.no_grad():
            try:
                results[link.rank] = action(link)
            except BaseException as error:
                errors[link.rank] = error
            link.has_ended = True
            lock.notify_all()

    threads = [threading.Thread(target=run, args=(link,), daemon=True) for link in ring]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        # One rank's error leaves the others waiting, so any other error comes before a deadlock.
        raise errors[min(errors, key=lambda rank: (isinstance(errors[rank], OutOfStep), rank))]
    if unread := [link.rank for link in ring if link.inbox]:
        raise OutOfStep(
            f"Rank {unread[0]} of {size} was sent a message that it never received.\n"
            "The next all-reduce would take that message for one of its own."
        )
    return [results[rank] for rank in range(size)]
