"""The HTML pages in a real browser, on a desktop and on a phone."""

from pathlib import Path

import pytest
from selenium.webdriver.common.by import By

from tests.cli.browsing import texts
from tests.support import TORCH_0, run

pytestmark = pytest.mark.integration

PAGES = {
    "report": ("aggregate", "by=framework", "save=false"),
    "card": ("card", f"name={TORCH_0}", "save=false"),
    "diff": ("diff", f"baseline={TORCH_0}", f"candidate={TORCH_0.replace('torch', 'tensorflow')}", "attacks=fgsm"),
}
MEASURE = """
document.querySelectorAll('details').forEach(details => details.open = true);
const all = selector => [...document.querySelectorAll(selector)];
const outside = text => {
    const box = text.getBoundingClientRect(), plot = text.closest('svg').getBoundingClientRect();
    return box.left < plot.left - 2 || box.right > plot.right + 2;
};
const thickness = text => Math.min(text.getBoundingClientRect().height, 2 * text.getBoundingClientRect().width);
return {
    page: document.documentElement.scrollWidth,
    cutTables: all('.scroll').filter(table => table.scrollWidth > table.clientWidth).map(table => table.textContent),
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
    assert {"Ranking", "Models × attacks", "By framework", "Robustness curves"} <= set(headings)
    assert headings.index("Clean and robust accuracy") < headings.index("Ranking")
    assert TORCH_0 in texts(browser, ".bars .name")
    assert browser.execute_script("return [...document.images].map(i => i.naturalHeight > 400)") == [True] * 3
    assert not [entry for entry in browser.get_log("browser") if "page.html" in entry["message"]]


@pytest.mark.parametrize("page", PAGES)
def test_nothing_is_cut_or_too_small_to_read(browser, study, page):
    show(browser, study, page)
    try:
        for width in (1280, 390):
            screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            measured = browser.execute_script(MEASURE)
            assert measured.pop("page") <= width
            assert measured == {"cutTables": [], "cutLabels": [], "tinyLabels": []}
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
