"""Where a mixed fit's variance lies, and its groups' own effects. The plots name no group."""

import numpy as np

from formulareg.estimate.mixed import Grouping, Mixed
from formulareg.inference import variation
from formulareg.render import optional, summary
from formulareg.render.document import Table
from formulareg.render.numbers import rounded
from formulareg.render.plots import groups
from formulareg.render.report.page import Analyst, Beside, Block, Heading, Note, Pictures, Section
from formulareg.render.wording import Wording

_KEY = {
    "sd(": "sd is a standard deviation",
    "cor(": "cor is a correlation",
    "sigma": "sigma is the standard deviation of a row about its fitted value",
    "rho": "rho is the correlation between neighbouring visits",
    "icc(": "icc is a share of the variance",
    "log_sigma2": "the rows log_sigma2 are coefficients for log σ², where 1.39 more doubles σ",
}


def variation_section(words: Wording) -> Section:
    """Empty unless rows belong together."""
    fit, mixed = words.fit, words.fit.mixed
    if mixed is None or not fit.data.roles.groups:
        return Section("Variation", [])
    blocks: list[Block] = []
    if mixed.groupings:
        blocks.append(Beside(_shares(words, mixed), groups.shares_panel(words)))
    if mixed.visits and len(mixed.visits.labels) > 1:
        blocks.append(Beside([_correlations(words, mixed)], groups.correlation_panel(words)))
    table = summary.other_table(fit)[0]
    key = [text for start, text in _KEY.items() if any(r[0].startswith(start) for r in table.rows)]
    note = f"Here {'; '.join(key)}. result.other_params has every parameter."
    note += " result.random_effects lists the groups' own effects." * bool(mixed.groupings)
    details = Analyst([Table(["Parameter", *table.header[1:]], table.rows), Note(note)])
    if pictures := optional(groups.group_panels, words):
        text = (
            "Each dot is one group's predicted difference from the average group, and its bar a "
            "95% interval. Predictions are drawn towards the average, most of all for groups with "
            "few rows, and ranks are far less sure than they look. The dots are not named."
        )
        blocks += [Heading("The groups' own effects"), text, Pictures(pictures)]
    return Section("Variation", [*blocks, details])


def _shares(words: Wording, mixed: Mixed) -> list[Block]:
    shares = variation.shares(words.fit).T
    text = [f"Some of the variation in {words.modelled} is not explained by any predictor."]
    text += [_share(words, own, *share) for own, share in zip(mixed.groupings, shares)]
    meaning = "Such a share is called an intraclass correlation"
    if any(own.names != ["Intercept"] for own in mixed.groupings):
        meaning += (
            ". With random slopes it varies from row to row, and is given for the average row."
        )
    elif len(mixed.groupings) == 1 and mixed.visits is None and mixed.has_one_sigma:
        meaning += f": two rows of the same group have a correlation of {shares[0, 0]:.2f}."
    else:
        meaning += ". The larger it is, the more alike are rows of the same group."
    return [" ".join(text), meaning]


def _share(words: Wording, own: Grouping, share: float, lower: float, upper: float) -> str:
    who = words.members(own.terms[0].columns)
    if not own.rank:
        return (
            f"The {who} differ no more than chance would make them, so their share is estimated "
            f"as zero, though it could be up to {upper:.0%}."
        )
    size, low, high = rounded(100 * share, 100 * lower, 100 * upper)
    text = f"Differences between {who} make up {size}% of it (95% CI {low}% to {high}%)."
    boundary = " The fit is on the boundary: the data cannot show each of their effects varying."
    return text + boundary * (own.rank < len(own.names))


def _correlations(words: Wording, mixed: Mixed) -> str:
    values = variation.visit_correlations(words.fit).to_numpy()
    pairs = values[np.triu_indices(len(values), 1)]
    low, high = (f"{value:.2f}".replace("-", "−") for value in (pairs.min(), pairs.max()))
    size = f"is {low}" if low == high else f"runs from {low} to {high}"
    return (
        f"Once the predictors{' and the random effects' * bool(mixed.groupings)} are allowed for, "
        f"the correlation between two visits {size}. At 1, being above the average at one "
        "visit always goes with being above it at the other. At 0, one says nothing of the other."
    )
