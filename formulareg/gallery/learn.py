"""A page for learners. Every number and line on it comes from a fit made here."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulareg import SGD, ConjugateGradient, GaussianMLE, GradientDescent, Results, Ridge, fit
from formulareg.diagnostics import plot_data
from formulareg.render.document import Table
from formulareg.render.numbers import plain_number, significant
from formulareg.render.plots import panel, points, solving
from formulareg.render.plots.panel import BLUE, GREY, INK, RED, Panel
from formulareg.render.report.page import Code, Pictures, Section, write_page

TITLE = "How linear regression works"
BLURB = "For learners: losses, likelihood, solvers and instability, on synthetic data."
_TALL = panel.HEIGHT + panel.LEGEND_ROW


def write(path: Path) -> Path:
    """Write the page, and return its path."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 10, 40)
    data = pd.DataFrame({"x": x, "y": 2 + 0.8 * x + random.normal(0, 1, 40)})
    sections = [_losses(data), _noise(data), _likelihood(data), _solvers(data), _instability()]
    subtitle = "Five ideas, on synthetic data: 40 rows from y = 2 + 0.8·x plus noise."
    return write_page(path, TITLE, subtitle, sections)


def _lines(ax: Axes, ends: list[float], results: dict[str, Results]) -> None:
    lines = []
    for index, result in enumerate(results.values()):
        heights = result.params["Intercept"] + result.params["x"] * np.array(ends)
        lines.append(panel.line(ax, ends, heights, index))
    panel.frame(ax, "x", "y")
    panel.legend(ax, lines, list(results))


def _losses(clean: pd.DataFrame) -> Section:
    data = pd.concat([clean, pd.DataFrame({"x": [9.5], "y": [-10.0]})], ignore_index=True)
    results = {loss: fit("y ~ x", data, loss=loss) for loss in ("squared", "absolute")}

    def draw_losses(ax: Axes) -> None:
        r = np.linspace(-3, 3, 61)
        lines = ax.plot(r, r**2, color=BLUE) + ax.plot(r, np.abs(r), "--", color=RED)
        panel.frame(ax, "residual", "loss")
        panel.legend(ax, lines, list(results))

    def draw_fits(ax: Axes) -> None:
        points.scatter(ax, data["x"].to_numpy(), data["y"].to_numpy())
        ax.annotate("outlier", (9.2, -10), ha="right", va="center", **panel.plain_text())
        _lines(ax, [0.0, 10.0], results)

    rows = [
        [loss, *(significant(fit("y ~ x", d, loss=loss).params["x"], 3) for d in (clean, data))]
        for loss in results
    ]
    pictures = [
        Panel("What a miss costs", "A parabola and a V.", draw_losses, height=_TALL),
        Panel("One wrong row", "The outlier tilts only the squared line.", draw_fits, height=_TALL),
    ]
    text = (
        "A line misses each row by a residual, and a loss turns the misses into one number to "
        "minimise. Squared loss charges a hundred times as much for a miss ten times as large, so "
        "one wrong row can drag the line. Absolute loss charges in proportion: it follows the "
        "median, and hardly moves."
    )
    table = Table(["Loss", "Slope, no outlier", "Slope with it"], rows)
    call = Code('fit("y ~ x", data, loss="absolute")')
    return Section("The loss", [text, Pictures(pictures), table, call])


def _noise(data: pd.DataFrame) -> Section:
    result = fit("y ~ x", data)
    sigma = math.sqrt(result.sigma2_mle)
    z = np.linspace(-3.2, 3.2, 65)
    bell = np.exp(-(z**2) / 2)

    def draw_bells(ax: Axes) -> None:
        points.scatter(ax, data["x"].to_numpy(), data["y"].to_numpy())
        places = [1.5, 4.5, 7.5]
        for x, y in zip(places, result.predict({"x": places})):
            ax.fill(x + 1.4 * bell, y + sigma * z, fc=(RED, 0.2), ec=RED, linewidth=0.8)
        ax.plot([0, 10], result.predict({"x": [0, 10]}), color=BLUE, linewidth=1.7)
        panel.frame(ax, "x", "y")

    def draw_residuals(ax: Axes) -> None:
        ax.hist(result.resid, 8, density=True, color=GREY, alpha=0.4, rwidth=0.94)
        ax.plot(sigma * z, bell / (sigma * math.sqrt(2 * math.pi)), color=RED)
        panel.frame(ax, "residual", "density")

    pictures = [
        Panel("A bell around the line", "Three equal bell curves on the line.", draw_bells),
        Panel("The residuals under that bell", "A histogram with a bell curve.", draw_residuals),
    ]
    text = (
        "Suppose that each y is the line's height plus noise from one bell curve, the same at all "
        "x. The line is then the average of y, and σ says how far rows stray from it. Here σ is "
        f"estimated as {significant(sigma, 3)}; the data were made with 1."
    )
    model = Code("y = w₀ + w₁·x + ε,   ε ~ N(0, σ²)")
    return Section("The noise", [text, model, Pictures(pictures)])


