"""One GGUF file, run by nanoinfer and by llama.cpp: their speed, their memory and their answers.

    python -m benchmarks.gguf_files speed [--format Q4_K_M] [--rounds 5]
    python -m benchmarks.gguf_files answers [--model smollm2] [--formats Q8_0 Q4_K_M]

llama.cpp is the race's build, with the race's settings, and its own code quantises every file.
`speed` uses Llama 3.2 1B's shape with random weights. The engines take turns, and the figures are
medians. `answers` uses real weights, and compares with the same file dequantised to float32.
"""

import argparse
import itertools
import os
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.race.baselines import BASELINES, MODELS, OURS, RANDOM_MODEL
from benchmarks.race.quality import WINDOWS, course_prose
from benchmarks.race.schedule import SHORT
from benchmarks.race.work_folder import WorkFolder
from benchmarks.race.worker import ROOT, Worker
from benchmarks.race.workloads import WORKLOADS, Request, Run, draw_requests, tokens_per_second
from nanoinfer.bench.machine import describe_machine
from nanoinfer.bench.quality import cut_into_windows, kl_divergence, predict
from nanoinfer.loading.building import build_from_floats
from nanoinfer.loading.checkpoints.opening import open_checkpoint
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.registry import model_class
from nanoinfer.text.tokenizer import Tokenizer

PEER = "llama.cpp"
TEXTS, PROMPT_TOKENS, NEW_TOKENS = 8, 48, 32  # for the greedy answers


def settings_of(engine: str, workload: str = "") -> dict:
    return {} if engine == OURS else BASELINES[PEER].settings(4, workload)


def start(stack: ExitStack, work_folder: WorkFolder, folder: Path) -> dict[str, Worker]:
    workers = {engine: stack.enter_context(work_folder.worker(engine)) for engine in (OURS, PEER)}
    for engine, worker in workers.items():
        worker.call("load", folder, settings_of(engine), len(os.sched_getaffinity(0)))
    return workers


def speed(work_folder: WorkFolder, kind: str, rounds: int) -> None:
    folder = work_folder.convert(PEER, RANDOM_MODEL, {"format": kind})
    print(f"{describe_machine()}\n{kind + ', tokens/s':18}{OURS:>11}{PEER:>11}  ratio")
    with ExitStack() as stack:
        workers = start(stack, work_folder, folder)
        for name in SHORT:
            [phase] = WORKLOADS[name].phases
            rates: dict[str, list[float]] = {OURS: [], PEER: []}
            for number, engine in itertools.product(range(rounds + 1), workers):
                requests = draw_requests(WORKLOADS[name], (name, number))
                run = Run(*workers[engine].call("generate", requests, settings_of(engine, name)))
                if number:  # the first round is the warm-up
                    rates[engine].append(tokens_per_second(phase, requests, run))
            ratio = median(ours / theirs for ours, theirs in zip(*rates.values(), strict=True))
            print(f"{name:18}{median(rates[OURS]):11.1f}{median(rates[PEER]):11.1f}{ratio:7.2f}")
        ours, theirs = (worker.call("peak_memory") / 1e6 for worker in workers.values())
        weights, file = workers[OURS].call("sizes")["weight_bytes"], folder / "model.gguf"
    print(f"{'peak memory, MB':18}{ours:11,.0f}{theirs:11,.0f}")
    print(
        f"Our weights take {weights / 1e6:,.0f} MB, and the file {file.stat().st_size / 1e6:,.0f}."
    )


def answers(work_folder: WorkFolder, model: str, kind: str) -> None:
    folder = work_folder.convert(PEER, model, {"format": kind})
    config = LoadConfig(folder, dtype="float32", device="cpu")
    checkpoint = open_checkpoint(config)
    floats = build_from_floats(model_class(checkpoint), checkpoint, config, None)
    ids = Tokenizer(checkpoint.folder).encode(course_prose())
    windows, saved = cut_into_windows(ids)[:WINDOWS], work_folder.folder / "logits.npy"
    exact = torch.cat([predict(floats, window) for window in windows])
    starts = range(0, TEXTS * 500, 500)
    requests = [Request(ids[i : i + PROMPT_TOKENS], NEW_TOKENS) for i in starts]

    logits, texts = {}, {}
    with ExitStack() as stack:
        for engine, worker in start(stack, work_folder, folder).items():
            rows = []
            for window in windows:
                worker.call("save_logits", window, saved)
                rows.append(torch.from_numpy(np.load(saved)))
            logits[engine] = torch.cat(rows)
            texts[engine] = Run(*worker.call("generate", requests, settings_of(engine))).outputs
    ours, theirs = (kl_divergence(exact, own).mean() for own in logits.values())
    same = (logits[OURS].argmax(1) == logits[PEER].argmax(1)).float().mean()
    equal = sum(a == b for a, b in zip(*texts.values(), strict=True))
    print(f"{kind:8}{ours:12.5f}{theirs:14.5f}{same:17.1%}{f'{equal} of {TEXTS}':>13}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["speed", "answers"])
    parser.add_argument("--format", default="Q4_K_M")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", choices=MODELS, default="smollm2")
    parser.add_argument(
        "--formats", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
    )
    parser.add_argument("--home", type=Path, default=ROOT / "build/race", help="the work folder")
    arguments = parser.parse_args()
    work_folder = WorkFolder(arguments.home)
    if arguments.what == "speed":
        speed(work_folder, arguments.format, arguments.rounds)
        return
    print(f"{'':8}{'our KL':>12}{'llama.cpp KL':>14}{'same next token':>17}{'same texts':>13}")
    for kind in arguments.formats:
        answers(work_folder, arguments.model, kind)


if __name__ == "__main__":
    main()
