"""Writing a file so that a failure leaves any existing one as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from formulareg.errors import FormulaRegError


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that cannot be written, before any work is done. Nothing is made."""
    if not isinstance(path, str | os.PathLike):
        raise FormulaRegError(f"give the path of a file to write, not a {type(path).__name__}.")
    try:
        given = Path(path).expanduser()
        nearest = next(place for place in (given, *given.parents) if _exists(place))
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise _unwritable(path, getattr(error, "strerror", None) or error) from None
    if given.is_dir() or os.fspath(path).endswith(("/", os.sep)):
        raise FormulaRegError(f"{str(path)!r} is a folder. Give the name of a file to write.")
    if nearest.is_dir() and not os.access(nearest, os.W_OK):
        raise _unwritable(path, "its folder is read-only")
    return given


def _exists(path: Path) -> bool:
    """Path.exists would hide a loop of links, or a file in the place of a folder."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _unwritable(path: object, reason: object) -> FormulaRegError:
    reason = str(reason).rstrip(".")
    return FormulaRegError(f"{str(path)!r} cannot be written: {reason}. Choose another path.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is complete. Folders are made."""
    given = check_writable(path)
    target = given.resolve()
    draft = target.with_name(f".formulareg-{secrets.token_hex(4)}.tmp")
    try:
        if given.exists() and not given.is_file():  # a pipe or device must not be replaced
            with open(given, "w", encoding="utf-8", newline="") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "x", encoding="utf-8", newline="") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise _unwritable(path, error.strerror or error) from None
    finally:
        with suppress(OSError):
            draft.unlink()
