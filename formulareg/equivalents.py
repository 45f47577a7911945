"""What users of R and statsmodels type first, and what to write here."""

from collections.abc import Iterable

from formulareg.errors import FormulaRegError, suggestion


def _by_each(groups: dict[str, str]) -> dict[str, str]:
    return {name: ours for names, ours in groups.items() for name in names.split()}


OPTIONS = _by_each(
    {
        "subset": "the rows that you want as the data: fit(formula, df.query('age > 65'))",
        "na_action na_rm": 'missing="drop" or missing="raise"',
        "offset exposure": "it in the formula: + offset(log(years))",
        "cov_type vcov robust se_type": 'se="HC3", or cluster="id"',
        "clusters cov_kwds": 'cluster="id"',
        "groups random re_formula": "the random effects in the formula: + (1 | group)",
        "correlation": 'repeated=Repeated("patient", "visit", "ar1")',
        "fixef fixed_effects fe": 'absorb="id"',
        "index panel_id": 'panel=("firm", "year")',
        "instrument iv endog": 'instruments="educ ~ distance"',
        "freq_weights fweights": 'weights=Frequency("n")',
        "pweights probs": 'weights=Sampling("w")',
        "link dist": 'family=, such as "probit" or "weibull"',
        "L1_wt l1_ratio": 'lasso="cv", with ridge= for the elastic net',
        "alpha lam lambda_": "ridge= or lasso= for a penalty, or conf_int(alpha=0.1) for a level",
        "tau q": "quantile=0.9",
        "REML": "reml=False for maximum likelihood",
        "contrasts": "the coding in the formula: C(x, Sum)",
    }
)
FUNCTIONS = _by_each(
    {
        "Surv censored interval cbind": "it as the whole response, with any transform inside it",
        "factor": "C(x)",
        "as": "C(x) for a factor",
        "relevel": "C(x, Treatment('reference'))",
        "rcs": "ns(x, df=3) for rcs(x, 4): it is the same natural spline, with other knots",
        "s pspline": "ns(x, df=4), a spline with no penalty",
        "ifelse": "np.where(condition, a, b)",
        "cut": "pd.cut(x, [0, 40, 65, 120])",
        "interaction": "a:b",
        "l L shift": "lag(x), with panel=(unit, time)",
        "d D": "diff(x), with panel=(unit, time)",
        "ln": "log(x)",
        "c": "a list, such as [1, 2]",
        "cluster": 'cluster="id" as an option',
        "strata": 'variance="~ g" for a σ in each stratum',
        "us ar1 cs": 'repeated=Repeated("patient", "visit") as an option',
    }
)
MEMBERS = _by_each(
    {
        "coef coefs coefficients coef_ fixef": "params",
        "confint": "conf_int()",
        "vcov": "cov_params()",
        "fitted": "fittedvalues",
        "residuals": "resid",
        "tidy": "table()",
        "emmeans lsmeans": "means()",
        "margins get_margeff avg_slopes avg_comparisons": "effect()",
        "lincom nlcom t_test": "estimate()",
        "f_test wald_test": "test()",
        "bptest bgtest resettest": "specification_tests()",
        "cv cross_val_score cross_val_predict": "cross_validate()",
        "score": "cross_validate() for the error on new rows, or rsquared",
        "ranef": "random_effects",
        "get_prediction": "predict_interval()",
    }
)


def hint(name: str, equivalents: dict[str, str], known: Iterable[str]) -> str:
    """Our equivalent if there is one, and otherwise the nearest spelling."""
    return f"Write {equivalents[name]}." if name in equivalents else suggestion(name, known)


class UnknownOption(FormulaRegError, TypeError):
    """It is also what Python raises for an unknown keyword."""
