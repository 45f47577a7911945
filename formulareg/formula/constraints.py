"""Linear constraints on named coefficients, in patsy's syntax."""

import patsy

from formulareg.arrays import Floats
from formulareg.errors import FormulaRegError, listing


def parse_constraints(text: str, names: list[str]) -> tuple[Floats, Floats]:
    """The matrix A and values b of A·w = b."""
    # patsy takes the first name that matches, so `x` would swallow the start of `x:g`.
    order = sorted(range(len(names)), key=lambda index: -len(names[index]))
    try:
        if not isinstance(text, str | list | tuple | dict):
            raise ValueError("give the constraints as text")
        parsed = patsy.DesignInfo([names[i] for i in order]).linear_constraint(text)
    except (patsy.PatsyError, ValueError, ZeroDivisionError) as error:
        raise FormulaRegError(
            f"the hypothesis cannot be read: {error}\nWrite constraints such as 'a = b, c = 0', "
            f"with the coefficients' names: {listing(names, 12)}."
        ) from None
    matrix = parsed.coefs.copy()
    matrix[:, order] = parsed.coefs
    return matrix, parsed.constants[:, 0]
