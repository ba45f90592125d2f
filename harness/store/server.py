"""The MLflow UI for one store, on loopback, with the runs as its front page."""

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
from harness.store.front_page import FrontPage
from harness.store.location import sqlite_uri
from harness.store.own_user import for_own_user

HOST = "127.0.0.1"
DEFAULT_PORT = 5000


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
def server_for(store: Store, page: FrontPage) -> Iterator[uvicorn.Server]:
    """The server runs in this process, so no worker outlives the command."""
    with mlflow_settings(), tempfile.TemporaryDirectory() as scratch:
        # These import MLflow, which must happen under the harness's settings.
        from harness.store.connection import folder_lock, using_mlflow
        from harness.store.database import point_artifacts_here, tend_folder
        from harness.store.relay import relay

        uri = store.location.uri
        database = store.location.database
        artifacts = store.location.artifacts
        if database and artifacts:
            with using_mlflow(store.location):
                if store.writable:
                    with folder_lock(database):
                        tend_folder(store.location, database)
                else:
                    database = Path(shutil.copyfile(database, Path(scratch, database.name)))
                    uri = sqlite_uri(database)
                    point_artifacts_here(store.location, database)
        if uri.startswith(("http://", "https://")):
            application = relay(store.location, page)
        else:
            application = _application(uri, artifacts or Path(scratch), page)
        # With proxy headers, a client could name another address than its own.
        yield uvicorn.Server(uvicorn.Config(for_own_user(application), log_level="error", proxy_headers=False))


def _application(uri: str, artifacts: Path, page: FrontPage) -> Any:
    from mlflow.server import constants

    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifacts.as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"

    with warnings.catch_warnings(action="ignore"):
        from mlflow.server import app as flask_app
        from mlflow.server.fastapi_app import app

    index = Path(flask_app.static_folder or "", "index.html").read_text(encoding="utf-8")
    flask_app.view_functions["serve"] = lambda: page.html(index)
    return app
