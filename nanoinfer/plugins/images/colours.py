"""Converting every image to the form that a model was trained on: upright, opaque, 8-bit RGB.

pillow's `convert("RGB")` is not enough. It leaves a phone's photo lying on its side, it turns a
transparent background black, and it turns nearly all of a 16-bit picture white.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

STRIP_ROWS = 64
# A camera stores its sensor's rows unrotated, with an EXIF number that says how it was held.
ORIENTATIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def upright_rgb(image: Image.Image) -> Image.Image:
    """Return a new image that looks as this one does in a viewer with a white page."""
    rotation = rotation_of(image)
    if image.mode[0] in "IF":  # grey, in 16 or 32 bits
        grey, clear = np.asarray(image), image.info.get("transparency")
        image = from_array(grey)
        if clear is not None:  # the one shade that is transparent, which 8 bits cannot tell apart
            image.putalpha(from_array(grey != clear))
    image = on_white(image) if image.has_transparency_data else image.convert("RGB")
    image.info = {}  # or the rotation would be applied twice if this image were read again
    return image if rotation is None else image.transpose(rotation)


def on_white(image: Image.Image) -> Image.Image:
    """Return the image on a white background.

    This works in strips. One call would need three more copies, and hold the GIL for a second.
    """
    page = Image.new("RGB", image.size)
    for top in range(0, image.height, STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + STRIP_ROWS, image.height)))
        white = Image.new("RGBA", strip.size, "white")
        page.paste(Image.alpha_composite(white, strip.convert("RGBA")), (0, top))
    return page


def rotation_of(image: Image.Image) -> Image.Transpose | None:
    try:
        return ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # the EXIF data is damaged, but the pixels may be fine
        return None


def from_array(array: NDArray[Any]) -> Image.Image:
    """Return an 8-bit image of [height, width] or [height, width, channels] numbers."""
    if array.dtype != np.uint8:
        scale = 255 / white_of(array)
        array = (array.astype(np.float32) * scale).round().astype(np.uint8)
    return Image.fromarray(array[:, :, 0] if array.shape[2:] == (1,) else array)


def white_of(array: NDArray[Any]) -> int:
    """Return the number that stands for white. Some dtypes determine it; for others we guess."""
    kind = array.dtype.kind
    if kind == "u" and array.itemsize == 2:
        return 65_535
    if kind not in "biuf":
        raise ValueError(f"An image must hold real numbers, not {array.dtype}.")
    darkest, brightest = float(array.min()), float(array.max())
    for white in (1, 255, 65_535) if kind in "bf" else (255, 65_535):
        if darkest > -0.001 and brightest < 1.001 * white:  # rounding may overshoot; NaN fails
            return white
    raise ValueError(
        f"The pixels run from {darkest:g} to {brightest:g}. Scale them to run from 0 to 255, "
        "or from 0.0 to 1.0."
    )
