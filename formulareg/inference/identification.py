"""The first stage of a fit by instruments, and the tests of its instruments.

Each is a regression among the joint design's columns, and so needs no new cross-products. Its
robust errors come from a stand-in `Estimate` on that design, through the usual sandwich.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from formulareg.arrays import Floats, norm, row_norms
from formulareg.design.model_data import ModelData
from formulareg.errors import NotAvailableError, without_warnings
from formulareg.estimate import Estimate
from formulareg.estimate.parameters import Coefficients, Covariance
from formulareg.estimate.scores import Scores
from formulareg.estimate.stages import Identification, ReducedForm, Relevance, Stages, Test
from formulareg.inference import linear, wald
from formulareg.numerics.residuals import Line

Errors = Callable[[Estimate], Covariance]  # of a stand-in, under the fit's kind

# The F from which Wald's tests keep their level however strong the endogeneity is. With several
# endogenous columns they are otherwise withheld, so the bar is where 5% can become 7%.
_NEEDED_FOR_ONE, _NEEDED_FOR_SEVERAL, _FOR_EACH_SPARE = 100.0, 40.0, 10.0
_MOST_FOR_ROBUST_TESTS = 100  # instruments
_NIL = 1e-12


def _stand_in(fit: Estimate, basis: Floats, line: Line, rss: float, rank: int) -> Estimate:
    """A fit on the joint design whose whitened rows are those of a basis, with classical errors."""
    joint = fit.data.joint
    assert joint is not None
    root = joint.qr.root @ basis
    own = Coefficients.of(joint, line, root, 0.0, False)
    found = Estimate(
        joint, fit.method, own, fit.covariance, rank, None, fit.verification, fit.trace
    )
    found.effects, found.is_exact = fit.effects, not rss
    found.find_scores = partial(Scores.of, joint, root, rss / joint.nobs, line=line)
    variance = rss / found.df_resid if found.df_resid else math.nan
    found.covariance = Covariance("classical", "classical", variance, None, found.df_resid)
    return found


def second_stage(fit: Estimate) -> Estimate:
    """It has the fit's coefficients and residuals, and the first stage's fitted columns."""
    stages, joint, own = fit.stages, fit.data.joint, fit.coefficients
    assert stages is not None and joint is not None and fit.mse is not None
    spare = len(joint.spec.names) - len(own.values)
    line = Line(np.pad(own.line.coefficients, (0, spare)))
    basis = np.hstack([stages.exogenous_basis, stages.fitted_basis])
    found = _stand_in(fit, basis, line, fit.mse * joint.total_weight, int(fit.rank))
    found.coefficients = replace(found.coefficients, root=np.pad(own.root, [(0, spare), (0, 0)]))
    return found


def with_classical_errors(fit: Estimate) -> Estimate:
    fit.covariance = identified(fit, fit.covariance, _classical)
    return fit


def _classical(fit: Estimate) -> Covariance:
    return fit.covariance


def identified(fit: Estimate, covariance: Covariance, errors: Errors) -> Covariance:
    """The covariance, knowing how well the instruments serve under its kind of errors."""
    assert fit.stages is not None and fit.data.joint is not None
    own = _Regressions(replace(fit, refits=None), fit.data.joint, fit.stages, errors)
    return replace(covariance, identification=Identification(own.relevance, own.tests))


@dataclass(frozen=True)
class _Regressions:
    """A variable is a `Line`'s residual: some multiple of the response, less some columns."""

    fit: Estimate
    joint: ModelData
    stages: Stages
    errors: Errors

    @cached_property
    def instruments(self) -> Floats:
        return np.hstack([self.stages.exogenous_basis, self.stages.excluded_basis])

    @cached_property
    def axes(self) -> Floats:
        """The excluded instruments' own, among them all."""
        return np.eye(self.instruments.shape[1])[self.stages.exogenous_basis.shape[1] :]

    @cached_property
    def residual(self) -> Line:
        return second_stage(self.fit).coefficients.line

    def columns(self, weights: Floats) -> Line:
        """A combination of the endogenous columns."""
        values = np.zeros(len(self.joint.spec.names))
        values[self.stages.endogenous] = -weights
        return Line(values, response=0.0)

    def coordinates(self, variable: Line) -> Floats:
        qr = self.joint.qr
        return np.asarray(variable.response * qr.target - qr.factor @ variable.coefficients)

    def on(self, variable: Line, basis: Floats) -> tuple[Floats, Covariance]:
        """A variable's coefficients on a basis, and their covariance."""
        qr, whole = self.joint.qr, self.coordinates(variable)
        values = whole @ basis
        line = replace(variable, coefficients=variable.coefficients + qr.root @ (basis @ values))
        rss = variable.response**2 * qr.rss + norm(whole - basis @ values) ** 2
        rss = rss if rss > 1e-24 * (whole @ whole) else 0.0
        with without_warnings():
            return values, self.errors(_stand_in(self.fit, basis, line, rss, basis.shape[1]))

    def relevance(self) -> Relevance:
        stages, names, qr = self.stages, self.joint.spec.names, self.joint.qr
        count, spare = len(stages.endogenous), len(stages.excluded) - len(stages.endogenous)
        seen = stages.excluded_basis.T @ qr.factor[:, stages.endogenous]
        weights = np.linalg.inv(stages.excluded_basis.T @ qr.factor[:, stages.excluded]) @ self.axes
        coefficients: dict[tuple[str, str], tuple[float, float, float]] = {}
        strengths, least = {}, math.inf
        for place, column in enumerate(stages.endogenous):
            alone = np.eye(count)[place]
            values, covariance = first = self.on(self.columns(alone), self.instruments)
            found = linear.Linearised(weights @ values, weights, np.ones(len(weights), bool))
            estimates, errors, df = found.estimates(covariance)
            p = linear.two_sided_p(linear.t_values(estimates, errors), df)
            keys = ((names[column], names[own]) for own in stages.excluded)
            coefficients |= dict(zip(keys, zip(estimates.tolist(), errors.tolist(), p.tolist())))
            if count > 1:  # Sanderson and Windmeijer's: what the other columns leave of this one
                others = np.flatnonzero(alone == 0)
                lengths = row_norms(seen[:, others].T)
                shares = np.linalg.lstsq(seen[:, others] / lengths, seen[:, place], rcond=None)[0]
                alone[others] = -shares / lengths
                values, covariance = self.on(self.columns(alone), self.instruments)
            axes = _in_play(covariance, self.axes, values)
            test = _tested(covariance, axes, values, spare + 1)
            # The effective F of Montiel Olea and Pflueger, which uneven errors cannot inflate.
            variance = linear.covariance_of(covariance, axes).trace()
            effective = norm(axes @ values) ** 2 / variance * len(axes) / (spare + 1)
            strengths[names[column]], least = test, np.min([least, test.statistic, effective])
        needed = (_NEEDED_FOR_ONE if count == 1 else _NEEDED_FOR_SEVERAL) + _FOR_EACH_SPARE * spare
        is_wanted = count == 1 and not least >= needed and len(self.axes) <= _MOST_FOR_ROBUST_TESTS
        reduced = self._reduced_form(*first) if is_wanted else None
        return Relevance(coefficients, strengths, float(least), needed, reduced)

    def _reduced_form(self, x: Floats, of_x: Covariance) -> ReducedForm | None:
        """The covariance is a quadratic in δ, so three values of δ give it."""
        u, of_u = self.on(self.residual, self.instruments)
        every = np.eye(len(x))
        first, last = (linear.covariance_of(own, every) for own in (of_u, of_x))
        step = np.sqrt(first.trace() / last.trace())
        factor, df = wald.joint(of_x, self.axes, self.axes @ x)
        if not (0 < step < math.inf and df > 0):
            return None
        moved = self.residual.coefficients - step * self.columns(np.ones(1)).coefficients
        both = linear.covariance_of(self.on(Line(moved), self.instruments)[1], every)
        forms = np.array([first, (both - first - step**2 * last) / step, last])
        if np.isnan([linear.errors_of(own, self.axes) for own in (of_u, of_x)]).any():
            return None
        return ReducedForm(self.axes @ u, self.axes @ x, forms, factor, df)

    def tests(self) -> dict[str, Test]:
        stages, found, fit = self.stages, {}, self.fit
        if len(stages.excluded) > len(stages.endogenous):
            spare = null_space(stages.fitted_basis.T @ stages.excluded_basis).T @ self.axes
            assert fit.mse is not None
            values, rss = (
                self.coordinates(self.residual) @ self.instruments,
                fit.mse * fit.data.total_weight,
            )
            with without_warnings():  # a score test, so on the fit's own residuals
                own = self.errors(
                    _stand_in(fit, self.instruments, self.residual, rss, int(fit.rank))
                )
            if not own.is_robust:  # Sargan's
                own = replace(own, scale=rss / (fit.df_resid + fit.rank), df=math.inf)
            found["over-identification"] = _tested(own, spare, values, len(spare))
        # Wu and Hausman's: do the first stage's fitted values add to least squares?
        rank = len(fit.data.qr.target)
        added, sizes, _ = np.linalg.svd(stages.fitted_basis[rank:], full_matrices=False)
        added = np.pad(added[:, sizes > 1e-7], [(rank, 0), (0, 0)])
        if added.shape[1]:
            basis = np.hstack([np.eye(len(added), rank), added])
            values, own = self.on(self.residual, basis)
            found["endogeneity"] = _tested(own, np.eye(len(values))[rank:], values, added.shape[1])
        return found


