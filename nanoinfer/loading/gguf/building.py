"""Building a model from a GGUF file.

Its matrices stay as they are, if the kernels can take them and no other format is asked for. The
model's `quantization` is then "gguf".
"""

import logging
from dataclasses import replace

from nanoinfer.kernels.choosing import choose_device
from nanoinfer.loading.building import Cut, Family, QuantisedCheckpoint, build_from_floats, read
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit, outline_of
from nanoinfer.loading.gguf.blocks import Views, has_blocks, with_blocks
from nanoinfer.loading.gguf.file import blaming
from nanoinfer.loading.progress import with_progress
from nanoinfer.loading.unread import LazyWeights, unread_weights
from nanoinfer.models.weights import weight_shapes

logger = logging.getLogger("nanoinfer")


class GgufCheckpoint(QuantisedCheckpoint):
    views: Views

    def build(self, family: type[Family], config: LoadConfig, cut: Cut | None) -> Family:
        path, views = self.files[0], self.views
        is_rounded_again = config.quantization not in (None, "gguf")
        if not is_rounded_again:
            stays = has_gguf_kernels(config) and has_blocks(views) and not self.adapter
            config = replace(config, quantization="gguf" if stays else None)
        if self.adapter:  # it is added to floats
            if has_blocks(views) and not is_rounded_again:
                logger.warning(
                    "%s is dequantised, so that the adapter can be added to it. To keep it "
                    "quantised, name it as the model, and give the adapter as a LoRARequest.",
                    path.name,
                )
            return build_from_floats(family, self, config, cut)

        with blaming(path):
            sizes, _ = family.read(self)
        backend = config.backend(self.dtype, sizes.head_dim)
        with blaming(path):
            weights = unread_weights(family, self, sizes.tie_word_embeddings)
            weights = cut(sizes, weights) if cut else weights
            outline = outline_of(family, sizes)
            weights = with_checked_shapes(weights, weight_shapes(outline))
            own = weights if is_rounded_again else with_blocks(weights, outline, views, backend)
        if is_rounded_again:
            check_fit(family, sizes, backend)
        with with_progress(read(own), family, sizes, config) as tensors:
            return family(sizes, backend=backend, weights=tensors)


def has_gguf_kernels(config: LoadConfig) -> bool:
    on_a_cpu = choose_device(config.device, config.kernels).type == "cpu"
    return on_a_cpu and config.kernels not in ("triton", "cuda")


def with_checked_shapes(weights: LazyWeights, shapes: dict[str, tuple[int, ...]]) -> LazyWeights:
    """Check them all before the model is made, since a damaged size could fill the memory."""
    checked, missing = [], dict(shapes)
    for name, weight in weights:
        if (shape := missing.pop(name, None)) != tuple(weight.shape):
            raise ValueError(
                f"Its {name} has the shape {tuple(weight.shape)}, but its settings call for "
                f"{shape or 'no such weight'}. Download it again."
            )
        checked.append((name, weight))
    if missing:
        raise ValueError(f"It lacks the weight {next(iter(missing))}. Download it again.")
    return checked
