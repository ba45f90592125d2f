"""How the MLflow UI shows the runs. Left alone, it opens in its GenAI mode and lists each metric's last step."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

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
# It relies on the style of the harness's front page, which narrows the cells' margins and hides that group's average.
VIEW = COLUMNS | {
    "columnWidths": COLUMN_WIDTHS,
    "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": GROUP_TAG}]},
    "groupsExpanded": {OTHER_RUNS: True},
    # Charts compare the models, and not their averages.
    "useGroupedValuesInCharts": False,
}
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    # For a server's own page, which lacks that style.
    "mlflow.sharedViewState.harness": json.dumps(COLUMNS | {"columnWidths": {RUN_NAME: 500}}),
}
# MLflow restores a view from the browser's storage alone. It is put there once, so a user's later changes stay.
SCRIPT = """
function setUp(opened, experiments, view) {
  function once(name, change) {
    if (localStorage.getItem(`harness.${name}`)) return;
    change();
    localStorage.setItem(`harness.${name}`, "true");
  }
  once("mode", () => {
    localStorage.setItem("mlflow.workflowType_v1", '"machine_learning"');
    // On a first visit MLflow opens a chat panel over a third of the table.
    localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  });
  for (const id of experiments) {
    const key = `MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`;
    const saved = JSON.parse(localStorage.getItem(key));
    once(`view.${id}`, () => localStorage.setItem(key, JSON.stringify({...saved, ...view})));
  }
  // The UI routes by the address's fragment, which a server never sees and so cannot redirect.
  if (!location.hash) location.replace(`#/experiments/${opened}/runs`);
}
"""
# A group's row is the one whose metrics end in a span, which says "(average)".
STYLE = f"""
.ag-cell, .ag-header-cell [role="columnheader"] > div {{ padding-inline: 4px !important; }}
/* Until it is widened, Created has no room for its heading. */
.ag-header-cell[col-id="{CREATED}"][style*="width: {COLUMN_WIDTHS[CREATED]}px"] span {{ visibility: hidden; }}
/* Names differ at their ends, so they get a second line. */
.ag-cell[col-id="{RUN_NAME}"] :is(a > span, span[title]), .ag-cell[col-id="params.`attack`"] .ag-cell-value {{
  display: -webkit-box; -webkit-box-orient: vertical; -webkit-line-clamp: 2;
  white-space: normal; overflow-wrap: anywhere; line-height: 15px;
}}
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
    # The ids of the experiment that it opens, and of all that get the view.
    opened: str
    experiments: Sequence[str]

    def html(self, mlflow_html: str) -> str:
        arguments = json.dumps([self.opened, self.experiments, VIEW])
        additions = f"<script>{SCRIPT}setUp(...{arguments})</script><style>{STYLE}</style>"
        return mlflow_html.replace("</head>", f"{additions}</head>", 1)
