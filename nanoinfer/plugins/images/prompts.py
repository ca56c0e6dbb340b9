"""From a prompt and its pictures to the ids and the tiles that the engine takes.

"What is <image> ?"  +  a photo   ->   What is [markers, and placeholders for each tile] ?
                                       and a PromptImage for each tile
"""

import hashlib
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from torch import Tensor

from nanoinfer.engine.images import PromptImage
from nanoinfer.plugins.images.placeholders import IMAGE, placeholder_text
from nanoinfer.plugins.images.tiling import Tiling
from nanoinfer.text.chat import compile_template, find_template, render
from nanoinfer.text.settings import named_tokens
from nanoinfer.text.tokenizer import Tokenizer
from nanoinfer.validation import refuse_option


def image_sources(data: object) -> list[object]:
    """Return the images in a prompt's `multi_modal_data`, which may be None."""
    if not isinstance(data, Mapping | None):
        raise ValueError(f'multi_modal_data must be {{"image": ...}}, not {type(data).__name__}.')
    for key, value in (data or {}).items():
        if key != "image" and value is not None:
            refuse_option("multi_modal_data", key, ["image"])
    images = data.get("image") if data else None
    if images is None:
        return []
    return list(images) if isinstance(images, list | tuple) else [images]


def as_question(text: str, num_images: int, tokenizer: Tokenizer) -> str:
    """Return a plain text as a user's turn in a chat, after the images."""
    content = [*[{"type": "image"}] * num_images, {"type": "text", "text": text}]
    template = compile_template(find_template(tokenizer.folder))
    variables = {**named_tokens(tokenizer.folder), "add_generation_prompt": True}
    return render(template, [{"role": "user", "content": content}], variables)


def place_images(
    ids: list[int],
    sources: Sequence[object],
    tiling: Tiling,
    tokens_per_tile: int,
    tokenizer: Tokenizer,
    max_model_len: int,
) -> tuple[list[int], list[PromptImage]]:
    """Return the ids with each <image> expanded into its picture's placeholders, and every tile."""
    image_id = tokenizer.added.get(IMAGE)
    marks = [position for position, token_id in enumerate(ids) if token_id == image_id]
    if len(marks) != len(sources):
        raise ValueError(
            f"The prompt has {len(marks)} of {IMAGE}, but comes with {len(sources)} "
            f"image{'' if len(sources) == 1 else 's'}. Write {IMAGE} once where each belongs, and "
            'give them in that order as multi_modal_data={"image": [...]}.'
        )

    expanded, tiles = list(ids), list[Tensor]()
    for number, (mark, source) in enumerate(zip(marks, sources, strict=True)):
        try:
            pixels, rows, columns = tiles_of(source, tiling)
        except ValueError as error:
            raise ValueError(f"Image {number}: {error}" if len(sources) > 1 else error) from None
        placeholders = placeholder_text(rows, columns, tokens_per_tile)
        mark += len(expanded) - len(ids)  # the pictures before this one have moved it along
        expanded[mark : mark + 1] = tokenizer.encode(placeholders, add_special_tokens=False)
        tiles += pixels
        if len(expanded) >= max_model_len:  # fail before the remaining images are decoded
            raise ValueError(
                f"With {number + 1} of its {len(sources)} images, in {len(tiles)} tiles, the "
                f"prompt has {len(expanded)} tokens, and max_model_len is {max_model_len}. Give "
                'fewer images, or fewer tiles: mm_processor_kwargs={"do_image_splitting": False}.'
            )

    positions = [position for position, token_id in enumerate(expanded) if token_id == image_id]
    starts = positions[::tokens_per_tile]
    return expanded, [
        PromptImage(start, tokens_per_tile, hashlib.sha256(tile.numpy().data).digest(), tile)
        for start, tile in zip(starts, tiles, strict=True)
    ]


def tiles_of(source: object, tiling: Tiling) -> tuple[list[Tensor], int, int]:
    """Return an image's tiles, and the rows and columns of their grid."""
    if not find_spec("PIL"):
        raise ValueError("Reading an image needs pillow. Run `pip install pillow`.")
    from nanoinfer.plugins.images.reading import read_image
    from nanoinfer.plugins.images.tiles import cut_into_tiles

    return cut_into_tiles(read_image(source), tiling)
