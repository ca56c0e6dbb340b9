"""What a forward pass sees of images: a vector for each of their tokens, and where it belongs."""

from dataclasses import dataclass

from torch import Tensor

from nanoinfer.batch import Batch


@dataclass(frozen=True)
class ImageBatch(Batch):
    """A batch in which some rows start as a piece of an image, and not as a token's embedding."""

    image_rows: Tensor  # [image tokens]
    image_vectors: Tensor  # [image tokens, n_embd]
