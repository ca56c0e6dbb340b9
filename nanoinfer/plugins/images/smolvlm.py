"""SmolVLM: a Llama that also takes images as input.

A Llama never works on token ids. Its first step is to look each one up as a vector, and from there
on any vector will do. So a picture is turned into vectors (vision.py), and those go into the text:

    token ids    What   is   <image>  <image>  <image>   ?
                  |      |      |        |        |      |
    vectors     table  table    from the vision encoder  table   ->   the Llama's blocks
"""

import torch
from torch import Tensor

from nanoinfer.batch import Batch
from nanoinfer.kernels.backend import Backend
from nanoinfer.kernels.choosing import unquantised
from nanoinfer.models.llama import Llama
from nanoinfer.plugins.images.cache import ImageBatch, ImageCache
from nanoinfer.plugins.images.smolvlm_checkpoint import read_smolvlm
from nanoinfer.plugins.images.smolvlm_config import SmolVLMConfig
from nanoinfer.plugins.images.vision import Vision


class SmolVLM(Llama):
    """A SmolVLM of any size. Without `weights`, it gets random ones."""

    config: SmolVLMConfig
    known_settings = None  # its config is in sections, which smolvlm_config.py checks
    read = staticmethod(read_smolvlm)

    def build(self, config: SmolVLMConfig, backend: Backend) -> None:  # type: ignore[override]
        super().build(config, backend)
        self.vision = Vision(config.vision, config.n_embd, unquantised(backend))

    def new_image_cache(self) -> ImageCache:
        return ImageCache(self)

    @torch.inference_mode()
    def encode_image(self, pixels: Tensor) -> Tensor:
        """Return the vectors of one tile. It is encoded alone, so batching cannot change them."""
        return self.vision(pixels)

    def embed(self, batch: Batch) -> Tensor:
        """Return the vector that each token starts as, [tokens, n_embd].

        That is what `self.token_embedding(ids)` gives for `batch.token_ids`. But if the batch is
        an ImageBatch, the rows that `batch.image_rows` lists start as `batch.image_vectors`
        instead, in that order. A plain Batch has neither field.
        """
        x = self.token_embedding(batch.token_ids)
        if isinstance(batch, ImageBatch):
            x[batch.image_rows] = batch.image_vectors
        return x
