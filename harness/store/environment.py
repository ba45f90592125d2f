"""The settings under which the harness imports and calls MLflow."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULTS = {
    # A tool for unreleased models should not call out unasked.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    # It would log a traceback for each error that it also raises.
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # With the default of seven, a mistyped address takes four minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "GIT_PYTHON_REFRESH": "quiet",
}


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Within the block, the variables that the user has not set take the values in DEFAULTS."""
    added = {name: value for name, value in DEFAULTS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
