"""`harness ui` and the HTML report, in a real browser."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

from harness.store import open_store
from harness.store.curves import log_point
from tests.support import TORCH_0, client_of, run, runs_of

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="no chromium and chromedriver on PATH")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    flags = ["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"]
    flags += ["window-size=1900,1300", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


@pytest.fixture(scope="module")
def ui(study, tmp_path_factory):
    """The address of the UI on a store that was moved after its last write, and that store."""
    folder = tmp_path_factory.mktemp("ui")
    shutil.copytree(study, folder / "before")
    run("aggregate", f"store={folder / 'before'}").ok()
    for step, accuracy in ((10, 0.5), (0, 0.125), (5, 0.25)):
        log_point(open_store(folder / "before"), "net", step, "pgd@0.1", {"robust_accuracy": accuracy}, {})
    moved = shutil.move(folder / "before", folder / "after (moved)")
    command = [sys.executable, "-m", "harness", "ui", f"store={moved}", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0], moved
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 0
        finally:
            server.kill()


def wait(browser, condition):
    return WebDriverWait(browser, 60, ignored_exceptions=[StaleElementReferenceException]).until(lambda _: condition())


def texts(browser, selector):
    return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]


def uneven_run(store):
    """One whose last repeat differs from its mean."""
    for found in runs_of(store):
        if found.data.metrics["success_rate"] != found.data.metrics["success_rate_mean"]:
            return found
    raise AssertionError("Every run's last repeat equals its mean.")


def test_the_ui_lands_on_the_runs_grouped_by_sweep_with_their_means(browser, ui):
    address, store = ui
    uneven = uneven_run(store)
    browser.get(address)
    rows = wait(
        browser,
        lambda: [row for row in browser.find_elements(By.CSS_SELECTOR, ".ag-row") if uneven.info.run_name in row.text],
    )
    assert any(uneven.data.tags["sweep"] in row for row in texts(browser, ".ag-row"))
    headers = texts(browser, ".ag-header-cell")
    assert "success_rate_mean" in headers and "success_rate" not in headers
    (shown,) = texts(
        browser, f".ag-row[row-index='{rows[0].get_attribute('row-index')}'] [col-id*='success_rate_mean']"
    )
    assert float(shown) == pytest.approx(uneven.data.metrics["success_rate_mean"], abs=1e-3)


def test_a_run_shows_its_repeats_and_its_picture(browser, ui):
    address, store = ui
    info = uneven_run(store).info
    page = f"{address}#/experiments/{info.experiment_id}/runs/{info.run_id}"
    browser.get(f"{page}/model-metrics")
    plotted = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(p => p.data || []).map(t => t.y)"
    history = [metric.value for metric in client_of(store).get_metric_history(info.run_id, "success_rate")]
    assert wait(browser, lambda: history in browser.execute_script(plotted))
    browser.get(f"{page}/artifacts/adversarial_examples.png")
    pictures = "return [...document.images].filter(i => i.src.startsWith('blob:') && i.naturalHeight > 400).length"
    assert wait(browser, lambda: browser.execute_script(pictures))


def test_a_curve_over_training_is_drawn_by_step(browser, ui):
    address, store = ui
    (curve,) = runs_of(store, "curve")
    browser.get(f"{address}#/experiments/{curve.info.experiment_id}/runs/{curve.info.run_id}/model-metrics")
    lines = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(p => p.data || []).map(t => [t.x, t.y])"
    assert wait(browser, lambda: [[0, 5, 10], [0.125, 0.25, 0.5]] in browser.execute_script(lines))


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
