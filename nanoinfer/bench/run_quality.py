"""The comparison that --quality asks for, from reading the text to saving the figures."""

import re
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

from tqdm import tqdm

from nanoinfer.bench import quality
from nanoinfer.bench.report import save_json
from nanoinfer.console.flags import arguments_for
from nanoinfer.files import as_text
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.load import load
from nanoinfer.models.prefix_lm import refuse_prefix_lm

FORMAT, VERSION = "nanoinfer-quality", 1
CHARACTERS_PER_TOKEN = 16  # more than any ordinary text has: the rest of a huge file stays unread
NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # as_text turns a stray byte into a surrogate


def run_quality(arguments: Namespace) -> None:
    config = LoadConfig(**arguments_for(LoadConfig, arguments))
    text = read_text(arguments.quality, CHARACTERS_PER_TOKEN * arguments.quality_tokens)
    in_float32 = replace(config, dtype="float32", quantization=None, kv_cache_dtype="auto")
    exact, tokenizer = load(in_float32)
    refuse_prefix_lm(exact, "--quality")
    if exact.backend.quantization:
        raise ValueError(
            f"{arguments.model} is quantised already, and --quality needs float32 to compare "
            "with. Name the model that it was made from."
        )

    token_ids = tokenizer.encode(text)[: arguments.quality_tokens]
    windows = quality.cut_into_windows(token_ids, min(quality.WINDOW, exact.config.n_positions))
    if not windows:
        raise ValueError(
            f"{arguments.quality} gives {len(token_ids)} tokens, and at least "
            f"{quality.SHORTEST_WINDOW} are needed. Give a longer text."
        )
    model, _ = load(config)
    name = arguments.quantization or str(model.backend.dtype).removeprefix("torch.")
    if arguments.kv_cache_dtype != "auto":
        name += f"+kv-{arguments.kv_cache_dtype}"
    models = {"float32": exact, name: model}
    qualities = quality.compare(exact, models, tqdm(windows, leave=False, disable=None))

    print(
        f"{arguments.model}, {model.backend.kernels.name} kernels; {qualities[name].predictions:,} "
        f"predictions in {len(token_ids):,} tokens of {arguments.quality.name}\n"
    )
    print(quality.quality_table(qualities))
    if arguments.json:
        formats = {name: asdict(figures) for name, figures in qualities.items()}
        content = {"model": arguments.model, "text": str(arguments.quality), "formats": formats}
        save_json(arguments.json, FORMAT, VERSION, content)


def read_text(path: Path, characters: int) -> str:
    with as_text(path.open("rb")) as file:
        try:
            text = file.read(characters)
        except UnicodeError:  # half a character of UTF-16
            text = "\0"
    if NOT_TEXT.search(text):
        raise ValueError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.")
    return text
