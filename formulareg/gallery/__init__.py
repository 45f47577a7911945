"""Example reports, made again by `python -m formulareg.gallery [FOLDER]`."""

import os
from pathlib import Path

from markupsafe import Markup

from formulareg.gallery import examples, learn
from formulareg.render.report.page import Block, Heading, Section, write_page

PAGES = {
    "remission": (
        examples.remission,
        "Time to remission and tumour size (synthetic data)",
        "One predictor: the report at its simplest.",
    ),
    "treatment": (
        examples.treatment,
        "Time to remission by treatment (synthetic data)",
        "Factors and numbers together, with adjusted means and their differences.",
    ),
    "survival": (
        examples.survival,
        "Time to remission, with some patients still waiting (synthetic data)",
        "Censored times: medians, time ratios, hazard ratios and Kaplan–Meier curves.",
    ),
    "depression": (
        examples.depression,
        "Depression and therapy (synthetic trial)",
        "Repeated measures with drop-out: each arm's course, and the difference at each visit.",
    ),
    "growth": (
        examples.growth,
        "How patients and sites differ (synthetic trial)",
        "Random intercepts and slopes: the groups' own effects, and where the variance lies.",
    ),
    "affairs": (
        examples.affairs,
        "Who reports an affair (Fair's data)",
        "A real yes-or-no outcome: risks, risk differences, odds ratios and calibration.",
    ),
    "carbon": (
        examples.carbon,
        "Carbon dioxide at Mauna Loa (Keeling and Whorf's data)",
        "Real data with a factor, missing values, a spline in a date and Newey–West errors.",
    ),
    "panel": (
        examples.panel,
        "Investment in eleven firms (Grunfeld's data)",
        "A real panel in logs, with firm and year effects absorbed and errors clustered by firm.",
    ),
    "event-study": (
        examples.event_study,
        "A law that some states passed (synthetic data)",
        "An event study, with state and year effects absorbed and errors clustered by state.",
    ),
    "ridge": (
        examples.ridge,
        "Employment from collinear predictors (Longley's data)",
        "Ridge on real data, with its strength chosen by cross-validation.",
    ),
    "learn": (
        learn.write,
        "How linear regression works",
        "For learners: losses, likelihood, solvers and instability, on synthetic data.",
    ),
}


def write_gallery(folder: str | os.PathLike[str] = "reports") -> list[Path]:
    """Write every page and an index. The same versions give the same bytes."""
    written = []
    entries: list[Block] = []
    for name, (write, title, blurb) in PAGES.items():
        written.append(write(Path(folder, f"{name}.html"), title))
        entries += [Heading(Markup('<a href="{}.html">{}</a>').format(name, title)), blurb]
    subtitle = Markup("Made by <code>python -m formulareg.gallery</code>")
    sections = [Section("Reports", entries), Section("Sources", examples.SOURCES)]
    return [*written, write_page(Path(folder, "index.html"), "Gallery", subtitle, sections)]
