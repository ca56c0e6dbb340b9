"""OpenVINO GenAI: its continuous batching, with a paged cache that can share prefixes."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino_genai as genai

from benchmarks.race.engines import second_half
from benchmarks.race.workloads import Reply, Request, Run, find_leaders

MODEL, CACHE = "openvino_model.xml", "compiled"


def convert(source: Path, folder: Path, settings: dict) -> None:
    """Export floats from transformers' files. For integers, `source` is the export in fp16."""
    mode, _, group = settings["format"].partition("+")
    if not mode.startswith("int"):
        command = Path(sys.executable).with_name("optimum-cli"), "export", "openvino"
        flags = "--task", "text-generation-with-past", "--weight-format", mode
        if subprocess.run([*command, "--model", source, *flags, folder]).returncode:
            raise RuntimeError("optimum-cli could not export the model.")
        return

    import nncf

    others = shutil.ignore_patterns("openvino_model.bin", CACHE)
    shutil.copytree(source, folder, dirs_exist_ok=True, ignore=others)
    model, mode = ov.Core().read_model(source / MODEL), nncf.CompressWeightsMode(mode)
    model = nncf.compress_weights(model, mode=mode, group_size=int(group or -1))
    ov.save_model(model, folder / MODEL, compress_to_fp16=False)


def group_size(folder: Path, sizes: int | list[int]) -> int:
    """Of several sizes for a group of inputs, return the first that divides the model's width."""
    if isinstance(sizes, int):
        return sizes
    config = json.loads((folder / "config.json").read_text())
    width = config.get("hidden_size") or config["n_embd"]
    return next((size for size in sizes if width % size == 0), sizes[0])


class Engine:
    def __init__(self, folder: Path, settings: dict, threads: int) -> None:
        self.folder = folder
        self.properties = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": settings["arithmetic"],
            "KV_CACHE_PRECISION": settings["cache"],
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group_size(folder, settings["activation_group"]),
        }
        if settings["keep_compiled"]:
            self.properties["CACHE_DIR"] = str(folder / CACHE)
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.max_num_batched_tokens = settings["step_tokens"]
        scheduler.num_kv_blocks = settings["blocks"]  # of 32 tokens
        self.pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", self.properties)

    def add(self, index: int, request: Request) -> Any:
        config = genai.GenerationConfig(max_new_tokens=request.new_tokens, ignore_eos=True)
        return self.pipeline.add_request(index, ov.Tensor(np.array([request.prompt])), config)

    def generate(self, requests: list[Request], settings: dict) -> Run:
        """It looks for a prefix when a request is added, so those that share one come later."""
        leaders, start = find_leaders(requests), time.perf_counter()
        handles = {i: self.add(i, r) for i, r in enumerate(requests) if i not in leaders}
        while not any(handle.can_read() for handle in handles.values()):
            self.pipeline.step()
        first_token = time.perf_counter() - start
        handles |= {i: self.add(i, requests[i]) for i in leaders}
        while self.pipeline.has_non_finished_requests():
            self.pipeline.step()
        seconds = time.perf_counter() - start
        outputs = [handles[i].read_all()[0].generated_ids for i in range(len(requests))]
        return Run(first_token, seconds, outputs)

    def start_conversations(self, lengths: list[int], settings: dict) -> Reply:
        """Its prefix cache is never emptied, so a turn is a request like any other."""
        return lambda _, request: self.generate([request], settings)

    def logits(self, window: list[int]) -> np.ndarray:
        """The pipelines give no logits, so this runs the same file on the plain runtime."""
        model = ov.Core().compile_model(self.folder / MODEL, "CPU", self.properties)
        ids = np.array([window[:-1]])
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(ids.size)[None],
            "beam_idx": np.zeros(1, np.int32),
        }
        return model.create_infer_request().infer(inputs)["logits"][0, second_half(window)]
