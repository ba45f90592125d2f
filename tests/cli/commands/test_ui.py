"""`harness ui` in a real browser that is 1,280 pixels wide, on a folder and on tracking servers."""

import json
import re
import shutil
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import requests
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from harness import evaluate
from harness.cli.commands.store import _front_page
from harness.store import open_store
from harness.store.records.comparisons import save_card
from harness.store.records.curves import log_point
from tests.by_hand import IMAGES, LABELS, mlp
from tests.cli.browsing import texts, wait
from tests.planted import first, plant_attack, plant_model
from tests.processes import free_port, serving_ui, tracking_server
from tests.support import ROOT, SMALL, TORCH_0, MlflowClient, aggregate, fingerprint, run

pytestmark = pytest.mark.integration

NAME = "attributes.`Run Name`"
MEAN = "metrics.`success_rate_mean`"
ROBUST = "metrics.`robust_accuracy`"
PARAMS = ("framework", "seed", "attack", "attack.eps")
LONG_NAME = "tensorflow-resnet20-cifar10-s0-epochs20-lr0.003-with-jpeg75"
ODD_NAMES = ("*a* _b_ `c` ~~d~~ $1 &amp; |", "<b>e</b> [f](g) ![h](i) \\", "www.j.test k@l.test @m :smile: n... #1")
# Each row's cells by column, with the text that can be seen and whether any of it is cut off.
READ_TABLE = """
const right = document.querySelector(".ag-body-viewport").getBoundingClientRect().right;
const isCut = part => part.scrollWidth > part.clientWidth + 1 || part.scrollHeight > part.clientHeight + 3;
const rows = {};
for (const cell of document.querySelectorAll(".ag-cell, .ag-header-cell")) {
  const parts = [...cell.querySelectorAll("div, a, span")].filter(part => part.clientWidth > 1);
  const text = cell.querySelector("a > span, span[title]") || cell;
  const row = rows[cell.parentElement.getAttribute("row-index") ?? -1] ??= {};
  row[cell.getAttribute("col-id")] = {
    text: text.innerText.trim(),
    cut: parts.some(isCut),
    inView: cell.getBoundingClientRect().right <= right,
    link: cell.querySelector("a")?.hash,
  };
}
return Object.keys(rows).sort((a, b) => a - b).map(index => rows[index]);
"""
# The first chart's title, and for each bar its run, its value and the legend's entry that is level with it.
READ_CHART = """
const card = document.querySelector("[data-testid=experiment-view-compare-runs-card]");
const plot = card?.querySelector(".js-plotly-plot"), bars = [...plot?.querySelectorAll(".point path") ?? []];
const isCut = part => part.scrollWidth > part.clientWidth + 1 || part.scrollHeight > part.clientHeight + 3;
const beside = bar => {
  const box = bar.getBoundingClientRect();
  const found = document.elementFromPoint(card.getBoundingClientRect().left + 60, (box.top + box.bottom) / 2);
  return isCut(found) || isCut(found.parentElement) ? "cut" : found.textContent;
};
return bars.length && {
  title: card.querySelector("h4").textContent,
  bars: bars.map((bar, index) => [plot.data[0].y[index], plot.data[0].x[index], beside(bar)]),
  modelsInList: [...document.querySelectorAll(".ag-cell a > span")].filter(name => {
    const model = new Range();
    model.setStart(name.firstChild, 0);
    model.setEnd(name.firstChild, name.textContent.split(" · ")[0].length);
    const box = name.getBoundingClientRect(), {right, bottom} = model.getBoundingClientRect();
    return right <= box.right + 1 && bottom <= box.bottom + 3;
  }).map(name => name.textContent.split(" · ")[0]),
};
"""


@dataclass
class Ui:
    address: str
    client: MlflowClient
    comparison: dict
    card: str

    def runs(self, kind="evaluation"):
        experiment = self.client.get_experiment_by_name("harness").experiment_id
        return self.client.search_runs([experiment], f"tags.`harness.kind` = '{kind}'")

    def page_of(self, found):
        return f"{self.address}#/experiments/{found.info.experiment_id}/runs/{found.info.run_id}"


