"""Scheduling for a model that reads its prompt in both directions, which is called a prefix LM.

There, a prompt's first token depends on its last. So a prompt cannot be cut into chunks, and no
part of it can come from another prompt's blocks. The kernels take the chunk that starts a text to
be its prompt. After a preemption, the answer so far therefore has to wait for a later chunk.
"""

from nanoinfer.engine.scheduler import Plan, Scheduler
from nanoinfer.sampling.config import SamplingConfig


class WholePrompts(Scheduler):
    """Makes a request's first chunk exactly its prompt."""

    def schedule(self) -> Plan:
        plan = super().schedule()
        for request, count in list(plan.num_tokens.items()):
            if request.num_computed > 0:
                continue
            if count < request.num_prompt_tokens:
                del plan.num_tokens[request]  # it stays in `running`, and waits for a larger budget
                plan.budget += count
            else:
                plan.num_tokens[request] = request.num_prompt_tokens
                plan.budget += count - request.num_prompt_tokens
        return plan


def with_whole_prompts(scheduler_cls: type[Scheduler]) -> type[Scheduler]:
    """Return a class that schedules as this one does, and then keeps the prompts whole."""
    if issubclass(scheduler_cls, WholePrompts):
        return scheduler_cls
    return type(scheduler_cls.__name__, (WholePrompts, scheduler_cls), {})


def check_whole_prompt(length: int, params: SamplingConfig, max_num_batched_tokens: int) -> None:
    cause = "This model reads its prompt in both directions, so"
    if params.prompt_logprobs is not None:
        raise ValueError(
            f"{cause} it has seen each token that prompt_logprobs would score. Leave that out."
        )
    if length > max_num_batched_tokens:
        raise ValueError(
            f"{cause} the prompt's {length} tokens must fit in one step, but "
            f"max_num_batched_tokens is {max_num_batched_tokens}. Raise it, or shorten the prompt."
        )
