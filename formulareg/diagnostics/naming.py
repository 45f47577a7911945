"""Names for a reader: the columns' labels, and a group's own label where that is no one's."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from formulareg.estimate import Estimate

Label = Callable[[str], str]

# Places, institutions and periods. Any other kind of group may be a person.
PUBLIC = re.compile(
    r"(state|country|county|province|region|district|city|town|site|cent(re|er)|clinic|hospital"
    r"|school|firm|company|industry|store|year|quarter|month)s?([ _]?(name|code))?",
    re.IGNORECASE,
)


def group_name(fit: Estimate, column: str, value: Any, row: Any, label: Label) -> str:
    """'state Ohio', or 'the patient of row 12'. `row` is one of its rows, if any is known."""
    coded = {fit.spec.recipe.factors[name].program.column for name in fit.spec.levels}
    if column in coded or PUBLIC.fullmatch(label(column)):
        is_said = str(value).lower().startswith(f"{label(column).lower()} ")  # as in "site 3"
        return str(value) if is_said else f"{label(column)} {value}"
    return f"one {label(column)}" if row is None else f"the {label(column)} of row {row}"


def relabelled(code: str, names: Iterable[str], label: Label) -> str:
    """An expression, an equation or a list, with each of these names as its label."""
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"
    # Quoted text is passed over, as are methods, functions and keywords of the same name.
    pattern = rf"""(?<![\w.])({choices})(?![\w(\[]|=[^=])|'[^']*'|"[^"]*\""""
    return re.sub(pattern, lambda found: label(found[1]) if found[1] else found[0], code)
