"""A safetensors file: a JSON header that says where each tensor lies, and then their bytes.

    | the header's length | {"wte.weight": {"dtype", "shape", "data_offsets"}, ...} | bytes ...

The file is mapped again for each tensor, so that the memory is freed with the tensor. We do that
ourselves. The library would keep the whole file mapped, or copy each tensor, which is slower, or
parse the whole header again for each.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from nanoinfer.models.checkpoint import Stored, damaged

MOST_HEADER_BYTES = 16 * 2**20  # a tensor takes about 130 bytes of it
DTYPES = {
    **{"F64": torch.float64, "F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16},
    **{"F8_E4M3": torch.float8_e4m3fn, "F8_E5M2": torch.float8_e5m2, "BOOL": torch.bool},
    **{"I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8},
    "U8": torch.uint8,
}


def open_safetensors(path: Path, most_header_bytes: int = MOST_HEADER_BYTES) -> safe_open:
    """Parsing a header takes many times its size, and the library aborts if memory runs out."""
    with path.open("rb") as file:
        if int.from_bytes(file.read(8), "little") > most_header_bytes:
            raise SafetensorError(f"its header claims over {most_header_bytes:,} bytes")
    return safe_open(path, framework="pt")


def list_safetensors(path: Path, most_header_bytes: int = MOST_HEADER_BYTES) -> dict[str, Stored]:
    """Return the tensors of a file. Only its header is read."""
    try:
        # The library checks that the header is sound, and that its tensors fill the file exactly.
        with open_safetensors(path, most_header_bytes), path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data_start = file.tell()
    except (SafetensorError, OSError) as error:
        raise damaged(path, error) from error
    return {
        name: Stored(
            tuple(entry["shape"]),
            DTYPES.get(entry["dtype"]),
            partial(map_tensor, path, data_start, entry),
        )
        for name, entry in header.items()
        if name != "__metadata__"
    }


def map_tensor(path: Path, data_start: int, entry: dict[str, Any]) -> Tensor:
    if entry["dtype"] not in DTYPES:
        raise ValueError(f"{path} has weights of type {entry['dtype']}. Save them as floats.")
    start, end = (data_start + offset for offset in entry["data_offsets"])
    try:  # not shared, so that changing the tensor does not change the file
        mapped = torch.UntypedStorage.from_file(str(path), shared=False, nbytes=end)
    except RuntimeError as error:
        raise damaged(path, error) from error
    tensor = torch.empty(0, dtype=DTYPES[entry["dtype"]], device="cpu")
    return tensor.set_(mapped[start:end]).view(entry["shape"])
