"""How the MLflow UI shows the runs. Left alone, it opens in its GenAI mode and lists each metric's last step."""

import json

VIEW = "harness"
COLUMNS = (
    "tags.`model_name`",
    "tags.`attack`",
    "metrics.`success_rate_mean`",
    "metrics.`robust_accuracy`",
    "metrics.`clean_accuracy`",
    "metrics.`test_accuracy`",
)
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",
    f"mlflow.sharedViewState.{VIEW}": json.dumps(
        {
            "selectedColumns": COLUMNS,
            "groupBy": {"aggregateFunction": "average", "groupByKeys": [{"mode": "tag", "groupByData": "sweep"}]},
            # Charts show runs. An average over a sweep's different attacks would mean nothing.
            "useGroupedValuesInCharts": False,
        }
    ),
}


def runs_page(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={VIEW}"
