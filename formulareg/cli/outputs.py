"""Output files that never replace an input, and that a failed run leaves as they were."""

import io
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TextIO

from formulareg.data.files.locate import find_files
from formulareg.errors import FormulaRegError
from formulareg.output import replacing


def check_apart(inputs: Sequence[str], outputs: Sequence[str | None]) -> None:
    """Refuse an output that is also an input or another output, under any of its names."""
    paths = [os.path.realpath(os.path.expanduser(path)) for path in outputs if path is not None]
    if len(set(paths)) < len(paths):
        raise FormulaRegError(f"two outputs would both go to {paths[0]}. Give each its own file.")
    for path in filter(os.path.isfile, paths):
        if any(os.path.samestat(os.stat(path), status) for status in _files_read(inputs)):
            raise FormulaRegError(
                f"{path} is an input, and the output would overwrite it. Choose another name."
            )


def _files_read(inputs: Sequence[str]) -> Iterator[os.stat_result]:
    for path in inputs:
        if path == "-":
            with suppress(io.UnsupportedOperation):
                yield os.fstat(sys.stdin.fileno())
        elif os.path.exists(path) and not stat.S_ISDIR(os.stat(path).st_mode):
            yield os.stat(path)  # it may be a pipe, which must not be read yet
        else:
            yield from (location.path.stat() for location in find_files(path))


def write_together(writers: Mapping[str, Callable[[Path], object]]) -> None:
    """Let each function write its file. None is replaced until all of them are complete."""
    with ExitStack() as stack:
        for path, write in writers.items():
            stream = stack.enter_context(replacing(path))
            with tempfile.TemporaryDirectory() as folder:
                draft = Path(folder, Path(path).name)
                write(draft)
                stream.write(draft.read_text(encoding="utf-8"))
            stream.flush()


def csv_stream(path: str | None) -> AbstractContextManager[TextIO]:
    """A file or else stdout, in UTF-8 whatever the console's encoding."""
    if path is not None:
        return replacing(path)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return nullcontext(sys.stdout)
