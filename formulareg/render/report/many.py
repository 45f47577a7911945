"""The page of many fits. Its size does not grow with their number."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from formulareg.errors import counted
from formulareg.estimate.many import OK
from formulareg.render.document import Facts, Table
from formulareg.render.numbers import p_value, significant
from formulareg.render.plots.many import RATE, Ranking
from formulareg.render.report import page
from formulareg.render.report.page import Alert, Beside, Block, Lead, Note, Section
from formulareg.render.wording import capitalised, in_words

_MOST_ROWS = 10


def write_many(
    rankings: Sequence[Ranking], path: str | os.PathLike[str], title: str | None
) -> Path:
    page.check_title(title)
    first, fits = rankings[0], rankings[0].fits
    size, noun = counted(len(fits.keys), fits.noun), fits.noun
    if noun == "group":
        size += f" by {in_words([*map(first.label, fits.keys.names)])}"
    finding: list[Block] = [Lead([*map(_finding, rankings)])]
    # A status can quote the data's values and row labels, so the page only counts them.
    is_amiss, is_fitted = fits.status != OK, fits.nobs > 0
    kinds = {
        "could not be fitted": ~is_fitted,
        "lack some estimates, or carry a caution": is_fitted,
    }
    counts = {text: np.count_nonzero(own & is_amiss) for text, own in kinds.items()}
    if problems := [f"{n:,} of {len(fits.keys):,} {text}." for text, n in counts.items() if n]:
        finding.append(Alert(f"Some {noun}s need attention", problems))
    if not fits.is_penalised:
        finding.append(
            f"Among many {noun}s, some show a pattern by chance. A result is called clear if its "
            f"q, the false-discovery rate, is under {RATE}: on average, at most {RATE:.0%} of the "
            "clear results are then due to chance alone. A result that is not clear may still be "
            "real, and a clear one does not show a cause."
        )
    facts = [("Model", f"{capitalised(fits.regression)}, separately for each {noun}")]
    if len(nobs := fits.nobs[is_fitted]):
        ends = " to ".join(dict.fromkeys(f"{end:,}" for end in (nobs.min(), nobs.max())))
        facts.append(("Observations in each fit", ends))
    facts.append(("Coefficients shown", f"{len(rankings):,} of {len(fits.names):,}"))
    method = (
        "q is Benjamini and Hochberg's, taken for each coefficient over the fits that test it. "
        * (not fits.is_penalised)
        + "The largest of many estimates tend to overstate the truth. The assumptions of the "
        "separate fits, such as straight lines and independent rows, were not checked."
    )
    sections = [
        Section("Finding", finding),
        Section("Estimates", [block for own in rankings for block in _estimates(own)]),
        Section("Methods", [Facts(facts), method]),
    ]
    subtitle = Markup("{}: <code>{}</code>").format(
        capitalised(fits.regression), fits.formula[:160]
    )
    return page.write_page(path, title or f"One model for each of {size}", subtitle, sections)


def _outcome(own: Ranking) -> str:
    return own.label(own.fits.spec.recipe.response_name) if own.fits.noun == "group" else "values"


def _finding(own: Ranking) -> str:
    estimates, noun = own.values["estimate"], own.fits.noun
    above, below = (np.count_nonzero(own.is_clear & s) for s in (estimates > 0, estimates < 0))
    subject = capitalised(own.change or f"the coefficient {own.label(own.name)}")
    if not (tested := int(np.isfinite(own.values["p"]).sum())):
        return f"{subject} has no test in any {noun}."
    of_all = f"of the {counted(tested, noun)} tested"
    if not above + below:
        return f"{subject} gives no clear result in any one {of_all}."
    verb, sides = "is clearly", ["above zero", "below zero"]
    if own.change:
        verb, sides = "clearly goes with", [f"{s} {_outcome(own)}" for s in ("higher", "lower")]
    counts = [f"{side} in {count:,}" for side, count in zip(sides, (above, below)) if count]
    return f"{subject} {verb} {in_words(counts)} {of_all}."


def _estimates(own: Ranking) -> list[Block]:
    fits, values, name = own.fits, own.values, own.label(own.name)
    known = np.flatnonzero(~np.isnan(values["estimate"]))
    if not len(known):
        return []
    limits = np.exp(own.limits) if own.ratio else own.limits
    low, middle, high = map(significant, np.quantile(limits[0, known], [0.25, 0.5, 0.75]))
    none = int(bool(own.ratio))
    text = [
        f"Each estimate is the {own.ratio or f'difference in {_outcome(own)}'} that goes with "
        f"{own.change}, with any other variables held fixed. {none} means no link."
        if own.change
        else "This coefficient has to be read together with the model's others.",
        f"The middle estimate is {middle}, and half of them lie between {low} and {high}. "
        f"{np.mean(limits[0, known] > none):.0%} are above {none}.",
    ]
    order = np.lexsort([-np.abs(values["estimate"][known]), values["p"][known]])
    places, width = known[order[:_MOST_ROWS]], 2 if fits.is_penalised else None
    keys = own.keys(places) if own.is_named else [f"ranked {n + 1}" for n in range(len(places))]
    header = [capitalised(fits.noun), capitalised(own.ratio or "estimate"), "95% from", "to", "q"]
    rows = [
        [key + " (caution)" * (fits.status[at] != OK), *map(significant, limits[:, at])]
        + [p_value(values["q"][at])]
        for key, at in zip(keys, places)
    ]
    note = f"The {len(rows)} of {len(known):,} with the "
    note += "largest estimates." if fits.is_penalised else "strongest evidence."
    note += " Groups are not named, since they may be people." * (not own.is_named)
    table = Table(header[:width], [row[:width] for row in rows])
    return [Beside(text, own.panel(), name), table, Note(note)]
