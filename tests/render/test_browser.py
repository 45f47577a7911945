"""The gallery: reproducible, and sound in a real browser that loads only local files."""

import csv
import io
import os
import re
import shutil
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
from conftest import synthetic

from formulareg import compare, fit
from formulareg.gallery import PAGES, write_gallery

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Text that leaves the screen, or is too small to read.
UNREADABLE = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const box = text.getBoundingClientRect();
    return box.left < 0 || box.right > innerWidth || Math.max(box.height, box.width) < 9;
}).map(text => text.textContent)"""
# Tables that scroll sideways, and figures that run into their neighbours.
CRAMPED = """() => [...document.querySelectorAll('.table, td')]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent)"""
UNFOLD = "document.querySelectorAll('details').forEach(fold => fold.open = true)"
# Select a table, to be copied. A paste then records what the clipboard holds.
SELECT = """table => {
    getSelection().selectAllChildren(table.parentNode);
    document.onpaste = event => {
        const [text, markup] = ['text/plain', 'text/html'].map(k => event.clipboardData.getData(k));
        const rows = new DOMParser().parseFromString(markup, 'text/html').querySelectorAll('tr');
        window.pasted = [text, [...rows].map(row => [...row.cells].map(cell => cell.textContent))];
    };
    window.pasted = null;
    return [...table.rows].map(row => [...row.cells].map(cell => cell.textContent));
}"""


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gallery")
    write_gallery(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 360, "height": 800})
    yield page
    page.close()


def assert_reads_well(page, path):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    page.evaluate(UNFOLD)
    for width in (360, 768, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(UNREADABLE) == []
        assert page.evaluate(CRAMPED) == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []
    assert page.locator("script").count() == 0


@pytest.mark.parametrize("name", [*PAGES, "index"])
def test_a_gallery_page_reads_well(page, gallery, name):
    assert_reads_well(page, gallery / f"{name}.html")
    targets = "links => links.filter(link => !document.getElementById(link.hash.slice(1))).length"
    assert page.locator("a[href^='#']").evaluate_all(targets) == 0
    # On A4 a table cannot scroll, so it has to fit.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 672


def test_long_hostile_names_and_many_rows_read_well(page, tmp_path):
    name = "<script>console.log(1)</script>" + "long_" * 20
    data = synthetic(4_000).rename(columns={"x": name})
    data["g"] = "</svg><script>console.log(2)</script>" + data.g
    result = fit(f"y ~ Q({name!r}) * g", data)
    assert_reads_well(page, result.report(tmp_path / "report.html"))
    other = fit(f"y ~ Q({name!r})", data)
    page.goto(compare(other, result).report(tmp_path / "compared.html").as_uri())
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_wide_table_labels_each_figure_on_a_phone(page, tmp_path):
    data = synthetic().assign(y=lambda d: d.y * -1e-9)
    fits = [fit(f"y ~ {terms}", data) for terms in ("x", "x + z", "x + g", "x + h", "x + z + g")]
    names = ['"><b>one', "two", "three", "four", "five"]
    assert_reads_well(page, compare(*fits, names=names).report(tmp_path / "compared.html"))
    page.set_viewport_size({"width": 360, "height": 800})
    cell = page.locator("#fit tbody td").first
    assert cell.get_attribute("data-label") == names[0]
    assert "<b>one" in cell.evaluate("cell => getComputedStyle(cell, '::before').content")


@pytest.mark.parametrize("name", ["treatment", "survival", "depression", "ridge", "compared"])
def test_a_copied_table_keeps_its_cells(page, gallery, tmp_path, name):
    path = gallery / f"{name}.html"
    if name == "compared":
        fits = [fit(formula, synthetic()) for formula in ("y ~ x", "y ~ x + g")]
        path = compare(*fits).report(tmp_path / "compared.html")
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(path.as_uri())
    page.evaluate(UNFOLD)
    assert page.locator("table").count() > 2
    for table in page.locator("table").all():
        cells = table.evaluate(SELECT)
        page.keyboard.press("Control+C")
        page.keyboard.press("Control+V")
        text, markup = page.evaluate("window.pasted")
        assert markup == cells
        lines = [line.rstrip("\t").split("\t") for line in text.strip("\n").split("\n")]
        assert lines == ["\t".join(row).rstrip("\t").split("\t") for row in cells]
        assert all(row[0] for row in cells)
        assert not re.search(r"\t−", text)


def test_a_table_downloads_as_csv_with_no_network(page, tmp_path):
    result = fit("y ~ x + g", synthetic().assign(y=lambda d: -d.y))
    page.context.set_offline(True)
    page.goto(result.report(tmp_path / "r.html").as_uri())
    with page.expect_download() as waiting:
        page.locator("#coefficients .csv").first.click()
    assert waiting.value.suggested_filename.endswith(".csv")
    with waiting.value.path().open(encoding="utf-8-sig", newline="") as stream:
        rows = {row["Coefficient"]: row for row in csv.DictReader(stream)}
    assert float(rows["x"]["Estimate"]) == pytest.approx(result.params["x"], rel=1e-3)


def test_a_warning_leads_to_its_check_and_a_tiny_p_is_whole(page, tmp_path):
    data = synthetic(600)
    data["y"] = 1e5 * (data.x**3 + 900 * (data.g == "b"))
    result = fit("y ~ x + g", data)
    assert_reads_well(page, result.report(tmp_path / "r.html"))
    page.set_viewport_size({"width": 360, "height": 800})
    page.get_by_text("See the check.").first.click()
    heading = page.locator(":target h3")
    assert heading.text_content() == "Linearity problem"
    assert 0 <= heading.bounding_box()["y"] < 100


def test_no_plot_is_taller_than_a_printed_page(page, tmp_path):
    data = synthetic(900).assign(many=lambda d: "a long name, number " + (d.index % 20).astype(str))
    data["six"] = "arm " + (data.index // 20 % 6).astype(str)
    fits = [fit(f"y ~ many + {more}", data) for more in ("1", "x", "z", "w", "x + z")]
    paths = compare(*fits).report(tmp_path / "c.html"), tmp_path / "r.html"
    fit("y ~ many * six", data).report(paths[1])
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 1000})
    for path in paths[::-1]:
        page.goto(path.as_uri())
        heights = page.locator("figure").evaluate_all("all => all.map(own => own.offsetHeight)")
        assert 400 < max(heights) < 1000  # A4, less its margins
    # The comparison's plot is divided, and not shrunk.
    names = page.locator("svg text").all_text_contents()
    assert len([name for name in names if name.startswith("many")]) >= 17
    assert page.evaluate(UNREADABLE) == []


def test_the_dots_are_painted(page, gallery):
    page.goto((gallery / "remission.html").as_uri())
    picture = page.locator("#finding svg")
    assert picture.locator("polyline").evaluate("line => line.points.length") == 200
    before = matplotlib.image.imread(io.BytesIO(picture.screenshot()))
    picture.locator("polyline").evaluate("line => line.remove()")
    after = matplotlib.image.imread(io.BytesIO(picture.screenshot()))
    assert np.count_nonzero((before != after).any(axis=2)) > 200 * 5


def test_the_index_and_the_contents_lead_somewhere(page, gallery):
    page.goto((gallery / "index.html").as_uri())
    links = page.locator("main a").evaluate_all("links => links.map(link => link.href)")
    assert links == [(gallery / f"{name}.html").as_uri() for name in PAGES]
    page.locator("main a").first.click()
    page.get_by_role("navigation").get_by_text("Sensitivity").click()
    assert 0 <= page.locator("#sensitivity h2").bounding_box()["y"] + 1 < 800


def test_the_command_writes_the_same_bytes(gallery, tmp_path):
    command = [sys.executable, "-m", "formulareg.gallery"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    for path in gallery.iterdir():
        assert (tmp_path / "reports" / path.name).read_bytes() == path.read_bytes(), path.name
