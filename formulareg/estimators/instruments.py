"""Two-stage least squares, from the cross-products of the model's columns and its instruments."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import qr

from formulareg.arrays import Floats, Ints, norm, row_norms
from formulareg.design.instruments import INSTRUMENTS
from formulareg.design.model_data import ModelData
from formulareg.errors import ConvergenceError, FormulaRegError, counted, listing
from formulareg.estimate import Estimate
from formulareg.estimate.stages import Stages
from formulareg.estimate.words import Verification
from formulareg.estimators import least_squares, words
from formulareg.estimators.least_squares import default_se
from formulareg.estimators.least_squares.solution import Solution, as_estimate, residual_ss
from formulareg.estimators.options import Options
from formulareg.formula.endogenous import endogenous_terms
from formulareg.inference.identification import with_classical_errors
from formulareg.numerics.solvers.base import Trace

__all__ = ["check", "default_se", "fit", "needs_all_rows"]

_NEW = 1e-7  # the share of a column's length that must be its own


def check(options: Options) -> None:
    for option, is_used in [
        ("family", not options.is_gaussian),
        (options.loss_option, options.loss != "squared"),
        ("ridge" if options.ridge else "penalty", options.is_penalised),
        ("variance", options.variance),
        ("repeated", options.roles.repeated),
        ("reml", options.reml is not None),
        ("se", options.se == "KR"),
        ("solver", options.chosen_solver),
    ]:
        if is_used:
            raise FormulaRegError(
                f"instruments= is two-stage least squares, and does not combine with this "
                f"{option}=. Leave one out. For groups, use absorb= and cluster=.",
                options=["instruments", option, "absorb", "cluster"],
            )
    if options.roles.random:
        raise FormulaRegError(
            "instruments= does not combine with random effects. Use absorb= and cluster=.",
            options=["instruments", "absorb", "cluster"],
        )
    least_squares.check(options)


def needs_all_rows(options: Options) -> str:
    return ""


def _stages(data: ModelData, joint: ModelData, text: str) -> Stages:
    spec, recipe, columns = data.spec, data.spec.recipe, joint.qr.factor
    terms = endogenous_terms(recipe, recipe.parts[INSTRUMENTS], text.partition("~")[0])
    inner = [c for term, own in spec.term_columns().items() if term in terms for c in own]
    for subterm, span in zip(spec.layout.subterms, spec.spans):
        if span.start in inner and set(subterm.factors) == set(subterm.full):
            raise FormulaRegError(
                f"with no intercept, the levels of {':'.join(subterm.factors)} hold the constant, "
                "which is not endogenous. Keep the intercept, and see means() for each level.",
                options=["instruments"],
            )
    live = np.setdiff1d(np.arange(len(spec.names)), data.qr.aliased)
    endogenous = live[np.isin(live, inner)]
    if not len(endogenous):
        raise FormulaRegError(
            f"the variables on the left of instruments={text!r} have no coefficients, or add "
            "nothing to the other columns and the absorbed effects.",
            options=["instruments"],
        )
    exogenous = _orthonormal(columns[:, np.setdiff1d(live, endogenous)])
    others = np.arange(len(spec.names), len(joint.spec.names))
    excluded = others[
        _independent(
            columns[:, others],
            exogenous,
            joint.column_sizes[others] * math.sqrt(joint.total_weight),
        )
    ]
    if len(excluded) < len(endogenous):
        idle = [joint.spec.names[column] for column in np.setdiff1d(others, excluded)]
        raise FormulaRegError(
            f"there are too few instruments: {counted(len(excluded), 'usable column')} for the "
            f"endogenous {listing((spec.names[c] for c in endogenous), 8, str)}. "
            + f"{listing(idle, 8, str)} adds nothing to the model's other columns. "
            * bool(idle)
            + "Each endogenous column needs one that is not in the formula: for x:g give z:g, and "
            "for I(x**2) give I(z**2).",
            options=["instruments"],
        )
    added = _orthonormal(np.hstack([exogenous, columns[:, excluded]]))[:, exogenous.shape[1] :]
    seen, lengths = added.T @ columns[:, endogenous], row_norms(columns[:, endogenous].T)
    if len(_independent(seen, seen[:, :0], lengths)) < len(endogenous):
        raise FormulaRegError(
            "the instruments do not move each endogenous column on its own, so the model is not "
            "identified. Give other instruments.",
            options=["instruments"],
        )
    return Stages(endogenous, excluded, exogenous, added, added @ _orthonormal(seen))


def _orthonormal(columns: Floats) -> Floats:
    """In the columns' order, and each pointing along its own."""
    basis, triangle = np.linalg.qr(columns)
    return np.asarray(basis * np.where(triangle.diagonal() < 0, -1.0, 1.0))


