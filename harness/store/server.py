"""MLflow's own server for one store, on loopback, with the runs as its front page."""

import json
import os
import shutil
import socket
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn

from harness.core.errors import HarnessError
from harness.store.base import Store
from harness.store.environment import mlflow_settings
from harness.store.location import sqlite_uri

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
# On a first visit MLflow opens a chat panel over a third of the table.
KEEP_ASSISTANT_CLOSED = "localStorage.setItem('mlflow.assistant.fab.autoOpenedOnFirstLoad_v1','true')"


def listen(port: int | None) -> socket.socket:
    """Without a port, this takes the default one, or any free one if that is in use."""
    try:
        return socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return listen(0)
        raise HarnessError(
            f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Set another port=."
        ) from error


@contextmanager
def server_for(store: Store, front_page: str) -> Iterator[uvicorn.Server]:
    """The server runs in this process, so no worker outlives the command."""
    with mlflow_settings(), tempfile.TemporaryDirectory() as scratch:
        # These import MLflow, which must happen under the harness's settings.
        from harness.store.connection import using_mlflow
        from harness.store.database import point_artifacts_here

        uri = store.location.uri
        database = store.location.database
        artifacts = store.location.artifacts
        if database and artifacts:
            with using_mlflow(store.location):
                if not store.writable:
                    database = Path(shutil.copyfile(database, Path(scratch, database.name)))
                    uri = sqlite_uri(database)
                point_artifacts_here(store.location, database)
        application = _application(uri, artifacts or Path(scratch), front_page)
        yield uvicorn.Server(uvicorn.Config(application, log_level="error"))


def _application(uri: str, artifacts: Path, front_page: str) -> Any:
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifacts.as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"

    with warnings.catch_warnings(action="ignore"):
        from mlflow.server import app as flask_app
        from mlflow.server.fastapi_app import app

    # The UI routes by the address's fragment, which a server never sees and so cannot redirect.
    script = f"<script>if(!location.hash)location.replace({json.dumps(front_page)});{KEEP_ASSISTANT_CLOSED}</script>"
    index = Path(flask_app.static_folder or "", "index.html").read_text(encoding="utf-8")
    flask_app.view_functions["serve"] = lambda: index.replace("<head>", f"<head>{script}", 1)
    return app
