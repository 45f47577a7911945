"""Text, HTML, LaTeX and plots. No statistics are computed here."""

from collections.abc import Callable
from typing import Any, TypeVar

from formulareg.errors import NotAvailableError

T = TypeVar("T")


def optional(make: Callable[..., T], *arguments: Any, **options: Any) -> T | None:
    """None for a part that has no meaning for the fit."""
    try:
        return make(*arguments, **options)
    except NotAvailableError:
        return None
