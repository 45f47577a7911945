"""What a table says of each fit as a whole: the rows under the coefficients, and the notes."""

import re
from collections.abc import Iterable, Iterator, Sequence

from formulareg.design import contrasts
from formulareg.inference import other_parameters, statistics
from formulareg.render import summary
from formulareg.render.numbers import UNDEFINED, significant
from formulareg.render.tables.columns import FitColumn, Style, fixed
from formulareg.render.tables.rows import Row
from formulareg.render.tables.sheet import Numeric
from formulareg.render.wording import Wording, capitalised, in_words

_FUNCTIONS = {"sd": "SD", "cor": "Correlation", "icc": "ICC"}
_SYMBOLS = {"sigma": "σ", "rho": "ρ", "theta": "θ", "df": "Student's df"}
Items = Iterator[tuple[str, str]]


def footer(columns: Sequence[FitColumn]) -> list[list[str]]:
    """A row for everything that any of the fits has."""
    rows = []
    for section in (_variances, _sizes, _absorbed, _setting, _measures):
        found = [dict(section(column.words)) for column in columns]
        otherwise = "No" if section is _absorbed else ""
        for label in _merged(found):
            rows.append([label, *(own.get(label, otherwise) for own in found)])
    return rows


def _merged(orders: Iterable[Iterable[str]]) -> list[str]:
    """Every label once. A new one goes before the next that is already there, or else last."""
    merged: list[str] = []
    for order in orders:
        place = len(merged)
        for label in reversed([*order]):
            if label not in merged:
                merged.insert(place, label)
            place = merged.index(label)
    return merged


def _variances(words: Wording) -> Items:
    if not (words.fit.each[0].mixed or words.fit.distribution):
        return
    for name, value in other_parameters.table(words.fit)["estimate"].items():
        if call := re.fullmatch(r"(sd|cor|icc)\((.*)\)", name):
            if call[1] == "cor" and " | " not in name:
                continue  # there is one for every pair of visits
            name = f"{_FUNCTIONS[call[1]]} ({' | '.join(map(words.label, call[2].split(' | ')))})"
        name = _SYMBOLS.get(name, name.replace("log_sigma2:", "Log σ²: "))
        yield capitalised(name) if name.isascii() else name, Numeric(significant(value, 3))


def _sizes(words: Wording) -> Items:
    fit = words.fit
    yield "Observations", Numeric(f"{fit.data.nobs:,}")
    for grouping in mixed.groupings if (mixed := fit.each[0].mixed) else ():
        yield f"Groups: {words.label(grouping.name)}", Numeric(f"{len(grouping.counts):,}")
    if mixed and mixed.visits and (repeated := fit.data.roles.repeated):
        yield f"Groups: {words.label(repeated.unit)}", Numeric(f"{mixed.visits.units:,}")
    if fit.distribution is not None:
        for name, count in fit.distribution.tally.items():
            yield name.capitalize(), Numeric(f"{count:,.0f}")
    elif mixed is None:  # the rows above stand for a family's or a mixed fit's facts
        yield from fit.each[0].method.facts
    if fit.imputations:
        yield "Imputations", Numeric(len(fit.imputations))


def _absorbed(words: Wording) -> Items:
    for effect in words.fit.effects:
        yield f"Fixed effects: {words.label(effect.name)}", "Yes"


def _setting(words: Wording) -> Items:
    fit = words.fit
    if weights := fit.data.roles.weights:
        yield "Weights", f"{words.label(weights)} ({fit.data.weighting})"
    for name, strength in fit.strengths.items():
        yield f"{name.capitalize()} λ", Numeric(significant(strength, 3))
    # A likelihood's own errors have long descriptions, which all mean the same.
    has_model = fit.distribution or fit.each[0].mixed
    is_its_own = has_model and fit.covariance.kind in ("classical", "information")
    yield "Standard errors", "model-based" if is_its_own else words.error_kind


def _measures(words: Wording) -> Items:
    fit = words.fit
    if fit.squares:
        yield "R²" + " (about zero)" * (not fit.data.has_constant), _share(statistics.rsquared(fit))
        yield "Adjusted R²", _share(statistics.rsquared_adj(fit))
        if fit.effects:
            yield "Within R²", _share(statistics.rsquared_within(fit))
    if (own := fit.covariance.identification) is not None:
        least = min(test.statistic for test in own.relevance.strengths.values())
        yield "First-stage F", Numeric(fixed(least, 1))
    if fit.llf is not None:
        kind = " (REML)" * bool(fit.mixed and fit.mixed.is_reml)
        yield f"AIC{kind}", Numeric(fixed(statistics.aic(fit), 1))


def _share(value: float) -> str:
    return Numeric(fixed(value, 3))


def legend(style: Style, cells: Sequence[str]) -> str:
    """How to read these cells."""
    interval = f"{style.level} confidence intervals"
    meanings = {
        "se": "Standard errors are in parentheses.",
        "ci": f"{interval} are in {'brackets' if style.has_brackets else 'parentheses'}.",
    }
    found = [meanings[name] for name in style.statistics if name in meanings]
    levels = [f"{'*' * count} p < {level:g}" for count, level in enumerate(style.stars, 1)]
    found += [f"{', '.join(levels)}."] * bool(levels)
    if any(UNDEFINED in cell for cell in cells):
        found.append("A dash marks a figure that the fit cannot validly give.")
    return " ".join(found)


def _variables(column: FitColumn, rows: Sequence[Row]) -> list[str]:
    own = (row for row in rows if column.name in row.coefficients)
    return list(dict.fromkeys(name for row in own for name in row.variables))


def _conditions(column: FitColumn, shown: Sequence[Row]) -> Iterator[str]:
    """Beside arm × visit, the row for arm is easily taken for the overall effect."""
    spec, words = column.words.fit.spec, column.words
    terms = [subterm.factors for subterm in spec.layout.subterms]
    seen = {row.coefficients.get(column.name) for row in shown}

    def origin(name: str) -> str:
        contrast = spec.contrasts.get((name, False))
        if contrast is None or contrast.reference is None:
            return f"{name} is {'coded ' * (name in spec.levels)}0"
        level = spec.levels[name].tolist()[contrast.reference]
        return f"{words.factor(name)} is {contrasts.label(level)}"

    for own, span in zip(terms, spec.spans):
        others = dict.fromkeys(
            n for term in terms if {*own} < {*term} for n in term if n not in own
        )
        if len(own) == 1 and others and not seen.isdisjoint(spec.names[span.start : span.stop]):
            where = in_words(list(map(origin, others)), 30)
            yield f"Figures for {words.factor(own[0])} alone hold where {where}."


def remarks(columns: Sequence[FitColumn], shown: Sequence[Row], every: Sequence[Row]) -> list[str]:
    """Each is said once, after the names of the fits that it is about unless that is all."""
    about: dict[str, list[str]] = {}
    for column in columns:
        words, fit = column.words, column.words.fit
        seen = _variables(column, shown)
        hidden = [words.label(name) for name in _variables(column, every) if name not in seen]
        texts = [f"{fit.method.name}."]
        texts += [f"Also adjusted for {in_words(hidden, 30)}."] * bool(hidden)
        texts += _conditions(column, shown)
        texts += [f"Includes {offset.name}." for offset in fit.spec.recipe.offsets]
        for text in dict.fromkeys([*texts, *summary.time_notes(fit), *summary.cautions(fit)]):
            about.setdefault(text, []).append(column.name)
    return [
        f"{', '.join(names)}: " * (len(names) < len(columns)) + text
        for text, names in about.items()
    ]