def _in_play(covariance: Covariance, axes: Floats, values: Floats) -> Floats:
    """Without those that have neither a value nor a variance: x less x:group is 0 in that group."""
    spreads, turn = np.linalg.eigh(np.nan_to_num(linear.covariance_of(covariance, axes)))
    sizes = (turn.T @ axes @ values) ** 2
    is_idle = (spreads < _NIL * spreads.max()) & (sizes < _NIL * sizes.max())
    return turn.T[~is_idle] @ axes if is_idle.any() else axes


def _tested(covariance: Covariance, axes: Floats, values: Floats, df: int) -> Test:
    """`df` of the axes are free."""
    if covariance.scale == 0:
        return Test(math.inf, df, covariance.df, 0.0)
    test = wald.test(covariance, axes, axes @ values)
    test = wald.Wald.of(test.chi2, df, test.df_denom)
    return Test(
        test.chi2 if math.isinf(test.df_denom) else test.fvalue, df, test.df_denom, test.pvalue
    )


def _required(fit: Estimate, member: str) -> Identification:
    if fit.covariance.identification is None:
        remedy = " Ask each of the fits that were pooled." * bool(fit.imputations)
        raise NotAvailableError(
            f"{member} needs a fit with instruments=.{remedy}", options=["instruments"]
        )
    return fit.covariance.identification


def first_stage(fit: Estimate) -> pd.DataFrame:
    found = _required(fit, "first_stage").relevance.coefficients
    index = pd.MultiIndex.from_tuples(list(found), names=["endogenous", "instrument"])
    return pd.DataFrame(list(found.values()), index, ["estimate", "se", "p"])


def instrument_tests(fit: Estimate) -> pd.DataFrame:
    own = _required(fit, "instrument_tests()")
    tests = {
        f"strength: {name}": test for name, test in own.relevance.strengths.items()
    } | own.tests
    return pd.DataFrame(list(tests.values()), list(tests))
