"""Rows that each stand for as many observations as a column of counts says."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.data.frames import Chunk
from formulareg.data.sources import Chunks
from formulareg.data.streams import Merge, T
from formulareg.design.sample import Sample, read_weights
from formulareg.errors import FormulaRegError, NotAvailableError

MOST_REPEATED_ROWS = 20_000_000


def check_counts(name: str, sample: Sample) -> None:
    """Refuse frequencies that are not whole numbers."""
    if sample.weights is not None and (is_part := sample.weights % 1 != 0).any():
        raise FormulaRegError(
            f"the counts in {name!r} are not whole numbers in {sample.name_rows(is_part)}. "
            f"For survey weights use Sampling({name!r}), and for precisions the bare name.",
            options=["weights"],
        )


def repeated(chunk: Chunk, counts: Floats, purpose: str, most: float) -> Chunk:
    """Each row as many times as its count."""
    if counts.sum() > most:
        raise NotAvailableError(
            f"{purpose} needs a row for each observation, and the counts add up to "
            f"{counts.sum():,.0f}. The limit is {most:,.0f}."
        )
    return chunk.take(np.repeat(np.arange(chunk.length), counts.astype(np.intp)))


class RepeatedChunks(Chunks):
    """The data written out in full, for transforms to learn a centre or knots from."""

    def __init__(self, chunks: Chunks, name: str) -> None:
        self._name = name
        whole = chunks.whole and _on_repeated(name, lambda chunk: chunk, chunks.whole)
        super().__init__(whole, chunks.stream, chunks.columns)

    def reduce(self, task: Callable[[Chunk], T | None], merge: Merge) -> Any:
        is_stream = self.whole is None
        return super().reduce(partial(_on_repeated, self._name, task) if is_stream else task, merge)


def _on_repeated(name: str, task: Callable[[Chunk], T], chunk: Chunk) -> T:
    counts = np.nan_to_num(read_weights(name, chunk, chunk.columns[name].missing))
    purpose = "a transform that learns from the data, unlike a column computed beforehand,"
    return task(replace(repeated(chunk, counts, purpose, MOST_REPEATED_ROWS), number=chunk.number))
