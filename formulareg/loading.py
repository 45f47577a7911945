"""`load`, the way back from `Results.save`."""

import os

from formulareg.errors import user_facing
from formulareg.migration import migrate
from formulareg.results import Results
from formulareg.storage import read


@user_facing
def load(path: str | os.PathLike[str]) -> Results:
    """Read a model that `Results.save` wrote. No code from the file is run.

    It summarises, tests and predicts as the original did. It holds no rows, so members such as
    `resid` raise NotAvailableError.
    """
    return Results(read(path, migrate))
