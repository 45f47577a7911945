"""What each command does with its flags. It imports only what those need, to start sooner."""

import dataclasses
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from formulareg import datasets
from formulareg.cli.arguments import NEWEY_WEST
from formulareg.cli.console import say
from formulareg.cli.outputs import check_apart, csv_stream, write_together
from formulareg.data.files import File
from formulareg.errors import check_whole, user_facing
from formulareg.estimators.model import Model
from formulareg.estimators.options import WEIGHTINGS, Lasso, Options, Ridge, make_options
from formulareg.families import Student
from formulareg.formula.grouping import Repeated
from formulareg.inference.covariance.kinds import NeweyWest
from formulareg.inference.linear import check_alpha
from formulareg.numerics.solvers.choose import SOLVERS
from formulareg.results import Results


@user_facing
def fit(given: Namespace) -> None:
    options, file = _options(given), _file(given)
    check_alpha(given.alpha)
    check_apart([given.file], [given.save, given.report])
    if given.by or given.outcomes:
        _fit_many(given, file, options)
        return
    result = _fitted(given.formula, file, options)
    folds = None
    if given.cross_validate is not None:
        check_whole("cross_validate", given.cross_validate, 2)
        folds = result.cross_validate(given.cross_validate, given.groups, given.seed or 0)
    if given.json:
        from formulareg.cli.members import as_json

        errors = folds and {"errors": folds.errors, "notes": folds.notes}
        text = as_json(result, given.alpha, errors)
    else:
        text = str(result.summary(given.alpha)) + (f"\n\n{folds}" if folds else "")
    report = partial(result.report, units=dict(given.unit or ()), **_words(given))
    writers: list[tuple[str, Callable[[Path], object]]]
    writers = [(given.save, result.save), (given.report, report)]
    write_together({path: write for path, write in writers if path is not None})
    print(text)


@user_facing
def predict(given: Namespace) -> None:
    from formulareg.cli.predictions import write_predictions
    from formulareg.loading import load

    output = None if given.output == "-" else given.output
    check_apart([given.model, given.file], [output])
    model, file = load(given.model)._fit, _file(given)
    target = {"quantile": given.quantile, "time": given.time, "population": given.population}
    with csv_stream(output) as stream:
        write_predictions(model, file, stream, given.keep, given.kind, given.alpha, target)


@user_facing
def table(given: Namespace) -> None:
    from formulareg import load, tables

    check_apart(given.models, [given.output])
    names = ["names", "keep", "drop", "statistic", "ratios", "layout", "digits", "alpha", "title"]
    found = tables.table(
        *map(load, given.models),
        labels=dict(given.labels or ()),
        stars=given.stars == [] or given.stars or False,
        notes=given.notes,
        **{name: getattr(given, name) for name in names},
    )
    if given.output is None:
        print(found)
    else:
        found.save(given.output)


@user_facing
def demo(given: Namespace) -> None:
    result = _fitted("y ~ tumor_size", datasets.remission(), make_options())
    path = result.report(
        given.report,
        title="Time to remission and tumour size (synthetic data)",
        labels={"y": "time to remission", "tumor_size": "tumour size"},
        units={"y": "days", "tumor_size": "mm"},
    )
    print(result.summary(), flush=True)
    say("note", f"the data is synthetic, and the report is in {path}")


COMMANDS = {"fit": fit, "predict": predict, "table": table, "demo": demo}


def _fitted(formula: str, data: Any, options: Options) -> Results:
    # The scope is empty: a formula from a shell has no caller whose names it could use.
    return Results(Model.open(formula, data, options, {}).fit())


def _fit_many(given: Namespace, file: File, options: Options) -> None:
    from formulareg.cli.predictions import write_frame
    from formulareg.many import fit_each

    fits = fit_each(given.formula, file, given.by, given.outcomes, options, {})
    if given.report is not None:
        fits.report(given.report, names=given.names, **_words(given))
    table = fits.table(given.alpha)
    for own in fits.nobs, fits.status:
        table[own.name] = own.to_numpy().repeat(len(table) // len(fits))
    with csv_stream(None) as stream:
        write_frame(table.reset_index(allow_duplicates=True), stream)


def _words(given: Namespace) -> dict[str, Any]:
    return {"title": given.title, "focus": given.focus, "labels": dict(given.label or ())}


def _file(given: Namespace) -> File:
    names = [field.name for field in dataclasses.fields(File) if field.kw_only]
    return File(given.file, **{name: getattr(given, name) for name in names})


def _options(given: Namespace) -> Options:
    ridge = Ridge(
        given.ridge or 0.0,
        bool(given.standardize),
        given.penalize_intercept,
        folds=given.folds if given.ridge == "cv" else None,
        seed=given.seed or 0,
    )
    folds = Lasso.folds if given.folds is None else given.folds
    lasso = Lasso(given.lasso or 0.0, given.standardize is not False, folds, given.seed or 0)
    structure = [] if given.structure is None else [given.structure]
    return make_options(
        family=given.family if given.df is None else Student(given.df),
        variance=given.variance,
        repeated=given.repeated and Repeated(*given.repeated, *structure),
        reml=given.reml,
        instruments=given.instruments,
        weights=_weights(given),
        se=NeweyWest(given.lags, given.time) if given.se == NEWEY_WEST else given.se,
        cluster=given.cluster,
        absorb=given.absorb,
        panel=given.panel and [None] * (len(given.panel) == 1) + given.panel,
        ridge=ridge,
        lasso=lasso,
        loss=given.loss,
        quantile=given.quantile,
        solver=_solver(given),
        missing=given.missing,
    )


def _weights(given: Namespace) -> Any:
    for name, kind in WEIGHTINGS.items():
        if (column := getattr(given, name)) is not None:
            return kind(column)
    return given.weights


def _solver(given: Namespace) -> Any:
    names = ["max_iter", "tolerance"] + (["seed"] if given.solver == "sgd" else [])
    settings = {name: value for name in names if (value := getattr(given, name)) is not None}
    solver = SOLVERS.get(given.solver)
    return dataclasses.replace(solver, **settings) if solver and settings else given.solver
