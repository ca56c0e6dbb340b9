"""Finding a model's files: on the disk, in the download cache, or on the Hugging Face hub."""

import os
from contextlib import suppress
from pathlib import Path

from nanoinfer.files import read_json_object
from nanoinfer.loading.checkpoints.files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    PICKLED,
    SAFETENSORS,
    TORCH_SUFFIXES,
    VOCABULARIES,
    weight_files,
)
from nanoinfer.loading.gguf.finding import ON_THE_HUB, cached_file, download_gguf

SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
    "gpt2-xl": "openai-community/gpt2-xl",
    "distilgpt2": "distilbert/distilgpt2",
}
POOLING_FILES = ["modules.json", "1_Pooling/config.json"]  # those of sentence-transformers
POOLING_FILES += ["sentence_bert_config.json", "config_sentence_transformers.json"]
SMALL_FILES = [
    *["config.json", "generation_config.json", ADAPTER_CONFIG],
    *[*VOCABULARIES, "tokenizer_config.json", "special_tokens_map.json"],
    *["merges.txt", "added_tokens.json"],
    *["chat_template.json", "chat_template.jinja", "additional_chat_templates/tool_use.jinja"],
    *["preprocessor_config.json", "processor_config.json"],
    *POOLING_FILES,
]
SPARE = {"merges.txt", "added_tokens.json"}  # a tokenizer.json holds these too


def find_model(model: str | os.PathLike[str], *, weights: bool = True) -> Path:
    """Return a model's folder or file. The network is used only if it is not here yet.

    Without `weights`, only the small files are fetched: the config, the tokenizer and the like.
    """
    if path := local_model(model, weights):
        return path
    if tagged := ON_THE_HUB.fullmatch(os.fspath(model)):  # its small files are inside it
        return download_gguf(tagged[1], tagged[2])
    return download(repository_of(model), weights)


def local_model(model: str | os.PathLike[str], weights: bool = True) -> Path | None:
    """Return a model's folder or file, or None if it has yet to be downloaded."""
    if not isinstance(model, str | os.PathLike) or not model:
        raise ValueError(f"model must be a name such as gpt2, or a folder, not {model!r}.")
    if path := on_the_disk(name := os.fspath(model)):
        return path
    if tagged := ON_THE_HUB.fullmatch(name):
        with suppress(OSError):
            folder = snapshot_of(tagged[1])
            return cached_file(folder, tagged[2], listed_files(folder))
        return None
    if "gguf" in name.lower() and (":" in name or name.lower().endswith(".gguf")):
        raise ValueError(
            f"There is no file {name}. Give a GGUF file's path, or name one on the hub in the "
            "form owner/repository:Q4_K_M."
        )
    if name[0] in "./~\\" or ":" in name or name.endswith(TORCH_SUFFIXES):
        raise ValueError(f"{name} is not a folder or a file. Name the model's folder.")
    # Other libraries cache a model under the name that they were given, which may be the short one.
    repository = repository_of(model)
    names = [repository, *(short for short, full in SHORT_NAMES.items() if full == repository)]
    return next(filter(None, (cached_folder(name, weights) for name in names)), None)


def on_the_disk(name: str) -> Path | None:
    """Return the path that a name means, if any. A folder called gpt2 counts only with a config."""
    path = Path(os.path.expanduser(name))
    return path if os.path.exists(path / "config.json" if name in SHORT_NAMES else path) else None


def full_path(model: str | os.PathLike[str]) -> str:
    """Return a name that means the same in any working folder. A name on the hub already does."""
    path = on_the_disk(name := os.fspath(model))
    return os.path.abspath(path) if path else name


def repository_of(model: str | os.PathLike[str]) -> str:
    return SHORT_NAMES.get(os.fspath(model), os.fspath(model))


def snapshot_of(repository: str) -> Path:
    """Return the folder of a repository's latest commit in the download cache, or raise OSError.

    We read the cache ourselves, since the hub's client takes a third of a second to import.

        models--owner--name/
          refs/main               names the latest commit
          snapshots/COMMIT/       the files of it that were fetched
          trees/COMMIT.json       a list of all its files, if the client was recent enough
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}").resolve()
    return root / "snapshots" / (root / "refs" / "main").read_text()


def listed_files(snapshot: Path) -> list[str]:
    """Return the names of all of a commit's files, or of none if the cache has no list of them."""
    with suppress(ValueError, TypeError, KeyError):
        listing = snapshot.parent.parent / "trees" / f"{snapshot.name}.json"
        return list(read_json_object(listing)["files"])
    return []


def cached_folder(repository: str, weights: bool) -> Path | None:
    """Return the model's folder in the download cache, unless its download is incomplete."""
    with suppress(ValueError, OSError):
        folder = snapshot_of(repository)
        if is_only_an_adapter(folder):
            return folder
        if has_small_files(folder) and (not weights or has_weights(folder)):
            return folder
    return None


def is_only_an_adapter(folder: Path) -> bool:
    """Return whether a folder has a whole adapter, and no model of its own."""
    has_factors = any((folder / name).exists() for name in ADAPTER_WEIGHTS)
    is_whole = has_factors and (folder / ADAPTER_CONFIG).exists()
    return is_whole and not (folder / "config.json").exists()


def has_small_files(folder: Path) -> bool:
    """Another library may have filled the cache, with no list and only the files that it needed."""
    config, needs = read_json_object(folder / "config.json"), [VOCABULARIES]
    needs += [[name] for name in listed_files(folder) if name in SMALL_FILES and name not in SPARE]
    if config.get("model_type", "gpt2") != "gpt2":
        needs.append(["tokenizer_config.json"])
    if "vision_config" in config:
        needs.append(["preprocessor_config.json", "processor_config.json"])
    return all(any((folder / name).exists() for name in either) for either in needs)


def has_weights(folder: Path) -> bool:
    files = weight_files(folder) or weight_files(folder, PICKLED)
    return bool(files) and all(path.exists() for path in files)


def download(repository: str, weights: bool = True) -> Path:
    """Fetch the small files, and then the weights in one format: a repository may have several."""
    from nanoinfer.loading.download import fetch  # the hub's client is slow to import

    folder = fetch(repository, SMALL_FILES)
    if not (folder / "config.json").exists() and not (folder / ADAPTER_CONFIG).exists():
        raise ValueError(
            f"{repository} has no config.json, so it is not a model in transformers' format. If it "
            f"holds GGUF files, say which to take, as in {repository}:Q4_K_M."
        )
    if (folder / ADAPTER_CONFIG).exists():  # it is small, and names the model that it belongs to
        for name in ADAPTER_WEIGHTS:
            if (fetch(repository, [name]) / name).exists():
                break
    for name in [SAFETENSORS, PICKLED] if weights else []:
        index = f"{name}.index.json"
        folder = fetch(repository, [index])
        shards = [path.relative_to(folder).as_posix() for path in weight_files(folder, name)]
        folder = fetch(repository, shards or [name], show_progress=True)
        if weight_files(folder, name):
            break
    return folder
