"""The MLflow UI for one store, on loopback. Only a page from here can give the browser the harness's view."""

import os
import platform
import shutil
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from harness.core.errors import HarnessError
from harness.store.base import Store
from harness.store.location import Location, sqlite_uri
from harness.store.mlflow.connection import folder_lock, using_mlflow
from harness.store.mlflow.database import point_artifacts_here, tend_folder
from harness.store.mlflow.environment import mlflow_settings
from harness.store.mlflow.view import FrontPage

HOST = "127.0.0.1"
DEFAULT_PORT = 5000
# Linux lists each socket here, with its owner.
SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
# A socket that was closed is listed as root's.
ESTABLISHED = "01"
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
# Not the browser's cookies, which belong to other programs on this machine.
REQUEST_HEADERS = ("accept", "content-type", "x-mlflow-workspace")
SAFETY_HEADERS = ("content-security-policy", "x-content-type-options", "x-frame-options")
RESPONSE_HEADERS = ("cache-control", "content-disposition", "content-type", *SAFETY_HEADERS)
CHUNK_BYTES = 2**16


def listen(port: int | None) -> socket.socket:
    """Listen on the port. Without one, take the default port, or any free one if that is in use."""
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
        yield uvicorn.Server(uvicorn.Config(for_this_user(application), log_level="error", proxy_headers=False))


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


def for_this_user(application: ASGIApp) -> ASGIApp:
    """Refuse the connections of other users than this one and root, since the UI acts with its user's rights."""
    # Under WSL the browser is a program of Windows, whose sockets are not listed.
    if not SOCKET_TABLES[0].exists() or "microsoft" in platform.release().lower():
        return application

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _owner(scope["client"], scope["server"]) in (os.geteuid(), 0):
            await application(scope, receive, send)
        else:
            await PlainTextResponse("Only the user who started `harness ui` may use it.", 403)(scope, receive, send)

    return guarded


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    for table in filter(Path.exists, SOCKET_TABLES):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, state, _, _, _, owner, *_ = line.split()
            if state == ESTABLISHED and local.endswith(_listed(*client)) and remote.endswith(_listed(*server)):
                return int(owner)
    return None


def _listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def relay(location: Location, page: FrontPage) -> Starlette:
    """Relay a tracking server's UI. The relay signs in as the harness does, so it answers no other site's pages."""
    route = Route("/{path:path}", partial(_answer, location, page), methods=METHODS)
    only_loopback = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(routes=[route], middleware=[only_loopback])


async def _answer(location: Location, page: FrontPage, request: Request) -> Response:
    if request.headers.get("origin") not in (None, f"http://{request.headers['host']}"):
        return PlainTextResponse("Only the UI's own page may call this address.", 403)
    try:
        return await run_in_threadpool(_forward, location, page, request, await request.body())
    except MlflowException:
        return PlainTextResponse(f"The store {location} does not answer. Check it, then reload this page.", 502)


def _forward(location: Location, page: FrontPage, request: Request, body: bytes) -> Response:
    path = request.path_params["path"]
    answer = http_request(
        get_default_host_creds(location.uri),
        f"/{quote(path)}",
        request.method,
        max_retries=0,
        raise_on_status=False,
        extra_headers=_only(REQUEST_HEADERS, request.headers),
        params=request.url.query,
        data=body,
        stream=True,
    )
    if not path:
        return HTMLResponse(page.html(answer.text), answer.status_code, _only(SAFETY_HEADERS, answer.headers))
    content = answer.iter_content(CHUNK_BYTES)
    return StreamingResponse(content, answer.status_code, _only(RESPONSE_HEADERS, answer.headers))


def _only(names: tuple[str, ...], headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}
