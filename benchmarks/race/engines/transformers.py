"""transformers: `generate` for requests of one length, and its continuous batching for a mix."""

import copy
import shutil
import time
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.race.engines import second_half
from benchmarks.race.workloads import Reply, Request, Run, best_match


class Stopwatch(list[float]):
    """A streamer that notes when it is given the prompts, and then each step's tokens."""

    def put(self, _: object) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def convert(source: Path, folder: Path, settings: dict) -> None:
    """Save the model again. That drops the masks in GPT-2's file, which break the converters."""
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=settings["format"])
    model.save_pretrained(folder)
    for path in source.iterdir():
        if path.name.startswith(("tokenizer", "vocab", "merges", "special_tokens")):
            shutil.copyfile(path, folder / path.name)


class Engine:
    def __init__(self, folder: Path, settings: dict, threads: int) -> None:
        torch.set_num_threads(threads)
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.model = load(folder, dtype=settings["dtype"], attn_implementation="sdpa")

    def generate(self, requests: list[Request], settings: dict) -> Run:
        if "continuous" in settings:
            return self.generate_continuously(requests, settings["continuous"])
        return self.generate_together(requests)

    def generate_together(self, requests: list[Request], **options: object) -> Run:
        ids, times = torch.tensor([request.prompt for request in requests]), Stopwatch()
        start = time.perf_counter()
        with torch.inference_mode():
            output = self.model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=requests[0].new_tokens,
                do_sample=False,
                eos_token_id=None,
                streamer=times,
                **options,
            )
        return Run(times[1] - start, times[-1] - start, output[:, ids.shape[1] :].tolist())

    def generate_continuously(self, requests: list[Request], options: dict) -> Run:
        with self.model.continuous_batching_context_manager(
            generation_config=transformers.GenerationConfig(do_sample=False, eos_token_id=-1),
            continuous_batching_config=transformers.ContinuousBatchingConfig(**options),
        ) as manager:
            start = time.perf_counter()
            names = [manager.add_request(prompt, max_new_tokens=n) for prompt, n in requests]
            results = [manager.get_result(timeout=3600) for _ in requests]
            seconds = time.perf_counter() - start
        outputs = {result.request_id: result.generated_tokens for result in results}
        return Run(float("nan"), seconds, [outputs[name] for name in names])

    def start_conversations(self, lengths: list[int], settings: dict) -> Reply:
        """Each conversation keeps its cache, and a new one starts from a copy of another's."""
        cached, caches = {}, {}

        def reply(number: int, request: Request) -> Run:
            source, shared = best_match(cached, request.prompt)
            if source is None:
                caches[number] = transformers.DynamicCache()
            elif source != number:
                caches[number] = copy.deepcopy(caches[source])
                caches[number].crop(shared - len(cached[source]))  # a negative count is removed
            run = self.generate_together([request], past_key_values=caches[number])
            cached[number] = request.prompt + run.outputs[0][:-1]
            return run

        return reply

    def logits(self, window: list[int]) -> np.ndarray:
        with torch.inference_mode():
            logits = self.model(torch.tensor([window[:-1]])).logits
        return logits[0, second_half(window)].float().numpy()
