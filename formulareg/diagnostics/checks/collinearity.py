"""Variance inflation between different variables. A variable's own powers and products are free."""

import math
from collections import defaultdict

import numpy as np

from formulareg.arrays import Floats, norm, row_norms
from formulareg.diagnostics.checks.verdicts import (
    ALLOWED,
    CAUTION,
    OK,
    PROBLEM,
    Check,
    Label,
    not_checked,
)
from formulareg.diagnostics.conditioning import overlap
from formulareg.diagnostics.family_rows import FamilyRows
from formulareg.diagnostics.naming import relabelled
from formulareg.errors import listing
from formulareg.estimate import Estimate
from formulareg.inference import aliasing
from formulareg.numerics.ridge import solve_ridge

LIMITS = (5.0, 10.0)
_MEASURE = "largest variance inflation factor between different variables"
# A wider block is not decomposed: its overlap with narrower ones shows in their factors.
_WIDEST = 300
Blocks = dict[frozenset[str], list[int]]


def collinearity(fit: Estimate, label: Label) -> Check:
    """Exact dependencies if there are any, and otherwise the largest inflation."""
    blocks = _blocks(fit)
    if not blocks:
        return not_checked("The model has no predictors.")
    if fit.data.embedding is not None or len(fit.spec.names) > fit.data.nobs:
        finding = "There are more columns than rows, so their effects cannot be told apart."
        return _of_dependency(fit, PROBLEM, finding, "Use fewer columns, or for prediction ridge=.")
    if repeats := _repeats(fit, blocks):
        equations = listing(repeats, 3, lambda own: relabelled(own, fit.spec.names, label))
        finding = f"Some columns only repeat others ({equations})."
        remedy = "Take the repeats out of the formula, or merge the levels that have no rows."
        return _of_dependency(fit, PROBLEM if any(repeats.values()) else CAUTION, finding, remedy)
    check = _of_inflation(fit, blocks, label)
    # Ridge can share out exact repeats, and still be too weak for the other columns' overlap.
    if fit.strengths and len(fit.data.qr.aliased) and not (fit.ridge and check.is_flagged):
        return _of_dependency(fit, PROBLEM, "Some columns only repeat others.", "")
    return check


def _of_inflation(fit: Estimate, blocks: Blocks, label: Label) -> Check:
    centred, root = overlap(fit)
    found = _inflations(fit, blocks, centred, root)
    if not (factors := [(" × ".join(map(label, names)), size) for names, size in found]):
        return not_checked("The model has no two separate predictors to compare.")
    size = max(own for _, own in factors)
    name = next(name for name, own in factors if own * (1 + 1e-9) >= size)
    check = Check(size, _MEASURE, math.nan, OK, inflation=factors)
    if size < LIMITS[0]:
        finding = "No predictor is close to being a combination of the others."
        if sum(map(len, blocks)) > len(frozenset().union(*blocks)):
            finding += " Terms that share a variable were not compared."
        return check.saying(finding)
    finding = (
        f"The other predictors largely determine {name}, which makes its "
        f"effect up to {math.sqrt(size):,.1f} times as uncertain"
    )
    if fit.lasso:
        finding += " without a penalty. Among such predictors, which the lasso keeps is partly luck"
    elif fit.ridge:
        if all(own < LIMITS[0] for _, own in _inflations(fit, blocks, centred, _ridge_root(fit))):
            finding += " without a penalty. Ridge steadies it, but does not tell the effects apart."
            return check.saying(finding, ALLOWED)
        finding += ", and this ridge is too weak to steady it"
    remedy = "Drop or combine the overlapping predictors, if their separate effects matter."
    return check.saying(finding + ".", PROBLEM if size >= LIMITS[1] else CAUTION, formula=remedy)


def _ridge_root(fit: Estimate) -> Floats:
    """Whatever the loss, since inflation belongs to the design."""
    assert fit.shrinkage is not None
    strength = fit.ridge
    if fit.distribution is not None and fit.distribution.family.sigma is None:
        # The penalty is set against the rows' curvatures, where least squares has their weights.
        rows = FamilyRows(fit)
        weights = rows.sample.weights
        strength *= (len(rows.eta) if weights is None else weights.sum()) / rows.curvatures.sum()
    return solve_ridge(fit.data.qr, strength**0.5 * fit.shrinkage.scales).root


def _of_dependency(fit: Estimate, verdict: str, finding: str, remedy: str) -> Check:
    if fit.lasso:
        verdict, remedy = CAUTION, "Do not read the kept columns as the only ones that matter."
        finding += " The lasso can still predict, but other columns might serve as well."
    elif fit.ridge:
        verdict, remedy = ALLOWED, ""
        finding += " Ridge shares their effects out by its penalty."
    return Check(math.inf, _MEASURE, math.nan, verdict).saying(finding, formula=remedy)


def _blocks(fit: Estimate) -> Blocks:
    """The design's columns, grouped by the data's columns that they are made from."""
    blocks: Blocks = defaultdict(list)
    factors = fit.spec.recipe.factors
    for term, columns in fit.spec.term_columns().items():
        sources = (source for name in term for source in factors[name].program.columns or [name])
        blocks[frozenset(sources)] += columns
    return blocks


def _repeats(fit: Estimate, blocks: Blocks) -> dict[str, bool]:
    """Each aliased column's dependency, and whether it ties different variables together."""
    if not len(fit.coefficients.aliased):
        return {}
    sources = {column: names for names, columns in blocks.items() for column in columns}
    found = {}
    for column, combination, sentence in zip(
        fit.coefficients.aliased, aliasing.natural_null(fit).T, aliasing.dependencies(fit)
    ):
        own = sources.get(column, frozenset())
        involved = np.flatnonzero(combination).tolist()
        others = [sources[i] for i in involved if i in sources and i != column]
        # A basis that sums to one, as cr() does, loses a column to the intercept and no more.
        if not (len(own) == 1 and len(others) > 1 and set(others) == {own}):
            found[sentence] = any(own.isdisjoint(other) for other in others)
    return found


def _inflations(
    fit: Estimate, blocks: Blocks, centred: Floats, whole: Floats
) -> list[tuple[list[str], float]]:
    """For each block, in the model without the blocks that share a variable with it.

    `whole` is the root of the inverse Hessian. A block that cannot be judged is left out.
    """
    aliased = set(fit.data.qr.aliased.tolist())
    live = {names: [c for c in columns if c not in aliased] for names, columns in blocks.items()}
    users = defaultdict(set)
    for names in live:
        for name in names:
            users[name].add(names)
    found = []
    widest = max(live, key=lambda names: len(live[names]))
    for names, columns in live.items():
        family = set().union(*(users[name] for name in names))
        if not columns or len(family) == len(live) or (names == widest and len(columns) > _WIDEST):
            continue
        root = whole[columns]
        if related := sorted(c for other in family - {names} for c in live[other]):
            root = _without(root, whole[related])
        found.append((sorted(names), _inflation(centred[:, columns], root)))
    return found


def _inflation(columns: Floats, root: Floats) -> float:
    """1 / (1 − r²) for the largest canonical correlation with the other columns."""
    if len(root) == 1:
        return (norm(columns[:, 0]) * norm(root[0])) ** 2
    scaled = np.linalg.qr(columns, mode="r") @ root
    return float(np.linalg.eigvalsh(scaled @ scaled.T)[-1])


def _without(root: Floats, dropped: Floats) -> Floats:
    """Rows of the covariance's root, once the coefficients of `dropped` are held at zero."""
    basis = np.linalg.qr((dropped / row_norms(dropped)[:, None]).T)[0]
    return root - root @ basis @ basis.T
