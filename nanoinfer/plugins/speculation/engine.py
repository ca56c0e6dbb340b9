"""An engine whose steps can give a request several tokens.

    schedule -> draft -> forward -> verify -> update

The scheduler plans the step as ever, and knows nothing of drafts. They get the budget and the
blocks that it leaves over, so they never hold anybody up. A draft goes through the model as the
rest of its request's chunk. With blocks of 4, and two of five guesses accepted:

    during the pass    |t0 t1 t2 t3|t4 d0 d1 d2|d3 d4 .  . |
    afterwards         |t0 t1 t2 t3|t4 t5 t6 . |                and t7 is yet to be computed

Nothing has to be erased. The slot of d2 is past the text's end, where attention never looks.
"""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from nanoinfer.engine.config import EngineConfig
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.flight import runner_for
from nanoinfer.engine.group import Group
from nanoinfer.engine.request import Request
from nanoinfer.engine.runner import Runner, chunk_of, row_owners
from nanoinfer.engine.scheduler import Plan
from nanoinfer.models.model import Model
from nanoinfer.plugins.speculation.drafter import Drafter, Drafts
from nanoinfer.plugins.speculation.pacer import Pacer
from nanoinfer.plugins.speculation.verify import verify
from nanoinfer.sampling.result import Sample
from nanoinfer.text.tokenizer import Tokenizer


class SpeculativeEngine(Engine):
    """A draft has up to `most` tokens. With no `pacer`, it is made whether it pays or not."""

    def __init__(
        self,
        model: Model,
        tokenizer: Tokenizer,
        config: EngineConfig,
        drafter: Drafter,
        most: int,
        pacer: Pacer | None = None,
    ) -> None:
        self.drafter, self.most, self.pacer = drafter, most, pacer
        super().__init__(model, tokenizer, config)

    def make_runner(self, model: Model, config: EngineConfig) -> Runner:
        return runner_for(model, self.tokenizer, config)

    def restart(self) -> None:
        super().restart()
        self.drafter.reset()

    @torch.inference_mode()
    def step(self) -> list[Group]:
        if not self.groups:
            return []
        lap = self.recorder.start(self.totals["num_steps"], self.scheduler)
        start, plan = time.perf_counter(), self.scheduler.schedule()
        lap("schedule", None)  # the plan is not complete yet
        drafts = self.add_drafts(plan)
        lap("draft", plan)
        hidden, logits = lap("forward", self.forward(plan, drafts))

        row_of = {owner: row for row, owner in enumerate(row_owners(plan))}
        plain = {request: n for request, n in plan.num_tokens.items() if request not in drafts}
        sampled = self.runner.sample(replace(plan, num_tokens=plain), logits) if plain else {}
        verify(drafts, partial(self.sample_next, logits, row_of))
        lap("sample", sampled)

        kept = plain | {request: self.settle(request, draft) for request, draft in drafts.items()}
        moved = [*self.scheduler.update(replace(plan, num_tokens=kept), sampled), *drafts]
        going_on = [r for r in moved if r in plan.num_tokens and not r.finish_reason]
        self.drafter.note(hidden, {r: row_of[r, len(r.token_ids) - 2] for r in going_on})
        if self.pacer and all(count == 1 for count in plain.values()):
            lengths = [len(draft) for draft in drafts.values()]
            self.pacer.timed(lengths, len(plan.num_tokens), time.perf_counter() - start)
        return self.report(plan, lap("update", moved))

    def add_drafts(self, plan: Plan) -> Drafts:
        """Lengthen the chunks of some decoding requests, and move those to the end of the batch."""
        rooms = {request: room for request in plan.num_tokens if (room := self.room(request, plan))}
        lengths = self.pacer.lengths(rooms, len(plan.num_tokens)) if self.pacer and rooms else rooms
        drafts = {}
        for request, guesses in (self.drafter.propose(lengths) if lengths else {}).items():
            if draft := guesses[: self.room(request, plan)]:  # the others have had their share
                self.scheduler.allocator.resize(request.id, len(request.token_ids) + len(draft))
                plan.num_tokens[request] = plan.num_tokens.pop(request) + len(draft)
                plan.budget -= len(draft)
                drafts[request] = draft
        return drafts

    def room(self, request: Request, plan: Plan) -> int:
        """Return the longest draft that a request of the plan could have."""
        length, allocator = len(request.token_ids), self.scheduler.allocator
        if request.num_uncomputed > 1 or length == request.num_prompt_tokens:
            return 0  # it is not decoding
        blocks = len(allocator.block_table[request.id]) + allocator.num_free_blocks
        spare_slots = blocks * allocator.block_size - length
        # A right draft brings one more token after it, so the last one need never be guessed.
        return min(self.most, request.num_tokens_left - 1, plan.budget, spare_slots)

    def forward(self, plan: Plan, drafts: Drafts) -> tuple[Tensor, Tensor]:
        """Run the target, and return hidden states and logits for the plan's `logit_positions`."""
        runner, model, chunks = self.runner, self.runner.model, []
        for request, count in plan.num_tokens.items():
            chunk = chunk_of(request, count, self.scheduler.allocator)
            chunks.append(chunk._replace(token_ids=[*chunk.token_ids, *drafts.get(request, [])]))
        hidden = model.hidden_states(runner.prepare(plan, chunks), runner.kv_cache)
        hidden = runner.score_prompts(plan, hidden)
        return hidden, model.logits(hidden)[:, : runner.vocab_size]

    def sample_next(
        self, logits: Tensor, row_of: dict[tuple[Request, int], int], requests: list[Request]
    ) -> list[Sample]:
        """Sample for each request from the row that was computed for its newest token."""
        rows = [row_of[request, len(request.token_ids) - 1] for request in requests]
        return self.runner.sampler.sample(logits, rows, requests)

    def settle(self, request: Request, draft: list[int]) -> int:
        """Give back the blocks of rejected guesses, and return how much of the chunk was right."""
        failed = request.finish_reason == "error"  # then its last token was a guess too
        accepted = len(request.token_ids) - request.num_computed - 2 + failed
        self.scheduler.allocator.resize(request.id, request.num_computed + 1 + accepted)
        self.totals.update(num_drafts=1, num_draft_tokens=len(draft), num_accepted_tokens=accepted)
        self.totals["num_generated_tokens"] += accepted
        self.recorder.verified(request, draft, accepted)
        if self.pacer:
            self.pacer.learn(request, len(draft), accepted)
        return 1 + accepted
