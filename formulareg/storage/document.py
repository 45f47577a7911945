"""The file around a model: its format, version and checksum."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from formulareg.errors import FormulaRegError
from formulareg.estimate import Estimate
from formulareg.output import check_writable, replacing
from formulareg.storage.estimate import read_estimate, write_estimate
from formulareg.storage.values import Record
from formulareg.version import __version__

FORMAT, VERSION = "formulareg model", 2
_REMEDY = "Get an intact copy, or fit and save the model again."


def save(fit: Estimate, path: str | os.PathLike[str]) -> Path:
    """Write a fit. What could not be restored is refused before anything is written."""
    written = check_writable(path)  # first, since a stream needs a pass for what is saved
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        **write_estimate(fit),
    }
    document["checksum"] = checksum(document)
    lines = (f'"{key}": {json.dumps(part, allow_nan=False)}' for key, part in document.items())
    with replacing(path) as stream:
        stream.write("{\n" + ",\n".join(lines) + "\n}\n")
    return written


def checksum(document: Record) -> str:
    """Of the content, so that a change of layout or line endings is not an edit."""
    content = {key: part for key, part in document.items() if key != "checksum"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def read(path: str | os.PathLike[str], migrate: Callable[[Record], Record]) -> Estimate:
    """Restore a fit from a file, which need not be trusted. `migrate` updates version 1."""
    name = repr(str(path))
    document = _parse(path, name)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _foreign(name)
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise FormulaRegError(
            f"{name} is in format version {version}, which is newer than this formulareg "
            f"({__version__}) can read. Upgrade: pip install --upgrade formulareg"
        )
    if version not in (1, VERSION) or document.get("checksum") != checksum(document):
        raise FormulaRegError(
            f"{name} has been edited or damaged: its checksum does not match. {_REMEDY}"
        )
    try:
        return read_estimate(document if version == VERSION else migrate(document))
    except Exception as error:  # A field of the wrong form can raise an error of any type.
        found = str(error) if isinstance(error, ValueError) else repr(error)
        raise FormulaRegError(
            f"{name} is not a valid model: {found.rstrip('.')}. {_REMEDY}"
        ) from None


def _parse(path: str | os.PathLike[str], name: str) -> Any:
    try:
        content = Path(path).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise FormulaRegError(f"{name} cannot be read: {reason}. Check the path.") from None
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        if len(content) > 32 and FORMAT.encode() not in content[:100]:
            raise _foreign(name) from None
        raise FormulaRegError(
            f"{name} is truncated or damaged: it is not complete JSON. {_REMEDY}"
        ) from None


def _foreign(name: str) -> FormulaRegError:
    return FormulaRegError(
        f"{name} is not a saved formulareg model. Give a file that result.save() or "
        "formulareg fit --save wrote."
    )
