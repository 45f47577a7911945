"""The gallery: reproducible, and sound in a real browser that loads only local files."""

import io
import os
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
    page = browser.new_page(viewport={"width": 390, "height": 800})
    yield page
    page.close()


def assert_reads_well(page, path):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    for width in (390, 1280):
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
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_wide_table_labels_each_figure_on_a_phone(page, tmp_path):
    data = synthetic().assign(y=lambda d: d.y * -1e-9)
    fits = [fit(f"y ~ {terms}", data) for terms in ("x", "x + z", "x + g", "x + h", "x + z + g")]
    names = ['"><b>one', "two", "three", "four", "five"]
    assert_reads_well(page, compare(*fits, names=names).report(tmp_path / "compared.html"))
    page.set_viewport_size({"width": 390, "height": 800})
    cell = page.locator("tbody td").first
    assert cell.get_attribute("data-label") == names[0]
    assert "<b>one" in cell.evaluate("cell => getComputedStyle(cell, '::before').content")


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