@pytest.fixture(scope="module")
def mixed(study, tmp_path_factory):
    """A folder whose store holds the release's runs and today's, a comparison of oddly named models, and the card."""
    folder = tmp_path_factory.mktemp("ui")
    with chdir(folder):
        shutil.unpack_archive(ROOT / "tests/stores/format-1.tar.xz")
        run("copy", f"source={study}", "target=mlruns").ok()
        for change in ("attack=fgsm@0.2", "attack.targeted=true", "dataset.corruption=contrast@5"):
            run("evaluate", *SMALL, "attack=fgsm", change).ok()
        store = open_store("mlruns")
        plant_model(store, LONG_NAME, framework="tensorflow")
        for step, accuracy in ((10, 0.5), (0, 0.125), (5, 0.25)):
            log_point(store, "net", step, "pgd@0.1", {"robust_accuracy": accuracy}, {})
        other = open_store("mlruns", "odd names")
        for seed, name in enumerate(ODD_NAMES):
            plant_attack(other, plant_model(other, name, seed=seed, tags={"names": "odd"}), first(100 + 300 * seed))
        comparison = aggregate("where.tags.names=odd")
        card = run("card", f"name={TORCH_0}").ok().out
        save_card(store, LONG_NAME, {"card.md": b"odd"}, ["1. a list", "- another", "    code", *ODD_NAMES])
    return folder, comparison, card


@pytest.fixture(scope="module", params=["folder", "server"])
def ui(request, browser, mixed, tmp_path_factory):
    source, comparison, card = mixed
    folder = tmp_path_factory.mktemp(request.param)
    # The folder was moved after its last write.
    store = shutil.copytree(source / "mlruns", folder / "after (moved)")
    uri = f"sqlite:///{store}/mlflow.db"
    with ExitStack() as servers:
        if request.param == "server":
            database = shutil.copytree(request.getfixturevalue("blank_database"), folder / "server") / "mlflow.db"
            port = free_port()
            store = uri = f"http://127.0.0.1:{port}"
            with chdir(folder):
                servers.enter_context(tracking_server(f"sqlite:///{database}", folder / "served", port))
            run("copy", f"source={source / 'mlruns'}", f"target={uri}").ok()
        address = servers.enter_context(serving_ui(folder / "ui.log", f"store={store}"))
        # So tall that the table draws every row.
        browser.set_window_size(1280, 3000)
        yield Ui(address, MlflowClient(uri), comparison, card)
        browser.get("about:blank")


def table(browser):
    """The headings, and then the rows."""
    wait(browser, lambda: browser.find_elements(By.CSS_SELECTOR, ".ag-row [col-id*='success_rate_mean']"))
    return browser.execute_script(READ_TABLE)


def visit(browser, address):
    """As a browser that has never been there."""
    browser.get(f"{address}health")
    browser.execute_script("localStorage.clear()")
    browser.get(address)
    return table(browser)


def run_id_in(row):
    found = re.search(r"/runs/(\w+)", row[NAME]["link"] or "")
    return found and found[1]


def assert_readable(browser, ui):
    headings, *rows = table(browser)
    assert browser.execute_script("return innerWidth") == 1280
    columns = [NAME, *(f"params.`{key}`" for key in PARAMS), MEAN, ROBUST]
    assert all(headings[column]["inView"] and not headings[column]["cut"] for column in columns), headings
    assert "metrics.`success_rate`" not in headings and any("Group: " in row[NAME]["text"] for row in rows)
    by_id = {run_id_in(row): row for row in rows}
    for found in ui.runs() + ui.runs("model"):
        row = by_id[found.info.run_id]
        expected = {NAME: found.info.run_name} | {f"params.`{key}`": found.data.params.get(key, "-") for key in PARAMS}
        assert {column: row[column]["text"] for column in expected} == expected
        assert not any(row[column]["cut"] for column in expected), row
        if "robust_accuracy" in found.data.metrics:
            assert float(row[MEAN]["text"]) == found.data.metrics["success_rate_mean"]
            assert float(row[ROBUST]["text"]) == found.data.metrics["robust_accuracy"]


