"""Which class runs which checkpoint. The `model_type` in its config.json decides.

Four places are searched in order:

    `with register_model(...)`  ->  FAMILIES  ->  packages' entry points  ->  REPLACEABLE_FAMILIES

An architecture that vLLM's `ModelRegistry` was given comes between the first two.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.metadata import entry_points
from pkgutil import resolve_name
from types import MappingProxyType

from nanoinfer.models.checkpoint import Checkpoint
from nanoinfer.models.model import Model

Families = Mapping[str, type[Model]]

FAMILIES = {  # each is imported only when a checkpoint asks for it
    "gpt2": "nanoinfer.models.gpt2:GPT",
    "llama": "nanoinfer.models.llama:Llama",
    "qwen2": "nanoinfer.models.llama:Llama",
    "qwen3": "nanoinfer.models.llama:Llama",
    "idefics3": "nanoinfer.plugins.images.smolvlm:SmolVLM",
    "smolvlm": "nanoinfer.plugins.images.smolvlm:SmolVLM",
}
# A package that has its own class for one of these is preferred, so that its users keep that class.
REPLACEABLE_FAMILIES = {
    "smollm3": "nanoinfer.models.smollm3:SmolLM3",
    "granite": "nanoinfer.models.granite:Granite",
    "granitemoe": "nanoinfer.models.granite:Granite",
    "mixtral": "nanoinfer.models.moe:Mixtral",
    "qwen3_moe": "nanoinfer.models.moe:Qwen3Moe",
    **dict.fromkeys(["mistral", "ministral"], "nanoinfer.models.mistral:Mistral"),
    "phi3": "nanoinfer.models.phi3:Phi3",
    **dict.fromkeys(["gemma3", "gemma3_text"], "nanoinfer.models.gemma:Gemma"),
    **dict.fromkeys(["gemma4", "gemma4_text"], "nanoinfer.models.gemma:Gemma"),
    **dict.fromkeys(["qwen3_5", "qwen3_5_text"], "nanoinfer.models.qwen3_5:Qwen35"),
    "hrm_text": "nanoinfer.models.hrm:HrmText",
}
ENTRY_POINTS = "nanoinfer.models"
REGISTERED: ContextVar[Families] = ContextVar("registered", default=MappingProxyType({}))
# This is global on purpose. A script fills it once, and every thread must then load the same class.
ARCHITECTURES: dict[str, type[Model]] = {}


@contextmanager
def register_model(model_type: str, model_class: type[Model]) -> Iterator[None]:
    """Inside the `with` block, load checkpoints of that `model_type` with `model_class`.

    An engine that was made in the block keeps its model afterwards.
    """
    if not isinstance(model_type, str):
        raise ValueError(f"model_type must be a string, as in config.json, not {model_type!r}.")
    before = REGISTERED.set({**REGISTERED.get(), model_type: checked(model_class)})
    try:
        yield
    finally:
        REGISTERED.reset(before)


def registered_class(checkpoint: Checkpoint) -> type[Model] | None:
    """Return the class that this process was given for a checkpoint. No other process knows it."""
    if family := REGISTERED.get().get(str(checkpoint.config.get("model_type", "gpt2"))):
        return family
    names = checkpoint.config.get("architectures")
    found = (ARCHITECTURES.get(str(name)) for name in (names if isinstance(names, list) else []))
    return next(filter(None, found), None)


def registered_names() -> list[str]:
    return [*REGISTERED.get(), *ARCHITECTURES]


def model_class(checkpoint: Checkpoint) -> type[Model]:
    """Return the class for a checkpoint, or raise ValueError if there is none."""
    model_type = str(checkpoint.config.get("model_type", "gpt2"))
    if family := registered_class(checkpoint):
        return family
    if model_type in FAMILIES:
        return resolve_name(FAMILIES[model_type])
    installed = entry_points(group=ENTRY_POINTS)
    if model_type in installed.names:
        return checked(installed[model_type].load())
    if model_type in REPLACEABLE_FAMILIES:
        return resolve_name(REPLACEABLE_FAMILIES[model_type])
    known = sorted({*FAMILIES, *REPLACEABLE_FAMILIES, *REGISTERED.get(), *installed.names})
    raise ValueError(
        f"The model's config.json has model_type={model_type!r}, which is not supported. Choose "
        f"one of {', '.join(known)}, or load it inside "
        f"`with register_model({model_type!r}, YourClass):`. "
        'For the recipe, see "Adding a model" in docs/models.md.'
    )


def checked(family: object) -> type[Model]:
    if not (isinstance(family, type) and issubclass(family, Model)):
        raise ValueError(f"A model's class must be a subclass of nanoinfer.Model, not {family!r}.")
    for method in "read", "build", "forward":
        if next(base for base in family.__mro__ if method in vars(base)) is Model:
            raise ValueError(f"{family.__name__} has no method called {method}. Give it one.")
    return family
