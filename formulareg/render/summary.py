"""The summary of a fit."""

import math
from contextlib import suppress
from itertools import combinations, compress

import numpy as np

from formulareg.arrays import Mask
from formulareg.design.contrasts import spoken
from formulareg.errors import NotAvailableError, counted, listing
from formulareg.estimate import Estimate
from formulareg.inference import aliasing, coefficients, other_parameters, ratios, statistics
from formulareg.inference.outcome import outcome_of
from formulareg.render import instruments, numbers, verification
from formulareg.render.document import Block, Document, Facts, Table
from formulareg.render.numbers import count, decimals, significant
from formulareg.render.wording import Wording

_MOST_DROPPED = 25


def summary(fit: Estimate, alpha: float = 0.05) -> Document:
    """How the model was fitted, its coefficients, its measures of fit, and any cautions."""
    columns = coefficient_columns(fit, alpha)
    rows = list(zip(fit.names, *columns.values()))
    table = Table(["", *columns], list(compress(rows, is_listed(fit))))
    blocks: list[Block] = [
        Facts(setting(fit)),
        table,
        *dropped_note(fit),
        *ratio_tables(fit, alpha),
        *other_table(fit, alpha),
        *instruments.tables(Wording(fit), is_raw=True),
        Facts(fit_facts(fit)),
    ]
    if references := reference_levels(fit):
        blocks.append(f"Reference levels: {listing(references.items(), 20, ' = '.join)}.")
    return Document(
        fit.spec.recipe.formula, [*blocks, *_scale_notes(fit), *time_notes(fit), *cautions(fit)]
    )


def _scale_notes(fit: Estimate) -> list[str]:
    if fit.distribution is None:  # spares the pass that describes the outcome
        return []
    words, notes = Wording(fit), []
    if words.outcome.link != "identity":
        notes.append(f"Coefficients are differences in {words.linked}.")
    text = "Figures are for the underlying value, as if it could always be measured exactly."
    return notes + [text] * (words.outcome.kind == "bounded")


def uses_z(fit: Estimate) -> bool:
    """Whether tests and intervals use the normal distribution, and not a t."""
    return math.isinf(fit.covariance.df) and not fit.covariance.satterthwaite


def strength(fit: Estimate) -> str:
    """λ, and how it was chosen."""
    how = fit.shrinkage and fit.shrinkage.chosen_by
    return f"{fit.lasso or fit.ridge:.6g}" + f", chosen by {how} cross-validation" * bool(how)


def penalty(fit: Estimate) -> list[tuple[str, str]]:
    facts = [("Objective", fit.method.objective)] * fit.is_penalised
    if fit.strengths:
        facts.append(("λ", f"{strength(fit)}; {count(fit.rank)} effective df"))
    return facts


def weights(fit: Estimate, name: str) -> str:
    """The kind of weights in use, since the same column gives other errors under each."""
    has_sigma = fit.distribution is None or fit.distribution.family.sigma is not None
    meaning = "a row's variance is σ² / weight" if has_sigma else "they multiply the log-density"
    return {
        "precision": f"{name}, as precisions: {meaning}",
        "frequency": f"{name}, as frequencies: {counted(fit.data.nobs, 'observation')} in all",
        "sampling": f"{name}, as sampling weights",
    }[fit.data.weighting]


def setting(fit: Estimate) -> list[tuple[str, str]]:
    """What was fitted, to which rows, and with which standard errors."""
    data, roles = fit.data, fit.data.roles
    rows = f"{data.rows:,} used" + (f"; {data.dropped}" if data.dropped.count else "")
    facts = [("Model", fit.method.name), ("Rows", rows)]
    facts += fit.method.facts
    if roles.panel:
        time = f"{roles.time}, {fit.spec.recipe.clock}"
        facts.append(("Panel", f"{roles.unit} by {time}") if roles.unit else ("Time", time))
    if roles.weights:
        facts.append(("Weights", weights(fit, roles.weights)))
    if fit.effects:
        sizes = (
            f"{effect.name} ({counted(len(effect.levels), 'level')})" for effect in fit.effects
        )
        facts.append(("Absorbed", ", ".join(sizes)))
    facts += penalty(fit)
    if fit.lasso:
        slopes = len(fit.spec.names) - fit.spec.recipe.intercept
        kept = slopes - coefficients.is_dropped(fit).sum()
        facts.append(("Kept", f"{kept:,} of {counted(slopes, 'column')}"))
    own_df = f"; {fit.covariance.df_name} df" * bool(fit.covariance.satterthwaite)
    if fit.covariance.df_name == fit.covariance.description:
        own_df = ", with their df"
    # A family in a small sample has fewer df than its rows suggest, and so do a panel's periods.
    is_short = fit.distribution and not (
        fit.covariance.is_robust or fit.is_penalised or uses_z(fit)
    )
    if (is_short and not own_df) or (fit.covariance.lags is not None and roles.unit):
        own_df = f"; t on {degrees(fit.covariance.df)} df"
    facts.append(("Std. errors", fit.covariance.description + own_df))
    return facts


