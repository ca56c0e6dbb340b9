"""Reading a GGUF file's header, with the `gguf` package. No weight is read here.

    | "GGUF" | version | counts | settings: name, type, value ... | tensors: name, shape, type,
    offset ... | the tensors' bytes ...

A large model comes as several such files. The first has the settings, and each has some tensors.
"""

import hashlib
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from nanoinfer.models.checkpoint import damaged

MOST_HEADER_BYTES = 64 * 2**20  # Gemma's vocabulary and merges take 16 MB
MOST_SETTINGS, MOST_TENSORS, MOST_IN_A_LIST = 4096, 20_000, 2_000_000
MOST_IN_ALL_LISTS = 4 * MOST_IN_A_LIST
PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Strings:
    """A list of strings, each after its length. A vocabulary is decoded only when it is needed."""

    data: bytes

    def decoded(self) -> list[str]:
        strings, at = [], 0
        while at < len(self.data):
            start = at + LENGTH.size
            at = start + LENGTH.unpack_from(self.data, at)[0]
            strings.append(self.data[start:at].decode())
        return strings


class RawTensor(NamedTuple):
    path: Path
    offset: int
    type: Any  # a gguf.GGMLQuantizationType
    shape: tuple[int, ...]  # in torch's order, which is the reverse of the file's
    nbytes: int

    def rows(self) -> NDArray[np.uint8]:
        """Map the tensor as [rows, bytes in a row]. The memory is freed with the result."""
        try:
            data = np.memmap(self.path, np.uint8, "c", self.offset, self.nbytes)
        except (ValueError, OSError) as error:
            raise damaged(self.path, error) from error
        return np.asarray(data).reshape(math.prod(self.shape[:-1]), -1)


class GgufFile(NamedTuple):
    paths: list[Path]
    settings: dict[str, Any]
    tensors: dict[str, RawTensor]
    digest: str  # of the first file's header


class BoundedReader(gguf.GGUFReader):  # type: ignore[misc]
    """The package's reader trusts every count, and makes NumPy arrays for each entry of a list.

    That would take seconds for a vocabulary, and all of our memory for a damaged count.
    """

    def __init__(self, path: Path) -> None:
        self.lists: dict[int, Any] = {}  # by the offset of each
        self.num_entries = 0
        super().__init__(path)

    def check_reaches(self, end: int) -> None:
        if end > len(self.data):
            raise ValueError(f"it ends at byte {len(self.data):,}, but needs at least {end:,}")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        end = offset + int(count) * np.dtype(dtype).itemsize
        self.check_reaches(end)
        if not hasattr(self, "data_offset"):
            at_most(end, MOST_HEADER_BYTES, "bytes in its header")
        return super()._get(offset, dtype, count, override_order)

    def _build_fields(self, offs: int, count: int) -> Any:
        if self.byte_order != "I":
            raise ValueError("it is for a big-endian machine")
        return super()._build_fields(offs, at_most(count, MOST_SETTINGS, "settings"))

    def _build_tensor_info(self, offs: int, count: int) -> Any:
        end, fields = super()._build_tensor_info(offs, at_most(count, MOST_TENSORS, "tensors"))
        for field in fields:
            *_, sizes, _, offset = field.parts
            if not (0 < len(sizes) <= 4 and 0 < math.prod(sizes.tolist()) < 2**48):
                raise ValueError(f"{field.name} has the sizes {sizes[:5].tolist()}")
            self.check_reaches(int(offset[0]))
        return end, fields

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = gguf.GGUFValueType(self._get(orig_offs, np.uint32)[0])
        count = at_most(self._get(orig_offs + 4, np.uint64)[0], MOST_IN_A_LIST, "entries in a list")
        self.num_entries = at_most(self.num_entries + count, MOST_IN_ALL_LISTS, "entries in lists")
        start = end = orig_offs + 12
        if kind == gguf.GGUFValueType.STRING:
            header = memoryview(self.data)[:MOST_HEADER_BYTES]
            with suppress(struct.error, OverflowError):  # the next line says where it ran out
                for _ in range(count):
                    end += LENGTH.size
                    end += LENGTH.unpack_from(header, end - LENGTH.size)[0]
            self.lists[orig_offs] = Strings(self._get(start, np.uint8, end - start).tobytes())
        elif kind in self.gguf_scalar_to_np:
            numbers = self._get(start, self.gguf_scalar_to_np[kind], count)
            self.lists[orig_offs], end = numbers.tolist(), start + numbers.nbytes
        else:
            raise ValueError("it has a list of lists")
        return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY, kind]

    def value(self, field: Any) -> Any:
        start = field.offset + sum(part.nbytes for part in field.parts)
        return self.lists[start] if len(field.types) > 1 else field.contents()


def at_most(count: Any, most: int, what: str) -> int:
    if count > most:
        raise ValueError(f"it claims {count:,} {what}, and the limit is {most:,}")
    return int(count)


def read_part(path: Path) -> GgufFile:
    try:
        reader = BoundedReader(path)
        settings = {name: reader.value(field) for name, field in reader.fields.items()}
    except (ValueError, KeyError, OverflowError, OSError, struct.error) as error:
        raise damaged(path, error) from error
    tensors, end = {}, int(reader.data_offset)
    for each in sorted(reader.tensors, key=lambda each: each.data_offset):
        if not end <= each.data_offset < end + int(reader.alignment):  # they lie end to end
            raise damaged(path, f"{each.name} is not where the tensor before it ends")
        shape, end = tuple(reversed(each.shape.tolist())), each.data_offset + each.n_bytes
        tensors[each.name] = RawTensor(
            path, each.data_offset, each.tensor_type, shape, each.n_bytes
        )
    if tensors and len(reader.data) >= end + int(reader.alignment):
        raise damaged(path, "it goes on after its last tensor")
    digest = hashlib.sha256(reader.data[: reader.data_offset]).hexdigest()
    return GgufFile([path], settings, tensors, digest)


def all_parts(path: Path) -> list[Path]:
    """Return the files that belong together with this one, in order."""
    if not (match := PART.fullmatch(path.name)):
        return [path]
    stem, _, count, suffix = match.groups()
    numbers = range(1, max(1, int(count)) + 1)
    return [path.with_name(f"{stem}-{number:05}-of-{count}{suffix}") for number in numbers]


def read_gguf(path: Path) -> GgufFile:
    paths, tensors = all_parts(path), dict[str, RawTensor]()
    first = read_part(paths[0])
    for number, own in enumerate(paths):
        part = read_part(own) if number else first
        place = part.settings.get("split.no", 0), part.settings.get("split.count") or 1
        if place != (number, len(paths)) or part.tensors.keys() & tensors.keys():
            raise ValueError(
                f"{own} is not part {number + 1} of {len(paths)} of a model. Keep all parts in one "
                "folder, under their own names, such as model-00001-of-00003.gguf."
            )
        tensors |= part.tensors
    return first._replace(paths=paths, tensors=tensors)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Any setting may be missing, or of any type. Whatever that leads to, the file is named."""
    try:
        yield
    except ValueError as error:
        if path.name in str(error):
            raise
        raise ValueError(f"{path} cannot be loaded. {error}") from error
    except KeyError as error:
        raise damaged(path, f"it lacks {error}") from error
    except Exception as error:  # the `tokenizers` library raises no more specific type
        raise damaged(path, error) from error
