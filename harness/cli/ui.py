"""`harness ui`: open the store in the MLflow UI."""

import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.core.errors import HarnessError, suggest
from harness.core.fields import Settings
from harness.store import open_store
from harness.store.base import Store
from harness.store.front_page import FrontPage
from harness.store.server import HOST, listen, server_for


class UiConfig(Settings):
    store: str | None
    mlflow_experiment: str | None = None
    port: Annotated[int, Field(strict=True, ge=0, le=65535)] | None
    browser: bool


def run(sweep: list[Job]) -> None:
    config = single(sweep).settings(UiConfig)
    store = open_store(config.store, config.mlflow_experiment)
    store.require()
    page = _front_page(store, config.mlflow_experiment)
    store.require_reachable_files()
    with listen(config.port) as socket, server_for(store, page) as server, suppress(KeyboardInterrupt):
        _announce(f"http://{HOST}:{socket.getsockname()[1]}/", config.browser)
        experiment = store.experiment_name(page.opened)
        show(f"Serving {store.location}, at its experiment '{experiment}'. Ctrl-C stops it.")
        server.run([socket])


def _front_page(store: Store, typed_name: str | None) -> FrontPage:
    with_runs = store.experiment_ids()
    if not with_runs:
        raise HarnessError(f"The store {store.location} holds no run yet. Run: harness evaluate")
    chosen = store.experiment_id()
    if chosen in with_runs:
        return FrontPage(chosen, with_runs)
    if typed_name is not None:
        advice = suggest(typed_name, map(store.experiment_name, with_runs))
        raise HarnessError(f"No experiment '{typed_name}' in {store.location} holds runs of the harness. {advice}")
    return FrontPage(with_runs[0], with_runs)


def _announce(address: str, browser: bool) -> None:
    show(f"The runs are at {address}")
    if browser and sys.stdout.isatty():
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
