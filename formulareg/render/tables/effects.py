"""A frame of effects or contrasts, arranged for a paper."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from formulareg.render.tables.columns import NUMBERS, p_cell, rounded
from formulareg.render.tables.sheet import Numeric, Sheet


@dataclass(frozen=True)
class Effects:
    """The frame does not know its intervals' level, so the heading claims none."""

    numbers: pd.DataFrame
    digits: int | None
    title: str
    notes: Sequence[str]

    def frame(self) -> pd.DataFrame:
        return self.numbers.copy()

    def _labels(self) -> list[str]:
        names = self.numbers.index.names
        starts = [f"{name} " * (name not in (None, "by", "level")) for name in names[:-1]] + [""]
        keys = self.numbers.index.to_frame().itertuples(False)
        return [", ".join(f"{start}{own}" for start, own in zip(starts, key)) for key in keys]

    def for_reader(self) -> Sheet:
        heads = {"n": "n", "estimate": "Estimate (CI)", "p": "p", "interaction_p": "Interaction p"}
        shown, body = [name for name in heads if name in self.numbers], []
        for label, own in zip(self._labels(), self.numbers.to_dict("records")):
            estimate, _, lower, upper = rounded([own[name] for name in NUMBERS[:4]], self.digits)
            cells = {"n": f"{own.get('n', 0):,}", "estimate": f"{estimate} ({lower} to {upper})"}
            body.append([label, *(Numeric(cells.get(n) or p_cell(own[n])) for n in shown)])
        return Sheet(self.title, [["", *map(heads.__getitem__, shown)]], body, [], self.notes)

    def for_spreadsheet(self) -> Sheet:
        rows = zip(self._labels(), self.numbers.itertuples(False))
        body = [[label, *("" if pd.isna(v) else str(v) for v in own)] for label, own in rows]
        return Sheet(self.title, [["term", *self.numbers.columns]], body, [], self.notes)
