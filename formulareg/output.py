"""Writing a file so that a failure leaves any existing one as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from formulareg.errors import FormulaRegError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is complete. Folders are made."""
    given = Path(path).expanduser()
    if given.is_dir():
        raise FormulaRegError(f"{str(path)!r} is a folder. Give the name of a file to write.")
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
        raise FormulaRegError(
            f"{str(path)!r} cannot be written: {error.strerror or error}. Choose another path."
        ) from None
    finally:
        if draft.exists():
            draft.unlink()
