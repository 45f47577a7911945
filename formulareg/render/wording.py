"""A model's columns and coefficients in the reader's words."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING, Any

from formulareg.design.contrasts import spoken
from formulareg.design.variables import named_values
from formulareg.diagnostics.naming import relabelled
from formulareg.errors import FormulaRegError, counted, suggestion, warn
from formulareg.estimate import Estimate
from formulareg.estimate.words import percentile
from formulareg.inference.outcome import Outcome, outcome_of
from formulareg.inference.reference_grid import grid_of
from formulareg.render.numbers import plain_number

if TYPE_CHECKING:
    from formulareg.inference.curves import Curve

NO_ERROR = "no valid standard error"
TUKEY = "allow for comparing every pair of levels, shown here or not (Tukey's adjustment)"
# Names of groups whose plural is plain. Any other has "levels".
_NOUN = re.compile(
    r"(patient|subject|participant|volunteer|student|pupil|animal|site|cent(?:re|er)|clinic"
    r"|hospital|ward|doctor|school|teacher|household|firm|store|region|group|cluster|unit|plot"
    r"|block|plate|sample|item|rater|replicate)s?(?:[ _]?id)?",
    re.IGNORECASE,
)
_CURRENCY = re.compile(r"([A-Z]{0,2}[$€£¥₹])([ /].*)?")


def capitalised(text: str) -> str:
    """Unlike str.capitalize, it leaves the other letters alone."""
    return text[:1].upper() + text[1:]


def plural(ratio: str) -> str:
    """'odds ratios', or 'ratios of means'."""
    return ratio.replace("ratio", "ratios")


def quantity(number: str, unit: str) -> str:
    """'3 years', '3%', or '−$3 per hour'."""
    if money := _CURRENCY.fullmatch(unit):
        size = number.lstrip("−-")
        return number.removesuffix(size) + money[1] + size + (money[2] or "")
    return number + (unit if unit in ("", "%") else f" {unit}")


def in_words(items: list[str], most: int = 6) -> str:
    """'a, b and c'."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def names_in(fit: Estimate) -> list[str]:
    """The columns and expressions that can be given a label or a unit."""
    recipe = fit.spec.recipe
    return [*recipe.columns, *(own.name for own in recipe.expressions), outcome_of(fit).name]