def coefficient_columns(fit: Estimate, alpha: float = 0.05) -> dict[str, list[str]]:
    """By heading. A penalised fit has no intervals or tests, so those columns are left out."""
    lost, estimates = aliasing.absences(fit), map(significant, coefficients.estimates(fit))
    columns = {"Estimate": list(map(lost.get, fit.names, estimates))}
    if fit.has_errors:
        columns["Std. error"] = list(map(significant, coefficients.errors(fit)))
    if not fit.is_penalised:
        for title, ends in zip(_limits(alpha), coefficients.intervals(fit, alpha).T):
            columns[title] = list(map(significant, ends))
        columns["z" if uses_z(fit) else "t"] = list(map(_t_value, coefficients.t_values(fit)))
        columns["p"] = list(map(numbers.p_value, coefficients.p_values(fit)))
    if fit.covariance.satterthwaite:
        columns["df"] = list(map(degrees, coefficients.degrees_of_freedom(fit)))
    return columns


def _limits(alpha: float) -> list[str]:
    return [f"{100 * (1 - alpha):g}% from", "to"]


def is_listed(fit: Estimate) -> Mask:
    """Which coefficients a table has. The lasso's zeros are left out if there are many."""
    is_dropped = coefficients.is_dropped(fit)
    return ~is_dropped | (is_dropped.sum() <= _MOST_DROPPED)


def dropped_note(fit: Estimate) -> list[str]:
    dropped = np.count_nonzero(~is_listed(fit))
    return [f"The table leaves out the {dropped:,} dropped columns."] * bool(dropped)


def ratio_tables(fit: Estimate, alpha: float = 0.05) -> list[Table]:
    """The slopes as ratios, where they are on a log scale."""
    if fit.distribution is None:
        return []
    outcome = outcome_of(fit)
    kinds = {outcome.ratio: None, "hazard ratio" * outcome.has_hazards: "hazard"}
    header, names = [""], list[str]()
    columns: list[tuple[str, ...]] = []
    for name in filter(None, kinds):
        table, width = ratios.table(fit, kinds[name], alpha), 1 if fit.is_penalised else 3
        names = list(table.index)
        header += [name.capitalize(), *_limits(alpha)][:width]
        columns += zip(*(numbers.rounded_ratio(*row[:3])[:width] for row in table.to_numpy()))
    return [Table(header, list(map(list, zip(names, *columns))))] * bool(columns and names)


def other_table(fit: Estimate, alpha: float = 0.05) -> list[Table]:
    """The parameters that are not coefficients. Visits' correlations have a table of their own."""
    if not (fit.each[0].mixed or (fit.distribution and fit.distribution.parameters)):
        return []
    header = ["", "Estimate", "Std. error", *_limits(alpha) * (not fit.is_penalised)]
    table = other_parameters.table(fit, alpha).iloc[:, : len(header) - 1]
    rows = [[name, *map(significant, values)] for name, *values in table.itertuples()]
    time, visits = fit.data.roles.free_visits, fit.mixed and fit.mixed.visits
    if not (time and visits and len(visits.labels) > 2):
        return [Table(header, rows)]
    from formulareg.inference.variation import visit_correlations

    labels, values = visits.labels.tolist(), visit_correlations(fit).to_numpy()
    names = [f"{time} {own}" for own in labels]
    pairs = {f"cor({first}, {second})" for first, second in combinations(names, 2)}
    triangle = [
        [name, *(decimals(own, 3) if j < i else "" for j, own in enumerate(values[i, :-1]))]
        for i, name in enumerate(names)
    ]
    return [
        Table(header, [row for row in rows if row[0] not in pairs]),
        Table(["Correlation", *map(Wording.visit, labels[:-1])], triangle[1:]),
    ]


def degrees(df: float) -> str:
    """Degrees of freedom that need not be whole."""
    return numbers.UNDEFINED if math.isnan(df) else f"{df:.1f}" if df < 99.95 else f"{df:,.0f}"


def _t_value(t: float) -> str:
    return significant(t, 2) if abs(t) >= 1e5 else decimals(t)


def _least_squares_facts(fit: Estimate) -> list[tuple[str, str]]:
    unbiased, likeliest = statistics.sigma2(fit), statistics.sigma2_mle(fit)
    variance = (
        f"{significant(unbiased)} on {count(fit.df_resid)} df (σ = {significant(unbiased**0.5)}); "
        f"maximum likelihood {significant(likeliest)}"
    )
    shares = [numbers.share(statistics.rsquared(fit))]
    shares.append(f"adjusted {numbers.share(statistics.rsquared_adj(fit))}")
    if fit.effects:
        shares.append(f"within {numbers.share(statistics.rsquared_within(fit))}")
    if not fit.data.has_constant:
        shares.append("about zero, with no constant")
    return [("σ²", variance), ("R²", "; ".join(shares))]


