"""From a stream of checked prompts to a stream of results, with a bounded number in the engine."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

from tqdm import tqdm

from nanoinfer.api.engine_loop import EngineLoop, Inbox
from nanoinfer.api.inputs import CheckedRequest, Refused
from nanoinfer.api.outputs import RequestOutput, failure, request_output
from nanoinfer.engine.group import Group

logger = logging.getLogger("nanoinfer")


def run_requests(
    engine_loop: EngineLoop,
    requests: Iterator[CheckedRequest | Refused],
    most_at_once: int,
    *,
    by_index: bool,
) -> Generator[RequestOutput, None, None]:
    """Yield the result of each request as it finishes.

    A result's id is the prompt's index if `by_index`, and otherwise the engine's number for the
    request, which a trace shows. If `requests` itself raises, the requests already added are
    finished first, so that none is lost.
    """
    under_way: dict[Group, CheckedRequest] = {}
    inbox: Inbox = deque()
    ended = None
    try:
        while True:
            # Results go out before more prompts are read, since reading may have to wait.
            while not (ended or inbox) and len(under_way) < most_at_once:
                try:
                    checked = next(requests)
                except Exception as error:  # StopIteration too
                    ended = error
                    break
                if isinstance(checked, Refused):
                    yield failure(
                        str(checked.number), checked.prompt, checked.cause, "invalid_prompt"
                    )
                else:
                    under_way[engine_loop.add(inbox, checked)] = checked
            if not under_way:
                break
            group = engine_loop.wait_for(inbox)
            checked = under_way.pop(group)
            yield request_output(
                str(checked.number if by_index else group.number), checked.prompt, group
            )
    finally:
        engine_loop.abandon(under_way)
    if ended and not isinstance(ended, StopIteration):
        raise ended


def run_all(
    engine_loop: EngineLoop,
    requests: list[CheckedRequest],
    use_tqdm: bool | Callable[..., Any],
    title: str,
) -> list[RequestOutput]:
    """Queue all of the requests at once, and return their results in the same order.

    `use_tqdm` turns the progress bar on or off, or is a function that makes one, as tqdm does.
    """
    make_bar = use_tqdm if callable(use_tqdm) else tqdm
    bar = make_bar(total=len(requests), desc=title, unit="prompt", disable=not use_tqdm)
    results = run_requests(engine_loop, iter(requests), len(requests), by_index=False)
    outputs = []
    with bar, closing(results):
        for output in results:
            outputs.append(output)
            bar.update()
            if output.error:
                logger.warning("Request %s failed. %s", output.request_id, output.error)
    return sorted(outputs, key=lambda output: int(output.request_id))
