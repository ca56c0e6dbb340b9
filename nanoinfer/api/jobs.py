"""From a stream of prompts to a stream of results, with only a few under way at any time.

    prompts --jobs_for--> checked and tokenized --run_jobs--> results, as they finish

Tokenizing happens between steps, not in a thread beside them. It is a thousandth of the work (see
docs/performance.md), and a thread would only take a core away from the kernels.
"""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from nanoinfer.api.driver import Driver, Inbox
from nanoinfer.api.outputs import RequestOutput, failure, request_output
from nanoinfer.api.prompts import prompt_text, read_prompt
from nanoinfer.engine.engine import Engine
from nanoinfer.engine.group import Group
from nanoinfer.engine.images import PromptImage
from nanoinfer.sampling.params import SamplingParams, params_over

logger = logging.getLogger("nanoinfer")


class Job(NamedTuple):
    """A prompt that the engine is sure to accept."""

    number: int
    prompt: str | None
    prompt_ids: list[int]
    params: SamplingParams
    images: list[PromptImage]


class Refused(NamedTuple):
    number: int
    prompt: str | None
    cause: str


def jobs_for(engine: Engine, prompts: Any, params: Any) -> Iterator[Job | Refused]:
    """Pair prompts with their settings now, and check each one when it is asked for."""
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        prompts = [prompts]
    if params is None or isinstance(params, SamplingParams):
        settings = itertools.repeat(own_copy(params, engine))
        return (check(engine, i, prompt, next(settings)) for i, prompt in enumerate(prompts))
    if isinstance(params, str | Mapping) or not isinstance(params, Iterable):
        raise ValueError("sampling_params must be a SamplingParams, or one for each prompt.")
    if isinstance(prompts, Sized) and isinstance(params, Sized) and len(prompts) != len(params):
        raise ValueError(
            f"There are {len(prompts)} prompts but {len(params)} sampling_params. "
            "Give one for all, or one for each."
        )
    each = itertools.chain(params, itertools.repeat("missing"))
    return (check(engine, i, prompt, next(each), True) for i, prompt in enumerate(prompts))


def checked_jobs(engine: Engine, prompts: Any, params: Any) -> list[Job]:
    """Return a job for every prompt, or raise for the first that is bad."""
    jobs = []
    for job in jobs_for(engine, prompts, params):
        if isinstance(job, Refused):
            raise ValueError(f"Prompt {job.number}: {job.cause}")
        jobs.append(job)
    return jobs


def checked_job(engine: Engine, prompt: object, params: SamplingParams) -> Job:
    """Return the job for one prompt, or raise if it is bad."""
    job = check(engine, 0, prompt, params)
    if isinstance(job, Refused):
        raise ValueError(job.cause)
    return job


def default_params(engine: Engine) -> SamplingParams:
    """Return the settings that the model's makers recommend."""
    return params_over(engine.tokenizer.sampling_defaults)


def own_copy(params: object, engine: Engine) -> SamplingParams:
    """The caller may have changed a field since it was checked, or may change one later."""
    if params is not None and not isinstance(params, SamplingParams):
        raise ValueError(
            f"Its sampling_params are {params!r}. Give a SamplingParams for each prompt."
        )
    return default_params(engine) if params is None else replace(params)


def check(
    engine: Engine, number: int, prompt: object, params: Any, copy: bool = False
) -> Job | Refused:
    try:
        params = own_copy(params, engine) if copy else params
        model, longest = engine.runner.model, engine.config.max_model_len
        ids, images = read_prompt(prompt, model, engine.tokenizer, longest)
        engine.check(ids, params)
    except ValueError as error:
        return Refused(number, prompt_text(prompt), str(error))
    return Job(number, prompt_text(prompt), ids, params, images)


def run_jobs(
    driver: Driver, jobs: Iterator[Job | Refused], most_at_once: int, *, by_index: bool
) -> Generator[RequestOutput, None, None]:
    """Yield the result of each job as it finishes.

    A result's id is the job's number if `by_index`, and else the engine's, which a trace shows.
    If `jobs` itself raises, those that are under way are finished first, so that none is lost.
    """
    under_way: dict[Group, Job] = {}
    inbox: Inbox = deque()
    ended = None
    try:
        while True:
            # Results go out before more prompts are read, since reading may have to wait.
            while not (ended or inbox) and len(under_way) < most_at_once:
                try:
                    job = next(jobs)
                except Exception as error:  # StopIteration too
                    ended = error
                    break
                if isinstance(job, Refused):
                    yield failure(str(job.number), job.prompt, job.cause, "invalid_prompt")
                else:
                    under_way[driver.add(inbox, job.prompt_ids, job.params, job.images)] = job
            if not under_way:
                break
            group = driver.wait_for(inbox)
            job = under_way.pop(group)
            yield request_output(str(job.number if by_index else group.number), job.prompt, group)
    finally:
        driver.abandon(under_way)
    if ended and not isinstance(ended, StopIteration):
        raise ended


def run_all(driver: Driver, jobs: list[Job], on_result: Callable[[], Any]) -> list[RequestOutput]:
    """Queue all of the jobs at once, and return their results in the same order."""
    outputs = []
    with closing(run_jobs(driver, iter(jobs), len(jobs), by_index=False)) as results:
        for output in results:
            outputs.append(output)
            on_result()
            if output.error:
                logger.warning("Request %s failed. %s", output.request_id, output.error)
    return sorted(outputs, key=lambda output: int(output.request_id))
