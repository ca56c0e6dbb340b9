"""nanoinfer's `LLM`, with nothing set but the format. Unlike the peers, it also makes the text."""

import math
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.race.engines import engine_options
from benchmarks.race.workloads import Reply, Request, Run
from nanoinfer import LLM, SamplingParams
from nanoinfer.models.experts import MatrixStack
from nanoinfer.models.layers import Linear


def convert(source: Path, folder: Path, settings: dict) -> None:
    """Do what `python -m nanoinfer.quantize` does."""
    from nanoinfer.loading.config import LoadConfig
    from nanoinfer.loading.saved.writing import save_quantised

    folder.rmdir()  # it makes the folder itself
    save_quantised(LoadConfig(source, quantization=settings["format"], device="cpu"), folder)


class Engine:
    def __init__(self, folder: Path, settings: dict, threads: int) -> None:
        torch.set_num_threads(threads)
        self.llm = LLM(folder, device="cpu", **engine_options(settings))

    def generate(self, requests: list[Request], settings: dict) -> Run:
        self.llm.reset_prefix_cache()
        return self.timed(requests)

    def start_conversations(self, lengths: list[int], settings: dict) -> Reply:
        self.llm.reset_prefix_cache()
        return lambda _, request: self.timed([request])

    def timed(self, requests: list[Request]) -> Run:
        prompts = [{"prompt_token_ids": request.prompt} for request in requests]
        params = [SamplingParams(temperature=0, ignore_eos=True, max_tokens=n) for _, n in requests]
        start = time.time()  # the clock of a request's metrics
        results = self.llm.generate(prompts, params, use_tqdm=False)
        seconds = time.time() - start
        first_token = min(result.metrics.first_token_time for result in results) - start
        return Run(first_token, seconds, [result.outputs[0].token_ids for result in results])

    def logits(self, window: list[int]) -> np.ndarray:
        from nanoinfer.bench.quality import predict

        return predict(self.llm.engine.runner.model, window).numpy()

    def sizes(self) -> dict[str, int]:
        """Return the fields of cost.Sizes."""
        model = self.llm.engine.runner.model
        config, weights = model.config, dict(model.named_parameters())
        linears = [layer for layer in model.modules() if isinstance(layer, Linear)]
        layer_weights = sum(math.prod(linear.shape) for linear in linears)
        weight_bytes = sum(w.nbytes for name, w in weights.items() if "position" not in name)
        for stack in model.modules():
            if isinstance(stack, MatrixStack):  # a step cannot avoid one token's experts
                count, top_k = len(stack.weight), config.experts.top_k
                layer_weights += top_k * math.prod(stack.shape[1:])
                weight_bytes -= (count - top_k) * stack.weight[0].nbytes
        return {
            "layer_weights": layer_weights,
            "head_weights": config.vocab_size * config.n_embd,
            "attention_width": config.n_layer * config.n_embd,
            "weight_bytes": weight_bytes,
            "cache_bytes": model.new_kv_cache(1, 16).bytes_per_block // 16,
        }
