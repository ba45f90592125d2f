"""MLflow's front page, with the script and the style that give it the harness's view."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from harness.store.view import COLUMN_WIDTHS, CREATED, OTHER_RUNS, RUN_NAME, VIEW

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
