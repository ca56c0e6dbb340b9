"""Pictures for the tests, all made here."""

import io
import struct
import zlib

import numpy as np
from PIL import Image


def noise(width, height, seed=0):
    """Return a picture in which any wrong crop, turn or scaling shows."""
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")
    )


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_that_claims(width, height):
    """Return the file of one pixel, whose header gives another size."""
    file = saved(noise(1, 1))
    header = file[12:16] + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]