def open_a_run(browser):
    browser.find_element(By.PARTIAL_LINK_TEXT, TORCH_0).click()
    wait(browser, lambda: "About this run" in browser.find_element(By.TAG_NAME, "main").text)


def test_the_columns_are_readable_and_survive_reload_back_and_opening_a_run(browser, ui):
    visit(browser, ui.address)
    assert_readable(browser, ui)
    browser.refresh()
    assert_readable(browser, ui)
    open_a_run(browser)
    browser.back()
    assert_readable(browser, ui)
    open_a_run(browser)
    browser.refresh()
    # In the GenAI mode, the side bar has no such link.
    (link,) = wait(browser, lambda: browser.find_elements(By.XPATH, "//aside//a[normalize-space()='Runs']"))
    link.click()
    assert_readable(browser, ui)


def test_the_view_replaces_mlflows_own_once_and_then_keeps_the_users_changes(browser, ui):
    key = f'MLflowLocalStorage-1.1-ExperimentPage-["{ui.runs()[0].info.experiment_id}"]-ReactComponentState'
    browser.get(f"{ui.address}health")
    earlier_visit = {key: json.dumps({"selectedColumns": [], "groupBy": None}), "mlflow.workflowType_v1": '"genai"'}
    browser.execute_script("localStorage.clear(); Object.assign(localStorage, arguments[0])", earlier_visit)
    browser.get(ui.address)
    assert_readable(browser, ui)

    def seed_heading():
        return browser.find_element(By.CSS_SELECTOR, ".ag-header-cell[col-id*='seed']")

    width = seed_heading().size["width"]
    edge = seed_heading().find_element(By.CLASS_NAME, "ag-header-cell-resize")
    ActionChains(browser).drag_and_drop_by_offset(edge, 30, 0).perform()
    browser.find_element(By.XPATH, "//button[contains(., 'Group by')]//*[@role='button']").click()
    wait(browser, lambda: f'seed`":{width + 30}' in browser.execute_script("return localStorage[arguments[0]]", key))
    browser.get("about:blank")
    browser.get(ui.address)
    assert not any("Group: " in row[NAME]["text"] for row in table(browser))
    assert seed_heading().size["width"] == width + 30


def test_a_group_row_averages_like_attacks_only(browser, ui):
    evaluations = {found.info.run_id: found.data for found in ui.runs()}
    groups = []
    for row in visit(browser, ui.address)[1:]:
        if not run_id_in(row):
            groups.append((row, []))
        elif run_id_in(row) in evaluations:
            groups[-1][1].append(evaluations[run_id_in(row)])
    assert sum(len(members) for _, members in groups) == len(evaluations)
    for row, members in groups:
        assert not row["params.`seed`"]["text"]
        if row[NAME]["text"].startswith("Additional runs"):
            # The release's runs, which have no group.
            assert len({member.params["attack"] for member in members}) == 5
            assert not row[MEAN]["text"] and not row[ROBUST]["text"]
        elif any("success_rate_mean" in member.metrics for member in members):
            asked = [
                {key: value for key, value in member.params.items() if key.startswith(("attack", "data"))}
                for member in members
            ]
            assert all(settings == asked[0] for settings in asked) and not row[NAME]["cut"]
            mean = np.mean([member.metrics["success_rate_mean"] for member in members])
            assert float(row[MEAN]["text"].split()[0]) == pytest.approx(mean)
    assert [len(members) for _, members in groups].count(4) == 3


def description(browser, page):
    """Its element, once all of it is in sight."""
    browser.get("about:blank")
    browser.get(page)
    (element,) = wait(browser, lambda: browser.find_elements(By.CLASS_NAME, "note-editor-preview-content"))
    in_sight = """
    const box = arguments[0].lastElementChild.getBoundingClientRect();
    return arguments[0].contains(document.elementFromPoint(box.left + 5, box.bottom - 5));
    """
    wait(browser, lambda: browser.execute_script(in_sight, element))
    return element


