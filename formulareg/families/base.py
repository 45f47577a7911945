"""What a family is: the distribution of one row's outcome, given its linear predictor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from formulareg.arrays import Floats, Mask
from formulareg.errors import NotAvailableError
from formulareg.families.differences import STEP, Derivatives, RowFunction, differentiate, find_step
from formulareg.families.links import LINKS


class Family:
    """A likelihood of your own. Subclass it, and write `logpdf`:

        class Logistic(Family):
            name, parameters = "logistic", {"scale": "log"}

            def logpdf(self, y, eta, scale):
                return scipy.stats.logistic.logpdf(y, eta, scale)

    `parameters` gives each other parameter's link: "log", "logit" or "identity". One that is called
    "sigma" or "scale" is the family's σ, on which `variance=` and precision weights act. Methods
    get arrays with a value for each row, or one number for a parameter that all rows share. They
    run in threads, so they must change nothing. All but `logpdf` are optional.
    """

    name: str = ""
    parameters: Mapping[str, str] = {}
    link: str | None = None  # from the mean to eta; worked out from the density if not given
    is_discrete: bool = False
    # Whether the spread is tied to the mean, which real outcomes seldom obey.
    needs_robust_errors: bool = False
    # Whether the maximum is the least-squares fit of the working response.
    has_closed_form: bool = False
    is_log_concave: bool = True  # in eta. If not, the likelihood can have several peaks.
    is_normal: bool = False  # whether the outcome, before any censoring, has a bell curve
    ratio: str = ""  # what the exponential of a coefficient is, such as "odds ratio"
    has_proportional_hazards: bool = False
    # Why coefficients can lack a finite estimate, and what to do about it.
    separation: str = "Merge sparse levels, use fewer terms, or add a small ridge=."

    def logpdf(self, y: Any, eta: Any, *parameters: Any, **named: Any) -> Any:
        """Each row's log-density, or log-probability, with every constant."""
        raise NotImplementedError

    def derivatives(self, y: Floats, eta: Floats, **parameters: Any) -> Derivatives:
        """`logpdf`, its first derivatives in a list, and its second in a list of lists.

        They are by eta, and then by each parameter on the scale of its link.
        """
        return self.differentiated(self.logpdf, y, eta, parameters)

    def given(self, y: Floats) -> Callable[..., Derivatives]:
        """`derivatives` for these outcomes. A fit calls it at every step."""
        return partial(self.derivatives, y)

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        """The outcome's mean. By default it is found by integrating the density."""
        return np.asarray(LINKS[self.link or "identity"].inverse(eta))

    def quantile(self, share: Any, eta: Floats, **parameters: Any) -> Floats:
        """The outcome's quantile, for prediction intervals."""
        raise self._lacks("quantile(self, share, eta, …)")

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        """The log of the chance of at most y, for checks and for censored outcomes."""
        raise self._lacks("logcdf(self, y, eta, …)")

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        """The log of the chance of more than y. Write it for accuracy far into that tail."""
        return np.log(-np.expm1(self.logcdf(y, eta, **parameters)))

    def tail_derivatives(
        self, y: Floats, eta: Floats, is_upper: bool, **parameters: Any
    ) -> Derivatives:
        """As `derivatives`, but of `logsf` or `logcdf`."""
        return self.differentiated(self.logsf if is_upper else self.logcdf, y, eta, parameters)

    def tails(self, y: Floats, eta: Floats, **parameters: Any) -> tuple[Floats, Floats]:
        """The logs of the chances of a lower outcome than each row's, and of a higher one."""
        below = self.logcdf(y - self.is_discrete, eta, **parameters)
        return below, self.logsf(y, eta, **parameters)

    def is_lumped(self, y: Floats) -> Any:
        """For which rows `logpdf` is the log of a chance, and not of a density."""
        return self.is_discrete

    def faults(self, y: Floats) -> Sequence[tuple[Mask, str]]:
        """Outcomes that cannot be: their rows, and a sentence in which {rows} names those."""
        return ()

    def tally(self, y: Floats) -> Mapping[str, Any]:
        """What the summary counts, such as events: how many of each there are in each row."""
        return {}

    def objection(self, tally: Mapping[str, float]) -> str:
        """Given those counts: why the log-likelihood is not that of any distribution, if so."""
        return ""

    def information(self, tally: Mapping[str, float], rows: float) -> float:
        """How many rows' worth these are, for the small-sample degrees of freedom."""
        return rows

    def overfit(self, **parameters: float) -> float:
        """How much each coefficient shrinks the fitted σ, as a multiple of least squares'."""
        return 1.0

    def scarcest(self, tally: Mapping[str, float], rows: float) -> tuple[float, str]:
        """How many there are of what carries the information, such as events, and its name."""
        return self.information(tally, rows), "measured value"

    def dispersion(self, y: Floats) -> float:
        """Roughly, how much less the outcomes vary than the family says, in their units."""
        return 1.0

    def working_responses(self, y: Floats) -> Sequence[Floats]:
        """Rough values of eta, whose least-squares fit is the start. The likeliest one is taken."""
        guesses = {"identity": y, "log": np.log(np.maximum(y, np.abs(y).mean() / 10))}
        return [guesses[self.link]] if self.link in guesses else [*guesses.values(), 0 * y]

    def starts(self, residuals: Floats) -> Sequence[Mapping[str, float]]:
        """Guesses at the other parameters, from that fit's residuals. The likeliest is taken."""
        spread = float(np.sqrt(np.mean(residuals**2))) or 1.0
        sizes = [spread, 5.0, 1.0, spread**2, 1 / spread, spread**-2]
        guesses: list[dict[str, float]] = [{}]
        for name, link in self.parameters.items():
            own = {"identity": [0.0, 1.0, spread], "logit": [0.5, 0.1], "probit": [0.5, 0.1]}
            values = [spread, 1.0] if name == self.sigma else own.get(link, sizes)
            guesses = [{**guess, name: value} for guess in guesses[:12] for value in values]
        return guesses

    def lift(self, y: Floats, eta: Floats, guess: Mapping[str, float]) -> float:
        """By how much that fit's eta is too low, as the mean of logs is for the log of a mean."""
        return 0.0

    def contains(self, other: "Family") -> Literal["same", "inside", "boundary"] | None:
        """Whether another family is this one, or this one with a parameter held, and where."""
        is_same = type(other) is type(self) and repr(vars(other)) == repr(vars(self))
        return "same" if is_same else None

    def limit(self, parameter: str, is_upper: bool) -> str:
        """What it means that a parameter's best value is at an end of its range, if anything."""
        return ""

    @property
    def title(self) -> str:
        """The model's name, to start a line."""
        return f"Regression with the family {self.name or type(self).__name__!r}"

    @property
    def regression(self) -> str:
        """The same within a sentence."""
        return self.title[0].lower() + self.title[1:]

    @property
    def argument(self) -> Any:
        """What `family=` takes to get this family."""
        return self

    @property
    def sigma(self) -> str | None:
        """The name of the parameter that is σ."""
        named = (name for name in ("sigma", "scale") if name in self.parameters)
        return next((name for name in named if self.parameters[name].startswith("log")), None)

    @property
    def is_plain(self) -> bool:
        """Whether the mean is just the inverse link of eta."""
        return type(self).mean is Family.mean

    def observed(self, y: Floats) -> Floats:
        """The outcome as one number, on the scale of its mean."""
        return y

    def require_quantiles(self) -> None:
        """Refuse a prediction interval, unless the family has what that takes."""
        if self.is_discrete:
            raise NotAvailableError(
                "a prediction interval is not given for an outcome in whole numbers. Use "
                'kind="confidence" for an interval on its mean.',
                options=["kind"],
            )
        if type(self).quantile is Family.quantile:
            raise self._lacks("quantile(self, share, eta, …)")

    def require_exact(self, member: str) -> None:
        """Refuse what needs every outcome's value, where some are known only to lie in a range."""

    def differentiated(
        self, method: Any, y: Floats, eta: Floats, parameters: Mapping[str, Any], size: float = 1.0
    ) -> Derivatives:
        """One of the methods of y and eta, with derivatives by steps of this relative `size`."""
        links = [LINKS[link] for link in self.parameters.values()]
        at = [eta, *(link.forward(parameters[name]) for name, link in zip(self.parameters, links))]
        steps, density = [self.step(y, at, parameters)], self._by_row(self.logpdf, y)
        for place, link in enumerate(self.parameters.values(), 1):
            steps.append(find_step(density, at, place, 1.0) if link == "identity" else STEP)
        return differentiate(self._by_row(method, y), at, [size * step for step in steps])

    def step(self, y: Floats, at: Sequence[Any], parameters: Mapping[str, Any]) -> Any:
        """For eta. It comes from the density, since a tail's chance can be flat at 0 or 1."""
        unit = parameters[self.sigma] if self.sigma else 1.0
        return find_step(self._by_row(self.logpdf, y), at, 0, unit)

    def _by_row(self, method: Any, y: Floats) -> RowFunction:
        links = {name: LINKS[link] for name, link in self.parameters.items()}

        def function(rows: Any, at: Sequence[Any]) -> Floats:
            named = {name: links[name].inverse(value) for name, value in zip(links, at[1:])}
            return np.asarray(method(y[rows], at[0], **named), dtype=float)

        return function

    def _lacks(self, method: str) -> NotAvailableError:
        return NotAvailableError(
            f"this needs the method {method}, which the family {type(self).__name__} does not "
            "have. Add it to the class."
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(frozen=True)
class BuiltIn(Family):
    """One of ours. It has a formula for `derivatives`, and `family=` takes its name."""

    def logpdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.derivatives(y, eta, **parameters).value

    @property
    def argument(self) -> Any:
        return self.name


class Wrapper(Family):
    """Stands in for another family, and has its declaration, its tails and its quantiles."""

    def __init__(self, family: Family) -> None:
        self.family, self.name, self.parameters = family, family.name, family.parameters
        self.link, self.ratio, self.is_discrete = family.link, family.ratio, family.is_discrete
        self.needs_robust_errors = family.needs_robust_errors
        self.is_log_concave = family.is_log_concave

    def quantile(self, share: Any, eta: Floats, **parameters: Any) -> Floats:
        return self.family.quantile(share, eta, **parameters)

    def overfit(self, **parameters: float) -> float:
        return self.family.overfit(**parameters)

    def logcdf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.family.logcdf(y, eta, **parameters)

    def logsf(self, y: Floats, eta: Floats, **parameters: Any) -> Floats:
        return self.family.logsf(y, eta, **parameters)

    def require_quantiles(self) -> None:
        super().require_quantiles()
        self.family.require_quantiles()
