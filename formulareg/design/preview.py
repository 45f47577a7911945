"""A seeded random sample of a stream's rows, for plots."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk
from formulareg.design.sample import Sample
from formulareg.formula.trials import stacked

PREVIEW_ROWS = 5_000
_MOST_PIECES = 32


class Preview(NamedTuple):
    """Every row has a random key, and the rows with the smallest keys are kept."""

    pieces: tuple[tuple[Floats, Chunk], ...]

    @classmethod
    def of(cls, sample: Sample) -> "Preview":
        random = np.random.default_rng(sample.chunk.number)
        size = min(sample.count, PREVIEW_ROWS)
        # The smallest of `count` exponential keys, without drawing the rest.
        keys = np.cumsum(random.exponential(size=size) / (sample.count - np.arange(size)))
        rows: Ints = random.choice(sample.count, size, replace=False)
        rows = rows if sample.positions is None else sample.positions[rows]
        return cls(((keys, sample.chunk.take(rows)),))

    def merge(self, other: "Preview") -> "Preview":
        pieces = self.pieces + other.pieces
        # Trimming joins every column, so it waits until there is plenty to trim.
        rows = sum(len(keys) for keys, _ in pieces)
        is_small = rows <= 8 * PREVIEW_ROWS and len(pieces) <= _MOST_PIECES
        return Preview(pieces) if is_small else Preview(pieces).trimmed()

    def trimmed(self) -> "Preview":
        """The same sample in one piece, without the rows that have lost their place."""
        if len(self.pieces) == 1:
            return self
        last = np.sort(np.concatenate([keys for keys, _ in self.pieces]))[:PREVIEW_ROWS][-1]
        kept = [(keys, chunk, np.flatnonzero(keys <= last)) for keys, chunk in self.pieces]
        chunks = [chunk.take(rows) for _, chunk, rows in kept if len(rows)]
        labels = chunks[0].labels().append([chunk.labels() for chunk in chunks[1:]])
        keys = np.concatenate([keys[rows] for keys, _, rows in kept])
        return Preview(((keys, replace(stacked(chunks), index=labels)),))

    def chunk(self) -> Chunk:
        """The sample, in the order of its rows' labels."""
        ((_, chunk),) = self.trimmed().pieces
        return chunk.take(chunk.labels().argsort(kind="stable"))

    def __reduce__(self) -> tuple[object, ...]:
        return Preview, (self.trimmed().pieces,)  # no more than the sample leaves a process
