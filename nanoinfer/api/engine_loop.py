"""Sharing one engine among callers that may be interrupted, may cancel, or may be on other threads.

LLM and AsyncLLM both use their engine through this class. A caller that is waiting for a result
steps the engine, which advances all requests. A finished group is put in the inbox (a queue) of
the caller that added it.

An exception or Ctrl-C can occur between any two lines, and leave the scheduler half-updated. We do
not try to repair that. Outputs do not depend on how they are computed, so the engine restarts,
with every group that has not been abandoned.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

import torch

from nanoinfer.api.inputs import CheckedRequest
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.group import Group
from nanoinfer.plugins.pooling.params import EmbeddingParams
from nanoinfer.plugins.pooling.request import PoolingGroup

Result = TypeVar("Result")
Inbox = deque[Group]


class EngineLoop:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.lock = threading.RLock()
        self.inboxes: dict[Group, Inbox] = {}
        self.abandoned: deque[Group] = deque()
        self.busy = self.interrupted = False

    def add(
        self, inbox: Inbox, checked: CheckedRequest, group_cls: Callable[..., Group] = Group
    ) -> Group:
        """Call Engine.add, and arrange for the group to be put in `inbox` when it finishes."""
        if isinstance(checked.params, EmbeddingParams):
            group_cls = PoolingGroup
        if checked.adapter:
            group_cls = partial(group_cls, adapter=checked.adapter)

        def add() -> Group:
            group = self.engine.add(
                checked.prompt_ids, checked.params, checked.images, group_cls, checked.priority
            )
            self.inboxes[group] = inbox
            return group

        return self.safely(add)

    def wait_for(self, inbox: Inbox) -> Group:
        """Step the engine until there is a group in `inbox`, and take it out."""
        # The steps need not each enter the mode, then. But an observer must not find itself in it.
        with nullcontext() if self.engine.recorder else torch.inference_mode():
            while not inbox:
                with self.lock:
                    if not inbox:  # another thread may have run our last step meanwhile
                        self.step()
        return inbox.popleft()

    def step(self) -> None:
        """Run one step, put each finished group in its inbox, and tell the observers."""
        with self.lock:
            self.safely(self._step)
            if self.engine.recorder:
                self.engine.recorder.publish()

    def abandon(self, groups: Iterable[Group]) -> None:
        """Abort groups before the engine is next used.

        The abort is deferred, since the garbage collector can close a generator during a step.
        """
        self.abandoned.extend(groups)

    def safely(self, action: Callable[[], Result]) -> Result:
        """Run `action` under the lock, after any pending restart and aborts."""
        with self.lock:
            if self.busy:
                raise ValueError(
                    "A logits processor, a scheduler or a function given to apply_model cannot "
                    "call the LLM that is running it."
                )
            try:
                self.busy = True
                # `interrupted` stays set, unless `action` returns.
                needs_restart, self.interrupted = self.interrupted, True
                if needs_restart:
                    self._restart()
                while self.abandoned:
                    self.inboxes.pop(self.abandoned[0], None)
                    self.engine.abort(self.abandoned.popleft())
                result = action()
                self.interrupted = False
                return result
            finally:
                self.busy = False

    def _step(self) -> None:
        for group in self.engine.step():
            if group in self.inboxes:
                self.inboxes[group].append(group)
                del self.inboxes[group]

    def _restart(self) -> None:
        """Restart the groups that `inboxes` lists. The engine's own list may be half-updated."""
        for group in list(self.abandoned):
            if self.inboxes.pop(group, None) is not None:
                for request in group.requests:
                    if not request.finish_reason:
                        request.finish("abort")
        self.inboxes = {group: inbox for group, inbox in self.inboxes.items() if group not in inbox}
        self.engine.groups = {group.number: group for group in self.inboxes}
        self.engine.restart()
