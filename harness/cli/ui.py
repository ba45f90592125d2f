"""`harness ui`: open the store in the MLflow UI."""

import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.store import open_store
from harness.store.location import without_credentials
from harness.store.server import HOST, listen, server_for
from harness.store.view import runs_page


class UiConfig(Settings):
    store: str | None
    port: Annotated[int, Field(strict=True, ge=0, le=65535)] | None
    browser: bool


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(UiConfig)
    store = open_store(config.store)
    store.require()
    experiment = store.experiment_id()
    if experiment is None:
        raise HarnessError(f"The store {store.location} holds no run yet. Run: harness evaluate")
    store.require_reachable_files()
    if store.location.uri.startswith(("http://", "https://")):
        address = without_credentials(store.location.uri).replace("***@", "").rstrip("/")
        _show(f"{address}/{runs_page(experiment)}", config.browser)
        return
    with listen(config.port) as socket, server_for(store, runs_page(experiment)) as server, suppress(KeyboardInterrupt):
        _show(f"http://{HOST}:{socket.getsockname()[1]}/", config.browser)
        print(f"Serving {store.location}. Ctrl-C stops it.", flush=True)
        server.run([socket])


def _show(address: str, browser: bool) -> None:
    print(f"The runs are at {address}", flush=True)
    if browser and sys.stdout.isatty():
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
