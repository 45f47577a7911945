"""Every model beyond least squares on one set of data, at three sizes and as it grows."""

import re
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import mixedlm_rs
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.iolib.summary2 import summary_col

import formulareg
from benchmarks import floors, peers, r_peers
from benchmarks.families import rusty
from benchmarks.features import SIZES
from benchmarks.harness import Contender, Workload, header, measure, row, seconds
from benchmarks.processes import python
from benchmarks.synthetic import predictors, study

_study = lru_cache(6)(study)
_TERMS = predictors(4), ["arm", "site"]
_in_r = cache(r_peers.seconds_in_r)  # one run times both the call and the process


def _right(columns: int = 4) -> str:
    return " + ".join([*predictors(columns), "arm", "site"])


@dataclass
class Case:
    """`formula` and `in_r` have {} for the predictors. R is too slow to wait for past `most`."""

    name: str
    formula: str
    options: dict[str, Any]
    package: str = ""
    in_r: str = ""
    others: list[Contender] = field(default_factory=list)
    most: int = SIZES[-1]
    floor: Contender | None = None

    def fit(self, data: Any, columns: int = 4) -> Any:
        options = dict(self.options)
        if "repeated" in options:
            options["repeated"] = formulareg.Repeated(*options["repeated"])
        return formulareg.fit(self.formula.format(_right(columns)), data, **options)

    def ours(self, columns: int = 4) -> Contender:
        return Contender("", lambda data: self.fit(data, columns).bse, answer=lambda _: None)

    def theirs(self, rows: int, folder: Path, is_whole: bool) -> list[Contender]:
        def run(path: Path) -> float:
            return _in_r(self.package, self.in_r.format(_right()), path)[0 if is_whole else 1]

        is_timed = self.package and rows <= self.most and r_peers.has(self.package)
        timed = r_peers.self_timed(self.package, run, lambda _: _csv(rows, folder))
        return [timed] * bool(is_timed)


def _columns(data: pd.DataFrame) -> pd.DataFrame:
    return pd.get_dummies(data[[*predictors(4), "arm", "site"]], drop_first=True, dtype=float)


def _glm(name: str, response: str, family: str, in_r: str) -> Case:
    link = {"link": "log"} if family == "gamma" else {}
    others = [
        rusty(response, family, 4, "arm site"),
        peers.glum_with_covariance(f"{response} ~ {_right()}", family=family, **link),
    ]
    call = f"se(feglm({response} ~ {{}}, data, {in_r}, nthreads = 2))"
    floor = floors.glm(response, family, *_TERMS)
    return Case(name, f"{response} ~ {{}}", {"family": family}, "fixest", call, others, floor=floor)


def _mixedlm(slopes: str | None) -> list[Contender]:
    def run(data: Any) -> Any:
        model = mixedlm_rs.mixedlm(f"y ~ {_right()}", data, groups=data.patient, re_formula=slopes)
        return model.fit().bse_fe

    return [Contender("mixedlm-rs", run)]


def _lasso(data: Any) -> Any:
    return make_pipeline(StandardScaler(), LassoCV(cv=10)).fit(_columns(data), data.y)


def _times(data: pd.DataFrame) -> Any:
    return np.log(data["time"].to_numpy()), data["seen"].to_numpy()


def _levels(data: pd.DataFrame) -> Any:
    """Turned over, so that they are censored above."""
    return (values := -data["level"].to_numpy()), values < 1


def _survreg(name: str, family: str) -> Case:
    call = f'vcov(survreg(Surv(time, seen) ~ {{}}, data, dist = "{family}"))'
    floor = floors.censored(_times, family, *_TERMS)
    return Case(name, "Surv(time, seen) ~ {}", {"family": family}, "survival", call, floor=floor)


