"""One rank that processes.py has started. It loads its part of a model, generates, and reports."""

import gc
import json
import os
import pickle
import queue
import sys
import threading
import traceback
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import BinaryIO

import psutil
import torch
from torch import Tensor

from nanoinfer.learn.catalog import select
from nanoinfer.learn.folder import answer_path
from nanoinfer.learn.mine import answer
from nanoinfer.learn.progress import has_passed
from nanoinfer.learn.split.model import generate, load_split
from nanoinfer.learn.split.processes import Job, Report
from nanoinfer.learn.split.ring import Link

CHAPTER = 24
TIMEOUT = 300  # seconds, for a rank that neither sends nor ends


class PipeLink(Link):
    """A link over two pipes.

    A pipe holds little, and every rank sends before it receives. So a thread keeps emptying the
    incoming pipe, or else all the ranks would wait to send.
    """

    def __init__(self, rank: int, size: int, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        super().__init__(rank, size)
        self.outgoing = outgoing
        self.inbox: queue.SimpleQueue[Tensor | None] = queue.SimpleQueue()
        threading.Thread(target=self.listen, args=(incoming,), daemon=True).start()

    def listen(self, incoming: BinaryIO) -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self.inbox.put(torch.from_numpy(pickle.load(incoming)))
        self.inbox.put(None)

    def put(self, tensor: Tensor) -> None:
        pickle.dump(tensor.numpy(), self.outgoing)
        self.outgoing.flush()

    def get(self) -> Tensor:
        with suppress(queue.Empty):
            if (tensor := self.inbox.get(timeout=TIMEOUT)) is not None:
                return tensor
        raise ConnectionError(f"Rank {(self.rank - 1) % self.size} has stopped sending.")


def run(job: Job, link: Link) -> Report:
    torch.set_num_threads(job.threads)
    folder, process = Path(job.exercises), psutil.Process()
    with ExitStack() as undo:
        # An answer that has not passed may be a ring that waits for ever, so it is left out.
        uses = {
            exercise.name: undo.enter_context(answer(exercise, answer_path(exercise, folder)))
            for exercise in select(CHAPTER)
            if has_passed(exercise, folder)
        }
        before = process.memory_info().rss
        model = load_split(job.model, link)
        if max(job.prompt) >= model.config.vocab_size:
            raise ValueError(f"The model has no token {max(job.prompt)}. Use its own tokenizer.")
        gc.collect()
        memory = process.memory_info().rss - before
        token_ids, times = [], [perf_counter()]
        for token_id in generate(model, job.prompt, job.max_tokens):
            token_ids.append(token_id)
            times.append(perf_counter())
    seconds = min(end - start for start, end in pairwise(times))
    weights = sum(weight.nbytes for weight in model.parameters())
    calls = {name: use.calls for name, [use] in uses.items()}
    return Report(os.getpid(), token_ids, weights, memory, seconds, len(link.sent), calls)


def main(folder: Path, rank: int) -> None:
    job = Job(*json.loads((folder / "job.json").read_text()))
    link = PipeLink(rank, job.size, os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what an answer prints must not be taken for a message
    (folder / f"{rank}.json").write_text(json.dumps(run(job, link)))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), int(sys.argv[2]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)  # an ordinary exit may wait for the thread that reads the pipe
