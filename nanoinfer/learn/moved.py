"""Where the engine's modules have gone. Saved answers and copied notebooks use the old names.

An answer on disk is never rewritten, since its pass is tied to its hash. Instead, importing
`nanoinfer.learn` teaches Python to answer an old name with the module that has taken its place.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "api.image_prompts": "plugins.images.prompts",
    "cache.limits": "cache.block_allocator",
    "cache.store": "plugins.kv_store",
    "cache.store.folder": "plugins.kv_store.folder",
    "cache.store.redis_shelf": "plugins.kv_store.redis_shelf",
    "cache.store.store": "plugins.kv_store.store",
    "cache.store.stored_cache": "plugins.kv_store.stored_cache",
    "cache.transfer": "plugins.kv_store.transfer",
    "command": "console.command",
    "engine.beam": "plugins.beams.group",
    "engine.image_cache": "plugins.images.cache",
    "engine.perfetto": "plugins.tracing.perfetto",
    "engine.setup": "api.setup",
    "engine.speculation": "plugins.speculation",
    "engine.speculation.config": "plugins.speculation.config",
    "engine.speculation.costs": "plugins.speculation.costs",
    "engine.speculation.draft_model": "plugins.speculation.draft_model",
    "engine.speculation.drafter": "plugins.speculation.drafter",
    "engine.speculation.engine": "plugins.speculation.engine",
    "engine.speculation.heads": "plugins.speculation.heads",
    "engine.speculation.heads_file": "plugins.speculation.heads_file",
    "engine.speculation.ngram": "plugins.speculation.ngram",
    "engine.speculation.pacer": "plugins.speculation.pacer",
    "engine.speculation.records": "plugins.speculation.records",
    "engine.speculation.setup": "plugins.speculation.setup",
    "engine.speculation.verify": "plugins.speculation.verify",
    "engine.trace": "plugins.tracing.trace",
    "flags": "console.flags",
    "images": "plugins.images",
    "images.batch": "plugins.images.cache",
    "images.colours": "plugins.images.colours",
    "images.placeholders": "plugins.images.placeholders",
    "images.reading": "plugins.images.reading",
    "images.tiles": "plugins.images.tiles",
    "images.tiling": "plugins.images.tiling",
    "json_files": "files",
    "models.checkpoints": "loading.checkpoints",
    "models.checkpoints.checkpoint": "models.checkpoint",
    "models.checkpoints.distributed": "loading.checkpoints.distributed",
    "models.checkpoints.files": "loading.checkpoints.files",
    "models.checkpoints.opening": "loading.checkpoints.opening",
    "models.checkpoints.pickles": "loading.checkpoints.pickles",
    "models.checkpoints.renaming": "models.checkpoint",
    "models.checkpoints.safetensors_file": "loading.checkpoints.safetensors_file",
    "models.checkpoints.surroundings": "loading.checkpoints.surroundings",
    "models.checkpoints.torch_file": "loading.checkpoints.torch_file",
    "models.checkpoints.training_folder": "loading.checkpoints.training_folder",
    "models.checkpoints.training_state": "loading.checkpoints.training_state",
    "models.compiling": "graphs.compiling",
    "models.cuda_graph": "graphs.cuda_graph",
    "models.elastic_tape": "graphs.elastic_tape",
    "models.fingerprint": "plugins.kv_store.fingerprint",
    "models.fit": "loading.fit",
    "models.hub": "loading.hub",
    "models.loading": "loading.load",
    "models.registry": "loading.registry",
    "models.replay": "graphs.replay",
    "models.smolvlm": "plugins.images.smolvlm",
    "models.smolvlm_checkpoint": "plugins.images.smolvlm_checkpoint",
    "models.smolvlm_config": "plugins.images.smolvlm_config",
    "models.state_dicts": "loading.state_dicts",
    "models.static_batch": "graphs.static_batch",
    "models.tape": "graphs.tape",
    "models.vision": "plugins.images.vision",
    "sampling.automaton": "plugins.structured.automaton",
    "sampling.beams": "plugins.beams.search",
    "sampling.grammar": "plugins.structured.grammar",
    "sampling.grammar_compiler": "plugins.structured.compiler",
    "sampling.structured": "plugins.structured.params",
    "sampling.tempered": "sampling.logprobs",
    "text.encodings": "files",
}


def current_name(module: str) -> str:
    """Return today's full name of a module, which may be the one that it has always had."""
    package, _, rest = module.partition(".")
    return f"nanoinfer.{MOVED[rest]}" if package == "nanoinfer" and rest in MOVED else module


def current_file(file: str) -> str:
    """As `current_name`, for a path inside the package."""
    name = file.removesuffix(".py").replace("/", ".")
    return f"{MOVED[name].replace('.', '/')}.py" if file.endswith(".py") and name in MOVED else file


class OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return None if current_name(name) == name else ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        """Both names give the very same module, so an answer that is swapped in reaches both."""
        sys.modules[module.__name__] = import_module(current_name(module.__name__))


def serve_old_names() -> None:
    if not any(isinstance(finder, OldNames) for finder in sys.meta_path):
        sys.meta_path.insert(0, OldNames())
