"""Text in from a file, and text out to one, whole or not at all."""

from __future__ import annotations

import gzip
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from previse.errors import DataError, PreviseError, TooLargeError

MOST_UNPACKED = 2**31


def ending(path: Path) -> str:
    """The file's ending, in lower case and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_bytes(path: Path, kind: type[PreviseError] = DataError, most: int = MOST_UNPACKED) -> bytes:
    try:
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            if file.seek(most + 1) > most:
                raise TooLargeError(f"{path} unpacks to more than {most:,} bytes, which is the limit.")
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise kind(f"{path} is not gzipped, or is cut short. Copy it again.") from None
    except OSError as error:
        raise kind(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_text(path: Path, encoding: str | None = None, kind: type[PreviseError] = DataError) -> str:
    try:
        text = read_bytes(path, kind).decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise kind(f"there is no encoding {encoding!r}. Common ones are utf-8, utf-16 and cp1252.") from None
    except UnicodeError as error:
        line = error.object[: error.start].count(b"\n") + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise _not_text(path, line, encoding, kind) from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1, encoding, kind)
    return text


def _not_text(path: Path, line: int, encoding: str | None, kind: type[PreviseError]) -> PreviseError:
    option = ", or name its encoding (such as cp1252 or utf-16) with --encoding, or encoding= in pv.read_table"
    return kind(
        f"line {line} of {path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8{option * (kind is DataError)}."
    )


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"{path} cannot be made: {error.strerror}. Choose another place.") from None


@contextmanager
def replacing(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    """A file that takes the place of `path` only once it has been written in full."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    options: dict[str, Any] = {} if binary else {"encoding": "utf-8", "newline": ""}
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe cannot be replaced, and holds nothing to lose.
            with path.open("wb" if binary else "w", **options) as file:
                yield file
            return
        with draft.open("xb" if binary else "x", **options) as file:
            if target.exists():
                os.chmod(draft, target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