CASES = [
    _glm("Logistic", "yes", "binomial", "binomial()"),
    _glm("Poisson", "count", "poisson", "poisson()"),
    _glm("Gamma", "cost", "gamma", 'Gamma("log")'),
    Case(
        "Probit",
        "yes ~ {}",
        {"family": "probit"},
        "fixest",
        'se(feglm(yes ~ {}, data, binomial("probit"), nthreads = 2))',
    ),
    Case(
        "Negative binomial",
        "falls ~ {}",
        {"family": "negative_binomial"},
        "fixest",
        "se(fenegbin(falls ~ {}, data, nthreads = 2))",
    ),
    _survreg("Weibull", "weibull"),
    _survreg("Lognormal", "lognormal"),
    _survreg("Log-logistic", "loglogistic"),
    Case(
        "Detection limit",
        "censored(level, left=-1) ~ {}",
        {},
        "survival",
        'vcov(survreg(Surv(level, level > -1, type = "left") ~ {}, data, dist = "gaussian"))',
        floor=floors.censored(_levels, "lognormal", *_TERMS),
    ),
    Case("Student", "y ~ {}", {"family": "student"}),
    Case(
        "`variance=`",
        "y ~ {}",
        {"variance": "~ x0"},
        "nlme",
        "vcov(gls(y ~ {}, data, weights = varExp(form = ~x0)))",
        most=20_000,
        floor=floors.variance("x0", *_TERMS),
    ),
    *(
        Case(
            f"Random {name}",
            f"y ~ {{}} + {term}",
            {},
            "lme4",
            f"coef(summary(lmer(y ~ {{}} + {term}, data)))",
            _mixedlm(slopes),
            20_000,
        )
        for name, term, slopes in [
            ("intercepts", "(1 | patient)", None),
            ("slopes", "(x0 | patient)", "~x0"),
        ]
    ),
    Case(
        "Repeated",
        "y ~ {}",
        {"repeated": ("patient", "visit")},
        "mmrm",
        "coef(summary(mmrm(y ~ {} + us(v | p), "
        "transform(data, v = factor(visit), p = factor(patient)))))",
        most=20_000,
    ),
    Case(
        "Instrument",
        "y ~ {}",
        {"instruments": "x0 ~ z"},
        "fixest",
        "se(feols(y ~ x1 + x2 + x3 + arm + site | x0 ~ z, data, nthreads = 2))",
        [peers.fixest("y ~ x1 + x2 + x3 + arm + site | x0 ~ z")],
    ),
    Case(
        "Lasso, 10 folds",
        "y ~ {}",
        {"lasso": "cv"},
        "glmnet",
        "cv.glmnet(model.matrix(~ {}, data)[, -1], data$y)",
        [Contender("scikit-learn", _lasso)],
        20_000,
        floors.lasso(*_TERMS),
    ),
    Case(
        "90th percentile",
        "y ~ {}",
        {"quantile": 0.9},
        "quantreg",
        'coef(summary(rq(y ~ {}, 0.9, data, method = "fn"), se = "ker"))',
    ),
]


@cache
def _csv(rows: int, folder: Path) -> Path:
    data = _study(rows, 0).round(6)
    data["time"] = data.time.clip(1e-6)  # or rounding leaves times of zero
    return r_peers.write_csv(data, folder / f"study of {rows}.csv")


def fits(folder: Path) -> Iterator[Workload]:
    for rows in SIZES:
        for case in CASES:
            others = [*case.others, *case.theirs(rows, folder, is_whole=False)]
            name, make = f"{case.name}, {rows:,} rows", partial(_study, rows)
            floor = case.floor if rows < SIZES[-1] else None
            yield Workload(name, make, case.ours(), others, floor=floor)


def commands(folder: Path) -> Iterator[Workload]:
    """A new process reads the CSV and fits, beside a script in R that does the same."""
    for rows in SIZES:
        for case in CASES:
            line = ["-m", "formulareg", "fit", case.formula.format(_right())]
            flags = [
                word
                for option, value in case.options.items()
                for word in (f"--{option}", *(value if isinstance(value, tuple) else [value]))
            ]
            yield Workload(
                f"New process: {case.name}, {rows:,} rows",
                lambda seed, rows=rows: _csv(rows, folder),
                Contender(
                    "",
                    lambda path, line=line, flags=flags: python(*line, path, *flags),
                    repeats_itself=rows == SIZES[-1],
                ),
                case.theirs(rows, folder, is_whole=True),
            )


Member = Callable[[Any, Any], Any]  # of a fit and its data


def _their_folds(result: Any, data: Any) -> Any:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1e12))
    return cross_val_score(model, _columns(data), data.yes, cv=10, scoring="neg_log_loss")


