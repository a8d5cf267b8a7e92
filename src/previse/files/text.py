"""Text in from a file, and text out to one, whole or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from previse.errors import DataError, PreviseError


def read_text(path: Path, encoding: str | None = None, kind: type[PreviseError] = DataError) -> str:
    try:
        text = path.read_bytes().decode(encoding or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise kind(f"{path} cannot be read: {error.strerror}. Check the path.") from None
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
