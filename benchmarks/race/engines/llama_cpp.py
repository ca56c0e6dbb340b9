"""llama.cpp, built for this CPU, and driven through its C interface.

The loop is llama-batched-bench's, with tokens chosen and a prefix computed only once: a request
that starts as an earlier one does waits for that one's prompt, and then takes over its cache.
A conversation keeps its sequence from turn to turn, as it keeps its slot in llama-server.
"""

import ctypes
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import llama_cpp as llama
import numpy as np

from benchmarks.race.engines import second_half
from benchmarks.race.workloads import Reply, Request, Run, best_match, find_leaders

CONVERTER = Path(llama.__file__).parents[1] / "vendor/llama.cpp/convert_hf_to_gguf.py"
LARGEST_BATCH = 8192  # any workload's prompts at once. llama.cpp cuts them into `n_ubatch`.


class Token(NamedTuple):
    id: int
    position: int
    sequence: int
    wants_logits: bool


def convert(source: Path, folder: Path, settings: dict) -> None:
    exact = folder.with_name("llama.cpp.gguf")  # for every format to start from
    if not exact.exists():
        config = json.loads((source / "config.json").read_text())
        is_bfloat16 = config.get("dtype", config.get("torch_dtype")) == "bfloat16"
        flags = "--outtype", "bf16" if is_bfloat16 else "f32", "--outfile", folder / "exact.gguf"
        subprocess.run([sys.executable, CONVERTER, source, *flags], check=True)
        (folder / "exact.gguf").rename(exact)
    options = llama.llama_model_quantize_default_params()
    kind = settings["format"]
    options.ftype = getattr(llama, f"LLAMA_FTYPE_{'ALL' if kind == 'F32' else 'MOSTLY'}_{kind}")
    target = folder / "model.gguf"
    if llama.llama_model_quantize(bytes(exact), bytes(target), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not write {target}.")


class Engine:
    def __init__(self, folder: Path, settings: dict, threads: int) -> None:
        llama.llama_backend_init()
        options = llama.llama_model_default_params()
        options.use_extra_bufts = settings["repack"]
        if not settings["mmap"]:
            options.load_mode = llama.LLAMA_LOAD_MODE_NONE
        self.model = llama.llama_model_load_from_file(bytes(folder / "model.gguf"), options)
        if not self.model:
            raise RuntimeError("llama.cpp could not load the model.")
        self.vocab_size = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.batch = llama.llama_batch_init(LARGEST_BATCH, 0, 1)
        self.settings, self.threads, self.context = settings, threads, None

    def new_context(self, lengths: list[int], settings: dict) -> None:
        """Make a cache that just fits sequences of these lengths, and warm it up."""
        if self.context:
            llama.llama_free(self.context)
        options = llama.llama_context_default_params()
        options.kv_unified = settings["kv_unified"]
        options.n_ctx = sum(lengths) if options.kv_unified else len(lengths) * max(lengths)
        options.n_seq_max, options.n_ubatch = len(lengths), settings["n_ubatch"]
        options.n_batch = LARGEST_BATCH
        options.n_threads = options.n_threads_batch = self.threads
        options.flash_attn_type = settings["flash_attn"]
        options.type_k = options.type_v = getattr(llama, f"GGML_TYPE_{settings['cache']}")
        self.context = llama.llama_init_from_model(self.model, options)
        self.memory = llama.llama_get_memory(self.context)
        if settings["warm_up"]:
            self.decode([Token(0, position, 0, True) for position in range(max(16, len(lengths)))])
            llama.llama_memory_clear(self.memory, False)

    def decode(self, tokens: list[Token]) -> np.ndarray:
        """Return a row of logits for each token that wants one."""
        batch = self.batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.seq_id[i][0], batch.logits[i] = token
            batch.n_seq_id[i] = 1
        if status := llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}.")
        shape = sum(token.wants_logits for token in tokens), self.vocab_size
        return np.ctypeslib.as_array(llama.llama_get_logits(self.context), shape)

    def generate(self, requests: list[Request], settings: dict) -> Run:
        self.new_context([len(prompt) + new_tokens for prompt, new_tokens in requests], settings)
        leaders, outputs, times = find_leaders(requests), [[] for _ in requests], []
        start = time.perf_counter()
        tokens = [t for i, r in enumerate(requests) if i not in leaders for t in read(r, i, 0)]
        while tokens:
            choices = self.decode(tokens).argmax(axis=1).tolist()
            times.append(time.perf_counter() - start)
            sampled, tokens = [token for token in tokens if token.wants_logits], []
            while leaders:
                sequence, (leader, shared) = leaders.popitem()
                llama.llama_memory_seq_cp(self.memory, leader, sequence, -1, -1)
                llama.llama_memory_seq_rm(self.memory, sequence, shared, -1)
                tokens += read(requests[sequence], sequence, shared)
            for (_, position, sequence, _), choice in zip(sampled, choices, strict=True):
                outputs[sequence].append(choice)
                if len(outputs[sequence]) < requests[sequence].new_tokens:
                    tokens.append(Token(choice, position + 1, sequence, True))
                else:
                    llama.llama_memory_seq_rm(self.memory, sequence, -1, -1)
            tokens.sort(key=lambda token: token.sequence)  # or it may split the batch
        return Run(times[0], times[-1], outputs)

    def start_conversations(self, lengths: list[int], settings: dict) -> Reply:
        self.new_context(lengths, settings)
        cached: dict[int, list[int]] = {}  # the tokens in each sequence

        def reply(sequence: int, request: Request) -> Run:
            start, output, times = time.perf_counter(), [], []
            source, shared = best_match(cached, request.prompt)
            if source not in (None, sequence):
                llama.llama_memory_seq_cp(self.memory, source, sequence, -1, -1)
            llama.llama_memory_seq_rm(self.memory, sequence, shared, -1)
            tokens = read(request, sequence, shared)
            while len(output) < request.new_tokens:
                output.append(int(self.decode(tokens).argmax()))
                times.append(time.perf_counter() - start)
                tokens = [Token(output[-1], tokens[-1].position + 1, sequence, True)]
            cached[sequence] = request.prompt + output[:-1]
            return Run(times[0], times[-1], [output])

        return reply

    def logits(self, window: list[int]) -> np.ndarray:
        self.new_context([len(window)], self.settings)
        first = second_half(window).start
        return self.decode([Token(id_, i, 0, i >= first) for i, id_ in enumerate(window[:-1])])


def read(request: Request, sequence: int, start: int) -> list[Token]:
    """Return the tokens of a prompt, from `start` on."""
    prompt = request.prompt
    return [Token(prompt[i], i, sequence, i == len(prompt) - 1) for i in range(start, len(prompt))]
