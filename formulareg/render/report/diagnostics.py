"""Whether to believe the fit: its assumptions, its sensitivity, and how it was solved."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd
from markupsafe import Markup

from formulareg.inference import conditioning, effects
from formulareg.inference.checks import checks
from formulareg.inference.effects import ALPHA
from formulareg.inference.sensitivity import sensitivity
from formulareg.render import summary
from formulareg.render.numbers import UNBROKEN, p_phrase, significant
from formulareg.render.plots import coefficients, residuals, solving
from formulareg.render.plots.panel import Panel
from formulareg.render.report.estimates import MOST_COLUMNS
from formulareg.render.report.page import (
    Beside,
    Block,
    Heading,
    Note,
    Pictures,
    Section,
    optional,
)
from formulareg.render.report.scenarios import scenario_blocks
from formulareg.render.wording import Wording, capitalised, in_words

# Past these sizes a part would take longer than all the rest, and is left for the user to ask for.
_MOST_SENSITIVITY_VALUES, _MOST_SENSITIVITY_COLUMNS, _MOST_STABILITY_WORK = 1e6, 100, 2e8
_MOST_ADDED = 2
_TALLY = {"ok": "passed", "caution": "called for caution", "problem": "found a problem"}
# By whether the coefficient's direction is settled as fitted.
_FRAGILE = {
    True: "The evidence for {} does not survive every reasonable change to the analysis.",
    False: "The direction for {} is uncertain as fitted, but some reasonable changes to the "
    "analysis give another answer.",
}


class _Assumption(NamedTuple):
    question: str
    good: str
    panels: Callable[[Wording], list[Panel]]


_ASSUMPTIONS = {
    "linearity": _Assumption(
        "Does the model have the right shape?",
        "dots on both sides of zero all the way across, and a line that stays near zero.",
        residuals.residual_panels,
    ),
    "constant variance": _Assumption(
        "Is the scatter the same size everywhere?",
        "a level line, with no funnel opening to either side.",
        residuals.scale_location_panels,
    ),
    "normality": _Assumption(
        "Is the scatter bell-shaped?",
        "dots along the diagonal. With many rows, a departure matters more to predictions than "
        "to the coefficients.",
        residuals.qq_panels,
    ),
    "independence": _Assumption(
        "Does each row bring news of its own?",
        "no waves or long runs on one side of zero. Only the study's design can rule out links "
        "between rows that are not neighbours.",
        residuals.order_panels,
    ),
    "outliers": _Assumption(
        "Do a few rows decide the result?",
        "no dot that is both far to the right and far from zero.",
        residuals.influence_panels,
    ),
    "collinearity": _Assumption(
        "Can the predictors be told apart?",
        "factors below about 5. A variable overlaps with its own interactions and powers, which "
        "does no harm.",
        coefficients.vif_panels,
    ),
}


class Diagnostics:
    """Run once, since the finding's warnings and the later sections both need the verdicts."""

    def __init__(self, words: Wording, focus: Sequence[str]) -> None:
        self.words, self.fit = words, words.fit
        fit, width = words.fit, len(words.fit.spec.names)
        factors = fit.spec.recipe.factors
        self.checks = optional(
            checks, fit, lambda name: words.factor(name) if name in factors else words.label(name)
        )
        if self.checks is not None and len(effects.predictors(fit)) < 2 and not fit.effects:
            self.checks = self.checks.drop("collinearity")
        self.is_large = (
            fit.problem.nobs * width > _MOST_SENSITIVITY_VALUES or width > _MOST_SENSITIVITY_COLUMNS
        )
        is_wanted = bool(fit.df_resid and fit.solution.rss) and not self.is_large
        self.sensitivity = optional(sensitivity, fit, ALPHA) if is_wanted else None
        self.focal = effects.coefficients_of(fit, focus)

    def warnings(self) -> list[str]:
        """For the opening: failed checks, and conclusions of the finding that are fragile."""
        found: list[str] = []
        if self.checks is not None:
            link = Markup('{} <a href="#assumptions">See the check.</a>')
            found += map(link.format, self.checks["finding"][self.checks["verdict"] == "problem"])
        if self.sensitivity is not None:
            table = self.sensitivity.loc[self.focal]
            fragile = table[table["changed_by"] != ""]
            for is_settled, text in _FRAGILE.items():
                own = fragile.index[(fragile["p"] < ALPHA) == is_settled]
                if names := [f"“{self.words.coefficients[name]}”" for name in own]:
                    link = Markup('{} <a href="#sensitivity">See which.</a>')
                    found.append(link.format(text.format(in_words(names, 4))))
        return found

    def standing(self) -> str:
        """How the checks came out, in a line."""
        counts = {} if self.checks is None else self.checks["verdict"].value_counts()
        parts = [
            f"{counts[verdict]} {text}" for verdict, text in _TALLY.items() if verdict in counts
        ]
        link = Markup('<a href="#assumptions">Checks of the assumptions</a>: {}.')
        return link.format(in_words(parts)) if parts else ""

    def sections(self) -> list[Section]:
        """Those that do not apply to the fit are empty."""
        return [
            Section("Assumptions", self._assumptions()),
            Section("Sensitivity", self._sensitivity()),
            Section("Shrinkage", self._shrinkage()),
            Section("Convergence", self._convergence()),
            Section("Stability", self._stability()),
        ]

    def _assumptions(self) -> list[Block]:
        if self.checks is None:
            return ["A saved model holds no rows, so its assumptions cannot be checked here."]
        unchecked = self.checks["verdict"] == "not checked"
        blocks: list[Block] = []
        if not unchecked.all():
            text = (
                "The checks look at the residuals: each row's observed value less its fitted one. "
                "A verdict weighs both the size of a departure and the evidence for it."
            )
            if self.fit.options.is_penalised and self.fit.options.loss == "squared":
                text += " The verdicts are for the model without its penalty; the plots keep it."
            if self.fit.problem.matrix is not None:
                text += " Rows are numbered by their position in the data, from 0."
            blocks.append(text)
        blocks += [self._card(name, row) for name, row in self.checks[~unchecked].iterrows()]
        for reason, rows in self.checks[unchecked].groupby("finding", sort=False):
            blocks.append(Note(f"Not checked: {in_words(list(rows.index))}. {reason}"))
        return blocks

    def _card(self, name: str, check: pd.Series) -> Beside:
        assumption = _ASSUMPTIONS[name]
        is_slow = name == "collinearity" and len(self.fit.names) > MOST_COLUMNS
        panels = None if is_slow else optional(assumption.panels, self.words)
        blocks: list[Block] = [
            Markup("<em>{}</em> {}").format(assumption.question, check["finding"])
        ]
        if check["remedy"]:
            blocks.append(Markup("<strong>What to do.</strong> {}").format(check["remedy"]))
        if panels:
            blocks.append(Note(f"What good looks like: {assumption.good}"))
        if math.isfinite(check["statistic"]):
            p = "" if math.isnan(check["p"]) else f"; {p_phrase(check['p'], UNBROKEN)}"
            blocks.append(
                Note(f"{capitalised(check['measure'])}: {significant(check['statistic'], 3)}{p}.")
            )
        return Beside(blocks, panels[0] if panels else None, capitalised(name), check["verdict"])

    def _sensitivity(self) -> list[Block]:
        fit, slopes = self.fit, coefficients.slopes(self.words)
        names = list(dict.fromkeys([name for name in self.focal if name in slopes] + slopes))
        blocks: list[Block] = []
        if self.sensitivity is not None:
            table = self.sensitivity.loc[names].dropna(subset="p")
            blocks += scenario_blocks(self.words, table) if len(table) else []
        elif self.is_large and fit.problem.matrix is not None and not fit.options.is_penalised:
            blocks.append("The refits are left out at this size. result.sensitivity() runs them.")
        if len(slopes) > 1 and fit.df_resid:
            added = optional(residuals.added_variable_panels, self.words, names[:_MOST_ADDED])
            text = (
                "An added-variable plot takes the other columns out of both axes. A slope that "
                "rests on a few far dots is fragile."
            )
            blocks += (
                [Heading("The rows behind a coefficient"), text, Pictures(added)] if added else []
            )
        return blocks

    def _shrinkage(self) -> list[Block]:
        # For a stream the path costs a pass over the rows, unless choosing λ has made it already.
        if self.fit.path is None and self.fit.problem.matrix is None:
            return []
        panels = optional(solving.ridge_panels, self.words)
        text = (
            "Ridge pulls the coefficients towards zero. It accepts some bias for estimates that "
            "move less from one sample to the next, and the strength λ sets the trade."
        )
        return [text, Pictures(panels)] if panels else []

    def _convergence(self) -> list[Block]:
        options, check = self.fit.options, self.fit.solution.verification
        if check is None or (options.solver is None and options.is_least_squares):
            return []
        panels = optional(solving.convergence_panels, self.words)
        return [summary.verdict(check) + ".", Pictures(panels)] if panels else []

    def _stability(self) -> list[Block]:
        fit, width = self.fit, len(self.fit.spec.names)
        verdict = None if self.checks is None else self.checks["verdict"].get("collinearity")
        is_wanted = fit.options.ridge or verdict in ("caution", "problem")
        if not is_wanted or width * min(width, fit.problem.nobs) ** 2 > _MOST_STABILITY_WORK:
            return []
        found = optional(conditioning.stability, fit)
        text = (
            "When columns nearly repeat each other, a small change in the outcome can move the "
            "coefficients a long way. The table gives the largest moves, for a change of length 1."
        )
        return [text, *summary.stability_summary(found).blocks] if found else []
