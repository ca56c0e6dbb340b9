"""Each format's KL divergence from transformers' float32, on one text. It is measured once."""

import hashlib
import json
import re
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.race.baselines import MODELS, OURS
from benchmarks.race.work_folder import REQUIREMENTS, WorkFolder
from benchmarks.race.worker import ROOT
from nanoinfer.bench.quality import cut_into_windows, kl_divergence
from nanoinfer.loading.hub import find_model

WINDOWS = 4


def course_prose() -> str:
    """The course without its code and tables: English that none of the models was trained on."""
    text = "".join(path.read_text("utf-8") for path in sorted(ROOT.glob("tutorials/0*.md")))
    return re.sub(r"^```.*?^```\n+|^\|[^\n]*\n+", "", text, flags=re.DOTALL | re.MULTILINE)


def exact_logits(work_folder: WorkFolder, model: str) -> list[tuple[list[int], Path]]:
    """Return each window of tokens, and the file of its logits. A work folder reuses its text."""
    from tokenizers import Tokenizer

    folder = work_folder.folder / "quality" / model
    index = folder / "windows.json"
    if not index.exists():
        folder.mkdir(parents=True, exist_ok=True)
        tokenizer = Tokenizer.from_file(str(find_model(MODELS[model]) / "tokenizer.json"))
        windows = cut_into_windows(tokenizer.encode(course_prose()).ids)[:WINDOWS]
        with work_folder.load("transformers", model, {"dtype": "float32"}) as worker:
            for number, window in enumerate(windows):
                worker.call("save_logits", window, folder / f"{number}.npy")
        index.write_text(json.dumps(windows))
    windows = json.loads(index.read_text())
    return [(window, folder / f"{number}.npy") for number, window in enumerate(windows)]


def divergence(work_folder: WorkFolder, engine: str, model: str, settings: dict) -> float:
    """Return the mean KL, in nats. A change of code or settings discards the saved value."""
    code = sorted(ROOT.glob("nanoinfer/**/*.[ch]")) + sorted(ROOT.glob("nanoinfer/**/*.py"))
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for path in code if engine == OURS else [REQUIREMENTS]:
        digest.update(path.read_bytes())
    saved = work_folder.folder / "quality" / model / f"{engine}-{digest.hexdigest()[:16]}.json"
    if not saved.exists():
        print(f"Measuring the divergence of {engine} on {model}, {settings}", file=sys.stderr)
        windows, rows, rounded = exact_logits(work_folder, model), [], saved.with_suffix(".npy")
        with work_folder.load(engine, model, settings) as worker:
            for window, exact in windows:
                worker.call("save_logits", window, rounded)
                rows.append(
                    kl_divergence(*(torch.from_numpy(np.load(p)) for p in (exact, rounded)))
                )
        rounded.unlink()
        saved.write_text(json.dumps(torch.cat(rows).mean().item()))
    return json.loads(saved.read_text())
