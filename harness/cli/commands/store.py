"""The commands that show and look after a store: list, copy, ui and upgrade."""

import sys
import threading
import webbrowser
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from harness.analysis.inventory import inventory
from harness.analysis.select.attacks import Selector
from harness.analysis.select.catalogue import Catalogue, Selection
from harness.cli.hydra.job import Job
from harness.core.console import show
from harness.core.errors import HarnessError, suggest
from harness.core.fields import Settings
from harness.report.formats.text import as_text
from harness.report.wording.listings import inventory_report
from harness.runner.workspace import Text
from harness.store import open_store
from harness.store.copying import KINDS, copy_runs
from harness.store.mlflow.view import FrontPage
from harness.store.records.evaluations import Evaluation

if TYPE_CHECKING:
    from harness.store.mlflow.store import MlflowStore

SAVED_COMPARISONS_SHOWN = 10


class ListConfig(Selection):
    store: str | None
    mlflow_experiment: Text | None


def list_models(job: Job) -> None:
    config = job.settings(ListConfig)
    store = open_store(config.store, config.mlflow_experiment)
    catalogue = Catalogue.of(store)
    listing = inventory(catalogue, config.chosen_from(catalogue))
    show(as_text(inventory_report(listing, store.location)))
    experiments = sorted(map(store.experiment_name, store.experiment_ids()))
    if config.mlflow_experiment or experiments != [store.location.experiment]:
        names = ", ".join(f"'{name}'" for name in experiments)
        show(f"\nExperiments with runs: {names}. New runs go to '{store.location.experiment}'.")
    if saved := store.runs("comparison"):
        newest = saved[::-1][:SAVED_COMPARISONS_SHOWN]
        show(f"\nSaved comparisons, newest first: {', '.join(run.id[:8] for run in newest)}")


class CopyConfig(Selection):
    source: str
    target: str
    mlflow_experiment: Text | None
    attacks: tuple[str, ...]


def copy(job: Job) -> None:
    config = job.settings(CopyConfig)
    source = open_store(config.source)
    target = open_store(config.target, config.mlflow_experiment)
    if source.location.uri == target.location.uri:
        raise HarnessError(f"source and target are both {source.location}. Set target to another store.")
    catalogue = Catalogue.of(source)
    target.require_writable("Choose another target.")
    models = config.chosen_from(catalogue)
    evaluations = [evaluation for model in models for evaluation in catalogue.evaluations_of(model)]
    if config.attacks:
        selectors = [Selector.parse(text) for text in config.attacks]
        evaluations = [evaluation for selector in selectors for evaluation in _matching(selector, evaluations)]
    counts = copy_runs(source, target, models, {evaluation.run_id for evaluation in evaluations})
    kinds = (*KINDS, "curve") if counts["curve"] else KINDS
    copied = ", ".join(f"1 {kind}" if counts[kind] == 1 else f"{counts[kind]} {kind}s" for kind in kinds)
    show(f"Copied {copied} to {target.location}. {counts['present']} runs were there already.")


def _matching(selector: Selector, evaluations: list[Evaluation]) -> list[Evaluation]:
    found = [evaluation for evaluation in evaluations if selector.matches(evaluation.attack)]
    if selector.budget is not None:
        found = [evaluation for evaluation in found if evaluation.answers(selector.budget)]
    if not found:
        hint = suggest(selector.name, (evaluation.attack.label for evaluation in evaluations))
        raise HarnessError(f"None of these models has been evaluated with {selector.text}. {hint}")
    return found


class UiConfig(Settings):
    store: str | None
    mlflow_experiment: str | None = None
    port: Annotated[int, Field(strict=True, ge=0, le=65535)] | None
    browser: bool


def ui(job: Job) -> None:
    config = job.settings(UiConfig)
    store = open_store(config.store, config.mlflow_experiment)
    store.require()
    page = _front_page(store, config.mlflow_experiment)
    store.require_reachable_files()
    # This imports MLflow, which opening the store has done under the harness's settings.
    from harness.store.mlflow.server import HOST, listen, server_for

    with listen(config.port) as socket, server_for(store, page) as server, suppress(KeyboardInterrupt):
        _announce(f"http://{HOST}:{socket.getsockname()[1]}/", config.browser)
        experiment = store.experiment_name(page.opened)
        show(f"Serving {store.location}, at its experiment '{experiment}'. Ctrl-C stops it.")
        server.run([socket])


def _front_page(store: "MlflowStore", typed_name: str | None) -> FrontPage:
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


class UpgradeConfig(Settings):
    store: str | None


def upgrade(job: Job) -> None:
    location = open_store(job.settings(UpgradeConfig).store).location
    # This imports MLflow, which opening the store has done under the harness's settings.
    from harness.store.mlflow.upgrade import upgrade

    if backup := upgrade(location):
        show(f"Upgraded {location}. Its database as it was is in {backup}.")
    else:
        show(f"{location} is up to date.")
