"""`table`, and what it returns. The layout and the formats live in `render.tables`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import pandas as pd

from formulareg.errors import (
    FormulaRegError,
    NotAvailableError,
    check_choice,
    check_whole,
    user_facing,
)
from formulareg.estimate import Estimate
from formulareg.inference.linear import check_alpha
from formulareg.output import check_writable, replacing
from formulareg.render.tables import formats, word
from formulareg.render.tables.columns import NUMBERS, FitColumn, Style
from formulareg.render.tables.effects import Effects
from formulareg.render.tables.layout import Arrangement
from formulareg.render.wording import Wording, checked_words, names_in
from formulareg.results import Results

FilePath = str | os.PathLike[str]
Names = str | Sequence[str] | None
_MOST_INLINE = 3  # fits, which is what a page's width holds


class RegressionTable:
    """Fits side by side. It prints as text, and shows as HTML in a notebook.

    Each `to_` method of a text format returns the text, or given a path writes it and returns that.
    """

    def __init__(self, arrangement: Arrangement | Effects) -> None:
        self._arrangement, self._sheet = arrangement, arrangement.for_reader()

    def __repr__(self) -> str:
        return str(formats.as_text(self._sheet))

    def _repr_html_(self) -> str:
        return formats.as_html(self._sheet)

    def to_frame(self) -> pd.DataFrame:
        """By fit and coefficient: `label`, `measure`, `estimate`, `se`, `lower`, `upper`, `p`."""
        return self._arrangement.frame()

    @user_facing
    def to_text(self, path: FilePath | None = None) -> str | Path:
        """Plain text, as it prints."""
        return _delivered(formats.as_text(self._sheet).to_text() + "\n", path)

    @user_facing
    def to_markdown(self, path: FilePath | None = None) -> str | Path:
        """A pipe table."""
        return _delivered(formats.as_markdown(self._sheet), path)

    @user_facing
    def to_html(self, path: FilePath | None = None) -> str | Path:
        """A table element for a page of your own. A file is a whole page."""
        return _delivered((formats.as_html if path is None else formats.as_page)(self._sheet), path)

    @user_facing
    def to_latex(
        self, path: FilePath | None = None, *, label: str | None = None, page_lines: int = 44
    ) -> str | Path:
        r"""A floating table that needs only booktabs. `label` is its key for \ref.

        One of more than `page_lines` lines goes on in further floats, with its header repeated.
        """
        check_whole("page_lines", page_lines)
        if label is not None and not re.fullmatch(r"[\w:./-]+", str(label), re.ASCII):
            raise _bad("label", label, 'letters, digits and : . / - _, as in "tab:main"')
        return _delivered(formats.as_latex(self._sheet, label, page_lines), path)

    @user_facing
    def to_csv(self, path: FilePath | None = None) -> str | Path:
        """One unrounded number in each cell. A file starts with the mark that Excel needs."""
        text = formats.as_csv(self._arrangement.for_spreadsheet())
        return _delivered("\N{BYTE ORDER MARK}" * (path is not None) + text, path)

    @user_facing
    def to_docx(self, path: FilePath) -> Path:
        """Write a Word document. It needs the extra `word`."""
        target, content = check_writable(path), word.as_docx(self._sheet)
        with replacing(path) as stream:
            stream.buffer.write(content)
        return target

    @user_facing
    def save(self, path: FilePath) -> Path:
        """Write the format that the suffix names: .docx, .tex, .html, .md, .csv or .txt."""
        writers: dict[str, Callable[[FilePath], str | Path]]
        writers = {".docx": self.to_docx, ".tex": self.to_latex, ".html": self.to_html}
        writers |= {".md": self.to_markdown, ".csv": self.to_csv, ".txt": self.to_text}
        if (suffix := check_writable(path).suffix.lower()) not in writers:
            raise FormulaRegError(
                f"{str(path)!r} names no format of a table. End it in one of {', '.join(writers)}."
            )
        return Path(writers[suffix](path))


def _delivered(text: str, path: FilePath | None) -> str | Path:
    if path is None:
        return text
    with replacing(path) as stream:
        stream.write(text)
    return Path(path).expanduser()


@user_facing
def table(
    *fits: Results | Sequence[Results] | Mapping[str, Results] | pd.DataFrame,
    names: Names = None,
    keep: Names = None,
    drop: Names = None,
    labels: Mapping[str, str] | None = None,
    stars: bool | Sequence[float] = False,
    statistic: Names = None,
    ratios: bool | str | None = None,
    layout: str | None = None,
    digits: int | None = None,
    alpha: float = 0.05,
    title: str = "",
    notes: Names = None,
) -> RegressionTable:
    """Set any fits side by side for a paper. They may be given in a list, or by name in a dict.

    One frame from `effect`, `contrasts` or `subgroups` serves too, with `digits`, `title`, `notes`.

    keep, drop: variables, terms or coefficients. `drop` also takes rows of the footer, and "Notes".
    labels: the reader's words, by variable or coefficient.
    stars: True for p below 0.05, 0.01 and 0.001, or a list of such levels.
    statistic: "se", "ci", "p" or a list. By default "ci" if any fit has ratios, and else "se".
    ratios: True, False or "hazard". By default a fit that has ratios shows them, unless with "se".
    layout: "stacked" puts the statistics under the estimate, and "inline" beside it.
    digits: decimal places. By default they suit each estimate's error.
    """
    check_alpha(alpha)
    check_choice("layout", layout, (None, "stacked", "inline"))
    if digits is not None and not (isinstance(digits, Integral) and 0 <= digits <= 15):
        raise _bad("digits", digits, "a whole number of decimal places, from 0 to 15")
    if not isinstance(title, str | None):
        raise _bad("title", title, "text")
    places = None if digits is None else int(digits)
    if len(fits) == 1 and isinstance(frame := fits[0], pd.DataFrame) and {*NUMBERS[:4]} <= {*frame}:
        if any([names, keep, drop, labels, stars, statistic, ratios, layout, alpha != 0.05]):
            raise FormulaRegError(
                "a table of effects takes only digits=, title= and notes=. Choose and rename its "
                "rows in pandas, and give alpha= to the method that made it.",
                options=["digits", "title", "notes", "alpha"],
            )
        return RegressionTable(Effects(frame.copy(), places, title or "", _texts("notes", notes)))
    named = _named(fits, names)
    labels = _checked_labels(labels, named.values())
    words = {name: Wording(fit, labels) for name, fit in named.items()}
    statistics = list(dict.fromkeys(_texts("statistic", statistic)))
    for name in statistics:
        check_choice("statistic", name, ("se", "ci", "p"))
    ratios = _checked_ratios(ratios, statistics, words.values())
    columns = [FitColumn.of(name, own, ratios, alpha) for name, own in words.items()]
    if statistic is None:
        statistics = ["ci" if any(column.is_ratio for column in columns) else "se"]
    is_crowded = "se" in statistics or len(columns) > _MOST_INLINE
    is_stacked = is_crowded if layout is None else layout == "stacked"
    style = Style(statistics, _star_levels(stars), places, alpha, is_stacked)
    arrangement = Arrangement.of(columns, _texts("keep", keep), _texts("drop", drop), style)
    remarks = [*arrangement.remarks, *_texts("notes", notes)]
    return RegressionTable(replace(arrangement, title=title or "", remarks=remarks))


def _bad(option: str, value: object, wanted: str) -> FormulaRegError:
    return FormulaRegError(f"{option}={value!r} cannot be used. Give {wanted}.", options=[option])


def _texts(option: str, given: Any) -> list[str]:
    if given is None:
        return []
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in found):
        raise _bad(option, given, "text, or a list of texts")
    return found


def _named(fits: Any, names: Any) -> dict[str, Estimate]:
    if len(fits) == 1 and isinstance(fits[0], Mapping):
        fits, names = list(fits[0].values()), list(fits[0]) if names is None else names
    elif len(fits) == 1 and isinstance(fits[0], Iterable):
        fits = list(fits[0])
    if not fits or not all(isinstance(fit, Results) for fit in fits):
        raise FormulaRegError(
            'table() takes results of fit(): table(a, b), table([a, b]) or table({"Crude": a}).'
        )
    if names is None:
        names = [f"({number})" for number in range(1, len(fits) + 1)]
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    found = [str(name) for name in ([names] if is_one else names)]
    if not len(set(found)) == len(found) == len(fits):
        raise _bad("names", names, f"a different name for each fit, {len(fits)} in all")
    return {name: fit._fit for name, fit in zip(found, fits)}


def _checked_labels(labels: Any, fits: Iterable[Estimate]) -> Mapping[str, str]:
    """A table also labels coefficients, and the columns that its footer names."""
    known = []
    for fit in fits:
        known += [*names_in(fit), *fit.names, *fit.absorbed_levels, *fit.data.roles.columns]
    return checked_words("labels", labels, known)


def _checked_ratios(ratios: Any, statistics: Sequence[str], fits: Iterable[Wording]) -> bool | str:
    check_choice("ratios", ratios, (None, True, False, "hazard"))
    if ratios is None:
        return "se" not in statistics
    if ratios and "se" in statistics:
        raise FormulaRegError(
            "a ratio has no useful standard error, since its interval is lopsided. Use "
            'statistic="ci", or ratios=False for the logarithms with their errors.',
            options=["statistic", "ratios"],
        )
    is_hazard = ratios == "hazard"
    if ratios and not any(w.outcome.has_hazards if is_hazard else w.outcome.ratio for w in fits):
        needs = "a Weibull fit with one σ for all rows" if is_hazard else "a logit or log link"
        raise NotAvailableError(
            f"ratios={ratios!r} needs {needs}, and there is none here. Leave ratios= out.",
            options=["ratios"],
        )
    return ratios


def _star_levels(stars: Any) -> list[float]:
    if stars is None or isinstance(stars, bool):
        return [0.05, 0.01, 0.001] if stars else []
    levels = list(stars) if isinstance(stars, Iterable) else [stars]
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise _bad("stars", stars, "True, or levels between 0 and 1 such as [0.1, 0.05, 0.01]")
    return sorted(set(map(float, levels)), reverse=True)