def checked_words(option: str, given: Any, known: Sequence[str]) -> dict[str, str]:
    """One dictionary may serve many models, so a name that is not a likely slip is ignored."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(own, str) for own in given.values()):
        raise FormulaRegError(
            f'{option}= takes text by column name, as in {option}={{"y": "days"}}.',
            options=[option],
        )
    known = list(dict.fromkeys(known))
    unused = [name for name in given if name not in known]
    if given and len(unused) == len(given):
        raise FormulaRegError(
            f"{option}= names nothing in the model: it has no {unused[0]!r}. "
            + suggestion(unused[0], known),
            options=[option],
        )
    unnamed = [name for name in known if name not in given]
    for name in unused:
        if near := get_close_matches(str(name), unnamed, 1, 0.85):
            text = f"{option}= has {name!r}, which is not used. Did you mean {near[0]!r}?"
            warn(text, options=[option])
    return dict(given)


@dataclass(frozen=True)
class Wording:
    """`labels` and `units` are keyed by column, or by an expression of the formula."""

    fit: Estimate
    labels: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def checked(cls, fit: Estimate, labels: Any, units: Any, *others: Estimate) -> "Wording":
        known = [name for own in (fit, *others) for name in names_in(own)]
        labels, units = checked_words("labels", labels, known), checked_words("units", units, known)
        return cls(fit, labels, units)

    @cached_property
    def outcome(self) -> Outcome:
        """The response's name and scale."""
        return outcome_of(self.fit)

    def label(self, name: str) -> str:
        """The reader's word for a name, or else the name. An expression has its columns' words."""
        if name in self.labels or not (columns := self._labelled_columns.get(name)):
            return self.labels.get(name, name)
        if len(columns) == 1 and self.fit.spec.layout.widths.get(name, 0) > 1:
            return f"curve in {self.label(columns[0])}"
        spelt = {code: own for own in columns for code in (own, f"Q({own!r})", f'Q("{own}")')}
        bare = re.sub(r"^I\(([^()]*)\)$", r"\1", name).replace("np.log", "log")
        text = relabelled(bare, spelt, lambda code: self.labels.get(spelt[code], code))
        return re.sub(r" \*\* 2(?![\d.])", "²", text)

    @cached_property
    def _labelled_columns(self) -> dict[str, Sequence[str]]:
        """By expression of the formula. One with no label among its columns is left as written."""
        recipe = self.fit.spec.recipe
        found = {own.name: recipe.sources(own.program.columns) for own in recipe.expressions}
        found |= {name: recipe.sources([name]) for name in (*recipe.shifts, *recipe.crossings)}
        found.setdefault(self.outcome.name, recipe.sources(recipe.response.program.columns))
        return {name: own for name, own in found.items() if not self.labels.keys().isdisjoint(own)}

    def name(self, name: str) -> str:
        """A coefficient, a factor of the formula, or a column."""
        if name in self.fit.spec.recipe.factors:
            return self.factor(name)
        return self.coefficients.get(name) or self.label(name)

    def with_unit(self, coefficient: str) -> str:
        """'age (years)', or 'sex: male'."""
        unit = coefficient in self.fit.data.variables and self.unit(coefficient)
        return self.coefficients[coefficient] + f" ({unit})" * bool(unit)

    def is_date(self, name: str) -> bool:
        """Whether a variable is a date that the model takes as a number."""
        variable = self.fit.data.variables.get(name)
        return variable is not None and variable.kind == "date" and variable.levels is None

    def unit(self, name: str) -> str:
        """Empty if none was given. Dates and durations are always in days."""
        variable = self.fit.data.variables.get(name)
        if variable is not None and variable.kind in ("date", "duration"):
            return "days" * (variable.levels is None)
        if name not in self.units and name == self.fit.spec.recipe.response_name:
            name = self.fit.spec.recipe.response.name  # a range has the unit of its ends
        return self.units.get(name) or self.units.get(self.fit.spec.recipe.origin(name) or "", "")

    def axis(self, name: str) -> str:
        """'age (years)'."""
        unit = "" if self.is_date(name) else self.unit(name)
        return self.label(name) + (f" ({unit})" if unit else "")

    def amount(self, name: str, number: str) -> str:
        """'3 years', or '3%'."""
        return quantity(number, self.unit(name))

    def value(self, name: str, value: Any) -> str:
        """A level, a date, or a number with its unit."""
        variable = self.fit.data.variables[name]
        if variable.levels is not None:
            value = self._masks.get(name, {}).get(value, value)
            return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        if variable.kind == "date":
            return variable.spell(value)
        return self.amount(name, plain_number(value, 10))

    def group(self, name: str, value: Any) -> str:
        """A word speaks for itself in a legend, and a number does not."""
        return f"{self.label(name)} = " * (not isinstance(value, str)) + self.value(name, value)

    def cells(self, name: str | None, values: Sequence[Any]) -> list[list[str]]:
        """For each group, the cell that names it. Without groups a table has no such column."""
        return [[self.value(name, own)] if name else [] for own in values]

    def groups(self, name: str | None, values: Sequence[Any]) -> list[str]:
        """For a legend, if there are groups."""
        return [self.group(name, own) for own in values] if name else []

    def members(self, columns: Sequence[str]) -> str:
        """'patients', or 'levels of ward_code'."""
        label = " × ".join(map(self.label, columns))
        noun = _NOUN.fullmatch("subject" if label in ("USUBJID", "SUBJID") else label)
        return f"{noun[1].lower()}s" if noun else f"levels of {label}"

    @staticmethod
    def visit(label: Any) -> str:
        """A value of a column that the formula need not have."""
        if isinstance(label, float):
            return plain_number(label, 10)
        return (
            str(label) if isinstance(label, str) else re.sub("[ T]00:00:00[.0]*$", "", str(label))
        )

    @cached_property
    def _masks(self) -> dict[str, dict[Any, str]]:
        """An older file holds all its uncoded text. Values that no term names are numbered."""
        found = {}
        for name in grid_of(self.fit.data).uncoded:
            own = self.fit.data.variables[name]
            if own.levels is not None and own.stand_ins is None and own.shares is None:
                named = named_values(self.fit.spec.recipe, name)
                others = [value for value in own.levels.values.tolist() if value not in named]
                found[name] = {value: f"(other {i})" for i, value in enumerate(others, 1)}
        return found

    @property
    def modelled(self) -> str:
        """The response on the scale of the residuals and fitted values."""
        if self.outcome.scale == "log":
            return self.label(self.fit.spec.recipe.response.name)
        name = self.outcome.name
        return f"{self.label(name)} (days)" if self.is_date(name) else self.axis(name)

    @property
    def linked(self) -> str:
        """What a coefficient is a difference in."""
        label = self.label(self.outcome.name)
        if self.outcome.link == "identity":
            return f"the {self.centre} of " * bool(self.fit.off_median) + self.modelled
        names = {"log": "the log of", "logit": "the log odds of", "probit": "the probit of"}
        if self.outcome.is_relative:
            return f"the log of {self.fitted}"
        return f"{names.get(str(self.outcome.link), 'the linear predictor of')} {label}"

    @property
    def centre(self) -> str:
        """What the fit estimates of the outcome."""
        if self.fit.quantile is not None or self.outcome.kind == "time":
            return percentile(self.fit.quantile or 0.5)
        is_mean, distribution = self.fit.describes_mean, self.fit.distribution
        if distribution is not None:  # a centre with tails of its own discounts far rows
            is_mean = not (self.outcome.is_linear and len(distribution.parameters) > 1)
        return "average" if is_mean and self.outcome.scale != "log" else "typical"

    @property
    def noun(self) -> str:
        """The same as a word of its own."""
        if self.outcome.kind == "risk":
            return "risk"
        if self.outcome.exposure is not None:
            return "rate"
        return "mean" if self.centre in ("average", "typical") else self.centre

    @property
    def fitted(self) -> str:
        """'average weight', or 'the risk of relapse'."""
        label = self.label(self.outcome.name)
        said = re.findall("[a-z]+", label.lower())  # a label may hold the word already
        if self.noun in ("risk", "rate"):
            return f"the {label}" if self.noun in said else f"the {self.noun} of {label}"
        if self.outcome.scale == "share":
            return f"the {label}" if "share" in said else f"the share with {label}"
        if self.fit.off_median:
            return f"the {self.centre} of {label}"
        centre = f"{self.centre} " * (self.centre not in said)
        return f"{centre}{'underlying ' * (self.outcome.kind == 'bounded')}{label}"

    @property
    def error_kind(self) -> str:
        """'clustered (CR1) by company (12)'."""
        return relabelled(self.fit.covariance.description, self.fit.data.roles.cluster, self.label)

    @property
    def errors(self) -> str:
        """What the standard errors allow for, as a sentence."""
        errors, roles = self.fit.covariance, self.fit.data.roles
        if not self.fit.has_errors:
            return "There are no standard errors."
        if related := roles.cluster or roles.groups:
            same = " or ".join(map(self.label, related))
            return f"Standard errors allow for links between rows of the same {same}."
        if errors.lags or (errors.lags == 0 and roles.unit):
            apart = counted(errors.lags, "period") if roles.time else f"{errors.lags:,}"
            return f"Standard errors allow for links between rows up to {apart} apart."
        scatter = "allow for uneven scatter" if errors.is_robust else "trust the model's scatter"
        return f"Standard errors take the rows to be independent, and {scatter}."

    @property
    def fitted_unit(self) -> str:
        """'days', '%', or 'per unit of time at risk'."""
        exposure = self.outcome.exposure
        if exposure is None:
            return "%" if self.outcome.scale == "share" else self.unit(self.outcome.name)
        if unit := self.unit(exposure):
            return f"per {unit.removesuffix('s') if len(unit) > 2 else unit}"
        return f"per unit of {self.label(exposure) or 'exposure'}"

    @property
    def fitted_title(self) -> str:
        """'Average weight (kg)', to head a table of fitted values."""
        unit = self.fitted_unit + " since 1970-01-01" * self.is_date(self.outcome.name)
        return capitalised(self.fitted.removeprefix("the ")) + f" ({unit})" * bool(unit)

    @property
    def difference(self) -> str:
        """'difference (kg)', in the units of `Outcome.change`."""
        unit = {"log": "%", "share": "points"}.get(self.outcome.scale, self.unit(self.outcome.name))
        return "difference" + f" ({unit})" * bool(unit)

    def versus(self, first: str, second: str) -> str:
        """'therapy minus usual care'."""
        is_ratio = self.outcome.scale == "log" or self.outcome.is_relative
        return f"{first} {'relative to' if is_ratio else 'minus'} {second}"

    def averaging(self, curve: "Curve") -> str:
        """How a curve treats the variables that it interacts with, to start a sentence."""
        if curve.over_rows:
            return "over all the rows" + ", by their weights" * bool(self.fit.data.roles.weights)
        factors = [n for n in curve.averaged if self.fit.data.variables[n].levels is not None]
        numbers = [name for name in curve.averaged if name not in factors]
        held = f"{self.labelled(numbers)} at {'their means' if len(numbers) > 1 else 'its mean'}"
        equal = f"the levels of {self.labelled(factors)} counted equally"
        return "with " + " and ".join([held] * bool(numbers) + [equal] * bool(factors))

    def averaged(self, curve: "Curve") -> str:
        """The same for a curve in groups, each of which has the whole fit's mix of the rest."""
        mix = f"for the mix of {self.labelled(curve.averaged)}" if curve.over_rows else "taken"
        return f"{mix} {self.averaging(curve)}"

    def labelled(self, names: Sequence[str]) -> str:
        """'age, dose and sex'."""
        return in_words([self.label(name) for name in names])

    def term(self, factors: Sequence[str]) -> str:
        """'dose × age' for dose:age."""
        return " × ".join(map(self.factor, factors))

    def factor(self, name: str) -> str:
        """A factor of the formula. C(g) takes the label of g."""
        column = self.fit.spec.recipe.factors[name].program.column
        return self.label(name if name in self.labels else column or name)

    @cached_property
    def coefficients(self) -> dict[str, str]:
        """'treatment: low dose' for treatment[T.low dose]."""
        spec, spelt = self.fit.spec, []
        for subterm in spec.layout.subterms:
            parts = [self._columns(name, name in subterm.full) for name in subterm.factors]
            # The leftmost factor varies fastest.
            spelt += [
                " × ".join(own[::-1]) or "Intercept" for own in itertools.product(*parts[::-1])
            ]
        return dict(zip(spec.names, spelt))

    def _columns(self, name: str, full: bool) -> list[str]:
        label, width = self.factor(name), self.fit.spec.layout.widths[name]
        if width:
            return [label] if width == 1 else [f"{label}[{place}]" for place in range(width)]
        contrast = self.fit.spec.contrast(name, full)
        if contrast.matrix is not None:
            return [label + suffix for suffix in contrast.suffixes]
        levels = enumerate(self.fit.spec.levels[name].tolist())
        return [f"{label}: {spoken(own)}" for place, own in levels if place != contrast.reference]
