"""How the MLflow UI shows the runs. Left alone, it opens in its GenAI mode and lists each metric's last step."""

import json

# Runs that share this tag's value may be averaged.
GROUP_TAG = "harness.group"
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
