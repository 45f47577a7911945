"""One CSV, TSV or similar file."""

import codecs
import itertools
import os
from collections.abc import Collection, Iterator

import pyarrow as pa

from formulareg.data.files.blocks import Block, blocks, count_lines, open_text
from formulareg.data.files.cells import Stretch
from formulareg.data.files.header import SAMPLE_ROWS, Layout, Row, extent, find_header
from formulareg.data.files.locate import Location
from formulareg.data.files.numerals import witnessed_mark
from formulareg.data.files.options import File, Wanted, missing_spellings, stated_decimal
from formulareg.data.files.parser import NO_MARK, Parser
from formulareg.data.files.rows import rewrite, split_rows
from formulareg.data.files.summary_rows import (
    count_closing_rows,
    first_label,
    labelled_total,
    total_row_error,
)
from formulareg.errors import FormulaRegError
from formulareg.threads import map_ahead

_SEPARATORS = ",;\t| "
_SAMPLE_BYTES = 2**16
_NEARBY_BYTES = 2**14
_COMPRESSION_RATIO = 5


class DelimitedPart:
    """Finds the separator and header from the first lines, and parses the rest block by block."""

    def __init__(self, location: Location, file: File, wanted: Wanted) -> None:
        self.location = location
        self.file = file
        self.labels = wanted.labels
        self.missing = missing_spellings(file)
        head = self._head()
        text = head.removeprefix(codecs.BOM_UTF8).decode()
        self.separator, lines, header, below = _find_table(text, wanted, location)
        self.opening = b"".join(head.splitlines(keepends=True)[:lines])
        self.layout = Layout(header, below, wanted)
        self.names = self.layout.names
        self.witnessed = witnessed_mark(self.layout.sample, self.missing)
        if self.separator == ";":  # the sign of a locale in which 1.234 may be over a thousand
            mark, self.point_is_decimal = self.witnessed or NO_MARK, False
        elif self.separator != "," and self.witnessed == ",":
            mark, self.point_is_decimal = ",", False
            self.witnessed = None  # 1,2 may as well be a list
        else:
            mark, self.point_is_decimal = ".", True
        self.mark = stated_decimal(file) or mark
        size = os.path.getsize(location.path) if location.content is None else len(location.content)
        size *= _COMPRESSION_RATIO if location.compression else 1
        self.estimated_rows: float | None = size * len(head.splitlines()) / len(head)

    def stretches(self, names: list[str], as_text: Collection[str]) -> Iterator[Stretch]:
        """The cells of some columns, a block at a time."""
        parser = Parser(self.layout, names, as_text, self.labels, self.mark, self.missing)

        def parse(block: Block) -> Stretch:
            block = self._without_footnotes(block) if block.is_last else block
            self._refuse_totals(block)
            return parser.parse_if_tidy(block, self.separator) or parser.parse(
                rewrite(block, self.separator, self.layout, self.location), ","
            )

        source = blocks(self.location, self.file.encoding, self.separator, self.opening, len(names))
        return map_ahead(parse, source, pa.cpu_count())

    def _head(self) -> bytes:
        """The first whole lines: enough to hold a title, the header and some rows."""
        with open_text(self.location, self.file.encoding) as stream:
            data = b""
            while more := stream.read(max(_SAMPLE_BYTES, len(data))):
                data += more
                lines = data.splitlines(keepends=True)
                if len(lines) > 20 and len(more) >= _SAMPLE_BYTES:
                    data = b"".join(lines[:-1])
                    break
            data.decode()  # here, a failure names the encoding
            return data

    def _without_footnotes(self, block: Block) -> Block:
        data = block.data
        lines = data[_lines_near(data, len(data))].splitlines(keepends=True)
        # An odd quotation mark may close a cell that began on an earlier line.
        whole = itertools.takewhile(lambda line: line.count(b'"') % 2 == 0, reversed(lines))
        split = (list(split_rows(line.decode(), self.separator)) for line in whole)
        rows = (found[0][1] for found in itertools.takewhile(bool, split))
        if not (count := count_closing_rows(rows, self.layout)):
            return block
        kept = data[: -sum(map(len, lines[-count:]))]
        return block._replace(data=kept, lines=count_lines(kept))

    def _refuse_totals(self, block: Block) -> None:
        """Examining rows is slow, so it is done at the file's ends and where a label is seen."""
        data = block.data
        is_first = block.line == len(self.opening.splitlines()) + 1

        def total_in(span: slice) -> FormulaRegError | None:
            found = [
                (lines, row)
                for lines, row in split_rows(data[span].decode(), self.separator)
                if len(row) >= self.layout.named and self.layout.is_data(row)
            ]
            ends = is_first and span.start == 0, block.is_last and span.stop == len(data)
            if (position := labelled_total([row for _, row in found], *ends)) is None:
                return None
            lines, row = found[position]
            line = block.line + len(data[: span.start].splitlines()) + lines - 1
            return total_row_error(f"{self.location}, line {line:,}", row)

        spans = [_lines_near(data, 0)] if is_first else []
        if block.is_last and (tail := _lines_near(data, len(data))) not in spans:
            spans.append(tail)
        label = first_label(data, self.separator)
        # Among so many samples, a rare level would stand out by chance, so the block must agree.
        if label is not None and total_in(_lines_near(data, label)):
            spans.append(slice(0, len(data)))
        for error in filter(None, map(total_in, spans)):
            raise error


def _lines_near(data: bytes, position: int) -> slice:
    """The whole lines within 16 kB of the one at a position, or all of a short text."""
    if len(data) <= _SAMPLE_BYTES:
        return slice(0, len(data))
    start = max(data.rfind(b"\n", 0, position - 1 if position else 0) - _NEARBY_BYTES, 0)
    stop = data.find(b"\n", position + _NEARBY_BYTES) + 1 or len(data)
    return slice(data.rfind(b"\n", 0, start) + 1, stop)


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
