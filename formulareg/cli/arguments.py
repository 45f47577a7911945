"""The commands and their flags. The library checks the values, so that it is done in one place."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from formulareg.version import __version__

NEWEY_WEST = "NeweyWest"
_ERRORS = (
    *("classical", "jackknife", "HC0", "HC1", "HC2", "HC3", "CR1", "CR2", "CR3", "KR"),
    NEWEY_WEST,
)
_ITERATIVE = ("newton", "lbfgs", "cg", "gd", "sgd")
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_FILE_HELP = "CSV, Excel, Parquet, Feather, Stata, SPSS or SAS; a folder or a pattern; - is stdin"

_FAMILY_HELP = (
    "gaussian (default), student, lognormal, weibull (default under Surv), loglogistic, binomial, "
    "probit, poisson, negative_binomial or gamma"
)
_EXAMPLES = """examples:
  formulareg demo
  formulareg fit "y ~ tumor_size" trial.csv --report trial.html --save model.json
  formulareg predict model.json new.csv -o predictions.csv"""
_FIT_EXAMPLES = """examples:
  formulareg fit "y ~ tumor_size + treatment" trial.csv --cluster site --json
  formulareg fit "Surv(days, remitted) ~ treatment" trial.csv --family lognormal
  formulareg fit "score ~ arm * week + (week | patient)" visits.csv --se KR
  formulareg fit "score ~ arm * C(week)" visits.csv --repeated patient week --structure ar1
  formulareg fit "log(sales) ~ log(price)" sales.csv --by product > elasticities.csv
  formulareg fit "y ~ ." trial.parquet --ridge cv --standardize --save model.json
  formulareg fit "y ~ tumor_size" trial.csv --report trial.html --unit tumor_size=mm y=days
  cat sales.csv | formulareg fit "log(sales) ~ price" - --se NeweyWest --lags 4 --time week"""
_PREDICT_EXAMPLES = """examples:
  formulareg predict model.json new.csv --keep patient -o predictions.csv
  formulareg predict model.json new.csv --kind confidence --alpha 0.1"""
_TABLE_EXAMPLES = """examples:
  formulareg table crude.json adjusted.json --names Crude Adjusted --keep arm --out table2.docx
  formulareg table a.json b.json c.json --stars 0.1 0.05 0.01 --digits 3 --out wages.tex"""


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read a command line. For --help, --version or a mistake, print and raise SystemExit."""
    parser = argparse.ArgumentParser(
        "formulareg", **_style("Regression by formula and maximum likelihood.", _EXAMPLES)
    )
    parser.add_argument("--version", action="version", version=f"formulareg {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, usage: str, purpose: str, examples: str = "") -> argparse.ArgumentParser:
        style = _style(purpose, examples)
        return commands.add_parser(name, usage=f"%(prog)s {usage}", help=purpose, **style)

    _fit(add("fit", "FORMULA FILE [options]", "Fit a model to a file.", _FIT_EXAMPLES))
    purpose = "Write a saved model's predictions as CSV."
    _predict(add("predict", "MODEL.json FILE [options]", purpose, _PREDICT_EXAMPLES))
    purpose = "Set saved models side by side in a table."
    _table(add("table", "MODEL.json... [options]", purpose, _TABLE_EXAMPLES))
    _demo(add("demo", "[REPORT.html]", "Fit synthetic data and write its report."))
    arguments = parser.parse_args(argv)
    command = commands.choices[arguments.command]
    arguments.flags = {a.dest: " or ".join(a.option_strings) for a in command._actions}
    if arguments.command == "fit":
        arguments.flags["weights"] = "--weights, --frequency or --sampling"
        _check_needs(command, arguments)
    return arguments


def _style(description: str, examples: str) -> dict[str, Any]:
    return {
        "description": description,
        "epilog": examples,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }


def _fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "formula", metavar="FORMULA", help='such as "y ~ x + (1 | site)"; it runs as Python code'
    )
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print one JSON object in place of the summary")
    add("--report", metavar="OUT.html", type=_output, help="write an HTML report")
    add("--save", metavar="MODEL.json", type=_output, help="write the model, for predict")
    add("--alpha", type=float, default=0.05, help="0.05 (default) prints 95%% intervals")

    model = parser.add_argument_group("the model")
    add = model.add_mutually_exclusive_group().add_argument
    add("--weights", metavar="COL", help="precision weights: one over each row's variance")
    add("--frequency", metavar="COL", help="counts of identical observations")
    add("--sampling", metavar="COL", help="survey weights: one over the chance of being sampled")
    add = model.add_argument
    add("--family", metavar="NAME", help=_FAMILY_HELP)
    add("--df", metavar="N", type=float, help="fix the degrees of freedom of --family student")
    add("--variance", metavar="FORMULA", help='a formula for the log of the variance: "~ arm"')
    add("--repeated", metavar=("UNIT", "TIME"), nargs=2, help="each unit has several visits")
    add("--structure", metavar="NAME", help="unstructured (default), ar1 or exchangeable")
    add("--reml", action=argparse.BooleanOptionalAction, help="--no-reml is maximum likelihood")
    add("--instruments", metavar="FORMULA", help='two-stage least squares: "educ ~ distance"')
    add("--absorb", metavar="COL", help="fixed effects that get no coefficients", **_SEVERAL)
    add("--panel", metavar="COL", nargs="+", help="UNIT TIME, or TIME alone, for lag() and diff()")
    add("--loss", default="squared", help="squared (default) or absolute")
    add("--quantile", metavar="Q", type=float, help="fit this quantile of the outcome, such as 0.9")
    add("--missing", default="drop", help="drop (default) incomplete rows, or raise an error")

    many = parser.add_argument_group("many fits, printed as CSV")
    add = many.add_mutually_exclusive_group().add_argument
    add("--by", metavar="COL", help="a fit for each group of these columns", **_SEVERAL)
    add(
        "--outcomes", metavar="COL", help="a fit for each column; 'gene_*' is a pattern", **_SEVERAL
    )
    names = "whether the report names the groups (default: unless they may be people)"
    many.add_argument("--names", action=argparse.BooleanOptionalAction, help=names)

    add = parser.add_argument_group("standard errors").add_argument
    add("--se", metavar="KIND", type=_kind_of_error, choices=_ERRORS, help=", ".join(_ERRORS))
    add("--cluster", metavar="COL", help="one or two columns of clusters", **_SEVERAL)
    add("--lags", metavar="N", type=int, help="how many periods apart NeweyWest looks")
    add("--time", metavar="COL", help="the column that orders the rows for NeweyWest")

    add = parser.add_argument_group("ridge and lasso").add_argument
    add("--ridge", metavar="NUMBER|cv", type=_strength, help="a strength, or cross-validate one")
    add("--lasso", metavar="NUMBER|cv", type=_strength, help="the same; with --ridge, elastic net")
    text = "penalise as if columns had unit variance, as only --lasso does by default"
    add("--standardize", action=argparse.BooleanOptionalAction, help=text)
    add("--penalize-intercept", action="store_true", help="shrink the intercept too")
    add("--folds", metavar="K", type=int, help="for cv: not leave-one-out, or for --lasso 10")

    add = parser.add_argument_group("prediction error").add_argument
    add("--cross-validate", metavar="K", type=int, help="add the errors of K folds' predictions")
    add("--groups", metavar="COL", help="keep these whole (default: the clusters or groups)")

    add = parser.add_argument_group("the solver").add_argument
    add("--solver", default="auto", help=f"auto (default), closed_form, {', '.join(_ITERATIVE)}")
    add("--max-iter", metavar="N", type=int, help="the most iterations")
    add("--tolerance", metavar="X", type=float, help="where to stop, in standard errors")
    add("--seed", metavar="N", type=int, help="the seed for folds and for sgd")

    add = parser.add_argument_group("the report").add_argument
    add("--title", metavar="TEXT", help="its heading")
    add("--label", metavar="COL=TEXT", type=_pair, help="a column's name in words", **_SEVERAL)
    add("--unit", metavar="COL=UNIT", type=_pair, help="a column's unit", **_SEVERAL)
    add("--focus", metavar="COL", help="the variables that the finding is about", **_SEVERAL)
    _file_options(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.json", help="a model from fit --save")
    parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT.csv", default="-", help="a file in place of stdout")
    add("--keep", metavar="COL", default=[], help="columns of FILE to put first", **_SEVERAL)
    add(
        "--kind",
        choices=("prediction", "confidence", "none"),
        help="the interval: for a new outcome (default, where the fit has it), or for the mean",
    )
    add("--alpha", type=float, help="0.05 (default) gives 95%% intervals")
    add("--quantile", metavar="Q", type=float, help="predict this quantile of the outcome")
    add("--time", metavar="T", type=float, help="predict the chance of being event-free then")
    add("--population", action="store_true", help="predict for the average group in every row")
    _file_options(parser)


def _table(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL.json", nargs="+", help="models from fit --save")
    formats = ".docx, .tex, .html, .md, .csv or .txt, in place of stdout"
    add("-o", "--out", "--output", dest="output", metavar="FILE", type=_output, help=formats)

    add = parser.add_argument_group("rows and words").add_argument
    add("--keep", metavar="NAME", help="the variables or coefficients to show", **_SEVERAL)
    add("--drop", metavar="NAME", help="those to leave out, or rows of the footer", **_SEVERAL)
    add("--names", metavar="TEXT", help="a heading for each model", **_SEVERAL)
    add("--label", dest="labels", metavar="NAME=TEXT", type=_pair, help="a row's words", **_SEVERAL)
    add("--title", metavar="TEXT", default="", help="the caption")
    add("--note", dest="notes", metavar="TEXT", default=[], help="a note of your own", **_SEVERAL)

    add = parser.add_argument_group("numbers").add_argument
    add("--statistic", metavar="se|ci|p", help="what goes with each estimate", **_SEVERAL)
    add("--stars", metavar="P", type=float, nargs="*", help="mark p below 0.05, 0.01, 0.001, or P")
    add("--ratios", action=argparse.BooleanOptionalAction, help="--no-ratios gives coefficients")
    add("--hazard", dest="ratios", action="store_const", const="hazard", help="hazard ratios")
    add("--layout", metavar="stacked|inline", help="statistics under the estimate, or beside it")
    add("--digits", metavar="N", type=int, help="decimal places (default: to suit each error)")
    add("--alpha", type=float, default=0.05, help="0.05 (default) gives 95%% intervals")


def _demo(parser: argparse.ArgumentParser) -> None:
    text = "where to write the report (default: %(default)s)"
    style: dict[str, Any] = {"nargs": "?", "default": "remission.html", "help": text}
    parser.add_argument("report", metavar="REPORT.html", type=_output, **style)


def _file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading FILE").add_argument
    either = argparse.BooleanOptionalAction
    add("--encoding", metavar="NAME", default="utf-8", help="such as cp1252 (default: utf-8)")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--thousands", metavar="MARK", help="the thousands separator")
    add("--dayfirst", action=either, help="whether 01/02/2024 is 1 February")
    add("--na", metavar="TEXT", help="spellings of missing, in place of the usual ones", **_SEVERAL)
    add("--sheet", metavar="NAME", help="the Excel sheet")
    add("--range", metavar="CELLS", help="the table's cells in the sheet, such as B3:F40")
    add("--keep-totals", action="store_true", help="rows that sum up other rows are data")
    add("--stream", action=either, help="whether to read in chunks (default: if it is large)")


def _kind_of_error(text: str) -> str:
    """Any case and hyphenation will do: hc3, newey-west."""
    letters = re.sub(r"[\W_]", "", text).lower()
    return next((kind for kind in _ERRORS if kind.lower() == letters), text)


def _strength(text: str) -> float | str:
    try:
        return text if text == "cv" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number nor cv") from None


def _pair(text: str) -> tuple[str, str]:
    column, equals, words = text.partition("=")
    if not (column and equals):
        raise argparse.ArgumentTypeError(f"write the column, = and the text, not {text!r}")
    return column, words


def _output(text: str) -> str:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError("give the name of a file to write")
    return text


def _check_needs(parser: argparse.ArgumentParser, given: argparse.Namespace) -> None:
    """Refuse a flag that would do nothing without another."""
    is_many = bool(given.by or given.outcomes)
    is_random = given.folds is not None or given.solver == "sgd" or given.lasso == "cv"
    is_random |= given.cross_validate is not None or (given.ridge == "cv" and bool(given.cluster))
    for names, needed, is_met in [
        (["title", "label", "unit", "focus"], "--report", given.report is not None),
        (["names"], "--report, and --by or --outcomes", is_many and given.report is not None),
        (
            ["json", "save", "unit", "cross_validate"],
            "a single fit, without --by or --outcomes",
            not is_many,
        ),
        (["df"], "--family student", given.family == "student"),
        (["structure"], "--repeated", given.repeated is not None),
        (["lags", "time"], f"--se {NEWEY_WEST}", given.se == NEWEY_WEST),
        (["groups"], "--cross-validate", given.cross_validate is not None),
        (["standardize"], "--ridge or --lasso", (given.ridge, given.lasso) != (None, None)),
        (["penalize_intercept"], "--ridge", given.ridge is not None),
        (["folds"], "--ridge cv or --lasso cv", "cv" in (given.ridge, given.lasso)),
        (["seed"], "--folds or --solver sgd, or something else that deals folds", is_random),
        (["max_iter", "tolerance"], f"--solver {'|'.join(_ITERATIVE)}", given.solver in _ITERATIVE),
    ]:
        for name in names:
            if not is_met and getattr(given, name) is not parser.get_default(name):
                parser.error(f"--{name.replace('_', '-')} needs {needed}")
    if given.se == NEWEY_WEST and given.lags is None:
        parser.error(f"--se {NEWEY_WEST} needs --lags")
