"""Building a model from a GGUF file."""

import logging
from dataclasses import replace

from nanoinfer.kernels.choosing import choose_device
from nanoinfer.loading.building import Cut, Family, build_from_floats, read
from nanoinfer.loading.config import LoadConfig
from nanoinfer.loading.fit import check_fit, outline_of
from nanoinfer.loading.gguf.blocks import has_blocks, with_blocks
from nanoinfer.loading.gguf.opening import GgufCheckpoint, blaming
from nanoinfer.loading.progress import with_progress
from nanoinfer.loading.unread import unread_weights
from nanoinfer.models.checkpoint import Checkpoint

logger = logging.getLogger("nanoinfer")


def build_from_gguf(
    family: type[Family], checkpoint: Checkpoint, config: LoadConfig, cut: Cut | None
) -> Family:
    """Its matrices stay as they are, if the kernels can take them and no format is asked for."""
    assert isinstance(checkpoint, GgufCheckpoint)
    if config.quantization in (None, "gguf"):
        on_a_cpu = choose_device(config.device, config.kernels).type == "cpu"
        has_kernels = on_a_cpu and config.kernels not in ("triton", "cuda")
        stays = has_kernels and has_blocks(checkpoint) and not checkpoint.adapter
        config = replace(config, quantization="gguf" if stays else None)
    if checkpoint.adapter:  # it is added to floats
        if has_blocks(checkpoint) and config.quantization is None:
            logger.warning(
                "%s is dequantised, so that the adapter can be added to it. To keep it quantised, "
                "name it as the model, and give the adapter as a LoRARequest.",
                checkpoint.files[0].name,
            )
        return build_from_floats(family, checkpoint, config, cut)

    with blaming(checkpoint.files[0]):
        sizes, _ = family.read(checkpoint)
    backend = config.backend(checkpoint.dtype, sizes.head_dim)
    with blaming(checkpoint.files[0]):
        weights = unread_weights(family, checkpoint, sizes.tie_word_embeddings)
        own = cut(sizes, weights) if cut else weights
        prepared = with_blocks(own, outline_of(family, sizes), checkpoint, backend)
    if backend.quantization not in (None, "gguf"):
        check_fit(family, sizes, backend)
    with with_progress(read(prepared), family, sizes, config) as tensors:
        return family(sizes, backend=backend, weights=tensors)
