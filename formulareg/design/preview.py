"""A seeded random sample of a stream's rows, for plots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulareg.arrays import Floats, Ints
from formulareg.data.frames import Chunk, Frame
from formulareg.design.sample import Sample

PREVIEW_ROWS = 5_000


@dataclass(frozen=True)
class Preview:
    """Every row has a random key, and the rows with the smallest keys are kept."""

    pieces: tuple[tuple[Floats, Chunk], ...]  # each sorted by key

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
        every = np.concatenate([keys for keys, _ in pieces])
        # Trimming touches every piece, so it waits until there is plenty to trim.
        if len(every) <= 8 * PREVIEW_ROWS:
            return Preview(pieces)
        return Preview(pieces).trimmed()

    def trimmed(self) -> "Preview":
        every = np.sort(np.concatenate([keys for keys, _ in self.pieces]))
        last = every[:PREVIEW_ROWS][-1]
        counts = [int(np.searchsorted(keys, last, side="right")) for keys, _ in self.pieces]
        return Preview(
            tuple(
                (keys[:count].copy(), chunk.take(np.arange(count)))
                for (keys, chunk), count in zip(self.pieces, counts)
                if count
            )
        )

    def chunk(self) -> Chunk:
        frame = pd.concat([chunk.frame() for _, chunk in self.trimmed().pieces])
        return Frame(frame.sort_index(kind="stable"), private=True).read(list(frame.columns))
