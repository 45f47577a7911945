"""Which coefficients of different fits share a row, what it is called, and whether it is shown."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from formulareg.design.contrasts import spoken
from formulareg.errors import FormulaRegError, suggestion
from formulareg.render.tables.columns import FitColumn
from formulareg.render.wording import Wording


@dataclass
class Row:
    label: str
    references: str  # "(vs female)", or nothing
    variables: tuple[str, ...]
    names: set[str]  # all that `keep` and `drop` may call it
    coefficients: dict[str, str] = field(default_factory=dict)  # by the fit's name


def rows_of(columns: Sequence[FitColumn]) -> list[Row]:
    """In the order in which their variables first appear."""
    found: dict[Hashable, Row] = {}
    for column in columns:
        for meaning, coefficient, row in _own_rows(column.words):
            if meaning in found and column.name in found[meaning].coefficients:
                meaning = coefficient  # the fit has this column twice, as in g + C(g)
            shared = found.setdefault(meaning, row)
            shared.names |= row.names
            shared.coefficients[column.name] = coefficient
    places: dict[frozenset[str], int] = {frozenset(): 0}
    uses = Counter(row.label for row in found.values())
    for row in found.values():
        places.setdefault(frozenset(row.variables), len(places))
        if uses[row.label] > 1 and not row.label.endswith(row.references):
            row.label += row.references
    return sorted(found.values(), key=lambda row: places[frozenset(row.variables)])


def _own_rows(words: Wording) -> Iterator[tuple[Hashable, str, Row]]:
    """A meaning is the same for a:b and b:a, or g and C(g), but not for another reference level."""
    spec, unlabelled, shown = words.fit.spec, Wording(words.fit), set(words.fit.names)
    for subterm, span in zip(spec.layout.subterms, spec.spans):
        codings, references = set(), []
        for name in subterm.factors:
            contrast = spec.contrasts.get((name, name in subterm.full))
            if contrast is None or contrast.matrix is not None:
                codings.add((name, ""))
            elif contrast.reference is not None:
                references.append(spoken(spec.levels[name].tolist()[contrast.reference]))
                codings.add((unlabelled.factor(name), references[-1]))
        versus = f" (vs {', '.join(references)})" * bool(references)
        programs = [spec.recipe.factors[name].program for name in subterm.factors]
        variables = tuple(dict.fromkeys(name for own in programs for name in own.columns))
        names = {*variables, *subterm.factors, ":".join(subterm.factors) or "Intercept"}
        for coefficient in filter(shown.__contains__, spec.names[span.start : span.stop]):
            parts = tuple(sorted(unlabelled.coefficients[coefficient].split(" × ")))
            text = words.coefficients[coefficient] + versus * (len(subterm.factors) == 1)
            row = Row(words.labels.get(coefficient, text), versus, variables, {*names, coefficient})
            yield (parts, frozenset(codings)), coefficient, row


def chosen(
    rows: Sequence[Row], keep: Sequence[str], drop: Sequence[str], footer: Collection[str]
) -> list[Row]:
    """In the order of `keep`. `drop` may also name rows of the footer."""
    known = sorted({name for row in rows for name in row.names} | {"Intercept"})
    for option, given, choices in (("keep", keep, known), ("drop", drop, [*known, *footer])):
        for name in given:
            if name not in choices:
                raise FormulaRegError(
                    f"{option}= has {name!r}, which is no variable or coefficient of these fits. "
                    + suggestion(name, choices),
                    options=[option],
                )
    if keep:
        rows = [row for row in rows if not row.names.isdisjoint(keep)]
        rows.sort(key=lambda row: [name in row.names for name in keep].index(True))
    return [row for row in rows if row.names.isdisjoint(drop)]
