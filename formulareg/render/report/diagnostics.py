"""Whether to believe the fit: its assumptions, its sensitivity, and how it was solved."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from formulareg.diagnostics.checks import (
    advice,
    is_judged_unpenalised,
    judged,
    run_checks,
    verdicts,
)
from formulareg.diagnostics.checks.residuals import FITTED
from formulareg.diagnostics.checks.verdicts import Check
from formulareg.diagnostics.outcome_values import OutcomeValues
from formulareg.errors import NotAvailableError
from formulareg.inference.findings import Finding
from formulareg.render import optional, verification
from formulareg.render.document import Table
from formulareg.render.numbers import UNBROKEN, p_phrase, significant, written_out
from formulareg.render.plots import coefficients, residuals, solving
from formulareg.render.plots.panel import Panel
from formulareg.render.report.page import Analyst, Beside, Block, Heading, Note, Pictures, Section
from formulareg.render.report.scenarios import Scenarios
from formulareg.render.stability import Stability
from formulareg.render.wording import Wording, capitalised, in_words

# Past these sizes a part would take longer than all the rest, and is left for the user to ask for.
_MOST_SENSITIVITY_VALUES, _MOST_SENSITIVITY_COLUMNS, _MOST_STABILITY_WORK = 1e6, 100, 2e8
_MOST_ADDED = 2
_FIRST = " The checks are of the first imputed data set, and take its values as seen."
_RESIDUALS = "each row's observed value less its fitted one"
_QUANTILE_RESIDUALS = (
    "how far each row's outcome lies from what the model expects. A quantile residual gives that "
    "on a scale that is bell-shaped, with a spread of 1, if the family is right"
)
_MIXED_RESIDUALS = (
    "each row's observed value less what the model expects, given its group's effect or its "
    "earlier visits, on a scale with a spread of 1"
)
_TALLY = {
    verdicts.PROBLEM: "found a problem",
    verdicts.CAUTION: "called for caution",
    verdicts.ALLOWED: "found something that the fit allows for",
    verdicts.SLIGHT: "found a slight departure",
    verdicts.UNCLEAR: "gave no clear answer",
    verdicts.OK: "found nothing",
    verdicts.NOT_CHECKED: "could not be made",
}


class _Assumption(NamedTuple):
    question: str
    advice: str  # in plain words, for whenever the check has a remedy in code
    good: str = ""
    panels: Callable[[Wording], list[Panel]] = lambda words: []
    title: str = ""


_ASSUMPTIONS = {
    "linearity": _Assumption(
        "Does the model have the right shape?",
        "Try a model that lets the link bend, and see whether the finding stands.",
        "dots on both sides of zero all the way across, and a line that stays near zero.",
        residuals.residual_panels,
    ),
    "constant variance": _Assumption(
        "Is the scatter the same size everywhere?",
        "Refit in a way that allows for uneven scatter, and see whether the intervals change.",
        "a level line, with no funnel opening to either side.",
        residuals.scale_location_panels,
    ),
    "normality": _Assumption(
        "Is the scatter bell-shaped?",
        "Do not rely on predictions for single rows. A model made for this kind of outcome may "
        "suit it better.",
        "dots along the diagonal. With many rows, a departure matters more to predictions than "
        "to the coefficients.",
        residuals.qq_panels,
    ),
    "independence": _Assumption(
        "Are errors unrelated along the order of the rows?",
        "If several rows come from one person, firm or place, or follow each other in time, the "
        "analysis must allow for that.",
        "no waves or long runs on one side of zero. Only the study's design can rule out links "
        "between rows that are not neighbours.",
        residuals.order_panels,
        "Independence in row order",
    ),
    "outliers": _Assumption(
        "Does any row lie far from the rest?",
        "Look for recording errors in the rows named, and see whether the finding stands without "
        "them.",
        "no dot far from zero, least of all on the right.",
        residuals.influence_panels,
    ),
    "collinearity": _Assumption(
        "Can the predictors be told apart?",
        "Do not read the overlapping effects one at a time. Drop or combine predictors if their "
        "separate effects matter.",
        "factors below about 5. A variable's overlap with its own interactions and powers does "
        "no harm, and is not counted.",
    ),
    "censoring": _Assumption(
        "Is the outcome free of a floor and a ceiling?",
        "If a limit hides the true values, use a model that knows of it. Otherwise read the "
        "finding as one about the recorded values.",
        "bars that taper off at both ends.",
        residuals.outcome_panels,
    ),
    "spread": _Assumption(
        "Do the outcomes vary as much as the model says?",
        "Refit in a way that allows for the spread that the outcomes have, and see whether the "
        "finding stands.",
        "a level line near 0.8, with no funnel opening to either side.",
        residuals.scale_location_panels,
    ),
    "distribution": _Assumption(
        "Does the family's distribution fit the outcomes?",
        "Try a model that assumes another shape, or assumes less, and see whether the finding "
        "stands.",
        "dots along the diagonal.",
        residuals.qq_panels,
    ),
    "instrument strength": _Assumption(
        "Do the instruments move the variable enough?",
        "Read the interval and not the estimate, and look for stronger instruments.",
    ),
    "over-identification": _Assumption(
        "Do the instruments agree with each other?",
        "Ask which of them could act on the outcome in another way.",
    ),
    "events": _Assumption(
        "Are there enough events for the coefficients?",
        "Use fewer predictors, or merge the categories that have few events.",
    ),
    "random slopes": _Assumption(
        "Does an effect vary between groups more than the model allows?",
        "Let each group have its own slope, and see whether the intervals widen.",
    ),
    "within and between": _Assumption(
        "Is each slope the same within groups and between them?",
        "Estimate the two slopes separately, unless the variable is time and drop-out explains "
        "the gap.",
    ),
    "drop-out": _Assumption("Did those who left early differ from those who stayed?", ""),
    "group effects": _Assumption(
        "Are the groups' effects bell-shaped, with none far from the rest?",
        "Look for what sets the unusual groups apart, and do not rely on predictions for new "
        "groups.",
        "dots along the diagonal.",
        residuals.effect_qq_panels,
    ),
    "groups": _Assumption(
        "Are there enough groups?",
        "Treat comparisons between whole groups as rough, or refit by a method that suits so few.",
        title="Number of groups",
    ),
}
_WITHIN_GROUPS = _Assumption(
    "Does the model describe how a group's rows are related?",
    "Try another pattern of correlation between a group's rows, and see whether the intervals"
    " change.",
    title="Correlation within groups",
)


def _anchor(name: str) -> str:
    return "check-" + name.replace(" ", "-")


class Diagnostics:
    """Run once, since the finding's warnings and the later sections both need the verdicts."""

    def __init__(self, words: Wording, findings: Sequence[Finding]) -> None:
        self.is_pooled = bool(words.fit.imputations)
        if self.is_pooled:  # one imputation shows the assumptions, but not the conclusions
            words, findings = replace(words, fit=words.fit.each[0].without_row_labels()), ()
        self.words, self.fit = words, words.fit
        fit, width = words.fit, len(words.fit.spec.names)
        self.checks: dict[str, Check] | None = None
        self.obstacle = ""
        try:
            self.checks = run_checks(fit, words.name, discreet=True)
        except NotAvailableError as error:
            self.obstacle = str(error)
        self.is_large = (
            fit.data.nobs * width > _MOST_SENSITIVITY_VALUES or width > _MOST_SENSITIVITY_COLUMNS
        )
        is_wanted = bool(fit.df_resid) and not (fit.is_exact or self.is_large or self.is_pooled)
        self.scenarios = Scenarios(words, findings, is_wanted)

    def warnings(self) -> tuple[list[str], list[str]]:
        """For the opening: failed checks and fragile conclusions, and any call for a new model."""
        if self.checks is None:
            return self.scenarios.warnings(), []
        link, found = Markup('{} <a href="#{}">See the check.</a>'), list[str]()
        what, remedy = advice.for_outcome(self.fit, OutcomeValues(self.fit))
        if remedy:
            text = f"{what} A model made for such outcomes may suit it better."
            if self.words.outcome.scale == "share":
                text += " This one can give shares below 0% or above 100%."
            found.append(text)
        for name, check in self.checks.items():
            # A pile calls for another model, so even a caution belongs beside the finding.
            is_pile = name == "censoring" and check.verdict in verdicts.FLAGGED and not remedy
            if is_pile or check.verdict == verdicts.PROBLEM:
                found.append(link.format(written_out(check.finding), _anchor(name)))
                remedy = next(iter(check.remedies.values()), "") if is_pile else remedy
        return found + self.scenarios.warnings(), [remedy] * bool(remedy)

    def standing(self) -> str:
        """How the checks came out, in a line."""
        if self.checks is None:
            return ""
        counts = Counter(check.verdict for check in self.checks.values())
        parts = [f"{counts[verdict]} {text}" for verdict, text in _TALLY.items() if counts[verdict]]
        line = Markup('<a href="#assumptions">Checks of the assumptions</a>: {}.')
        roles = self.fit.data.roles
        is_open = (
            not (roles.cluster or roles.groups or roles.unit)
            and self.checks["independence"].pairs is None
        )
        grouping = " Whether the rows come in groups was not checked." * is_open
        return line.format(in_words(parts, len(parts))) + grouping + _FIRST * self.is_pooled

    def sections(self) -> list[Section]:
        """Those that do not apply to the fit are empty."""
        return [
            Section("Assumptions", self._assumptions()),
            Section("Sensitivity", [] if self.is_pooled else self._sensitivity()),
            Section("Shrinkage", self._shrinkage()),
            Section("Convergence", self._convergence()),
            Section("Stability", self._stability()),
        ]

    def _assumptions(self) -> list[Block]:
        if self.checks is None:
            if self.fit.data.dataset.chunks.columns:
                return ["The assumptions cannot be checked here.", Analyst([self.obstacle])]
            return ["A saved model holds no rows, so its assumptions cannot be checked here."]
        made, unmade = {}, defaultdict(list)
        for name, check in self.checks.items():
            if check.verdict == verdicts.NOT_CHECKED:
                unmade[check.finding].append(name)
            else:
                made[name] = check
        blocks: list[Block] = []
        if made:
            meaning = _QUANTILE_RESIDUALS if "spread" in self.checks else _RESIDUALS
            meaning = _MIXED_RESIDUALS if self.fit.data.roles.groups else meaning
            text = (
                f"The checks look at the residuals: {meaning}. "
                "A verdict weighs both the size of a departure and the evidence for it. “ok” means "
                "that none was found, which in a small table is weak evidence that there is none."
            )
            if is_judged_unpenalised(self.fit):
                text += " The verdicts are for the model without its penalty; the plots keep it."
            if self.fit.mixed is not None and not self.fit.data.roles.groups:
                text += " Verdicts and plots are for the same model by maximum likelihood."
            if self.fit.stages is not None:
                text += " Plots are for the outcome fitted on the instruments: the reduced form."
            if self.fit.data.weighting == "sampling":
                text += " Verdicts and plots are for the model without its sampling weights."
            if self.fit.data.matrix is not None:
                text += " Rows are numbered by their position in the data, from 0."
            blocks.append(text + _FIRST * self.is_pooled)
        blocks += [self._card(name, check) for name, check in made.items()]
        for reason, names in unmade.items():
            title = capitalised(in_words(names, len(names)))
            blocks.append(Beside([reason], None, title, verdicts.NOT_CHECKED))
        return blocks

    def _assumption(self, name: str) -> _Assumption:
        is_within = name == "independence" and self.fit.data.roles.groups
        return _WITHIN_GROUPS if is_within else _ASSUMPTIONS[name]

    def _card(self, name: str, check: Check) -> Beside:
        assumption = self._assumption(name)
        panels = optional(self._panels, name, check)
        finding, details = written_out(check.finding), [check.remedy] * bool(check.remedy)
        blocks: list[Block] = [Markup("<em>{}</em> {}").format(assumption.question, finding)]
        if check.remedy and check.verdict != verdicts.ALLOWED:
            blocks.append(Markup("<strong>What to do.</strong> {}").format(assumption.advice))
        if panels:
            good = assumption.good if check.pairs is None else "a round cloud, and a level line."
            if name == "censoring" and self.fit.distribution is not None:
                good = "no solid bar that towers at the far end of a tail."
            blocks.append(Note(f"What good looks like: {good}"))
        if math.isfinite(check.statistic):
            p = "" if math.isnan(check.p) else f"; {p_phrase(check.p, UNBROKEN)}"
            shown = f"{check.statistic:,}" if name == "groups" else significant(check.statistic, 3)
            details.append(f"{capitalised(check.measure)}: {shown}{p}.")
        title = assumption.title or capitalised(name)
        blocks.append(Analyst(details))
        return Beside(blocks, panels[0] if panels else None, title, check.verdict, _anchor(name))

    @cached_property
    def _checked(self) -> Wording:
        """For the fit that the checks judged."""
        return replace(self.words, fit=judged(self.fit, "a plot"))

    def _panels(self, name: str, check: Check) -> list[Panel]:
        """The plot that shows what the finding says."""
        if check.pairs is not None:
            return residuals.pair_panels(self._checked, check.pairs)
        if check.along is not None and check.along.name != FITTED:
            label = self.words.name(check.along.name)
            return residuals.along_panels(self._checked, check.along, label, name != "linearity")
        if check.inflation:
            return [coefficients.inflation_panel(check.inflation)]
        panels = self._assumption(name).panels(self._checked)
        return panels[check.effect :]

    def _sensitivity(self) -> list[Block]:
        fit, slopes, blocks = self.fit, self.scenarios.slopes, self.scenarios.blocks()
        if self.is_large and fit.data.matrix is not None and not fit.is_penalised:
            blocks.append("The refits are left out at this size.")
            blocks.append(Analyst(["result.sensitivity() runs them."]))
        if len(slopes) > 1 and fit.df_resid:
            added = optional(residuals.added_variable_panels, self.words, slopes[:_MOST_ADDED])
            text = (
                "An added-variable plot takes the other columns out of both axes. A slope that "
                "rests on a few far dots is fragile."
            )
            if added:
                blocks += [Heading("The rows behind a coefficient"), text, Pictures(added)]
        return blocks

    def _shrinkage(self) -> list[Block]:
        # For a stream the path costs a pass over the rows, unless choosing λ has made it already.
        if not self.fit.shrinkage or not (self.fit.shrinkage.path or self.fit.data.matrix):
            return []
        panels = optional(solving.path_panels, self.words)
        text = (
            f"{'The lasso' if self.fit.lasso else 'Ridge'} pulls the coefficients towards zero. It "
            "accepts some bias for estimates that move less from one sample to the next, and the "
            "strength λ sets the trade."
        )
        return [text, Pictures(panels)] if panels else []

    def _convergence(self) -> list[Block]:
        check = self.fit.verification
        is_routine = self.fit.is_linear or (self.fit.describes_mean and not self.fit.squares)
        is_routine |= bool(self.fit.lasso)
        if is_routine and "solver" not in self.fit.method.arguments:
            return []
        panels = optional(solving.convergence_panels, self.words)
        return [Analyst([verification.verdict(check) + ".", Pictures(panels)])] if panels else []

    def _stability(self) -> list[Block]:
        fit, width = self.fit, len(self.fit.spec.names)
        verdict = None if self.checks is None else self.checks["collinearity"].verdict
        is_wanted = fit.ridge or verdict in verdicts.FLAGGED
        if not is_wanted or width * min(width, fit.data.nobs) ** 2 > _MOST_STABILITY_WORK:
            return []
        if (found := optional(Stability.of, fit)) is None:
            return []
        text = (
            "When columns nearly repeat each other, a small change in the outcome can move the "
            "coefficients a long way."
        )
        key = "The table gives the largest moves, for a change of length 1."
        *facts, table = found.summary().blocks
        assert isinstance(table, Table)
        table = replace(table, header=["Coefficient", *table.header[1:]])
        return [text, Analyst([*facts, key, table])]
