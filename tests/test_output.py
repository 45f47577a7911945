"""A path that cannot be written is our own error."""

import pytest

from formulareg import FormulaRegError, fit, load

BAD = [
    "",
    "folder",
    "new/",
    "file/m",
    "file/deeper/m",
    "loop",
    "m" * 300,
    "new/" + "m" * 300,
    "a\0b",
    "~no such user/m",
    None,
    3,
    b"m",
]


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_text("as it was")
    (tmp_path / "loop").symlink_to("loop")


@pytest.mark.parametrize("path", BAD, ids=lambda path: repr(path)[:20])
def test_a_bad_path_is_refused(df, path, tmp_path):
    result = fit("y ~ 1", df)
    for action in (result.save, result.report, load):
        with pytest.raises(FormulaRegError):
            action(path)
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == {"file"}
    assert (tmp_path / "file").read_text() == "as it was"


def test_save_checks_its_path_before_it_reads_a_stream(df):
    passes = []

    def chunks():
        passes.append(1)
        yield df

    result = fit("y ~ x", chunks)
    passes.clear()
    with pytest.raises(FormulaRegError, match="cannot be written"):
        result.save("file/m.json")
    assert not passes
    result.save("new/m.json")
    assert passes
