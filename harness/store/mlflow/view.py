"""How the MLflow UI shows the runs. Left alone, it opens in its GenAI mode and lists each metric's last step."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from harness.store.location import FILES_TAG
from harness.store.runs import GROUP_TAG

# A run's name is its model's, and then its attack with the settings and the budget.
RUN_NAME = "attributes.`Run Name`"
CREATED = "runDateAndNestInfo"
# In pixels, and in this order. All but the last two fit the table of a window that is 1,280 wide.
COLUMN_WIDTHS = {
    RUN_NAME: 350,
    # MLflow always shows this one. There is room for its mark of the run's status.
    CREATED: 26,
    "params.`framework`": 84,
    "params.`seed`": 44,
    "params.`attack`": 96,
    "params.`attack.eps`": 80,
    "metrics.`success_rate_mean`": 138,
    "metrics.`robust_accuracy`": 120,
    "metrics.`clean_accuracy`": 120,
    "metrics.`test_accuracy`": 120,
}
COLUMNS = {
    "selectedColumns": [column for column in COLUMN_WIDTHS if column.startswith(("params.", "metrics."))],
    "columnOrder": list(COLUMN_WIDTHS),
}
# MLflow puts the runs that lack the tag in one more group, which it names after the tag.
OTHER_RUNS = f"tag.{GROUP_TAG}"
# MLflow would begin with its first metric by the alphabet, which is attack_failed_rate and nearly always 0.
FIRST_CHARTS = ("robust_accuracy", "success_rate_mean", "clean_accuracy")
FIRST_SECTION = "Robustness"
CHARTS = {
    "compareRunCharts": [
        {"uuid": key, "type": "BAR", "metricKey": key, "metricSectionId": FIRST_SECTION} for key in FIRST_CHARTS
    ],
    # MLflow fills the other two. A chart takes a whole row, so that each bar has room for its name.
    "compareRunSections": [
        {"uuid": name, "name": name, "display": True, "columns": 1, "cardHeight": 620}
        for name in (FIRST_SECTION, "Model metrics", "curve")
    ],
    "isAccordionReordered": True,
    "runsHiddenMode": "FIRST_20_RUNS",
    # Charts compare the models, and not their averages.
    "useGroupedValuesInCharts": False,
}
# It relies on the style of the harness's front page, which narrows the cells' margins and hides that group's average.
VIEW = {
    **COLUMNS,
    **CHARTS,
    "columnWidths": COLUMN_WIDTHS,
    "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": GROUP_TAG}]},
    "groupsExpanded": {OTHER_RUNS: True},
}
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    # For a server's own page, which lacks that style.
    "mlflow.sharedViewState.harness": json.dumps(COLUMNS | {"columnWidths": {RUN_NAME: 500}}),
}
# MLflow restores a view from the browser's storage alone. It is put there once, so a user's later changes stay.
SCRIPT = """
function setUp(opened, experiments, ourTag, view) {
  const getItem = Storage.prototype.getItem, read = key => getItem.call(localStorage, key);
  function once(name, change) {
    if (read(`harness.${name}`)) return;
    change();
    localStorage.setItem(`harness.${name}`, "true");
  }
  once("mode", () => {
    localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
    // On a first visit MLflow opens a chat panel over a third of the table.
    localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  });
  function isOurs(id) {
    if (experiments.includes(id)) return true;
    // MLflow is waiting for the stored view, so this request must block.
    const request = new XMLHttpRequest();
    request.open("GET", `ajax-api/2.0/mlflow/experiments/get?experiment_id=${id}`, false);
    request.send();
    return request.status === 200 && JSON.parse(request.response).experiment.tags?.some(tag => tag.key === ourTag);
  }
  // An experiment may be newer than this page, so it gets the view when MLflow first asks for one.
  Storage.prototype.getItem = function (key) {
    const id = /^MLflowLocalStorage-1.1-ExperimentPage-\\["(\\d+)"]-ReactComponentState$/.exec(key)?.[1];
    if (id && !read(`harness.view.${id}`) && isOurs(id)) {
      once(`view.${id}`, () => localStorage.setItem(key, JSON.stringify({...JSON.parse(read(key)), ...view})));
    }
    return getItem.call(this, key);
  };
  // The UI routes by the address's fragment, which a server never sees and so cannot redirect.
  if (!location.hash) location.replace(`#/experiments/${opened}/runs`);
}
"""
# What holds a chart and its legend, where that has one bar for each run. A :has() on any div would take seconds.
BARS = '[data-testid$="chart-area"] [data-testid$="runs-card"]:has(.barlayer > .trace:only-child) > div:nth-child(2)'
# A group's row is the one whose metrics end in a span, which says "(average)".
STYLE = f"""
.ag-cell, .ag-header-cell [role="columnheader"] > div {{ padding-inline: 4px !important; }}
/* Until it is widened, Created has no room for its heading. */
.ag-header-cell[col-id="{CREATED}"][style*="width: {COLUMN_WIDTHS[CREATED]}px"] span {{ visibility: hidden; }}
/* Names differ at their ends, so they get a second line. */
:is(.ag-cell[col-id="{RUN_NAME}"], .is-table-comparing-runs-mode .ag-cell) :is(a > span, span[title]),
.ag-cell[col-id="params.`attack`"] .ag-cell-value {{
  display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2;
  white-space: normal; overflow-wrap: anywhere; line-height: 15px;
}}
/* Beside the charts, the list of runs is narrow. */
.is-table-comparing-runs-mode .ag-cell :is(a > span, span[title]) {{ font-size: 11px; }}
.is-table-comparing-runs-mode .ag-cell [style="width: 24px;"] {{ width: 0 !important; }}
/* Colours repeat, so the legend stands beside the bars, between the plot's margins, with each name at its own bar. */
{BARS} {{ display: grid; grid-template: minmax(0, 1fr) / minmax(0, 3fr) minmax(0, 2fr); }}
{BARS} > :first-child {{ order: 1; height: 100%; }}
{BARS} > :last-child {{ flex-flow: column-reverse nowrap; height: auto; margin: 24px 0 48px; overflow: hidden; }}
{BARS} > :last-child > div {{ flex: 1 1 0; min-height: 0; margin: 0; overflow: hidden; }}
{BARS} > :last-child span {{ white-space: normal; overflow-wrap: anywhere; font-size: 11px; line-height: 12px; }}
[col-id^="metrics."] .ag-cell-value > span, [col-id^="metrics."] .ag-cell-value > span > span {{
  display: block; overflow: hidden; text-overflow: ellipsis; font-size: inherit; line-height: 15px;
}}
/* An average of seeds or of unlike attacks means nothing. */
.ag-row:has([col-id^="metrics."] .ag-cell-value > span > span) [col-id^="params."] *,
.ag-row[row-id="{OTHER_RUNS}"] :is([col-id^="metrics."], [col-id^="params."]) * {{ display: none !important; }}
/* A description holds the verdict or the summary, so all of it is shown. */
div:has(> .note-view-outer-container) {{ max-height: none !important; }}
.note-view-outer-container ~ [data-testid="truncation-gradient"],
div:has(> .note-view-outer-container) ~ [data-testid="show-comment-toggle"] {{ display: none !important; }}
"""


@dataclass(frozen=True)
class FrontPage:
    # The ids of the experiment that it opens, and of those that get the view even without the harness's tag.
    opened: str
    experiments: Sequence[str]

    def html(self, mlflow_html: str) -> str:
        arguments = json.dumps([self.opened, self.experiments, FILES_TAG, VIEW])
        additions = f"<script>{SCRIPT}setUp(...{arguments})</script><style>{STYLE}</style>"
        return mlflow_html.replace("</head>", f"{additions}</head>", 1)
