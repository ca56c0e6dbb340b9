"""Reading and writing users' files, with errors that name the file."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or raise a ValueError that names the file."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Restore the file.") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} should hold a JSON object. Restore the file.")
    return content


def as_text(stream: BinaryIO, encoding: str | None = None) -> io.TextIOWrapper:
    """Return a stream's text, with no byte order mark, and with every line ending as "\\n".

    A byte that does not fit the encoding becomes a lone surrogate, which the tokenizer refuses.
    So it spoils one prompt, and not a whole file of them.
    """
    buffered = cast(io.BufferedReader, stream)  # as stdin and open files are
    encoding = encoding or json.detect_encoding(buffered.peek(4)[:4])  # UTF-8, -16 or -32
    return io.TextIOWrapper(buffered, encoding, errors="surrogateescape")


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add the file's name to an error that has none, such as Python's for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = os.fspath(path)
        raise


def write_whole(path: Path, content: bytes) -> None:
    """Write elsewhere and rename, so that a full disk or a Ctrl-C never leaves half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with writing(path):
            draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
