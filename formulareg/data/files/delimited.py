"""One CSV, TSV or similar file."""

import codecs
import itertools
import os
from collections.abc import Collection, Iterator

from formulareg.data.files.blocks import Block, blocks, count_lines, open_text
from formulareg.data.files.cells import Cells
from formulareg.data.files.header import SAMPLE_ROWS, Layout, Row, extent, find_header
from formulareg.data.files.locate import Location
from formulareg.data.files.numerals import witnessed_mark
from formulareg.data.files.options import File, Wanted, missing_spellings, stated_decimal
from formulareg.data.files.parser import NO_MARK, Parser
from formulareg.data.files.prefetch import map_ahead
from formulareg.data.files.rows import rewrite, split_rows
from formulareg.data.files.summary_rows import is_footnote, labelled_total, total_row_error
from formulareg.errors import FormulaRegError

_SEPARATORS = ",;\t| "
_SAMPLE_BYTES = 2**16
_COMPRESSION_RATIO = 5


class DelimitedPart:
    """Finds the separator and header from the first lines, and parses the rest block by block."""

    def __init__(self, location: Location, file: File, wanted: Wanted) -> None:
        self.location = location
        self.file = file
        self.labels = wanted.labels
        self.missing = missing_spellings(file)
        head = self._head()
        self.separator, self.skip, header, below = _find_table(head, wanted, location)
        self.layout = Layout(header, below, wanted)
        self.names = self.layout.names
        self.witnessed = witnessed_mark(self.layout.sample, self.missing)
        # Semicolons are the sign of a locale in which 1.234 may be over a thousand.
        self.point_is_decimal = self.separator == "," or (
            self.separator != ";" and self.witnessed != ","
        )
        if self.separator != ";" and not self.point_is_decimal:
            self.mark, self.witnessed = ",", None  # 1,2 may as well be a list
        else:
            self.mark = "." if self.point_is_decimal else self.witnessed or NO_MARK
        self.mark = stated_decimal(file) or self.mark
        size = os.path.getsize(location.path) if location.content is None else len(location.content)
        size *= _COMPRESSION_RATIO if location.compression else 1
        self.estimated_rows: float | None = size * len(head.splitlines()) / len(head)

    def stretches(self, names: list[str], as_text: Collection[str]) -> Iterator[dict[str, Cells]]:
        """The cells of some columns, a block at a time."""
        parser = Parser(self.layout, names, as_text, self.labels, self.mark, self.missing)

        def parse(block: Block) -> dict[str, Cells]:
            block = self._data_rows(block)
            return parser.parse_if_tidy(block, self.separator) or parser.parse(
                rewrite(block, self.separator, self.layout, self.location), ","
            )

        source = blocks(self.location, self.file.encoding, self.separator, self.skip, len(names))
        return map_ahead(parse, source)

    def _head(self) -> str:
        """The first whole lines: enough to hold a title, the header and some rows."""
        with open_text(self.location, self.file.encoding) as stream:
            data = b""
            while more := stream.read(max(_SAMPLE_BYTES, len(data))):
                data += more
                lines = data.splitlines(keepends=True)
                if len(lines) > 20 and len(more) >= _SAMPLE_BYTES:
                    data = b"".join(lines[:-1])
                    break
            return data.removeprefix(codecs.BOM_UTF8).decode()

    def _data_rows(self, block: Block) -> Block:
        """The block without footnotes. Totals are looked for near both ends of the file."""
        is_first = block.line == self.skip + 1
        if block.is_last:
            kept = self._without_footnotes(block.data)
            block = block._replace(data=kept, lines=count_lines(kept))
        data = block.data
        is_short = len(data) <= _SAMPLE_BYTES
        if is_first:
            stop = len(data) if is_short else data.rfind(b"\n", 0, _SAMPLE_BYTES // 4) + 1
            self._refuse_totals(block, 0, stop, True, is_short and block.is_last)
        if block.is_last and not (is_first and is_short):
            self._refuse_totals(block, _tail_start(data), len(data), False, True)
        return block

    def _without_footnotes(self, data: bytes) -> bytes:
        start = _tail_start(data)
        lines = data[start:].splitlines(keepends=True)
        body = [row for row in self.layout.sample if extent(row) > 1]
        stop = len(data)
        # An odd quotation mark may close a cell that began on an earlier line.
        for line in itertools.takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines)):
            _, row = next(split_rows(line.decode(), self.separator), (0, [line.decode()] * 2))
            if extent(row) and not is_footnote(row, body):
                break
            stop -= len(line)
        kept = data[:stop]
        return kept + b"\n" if kept.endswith(b"\r") else kept

    def _refuse_totals(self, block: Block, start: int, stop: int, first: bool, last: bool) -> None:
        found = [
            (lines, row)
            for lines, row in split_rows(block.data[start:stop].decode(), self.separator)
            if len(row) >= self.layout.named and self.layout.is_data(row)
        ]
        position = labelled_total([row for _, row in found], first, last)
        if position is not None:
            lines, row = found[position]
            line = block.line + len(block.data[:start].splitlines()) + lines - 1
            raise total_row_error(f"{self.location}, line {line:,}", row)


def _tail_start(data: bytes) -> int:
    """Where the last 16 kB or more of whole lines start."""
    stop = max(data.rfind(b"\n", 0, -1) - _SAMPLE_BYTES // 4, 0)
    return data.rfind(b"\n", 0, stop) + 1


def _find_table(head: str, wanted: Wanted, location: Location) -> tuple[str, int, Row, list[Row]]:
    """The separator, the number of lines up to the header's end, the header and the next rows."""
    candidates = []
    for separator in _SEPARATORS:
        if separator not in head and separator not in ",;":
            continue
        numbered = list(itertools.islice(split_rows(head, separator), SAMPLE_ROWS))
        rows = [row for _, row in numbered]
        if header := find_header(rows, wanted):
            lines, names = numbered[header.position]
            if header.matches == 0 and separator not in head:
                continue
            agreeing = sum(len(row) >= extent(names) >= extent(row) > 0 for row in rows)
            # Spaces split titles and names too, so they must explain the file to be believed.
            if separator != " " or (2 * agreeing > len(rows) and extent(names) > 1):
                merit = (header.matches, separator != " ", extent(names) > 1, agreeing)
                candidates.append((merit, (separator, lines, names, rows[header.position + 1 :])))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[0])[1]
    for lines, row in split_rows(head, ","):
        if extent(row):
            return ",", lines, row, []
    raise FormulaRegError(f"{location} is empty. It needs a row of column names, then the data.")
