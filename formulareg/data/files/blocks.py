"""A text file as blocks of UTF-8 that each end where a row ends."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from formulareg.data.files.locate import Location
from formulareg.data.files.options import option
from formulareg.errors import FormulaRegError

BLOCK_BYTES = 4 * 2**20
_SAMPLE_BYTES = 2**16
_LONGEST_ROW = 16 * 2**20


class Block(NamedTuple):
    """Whole rows, with their first line's number, their line count, and if they end the file."""

    data: bytes
    line: int
    lines: int
    is_last: bool


@contextmanager
def _open_text(location: Location, encoding: str) -> Iterator[Any]:
    """The file as a stream of UTF-8 bytes. Decoding them inside this context checks them."""
    with location.open("text") as stream:
        if codecs.lookup(encoding).name != "utf-8":
            stream = codecs.EncodedFile(stream, "utf-8", encoding)
        try:
            yield stream
        except UnicodeError as error:
            raise FormulaRegError(
                f"{location} is not {encoding} text ({error}).\n"
                f"Name its encoding, such as {option('encoding', 'cp1252')}, or save it as UTF-8.",
                options=["encoding"],
            ) from None


def first_lines(location: Location, encoding: str) -> bytes:
    """Enough whole lines to hold a title, the header and some rows."""
    with _open_text(location, encoding) as stream:
        data = b""
        while more := stream.read(max(_SAMPLE_BYTES, len(data))):
            data += more
            if len(more) >= _SAMPLE_BYTES and count_lines(data) > 20:
                data = data[: _line_start(data, len(data))]
                break
        data.decode()  # A failure inside this context is reported as a wrong encoding.
        return data


def blocks(
    location: Location, encoding: str, separator: str, header: bytes, columns: int
) -> Iterator[Block]:
    """The file after `header`, its first lines. The last block is no shorter than the others."""
    # Each column in use has a fixed cost in every block, so many columns get longer blocks.
    size = BLOCK_BYTES * min(1 + columns // 200, 4)
    with _open_text(location, encoding) as stream:
        line = len(header.splitlines()) + 1
        # A stream that recodes counts characters, so it may give more bytes than were asked for.
        ahead = stream.read(len(header))[len(header) :] + _read_lines(stream, size)
        while True:
            data, ahead = ahead, _read_lines(stream, size)
            if is_last := len(ahead) < size:
                data += ahead + stream.read()
                data = data if data.endswith(b"\n") else data + b"\n"
            else:
                data, ahead = _to_row_end(data, ahead, separator)
                if len(ahead) > size + _LONGEST_ROW:
                    raise unclosed_quote(location, line + count_lines(data))
            if not data.isascii():
                data.decode()  # Arrow would check only the columns in use
            lines = count_lines(data)
            if data or is_last:
                yield Block(data, line, lines, is_last)
            if is_last:
                return
            line += lines


def unclosed_quote(location: Location, line: int) -> FormulaRegError:
    """The error for a quotation mark that would swallow the rows after it."""
    return FormulaRegError(
        f"{location}, line {line:,}: a quotation mark opens a cell that runs on over other rows.\n"
        "Close it, or remove it."
    )


def _read_lines(stream: Any, size: int) -> bytes:
    # Ending on a newline usually saves moving a part of a row to the next block.
    return stream.read(size) + stream.readline(2**16)


def _to_row_end(data: bytes, ahead: bytes, separator: str) -> tuple[bytes, bytes]:
    """Move the unfinished row at the end of `data` to the start of `ahead`."""
    end = _line_start(data, len(data))
    if b'"' in data and _count(data[:end], '"') % 2:
        quoted = rf'(?<![^{re.escape(separator)}\r\n]) *"(?:[^"]++|"")*+(")?'
        cells = list(re.finditer(quoted.encode(), data[:end]))
        while cells and (not cells[-1][1] or cells[-1].end() > end):
            end = _line_start(data, cells.pop().start())
    return data[:end], data[end:] + ahead


def _line_start(data: bytes, position: int) -> int:
    return (
        data.rfind(b"\n", 0, position) + 1 or data.rfind(b"\r", 0, min(position, len(data) - 1)) + 1
    )


def count_lines(data: bytes) -> int:
    """How many lines end in these bytes."""
    return _count(data, "\n") or _count(data, "\r")


def _count(data: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(character)))