def test_a_comparisons_overview_has_its_verdict_and_each_model_with_its_r_and_sources(browser, ui):
    overview = description(browser, ui.page_of(ui.runs("comparison")[0]))
    verdict, *lines, _ = overview.text.splitlines()
    assert verdict == ui.comparison["verdict"] and len(lines) == 3
    for line, name, indicator in zip(lines, ODD_NAMES, ("0.00", "0.50", "1.00"), strict=True):
        assert f": {name}, R = {indicator} [" in line
    links = [link.get_attribute("href") for link in overview.find_elements(By.TAG_NAME, "a")]
    sources = [ui.client.get_run(link.rpartition("/")[2]) for link in links]
    assert links == [ui.page_of(source) for source in sources]
    expected = [f"{name} · {kind}" for name in ODD_NAMES for kind in ("train", "fgsm@0.1")]
    assert [source.info.run_name for source in sources] == expected


def test_a_cards_overview_has_its_summary_as_text(browser, ui):
    cards = {found.data.tags["model_name"]: ui.page_of(found) for found in ui.runs("card")}
    summary = re.findall(r"^  (\S.*)$", ui.card.partition("\nTerms:")[0], re.MULTILINE)
    shown = description(browser, cards[TORCH_0]).text
    # The terminal wraps a long line.
    assert len(summary) > 3 and all(line in shown for line in summary)
    overview = description(browser, cards[LONG_NAME])
    assert texts(overview, "li") == ["1. a list", "- another", "code", *ODD_NAMES]
    assert not overview.find_elements(By.CSS_SELECTOR, "li *")


def test_a_run_shows_its_repeats_and_its_picture(browser, ui):
    with_repeats = (found for found in ui.runs() if found.data.params["attack"] in ("single_pixel", "boundary"))
    uneven = next(
        found for found in with_repeats if found.data.metrics["success_rate"] != found.data.metrics["success_rate_mean"]
    )
    browser.get(f"{ui.page_of(uneven)}/model-metrics")
    plotted = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(p => p.data || []).map(t => t.y)"
    history = [metric.value for metric in ui.client.get_metric_history(uneven.info.run_id, "success_rate")]
    assert wait(browser, lambda: history in browser.execute_script(plotted))
    browser.get(f"{ui.page_of(uneven)}/artifacts/adversarial_examples.png")
    pictures = "return [...document.images].filter(i => i.src.startsWith('blob:') && i.naturalHeight > 400).length"
    assert wait(browser, lambda: browser.execute_script(pictures))


def test_a_curve_over_training_is_drawn_by_step(browser, ui):
    (curve,) = ui.runs("curve")
    browser.get(f"{ui.page_of(curve)}/model-metrics")
    lines = "return [...document.querySelectorAll('.js-plotly-plot')].flatMap(p => p.data || []).map(t => [t.x, t.y])"
    assert wait(browser, lambda: [[0, 5, 10], [0.125, 0.25, 0.5]] in browser.execute_script(lines))


def test_the_first_chart_is_robust_accuracy_with_each_runs_whole_name_at_its_bar(browser, ui):
    visit(browser, ui.address)
    browser.get(f"{browser.current_url}&compareRunsMode=CHART")
    runs = {found.info.run_id: found for found in ui.runs()}

    def settled_chart():
        chart = browser.execute_script(READ_CHART)
        return chart and all(name == runs[run_id].info.run_name for run_id, _, name in chart["bars"]) and chart

    chart = wait(browser, settled_chart)
    assert chart["title"] == "robust_accuracy" and len(chart["bars"]) > 5
    assert all(value == runs[run_id].data.metrics["robust_accuracy"] for run_id, value, _ in chart["bars"])
    assert TORCH_0 in chart["modelsInList"]


