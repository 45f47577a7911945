"""Files in format 1 open for good, with the answers that their writers gave.

Neither the files nor `answers.json` are ever to be regenerated. The folder "later" is from the last
writer of that format, which added kinds of weights and Satterthwaite's df.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from formulareg import FormulaRegError, NotAvailableError, load
from formulareg.storage.document import checksum

NEW = pd.DataFrame(
    {
        "x": [3, 6.5],
        "z": [1.5, 2.5],
        "total": [4.5, 9],
        "g": ["a", "c"],
        "w": [1, 2],
        "firm": [0, 5],
    }
)
FILES = [
    pytest.param(path.with_name(f"{name}.json"), answers, id=f"{path.parent.name} {name}")
    for path in sorted((Path(__file__).parent / "version1").glob("*/answers.json"))
    for name, answers in json.loads(path.read_text()).items()
]


def test_the_files_are_there():
    assert len(FILES) == 13


# Older releases of scipy give t's quantiles, and so every interval, to about eight digits.
HAS_COARSE_QUANTILES = abs(special.stdtr(44, special.stdtrit(44, 0.975)) - 0.975) > 1e-13


@pytest.mark.parametrize(("path", "answers"), FILES)
def test_a_file_gives_its_writers_answers(path, answers, tmp_path):
    assert json.loads(path.read_text())["version"] == 1
    old = load(path)
    again = load(old.save(tmp_path / "m.json"))
    assert str(again.summary()) == str(old.summary())
    for result in (old, again):
        for question, expected in answers.items():
            names = {"result": result, "new": NEW}
            if expected is None:
                with pytest.raises(NotAvailableError):
                    eval(f"result.{question}", names)
            else:
                found = np.ravel(eval(f"result.{question}", names))
                is_coarse = HAS_COARSE_QUANTILES and question not in ("params", "bse")
                assert_allclose(
                    found, expected, rtol=1e-7 if is_coarse else 1e-9, atol=1e-13, err_msg=question
                )


@pytest.mark.parametrize(
    "section", ["options", "solution", "covariance", "least_squares", "design"]
)
def test_a_damaged_file_is_refused(section, tmp_path):
    document = json.loads(FILES[0].values[0].read_text()) | {section: {}}
    for signature, message in [("", "edited"), (checksum(document), "not a valid model")]:
        (tmp_path / "m.json").write_text(json.dumps(document | {"checksum": signature}))
        with pytest.raises(FormulaRegError, match=message):
            load(tmp_path / "m.json")
