"""From a GGUF file to a Checkpoint, which any family can read.

    file.py --+--> settings.py -------------------> a config, as config.json has it
              +--> names.py, views.py ------------> tensors, under transformers' names
              +--> vocabulary.py, small_files.py -> a folder with the tokenizer

Reading one of those tensors gives floats. blocks.py instead keeps a matrix as the file has it.
"""

from pathlib import Path

from torch import Tensor

from nanoinfer.loading.gguf.building import GgufCheckpoint
from nanoinfer.loading.gguf.file import blaming, read_gguf
from nanoinfer.loading.gguf.names import original_tensors
from nanoinfer.loading.gguf.settings import ARCHITECTURES, read_config
from nanoinfer.loading.gguf.small_files import small_files
from nanoinfer.loading.gguf.views import View
from nanoinfer.models.checkpoint import Checkpoint, Stored


def open_gguf(path: Path, with_weights: bool, with_tokenizer: bool) -> Checkpoint:
    file = read_gguf(path)
    architecture = file.settings.get("general.architecture")
    if file.settings.get("general.type") == "adapter":
        raise ValueError(f"{path} is an adapter. Name the PEFT folder that it was made from.")
    if not isinstance(architecture, str) or architecture not in ARCHITECTURES:
        raise ValueError(
            f"{path} holds a model of the architecture {str(architecture)[:50]!r}, which is not "
            f"supported. Choose one of {', '.join(ARCHITECTURES)}."
        )
    with blaming(path):
        config = read_config(file, architecture)
        views = dict(original_tensors(file.tensors, architecture, config))
        folder = small_files(file, config["model_type"], with_tokenizer)
    tensors = {name: stored(name, view) for name, view in views.items()}
    if not with_weights:
        return Checkpoint(config, None, folder, file.paths)
    checkpoint = GgufCheckpoint(config, tensors, folder, file.paths)
    checkpoint.views = views
    return checkpoint


def stored(name: str, view: View) -> Stored:
    """The file has a convolution's weight as a matrix, and torch as [channels, 1, taps]."""
    if not name.endswith("conv1d.weight"):
        return view.stored()

    def read() -> Tensor:
        return view.read().unsqueeze(1)

    return view.stored()._replace(shape=(view.shape[0], 1, *view.shape[1:]), read=read)
