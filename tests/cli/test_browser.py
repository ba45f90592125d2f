"""The HTML report in a real browser."""

from pathlib import Path

from selenium.webdriver.common.by import By

from tests.cli.browsing import texts
from tests.support import TORCH_0, run


def test_the_report_shows_everything_and_fits_the_page(browser, study):
    run("aggregate", f"store={study}", "by=framework", "save=false", "out=report.html").ok()
    browser.get(Path("report.html").absolute().as_uri())
    assert {"Ranking", "Models × attacks", "By framework", "Robustness curves"} <= set(texts(browser, "h2"))
    assert len(browser.find_elements(By.CSS_SELECTOR, "figure > svg")) == 5 and TORCH_0 in texts(browser, "svg text")
    assert browser.execute_script("return [...document.images].map(i => i.naturalHeight > 400)") == [True] * 3
    assert browser.execute_script(
        "return [...document.querySelectorAll('.scroll')].every(t => t.scrollWidth <= t.clientWidth)"
    )
    assert not [entry for entry in browser.get_log("browser") if "report.html" in entry["message"]]
