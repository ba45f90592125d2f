"""The settings under which the harness imports and calls MLflow. They end with each call."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# MLflow reads each of these when it needs it, and the first and the last two also on import.
DEFAULTS = {
    # A tool for unreleased models should not call out unasked.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # With the default of seven, a mistyped address takes four minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "GIT_PYTHON_REFRESH": "quiet",
}
# They would log a traceback for each error that MLflow also raises.
QUIET_LOGGERS = ("mlflow", "alembic")


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """Import MLflow, and apply the harness's settings within the block. A variable that the user has set wins."""
    with ExitStack() as cleanup:
        for name, value in DEFAULTS.items():
            if name not in os.environ:
                os.environ[name] = value
                cleanup.callback(os.environ.pop, name, None)
        # The import sets the loggers' levels, so it comes before they are noted.
        import mlflow  # noqa: F401

        if "MLFLOW_LOGGING_LEVEL" not in os.environ:
            for logger in map(logging.getLogger, QUIET_LOGGERS):
                cleanup.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def no_active_model() -> Iterator[None]:
    """MLflow credits every metric to the thread's active model, and makes a model active when it loads one.

    No public call can suspend it: `set_active_model` would look it up again on the caller's server.
    """
    from mlflow.tracking import fluent

    previous = fluent._ACTIVE_MODEL_CONTEXT.get()
    empty = fluent.ActiveModelContext()
    # The constructor falls back on an environment variable.
    empty._model_id = None
    fluent._ACTIVE_MODEL_CONTEXT.set(empty)
    try:
        yield
    finally:
        fluent._ACTIVE_MODEL_CONTEXT.set(previous)