def test_the_shared_view_has_the_columns_and_no_groups(browser, ui):
    """On a server it is opened at the server's own address, as a colleague without the harness would."""
    address = ui.client.tracking_uri if ui.client.tracking_uri.startswith("http") else ui.address
    experiment = ui.runs()[0].info.experiment_id
    browser.set_window_size(1920, 3000)
    browser.get(f"{address}#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey=harness")
    try:
        wait(browser, lambda: all(run_id_in(row) for row in table(browser)[1:]))
        assert {MEAN, ROBUST, *(f"params.`{key}`" for key in PARAMS)} <= table(browser)[0].keys()
    finally:
        browser.set_window_size(1280, 3000)


def test_other_sites_cannot_use_it(ui):
    search = f"{ui.address}ajax-api/2.0/mlflow/experiments/search"

    def status(**headers):
        return requests.post(search, json={"max_results": 1}, headers=headers, timeout=30).status_code

    assert status(Origin=ui.address.rstrip("/")) == 200
    assert status(Origin="http://other.test") == 403 and status(Host="other.test") in (400, 403)


def test_it_opens_the_named_experiment_or_else_one_that_holds_runs(browser, blank):
    for name in ("one", "two"):
        plant_model(open_store("mlruns", name), f"in-{name}")
    run("ui", "mlflow_experiment=tow").refused("No experiment 'tow'", "two")
    before = fingerprint("mlruns")
    with serving_ui("ui.log", "mlflow_experiment=one") as address:
        browser.get(address)
        (shown,) = wait(browser, lambda: browser.find_elements(By.PARTIAL_LINK_TEXT, " · train"))
        assert shown.text == "in-one · train"
        browser.get("about:blank")
    assert fingerprint("mlruns") == before
    assert blank.experiment_name(_front_page(blank, None).opened) in ("one", "two")
    plant_model(blank, "in-default")
    assert blank.experiment_name(_front_page(blank, None).opened) == "harness"


def test_on_a_server_with_sign_in_old_and_new_experiments_get_the_view(browser, blank_database, monkeypatch):
    password, port = "a long password #1", free_port()
    Path("auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///users.db\nauth_cache_ttl_seconds = 600\n"
        f"admin_username = admin\nadmin_password = {password}\n"
    )
    monkeypatch.setenv("MLFLOW_AUTH_CONFIG_PATH", str(Path("auth.ini").absolute()))
    monkeypatch.setenv("MLFLOW_FLASK_SERVER_SECRET_KEY", "for the test")
    database, uri = shutil.copytree(blank_database, Path("server").absolute()), f"http://127.0.0.1:{port}"
    with tracking_server(f"sqlite:///{database}/mlflow.db", "served", port, "--app-name=basic-auth"):
        assert requests.get(uri, timeout=30).status_code == 401
        run("ui", f"store={uri}").refused("MLFLOW_TRACKING_USERNAME")
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
        evaluate(mlp(), IMAGES, LABELS, attack="fgsm@0.1", samples=10, name="early", store=uri)
        others = MlflowClient(uri).create_experiment("another team's")
        with serving_ui("ui.log", f"store={uri}") as address:
            browser.set_window_size(1280, 1000)
            assert "early · fgsm@0.1" in [row[NAME]["text"] for row in visit(browser, address)]
            assert password not in browser.page_source + Path("ui.log").read_text()

            later = open_store(uri, "later")
            evaluate(mlp(1), IMAGES, LABELS, attack="fgsm@0.1", samples=10, name="late", store=later)
            # The page is not loaded again.
            browser.execute_script("location.hash = arguments[0]", f"#/experiments/{later.experiment_id()}/runs")
            wait(browser, lambda: browser.find_elements(By.LINK_TEXT, "late · fgsm@0.1"))
            assert any("Group: fgsm@0.1" in row[NAME]["text"] for row in table(browser))

            browser.execute_script("location.hash = arguments[0]", f"#/experiments/{others}/runs")
            wait(browser, lambda: "No runs logged" in browser.find_element(By.TAG_NAME, "main").text)
            assert "harness.group" not in browser.find_element(By.TAG_NAME, "main").text
            browser.get("about:blank")
