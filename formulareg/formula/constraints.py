"""Linear constraints on named coefficients, in patsy's syntax."""

import numpy as np
import patsy

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, listing


def parse_constraints(text: str, names: list[str]) -> tuple[Floats, Floats]:
    """The matrix A and values b of A·w = b. Backticks may quote a name."""
    places = {f"`{name}`": place for place, name in enumerate(names) if f"`{name}`" in str(text)}
    places |= {name: place for place, name in enumerate(names)}
    # patsy takes the first name that matches, so `x` would swallow the start of `x:g`.
    spellings = sorted(places, key=len, reverse=True)
    try:
        if not isinstance(text, str | list | tuple | dict):
            raise ValueError("give the constraints as text")
        parsed = patsy.DesignInfo(spellings).linear_constraint(text)
    except (patsy.PatsyError, ValueError, ZeroDivisionError) as error:
        raise FormulaRegError(
            f"the hypothesis cannot be read: {error}\nWrite constraints such as 'a = b, c = 0', "
            f"with the coefficients' names: {listing(names, 12)}."
        ) from None
    matrix = np.zeros((len(parsed.coefs), len(names)))
    np.add.at(matrix.T, [places[own] for own in spellings], parsed.coefs.T)
    return matrix, parsed.constants[:, 0]