def _model_test(fit: Estimate) -> list[tuple[str, str]]:
    test = statistics.model_test(fit)
    if not math.isnan(test.fvalue):
        slopes, p = f"{test.df_num:,}", numbers.p_phrase(test.pvalue)
        if math.isinf(test.df_denom):
            return [("Wald χ²", f"{significant(test.chi2)} on {slopes} df, for all slopes; {p}")]
        return [("F", f"{significant(test.fvalue)} on {slopes} and {count(test.df_denom)} df; {p}")]
    if fit.coefficients.unbounded.size:
        return [("Wald test", 'none, since a slope is not finite: see anova(method="lr")')]
    if test.df_num and fit.covariance.scale > 0 and not fit.covariance.is_weak:
        return [("F", f"none: these errors cannot test all {test.df_num:,} slopes together")]
    return []


def _pooling_facts(fit: Estimate) -> list[tuple[str, str]]:
    from formulareg.inference.pooling import missing_shares

    shares = np.nan_to_num(missing_shares(fit))[fit.shown]
    facts = [("R²", numbers.share(statistics.rsquared(fit)))] if fit.each[0].squares else []
    if not fit.names:  # every term is absorbed
        return facts
    text = f"at most {shares.max():.0%} of a coefficient's variance ({fit.names[shares.argmax()]})"
    return [*facts, ("From imputing", text)]


def fit_facts(fit: Estimate) -> list[tuple[str, str]]:
    """The measures of fit that its loss has. The verification comes last."""
    facts = _least_squares_facts(fit) if fit.squares else []
    if fit.covariance.identification is not None:
        sigma, share = significant(statistics.sigma2(fit) ** 0.5), statistics.rsquared(fit)
        facts.append(("σ", f"{sigma} on {count(fit.df_resid)} df; R² {numbers.share(share)}"))
    if fit.describes_mean and not fit.is_penalised:
        facts += _model_test(fit)
    if fit.imputations:
        facts += _pooling_facts(fit)
    if fit.scale is not None:
        tilted = " (asymmetric: twice the mean pinball loss)" * (fit.quantile != 0.5)
        facts.append(("Laplace scale", significant(fit.scale) + tilted))
    if fit.llf is not None:
        criteria = f"AIC {decimals(statistics.aic(fit))}; BIC {decimals(statistics.bic(fit))}"
        kind = " (restricted)" * bool(fit.mixed and fit.mixed.is_reml)
        facts.append(("Log-likelihood", f"{decimals(fit.llf)}{kind}; {criteria}"))
    if fit.data.matrix is not None:  # a stream would need another pass
        with suppress(NotAvailableError):
            statistics.mae(fit)
    errors = {"MSE": fit.mse, "MAE": fit.mae, "cross-validated MSE": statistics.tuned_mse(fit)}
    if known := [f"{name} {significant(e)}" for name, e in errors.items() if e is not None]:
        facts.append(("Error", "; ".join(known)))
    return [*facts, ("Verified", verification.verdict(fit.verification))]


def reference_levels(fit: Estimate) -> dict[str, str]:
    """The level that each treatment-coded factor is compared with."""
    return {
        name: spoken(fit.spec.levels[name].tolist()[contrast.reference])
        for (name, _), contrast in fit.spec.contrasts.items()
        if contrast.reference is not None
    }


def time_notes(fit: Estimate) -> list[str]:
    """The unit of each date and duration."""
    return [
        f"{name} is in days" + (" since 1970-01-01." if kind == "date" else ".")
        for name, kind in fit.data.time_kinds.items()
    ]


def cautions(fit: Estimate) -> list[str]:
    """What a reader must know before using the numbers."""
    found = []
    if len(fit.coefficients.aliased):
        found.append(f"Aliased, so not estimated: {listing(aliasing.dependencies(fit), 8, str)}.")
    found += [*instruments.cautions(fit), *fit.covariance.cautions]
    if fit.squares and not fit.data.total_ss and fit.data.has_constant:
        within = " within the absorbed effects" if fit.effects else ""
        found.append(f"The response is constant{within}, so R² and the tests are undefined.")
    if not fit.df_resid and fit.is_exact:
        found.append(
            "Exact fit: there are as many coefficients as rows, so nothing is left to estimate the "
            "noise. Standard errors and tests are undefined, and the likelihood has no "
            "finite maximum."
        )
    elif fit.is_exact:
        found.append(
            "Perfect fit: the residuals are zero to rounding, so the likelihood has no finite "
            "maximum, and t, p and F are undefined."
        )
    if fit.lasso:
        found.append(
            "No standard errors, p-values or intervals are given: the lasso shrinks the estimates, "
            "and chose the columns on these same rows. A zero does not show that there is "
            "no link."
        )
    elif fit.is_penalised:
        found.append(
            "No p-values or intervals are given: the penalty biases the estimates, the standard "
            "errors ignore that bias, and intervals built on them can miss the truth almost always."
        )
    if fit.shrinkage and (path := fit.shrinkage.path) and path.limit:
        tuned = "adding the lasso to ridge" if fit.lasso and fit.ridge else "shrinkage"
        found.append(
            f"Cross-validation finds no gain from {tuned}: λ is at its lower limit."
            if path.limit == "none"
            else "Cross-validation finds nothing to predict: λ is at its upper limit, and the "
            f"slopes are {'zero' if fit.lasso else 'near zero'}."
        )
    return [*found, *fit.method.cautions]