def _independent(columns: Floats, basis: Floats, lengths: Floats) -> Ints:
    """The places of as many columns as add something to the basis, and to each other."""
    if not columns.shape[1]:
        return np.empty(0, np.intp)
    left = (columns - basis @ (basis.T @ columns)) / lengths.clip(1e-300)
    triangle, order = qr(left, mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > _NEW)])


def fit(data: ModelData, options: Options, strength: float) -> Estimate:
    joint, count = data.joint, len(data.spec.names)
    assert joint is not None and options.instruments is not None
    stages = _stages(data, joint, options.instruments)
    basis = np.hstack([stages.exogenous_basis, stages.fitted_basis])
    live = np.setdiff1d(np.arange(count), data.qr.aliased)
    columns, root = joint.qr.factor[:, live], np.zeros((count, len(live)))
    lengths = row_norms(columns.T)
    root[live] = np.linalg.inv(basis.T @ columns / lengths) / lengths[:, None]
    values = root @ (joint.qr.target @ basis)
    rss = residual_ss(data, values) if data.qr.rss else 0.0
    check = _verify(joint, stages, root, values, math.sqrt(rss / data.nobs))
    solution = Solution(
        values, root, None, len(live), rss, 0.0, np.zeros(count), False, Trace(), None, check
    )
    of_columns = (
        listing((joint.spec.names[c] for c in own), 6, str)
        for own in (stages.endogenous, stages.excluded)
    )
    method = words.method(
        options,
        data.spec,
        name="Two-stage least squares",
        label="instruments=",
        summed="the part of Σ residual² that the instruments explain",
        regression="instrumental-variables regression",
        facts=tuple(zip(("Endogenous", "Instruments"), of_columns)),
    )
    found = as_estimate(data, options, solution, method, None)
    return with_classical_errors(replace(found, squares=None, find_scores=None, stages=stages))


def _verify(
    joint: ModelData, stages: Stages, root: Floats, values: Floats, sigma: float
) -> Verification:
    """Against the two stages done in turn, each by a solver of its own."""
    is_live, columns = root.any(axis=1), joint.qr.factor
    own = columns[:, : len(root)][:, is_live]
    exogenous = np.setdiff1d(np.flatnonzero(is_live), stages.endogenous)
    instruments = columns[:, [*exogenous, *stages.excluded]]
    instruments = instruments / row_norms(instruments.T)
    fitted = instruments @ np.linalg.lstsq(instruments, own, rcond=1e-15)[0]
    lengths = row_norms(fitted.T)
    again = np.linalg.lstsq(fitted / lengths, joint.qr.target, rcond=1e-15)[0] / lengths
    errors, gaps = sigma * row_norms(root[is_live]), np.abs(again - values[is_live])
    sizes = np.maximum(
        np.maximum(np.abs(values[is_live]), errors), 1e-9 * norm(joint.qr.target) / lengths
    )
    if not (gap := float((gaps / sizes.clip(1e-300)).max())) < 1e-4:
        raise ConvergenceError(
            f"two ways of solving for the coefficients differ by {gap:.0e}, so the columns are too "
            "nearly dependent. Centre them, or use fewer."
        )
    se_gap = float(np.max(gaps / errors)) if sigma else 0.0
    return Verification(True, gap, math.nan, se_gap, "two stages", "closed_form", 0)
