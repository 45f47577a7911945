"""A label such as Total refuses a row only if the row also adds up or stands out."""

import pandas as pd
import pytest

from formulareg import File, FormulaRegError, fit

ROWS = "id,y,x,g\n1,1.5,10,a\n2,-2.25,30,b\n3,0.5,20,a\n4,4.0,50,c\n"
FIRMS = "firm,y,x,note\nShell,31,7,a\nBP,24,9,b\nEni,12,4,a\nRepsol,9,5,b\nOMV,7,1,a\n"


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("g,y,x\nN,1,2\nN,2,5\nSubtotal,3,7\nS,4,1\nS,3,2\nSubtotal,7,3\n", 4),
        ("g,y,x\nN total,3,7\nN,1,2\nN,2,5\nS total,7,3\nS,4,1\nS,3,2\n", 2),
        ("g,y,x\na,1,2\nb,2,1\nc,1,3\nd,2,2\nTotal,6,8\n", 6),
        ("g,y,x\na,1,2\nb,2,1\nc,1,3\nd,4,2\nMean,2,2\nSD,1.4,0.8\n", 6),
        (ROWS + "Total,1,2,a\n", 6),
        (ROWS + "Average,1,2,a\n", 6),
        (FIRMS + "Total,70,20,\n", 7),
        (FIRMS.replace("4,a", "4,") + "Total,70,20,\n", 7),
        (FIRMS.replace("Eni", "Subtotal,50,15,\nEni"), 4),
    ],
)
def test_a_labelled_row_that_adds_up_or_stands_out_is_refused(tmp_path, suffix, content, line):
    (path := tmp_path / "table.csv").write_text(content)
    if suffix == "xlsx":
        pd.read_csv(path).to_excel(path := tmp_path / "table.xlsx", index=False)
    with pytest.raises(FormulaRegError, match=f"(line|row) {line} looks like a row of totals"):
        fit("y ~ x", path)
    assert fit("y ~ x", File(path, keep_totals=True)).nobs == content.count("\n") - 1


@pytest.mark.parametrize(
    "content",
    [
        FIRMS + "Total,22,8,b\n",
        FIRMS.replace("Eni", "Total"),
        "firm,y,x,listed\nShell,31,7,1\nBP,24,9,0\nTotal,12,4,1\nEni,9,5,0\n",
        FIRMS + "Average,9,2,b\n",
        "knee,y,x,side\nPartial,1,2,in\nTotal,2,4,\nTotal,5,3,\nPartial,3,1,out\nTotal,4,4,\n",
        "g,y,x\nN,1,2\nN,2,5\nE,3,7\nS,4,1\nS,3,2\nW,5,3\n",
    ],
)
def test_a_label_alone_or_a_small_sum_alone_is_data(tmp_path, content):
    (path := tmp_path / "table.csv").write_text(content)
    assert fit("y ~ x", path).nobs == content.count("\n") - 1