def _members(folder: Path) -> dict[str, tuple[Member, Member | None]]:
    """Ours, and statsmodels' or scikit-learn's for a logistic fit."""
    summary: Member = lambda r, d: str(r.summary())  # noqa: E731
    return {
        "summary": (summary, summary),
        "predict_interval": (
            lambda r, d: r.predict_interval(d, kind="confidence"),
            lambda r, d: r.get_prediction(d).conf_int(),
        ),
        "anova": (lambda r, d: r.anova(), lambda r, d: r.wald_test_terms(scalar=True)),
        "contrasts": (lambda r, d: r.contrasts("arm"), lambda r, d: r.t_test_pairwise("arm")),
        "effect": (lambda r, d: r.effect("x0"), lambda r, d: r.get_margeff()),
        "estimate": (lambda r, d: r.estimate("x0 / x1"), None),
        "table": (
            lambda r, d: str(formulareg.table([r, r])),
            lambda r, d: str(summary_col([r, r])),
        ),
        "pool": (lambda r, d: formulareg.pool([r] * 5).table(), None),
        "cross_validate": (lambda r, d: r.cross_validate(), _their_folds),
        "checks": (lambda r, d: r.checks(), None),
        "sensitivity": (lambda r, d: r.sensitivity(), None),
        "report": (lambda r, d: r.report(folder / "report.html"), None),
        "save": (lambda r, d: r.save(folder / "model"), lambda r, d: r.save(folder / "model")),
    }


def members(folder: Path) -> Iterator[Workload]:
    """The first call on a new fit."""

    def calling(name: str, member: Member, fit: Callable[[Any], Any], rows: int) -> Contender:
        return Contender(
            name,
            lambda pair: member(*pair),
            lambda data: (fit(data), data),
            lambda _: None,
            repeats_itself=rows == SIZES[-1],
        )

    def logit(data: Any) -> Any:
        return smf.logit(f"yes ~ {_right()}", data).fit(disp=0)

    largest = cache(lambda: logit(_study(SIZES[-1], 0)))  # too slow to make for each member

    def their_fit(data: Any) -> Any:
        return largest() if len(data) == SIZES[-1] else logit(data)

    for rows in SIZES:
        for case in (c for c in CASES if c.name in ("Logistic", "Weibull", "Random slopes")):
            for name, (ours, theirs) in _members(folder).items():
                peer = "scikit-learn" if theirs is _their_folds else "statsmodels"
                is_raced = theirs is not None and case.name == "Logistic"
                yield Workload(
                    f"{case.name}: `{name}`, {rows:,} rows",
                    partial(_study, rows),
                    calling("", ours, case.fit, rows),
                    [calling(peer, theirs, their_fit, rows)] if is_raced else [],
                )


def growth(only: str = "") -> None:
    """Cost may grow tenfold with rows or groups, and a hundredfold with columns."""
    header("Model", "Time, memory", "10× rows", "10× columns", "10× groups")
    for case in (
        own for own in [Case("Least squares", "y ~ {}", {}), *CASES] if re.search(only, own.name)
    ):
        is_repeated = "repeated" in case.options  # each patient keeps five visits

        def cost(rows: int, columns: int, groups: int, case: Case = case) -> tuple[float, int]:
            data, ours = study(rows, 0, columns, groups), case.ours(columns)
            spent = measure(ours, lambda seed: data)[0]
            tracemalloc.start()
            ours.run(data)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return spent, peak

        groups = 10_000 if is_repeated else 1_000
        base = cost(50_000, 4, groups)
        grown = [(cost(500_000, 4, groups * (10 if is_repeated else 1)), 10)]
        grown.append((cost(50_000, 40, groups), 100))
        if "patient" in case.formula:
            grown.append((cost(50_000, 4, 10 * groups), 10))
        cells = []
        for (spent, peak), most in grown:
            ratios = spent / base[0], peak / base[1]
            text = ", ".join(f"{ratio:.1f}×" for ratio in ratios)
            cells.append(f"**{text}**" if max(ratios) > 1.2 * most else text)
        row(case.name, f"{seconds(base[0])}, {base[1] / 2**20:.1f} MB", *[*cells, ""][:3])
