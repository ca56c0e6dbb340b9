"""Pause, single step and a limit on the blocks, for one page at a time.

These delay every client, and a page can disconnect without notice. So a page has the controls only
on a lease, which it must renew. When that runs out, the engine resumes with all of its blocks.

    page      pause   renew   renew   (the laptop is closed)
    engine    |------------ paused ---------------------------|  resumes by itself
                                      |---- LEASE_SECONDS ----|
"""

import asyncio
import time
from functools import partial

from nanoinfer.api.async_llm import AsyncLLM
from nanoinfer.serve.errors import ApiError
from nanoinfer.serve.fields import Body
from nanoinfer.serve.live.few_blocks import limit_blocks, restore_blocks, restore_if_needed
from nanoinfer.validation import one_of, whole_number

ACTIONS = ["pause", "step", "resume", "limit_blocks", "restore_blocks", "release", "renew"]
LEASE_SECONDS = 3.0
UNATTENDED_SECONDS = 300.0  # an open page renews by itself, even if its user has walked away


class Controls:
    def __init__(self, llm: AsyncLLM) -> None:
        self.llm = llm
        llm.before_step = restore_if_needed
        self.paused = self.limited = False
        self.holder: str | None = None  # the page that has the lease
        self.last_action = self.last_renewal = 0.0
        self.watchdog: asyncio.Task[None] | None = None
        self.lock = asyncio.Lock()  # an action waits for a step, and another must not overtake it

    async def carry_out(self, body: Body) -> bool:
        """Do the body's `action` for its `page`, and return whether that page now has the lease."""
        action, page = one_of("action", body.get("action"), ACTIONS), body.get("page")
        if not (isinstance(page, str) and page):
            raise ValueError("page must be a string, and different for each open page.")
        if action == "renew":  # it takes no lock, or a long step could make the lease run out
            if page == self.holder:
                self.last_renewal = time.monotonic()
            return page == self.holder
        async with self.lock:
            if self.holder not in (None, page):
                message = "Another page is using the controls. Resume or close that page first."
                raise ApiError(409, "controls_in_use", message)
            try:
                await self.apply(action, body.get("blocks"))
            finally:
                self.holder = page if self.paused or self.limited else None
                self.last_action = self.last_renewal = time.monotonic()
                if self.holder and not self.watchdog:
                    self.watchdog = asyncio.create_task(self.release_when_abandoned())
            return page == self.holder

    async def apply(self, action: str, blocks: object = None) -> None:
        if action == "limit_blocks":
            await self.llm.on_each_engine(partial(limit_blocks, whole_number("blocks", blocks, 1)))
            self.limited = True
        if action in ("restore_blocks", "release"):
            await self.llm.on_each_engine(restore_blocks)
            self.limited = False
        if action in ("pause", "step"):
            self.paused = True
            await self.llm.pause_generation()
        if action == "step":
            await self.llm.step_while_paused()
        if action in ("resume", "release"):
            self.paused = False
        if not self.paused:
            await self.llm.resume_generation()  # this also updates the metrics' free blocks

    async def release_when_abandoned(self) -> None:
        while self.holder:
            await asyncio.sleep(LEASE_SECONDS / 10)
            async with self.lock:
                has_expired = time.monotonic() - self.last_renewal > LEASE_SECONDS
                is_unattended = time.monotonic() - self.last_action > UNATTENDED_SECONDS
                if has_expired or is_unattended:
                    await self.apply("release")
                    self.holder = None
        self.watchdog = None