def _likelihood(data: pd.DataFrame) -> Section:
    model = GaussianMLE("y ~ x", data)
    result = model.fit()
    best = result.params["x"]
    slopes = best + np.linspace(-0.5, 0.5, 41)
    intercepts = data["y"].mean() - slopes * data["x"].mean()
    lines = list(zip(intercepts, slopes))
    errors = [np.mean((data["y"] - a - b * data["x"]) ** 2) for a, b in lines]
    heights = [model.loglike([a, b, math.log(result.sigma2_mle)]) for a, b in lines]

    def curve(name: str, values: list[float], turn: str) -> Panel:
        def draw(ax: Axes) -> None:
            ax.plot(slopes, values, color=BLUE, linewidth=1.7)
            ax.axvline(best, color=INK, linewidth=0.8, linestyle=panel.GUIDE)
            panel.frame(ax, "slope", name)

        title = f"The {name} is {turn} at {significant(best, 3)}"
        return Panel(title, f"A parabola over the slope. {title}.", draw)

    least = curve("mean squared error", errors, "least")
    highest = curve("log-likelihood", heights, "highest")
    return Section(
        "The likelihood",
        [
            "The likelihood asks how probable the data would be under a given line. Multiply the "
            "bell curve's height at each of the n rows, and take the logarithm:",
            Code("log L = −(n/2)·log(2πσ²) − n·MSE / (2σ²)"),
            "The line enters only through the mean squared error, MSE, and with a minus sign. So "
            "whatever σ is, the most likely line is the least-squares line. The best σ² is then "
            "that smallest MSE. Noise with a sharper peak and longer tails, the Laplace "
            "distribution, leads to absolute loss in the same way.",
            Pictures([least, highest]),
        ],
    )


def _solvers(data: pd.DataFrame) -> Section:
    solvers = {
        "gradient descent": GradientDescent(scale=False, accelerate=False, tolerance=1e-4),
        "SGD": SGD(scale=False, accelerate=False, tolerance=0.1, batch_size=5),
        "CG": ConjugateGradient(scale=False),
    }
    results = {name: fit("y ~ x", data, solver=solver) for name, solver in solvers.items()}
    exact = fit("y ~ x", data)
    surfaces = [plot_data.likelihood_surface(r._fit, ["Intercept", "x"]) for r in results.values()]

    def draw_routes(ax: Axes) -> None:
        solving.draw_contours(ax, surfaces[0])
        routes = enumerate(surface.route for surface in surfaces)
        lines = [panel.line(ax, across, up, index, 1.3) for index, (across, up) in routes]
        lines += ax.plot(*exact.params, "+", color=INK, markersize=11, mew=1.4)
        ax.set(xlim=(-0.3, 2.7), ylim=(-0.1, 1.5))
        panel.frame(ax, "intercept", "slope")
        panel.legend(ax, lines, [*results, "closed form"])

    def draw_gaps(ax: Axes) -> None:
        lines = []
        for index, surface in enumerate(surfaces):
            gaps = np.linalg.norm(surface.route.T - exact.params.to_numpy(), axis=1)
            lines.append(panel.line(ax, np.arange(1, len(gaps)), gaps[1:], index, 1.3))
        ax.set(xscale="log", yscale="log", ylim=(1e-5, 10))
        panel.frame(ax, "passes over the data", "distance from the closed form")
        panel.legend(ax, lines, list(results))

    rows = [
        [name, f"{len(r.trace) - 1:,}", *(significant(value, 6) for value in r.params)]
        for name, r in results.items()
    ]
    rows.append(["closed form", "", *(significant(value, 6) for value in exact.params)])
    height = _TALL + panel.LEGEND_ROW
    pictures = [
        Panel(
            "Three routes from (0, 0)", "Paths over likelihood contours.", draw_routes, "", height
        ),
        Panel("How fast they close in", "Distance left after each pass.", draw_gaps, "", height),
    ]
    text = (
        "The closed form solves XᵀXw = Xᵀy in one go. Gradient descent walks downhill instead: "
        "quickly into the valley, then slowly along it. Stochastic gradient descent (SGD) steps "
        "after every few rows, so its steps are cheap and noisy. Conjugate gradients (CG) never "
        "undoes an earlier step, and needs one step for each coefficient. These are the textbook "
        "methods; by default formulareg rescales the columns and accelerates them."
    )
    table = Table(["Solver", "Passes", "Intercept", "Slope"], rows)
    call = Code('fit("y ~ x", data, solver=GradientDescent(scale=False, accelerate=False))')
    return Section("The solvers", [text, Pictures(pictures), table, call])


def _instability() -> Section:
    outcomes = {"y = (1, 1)": [1.0, 1.0], "y = (1.1, 1)": [1.1, 1.0]}
    methods: dict[str, float | Ridge] = {
        "Least squares": 0.0,
        "Ridge": Ridge(0.05, penalize_intercept=True),
    }

    def picture(method: str, results: dict[str, Results]) -> Panel:
        def draw(ax: Axes) -> None:
            _lines(ax, [-0.2, 1.0], results)
            ax.plot([0, 0, 0.1], [1, 1.1, 1], "o", color=INK, markersize=4)
            ax.set_ylim(0, 1.4)

        slopes = " to ".join(plain_number(round(r.params["x"], 5)) for r in results.values())
        note = f"The slope goes from {slopes}."
        return Panel(method, f"Two lines through two close rows. {note}", draw, note, _TALL)

    pictures, rows = [], []
    for method, ridge in methods.items():
        results = {
            name: fit("y ~ x", {"x": [0, 0.1], "y": y}, ridge=ridge) for name, y in outcomes.items()
        }
        pictures.append(picture(method, results))
        for name, result in results.items():
            rows.append([method, name, *(plain_number(round(w, 5)) for w in result.params)])
    text = (
        "Take two rows, at x = 0 and x = 0.1. They are so close that nudging one y swings the "
        "line: XᵀX has a tiny eigenvalue, and solving divides by it. Ridge adds λ to every "
        "eigenvalue (here 0.05, and the intercept is penalised too). The line then misses both "
        "rows, but it holds still."
    )
    table = Table(["Method", "Data", "Intercept", "Slope"], rows, labels=2)
    call = Code('fit("y ~ x", data, ridge=Ridge(0.05, penalize_intercept=True)).stability()')
    return Section("Instability and ridge", [text, Pictures(pictures), table, call])
