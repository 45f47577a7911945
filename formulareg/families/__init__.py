"""The distributions that an outcome can have. Each is one file, and one entry in `FAMILIES`."""

from formulareg.errors import FormulaRegError, check_choice
from formulareg.families.base import Family
from formulareg.families.gaussian import Gaussian
from formulareg.families.own import check_declaration
from formulareg.families.student import Student

__all__ = ["FAMILIES", "Family", "Gaussian", "Student", "is_built_in", "resolve_family"]

FAMILIES: dict[str, type[Family]] = {kind.name: kind for kind in (Gaussian, Student)}


def is_built_in(family: Family) -> bool:
    """A user's subclass of one of ours is not."""
    return type(family).__module__.startswith(__name__)


def resolve_family(value: object) -> Family:
    """The family that a name or an object stands for."""
    if isinstance(value, type) and issubclass(value, Family):
        raise FormulaRegError(
            f"family={value.__name__} is a class. Use family={value.__name__}() to make a family.",
            options=["family"],
        )
    if not isinstance(value, Family):
        check_choice("family", value, FAMILIES)
        return FAMILIES[str(value)]()
    if not is_built_in(value):
        check_declaration(value)
    return value
