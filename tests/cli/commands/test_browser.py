"""The HTML pages in a real browser, on a desktop and on a phone."""

from pathlib import Path

import pytest
from selenium.webdriver.common.by import By

from harness.report.blocks import Report, Table
from harness.report.files import rendered
from tests.cli.browsing import texts
from tests.support import TORCH_0, TORCH_1, run

pytestmark = pytest.mark.integration

PAGES = {
    "report": ("aggregate", "by=framework", "save=false"),
    "card": ("card", f"name={TORCH_0}", "save=false"),
    "diff": ("diff", f"baseline={TORCH_0}", f"candidate={TORCH_0.replace('torch', 'tensorflow')}", "attacks=fgsm"),
    "gate": ("gate", f"baseline={TORCH_0}", f"candidate={TORCH_1}", "max_drop=0.9"),
}
MEASURE = """
document.querySelectorAll('details').forEach(details => details.open = true);
const all = selector => [...document.querySelectorAll(selector)];
const outside = text => {
    const box = text.getBoundingClientRect(), plot = text.closest('svg').getBoundingClientRect();
    return box.left < plot.left - 2 || box.right > plot.right + 2;
};
const thickness = text => Math.min(text.getBoundingClientRect().height, 2 * text.getBoundingClientRect().width);
const brokenNumbers = cell => [...cell.childNodes].filter(node => node.data).flatMap(node =>
    [...node.data.matchAll(/(?<![\\w.])\\d+([.,/]\\d+)*(?!\\w)/g)].filter(number => {
        const range = new Range();
        range.setStart(node, number.index);
        range.setEnd(node, number.index + number[0].length);
        return new Set([...range.getClientRects()].filter(box => box.width).map(box => box.top)).size > 1;
    }).map(number => number[0]));
return {
    page: document.documentElement.scrollWidth,
    scrolling: all('div, pre').filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent),
    brokenNumbers: all('th, td, bdi').flatMap(brokenNumbers),
    cutLabels: all('svg text').filter(outside).map(text => text.textContent),
    tinyLabels: all('svg text').filter(text => thickness(text) < 9).map(text => text.textContent),
};
"""


def show(browser, study, page):
    run(*PAGES[page], f"store={study}", "out=page.html").ok()
    browser.get(Path("page.html").absolute().as_uri())


def test_the_report_leads_with_the_answer_and_shows_everything(browser, study):
    show(browser, study, "report")
    assert texts(browser, "h1") == ["Which choice of framework is the most robust?"]
    assert browser.find_element(By.CSS_SELECTOR, ".answer").location["y"] < 200
    headings = texts(browser, "h2")
    assert {"Ranking", "Models × attacks", "By framework", "Accuracy against the budget"} <= set(headings)
    assert headings.index("Clean and robust accuracy") < headings.index("Ranking")
    assert TORCH_0 in texts(browser, ".bars .name")
    above = "return arguments[0].getBoundingClientRect().bottom <= arguments[1].getBoundingClientRect().top"
    galleries = browser.find_elements(By.CLASS_NAME, "examples")
    assert len(galleries) == 3
    for gallery in galleries:
        label, image = (gallery.find_element(By.TAG_NAME, tag) for tag in ("figcaption", "img"))
        assert browser.execute_script(above, label, image) and image.get_property("naturalHeight") > 100
    assert not [entry for entry in browser.get_log("browser") if "page.html" in entry["message"]]


@pytest.mark.parametrize("page", PAGES)
def test_nothing_is_cut_or_too_small_to_read(browser, study, page):
    show(browser, study, page)
    assert_readable(browser)


@pytest.mark.parametrize("columns", [2, 5, 8])
def test_no_header_breaks_inside_a_number(browser, columns):
    header = [f"boundary:steps={10**count},step_size=0.0031372549@8/255" for count in range(columns)]
    table = Table("", header, [[header[-1], *["12.5"] * (columns - 1)]])
    Path("page.html").write_text(rendered(Report("", "", [table]), ".html"), encoding="utf-8")
    browser.get(Path("page.html").absolute().as_uri())
    assert [cell.get_property("textContent") for cell in browser.find_elements(By.TAG_NAME, "th")] == header
    assert_readable(browser)


def assert_readable(browser):
    try:
        for width in (1280, 390):
            screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            measured = browser.execute_script(MEASURE)
            assert measured.pop("page") <= width
            assert measured == {"scrolling": [], "brokenNumbers": [], "cutLabels": [], "tinyLabels": []}
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
