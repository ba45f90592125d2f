"""What force=true does about damaged runs: it replaces them."""

import logging

from harness.core.errors import HarnessError
from harness.runner.models import RequestedModel, ensure_model
from harness.runner.own import OwnModel
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.evaluations import EXAMPLES_FILE, Evaluation, find_evaluations
from harness.store.models import StoredModel, has_whole_files, model_named, unreadable_model_runs

logger = logging.getLogger(__name__)


def whole_model(workspace: Workspace, model: StoredModel, user_model: OwnModel | None) -> StoredModel:
    """The model under this name, trained or copied in again if the store's files of it are damaged."""
    store = workspace.store
    for run_id in unreadable_model_runs(store, model.name):
        _delete(store, run_id)
    # An earlier job of the sweep may have replaced it.
    model = model_named(store, model.name) or model
    if workspace.opened.once(("whole", model.run_id), lambda: has_whole_files(store, model)):
        return model
    if model.spec.origin and not user_model:
        raise HarnessError(
            f"Only your own files can replace the damaged copy of {model.name}. "
            "Add the model.* settings with which it was stored, such as model.path."
        )
    dataset = workspace.dataset(model.data)
    trained_on = model.spec.train_data
    if dataset.name != model.spec.dataset or (trained_on and not dataset.train.hash.startswith(trained_on)):
        raise HarnessError(
            f"{model.data.path} has changed since {model.name} was stored, so that model cannot be made again. "
            "Restore the data, or give the model another name=."
        )
    request = RequestedModel(model.name, model.spec, dataset, model.tags, user_model)
    # Its name stays taken until the successor is stored, so that an interruption loses nothing.
    with store.hiding(model.run_id):
        successor, _ = ensure_model(workspace, request)
    _delete(store, model.run_id)
    if successor.hash != model.hash:
        logger.warning(
            f"{model.name} has other weights than before, so its earlier evaluations no longer count for it."
        )
    return successor


def delete_damaged_evaluations(store: Store, successor: Evaluation) -> None:
    """Delete those of the same model, data and attack. One that lacks only examples stays if it holds more units."""
    key = successor.units_key
    for run in find_evaluations(store, units_key=key):
        files = [*run.needed_files, EXAMPLES_FILE] if _covers(successor, run) else run.needed_files
        if run.run_id != successor.run_id and not store.has_whole(run.run_id, files):
            _delete(store, run.run_id)
    for run_id in store.damage.unreadable_with("harness.units_key", key):
        _delete(store, run_id)


def _covers(newer: Evaluation, older: Evaluation) -> bool:
    return (
        set(newer.stored_budgets) >= set(older.stored_budgets)
        and newer.positions >= older.positions
        and (newer.attack.deterministic or newer.protocol.repeats >= older.protocol.repeats)
    )


def _delete(store: Store, run_id: str) -> None:
    store.delete(run_id)
    logger.info("The damaged run is replaced, and is now among MLflow's deleted runs.")
