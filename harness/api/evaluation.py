"""Evaluating a model in memory, from Python. It takes the same path as `harness evaluate`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from pydantic import ValidationError

from harness.analysis.selection import Catalogue
from harness.cli.arguments import parse_arguments
from harness.cli.composing import compose_sweep, single
from harness.cli.requests import request_of
from harness.cli.schema import EvaluateConfig
from harness.core.console import default_logging
from harness.core.errors import HarnessError, invalid_setting
from harness.core.fields import flatten, text_argument
from harness.core.origin import Interface
from harness.core.outcomes import Cause, Status
from harness.core.source import MEMORY, DataSource
from harness.domains.image.data.own import from_arrays
from harness.runner import evaluate as job
from harness.runner.loading import from_object
from harness.runner.models import RequestedModel, ensure_model
from harness.runner.own import in_memory, needs_fourth_channel
from harness.runner.workspace import Workspace
from harness.stats.intervals import rate_interval
from harness.store import open_store
from harness.store.evaluations import find_evaluations
from harness.store.memory import MemoryStore

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class Result:
    """Of `evaluate`. Rates are fractions; the success rate is over correctly classified samples.

    Where tries failed or outputs were NaN, a rate is the low end of its `_bounds`.
    """

    name: str
    attack: str
    clean_accuracy: float
    clean_accuracy_bounds: tuple[float, float]
    robust_accuracy: float
    robust_accuracy_bounds: tuple[float, float]
    success_rate: float | None
    success_rate_bounds: tuple[float, float] | None
    success_rate_interval: tuple[float, float]
    attack_failed_rate: float
    warnings: list[str]
    notes: list[str]
    # One row per sample and repeat.
    outcomes: "DataFrame" = field(repr=False)


@contextmanager
def _usual_torch_modes() -> Iterator[None]:
    """A validation loop may have switched gradients off or lowered the precision. Both come back afterwards."""
    default_type = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad(), ExitStack() as modes:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                modes.enter_context(torch.autocast(device, enabled=False))
            yield
    finally:
        torch.set_default_dtype(default_type)


@_usual_torch_modes()
@default_logging()
def evaluate(
    model: Any,
    images: Any,
    labels: Any,
    *,
    attack: str = "pgd",
    eps: float | str | None = None,
    attack_settings: Mapping[str, Any] | None = None,
    model_settings: Mapping[str, Any] | None = None,
    data_settings: Mapping[str, Any] | None = None,
    samples: int | Literal["all"] = 1000,
    repeats: int = 10,
    protocol_seed: int = 0,
    min_accuracy: float | None = None,
    name: str | None = None,
    store: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
) -> Result:
    """Attack a torch module, a Keras model or a function of NumPy batches. Without `store`, nothing is written.

    The three mappings take the keys of `attack.*`, `model.*` and `dataset.*`.

    >>> evaluate(net, images, labels, eps=8 / 255, model_settings={"mean": 0.5}).robust_accuracy  # doctest: +SKIP
    """
    protocol = {"samples": samples, "repeats": repeats, "seed": protocol_seed}
    limits = {"min_accuracy": min_accuracy, "batch_size": batch_size}
    settings = flatten({"attack": attack_settings or {}, "protocol": protocol, **limits})
    words = ["dataset=file", f"attack={attack}" + (f"@{eps}" if eps is not None else "")]
    words += [f"{key}={value}" for key, value in settings.items()] + ([f"name={text_argument(name)}"] if name else [])
    composed = single(compose_sweep("evaluate", parse_arguments(words)))
    config = composed.settings(EvaluateConfig)
    interface = _checked(Interface, "model.", model_settings or {})
    source = _checked(DataSource, "dataset.", {**(data_settings or {}), "name": MEMORY})
    destination = MemoryStore() if store is None else open_store(store)
    workspace = Workspace(destination, min_accuracy=config.min_accuracy, batch_size=config.batch_size)
    network = from_object(model, interface.output, workspace.device)
    arrays = _as_array(images), _as_array(labels)
    dataset = from_arrays(*arrays, source)
    if dataset.dropped_alpha and needs_fourth_channel(network, interface, dataset):
        dataset = from_arrays(*arrays, source.model_copy(update={"channels": 4}))
    request = request_of(composed, config, dataset)
    if not request.attack.traits.role.breaks_samples or request.attack.kind == "transfer":
        raise HarnessError(f"{attack} runs through `harness evaluate` only. Save the model, and use that.")
    workspace.store.require_writable()
    own = in_memory(workspace, network, interface, dataset)
    stored, _ = ensure_model(workspace, RequestedModel.of_own(own, config.name, config.defence, dataset, {}))
    finished = job.evaluate(workspace, stored, request, own)

    catalogue = Catalogue(workspace.store, [stored], find_evaluations(workspace.store, model_hash=stored.hash))
    run, summary = finished.evaluation, finished.summary
    successes, failures = (rate * summary.attacked for rate in (summary.success_rate or 0, summary.failed_rate))
    low, high = rate_interval(successes, successes + failures, summary.attacked)
    doubts = catalogue.masking_warnings(stored, protocol_seed, run.data_hash)
    return Result(
        name=stored.name,
        attack=run.title,
        clean_accuracy=summary.clean_accuracy,
        clean_accuracy_bounds=summary.clean_accuracy_bounds,
        robust_accuracy=summary.robust_accuracy,
        robust_accuracy_bounds=summary.robust_accuracy_bounds,
        success_rate=summary.success_rate,
        success_rate_bounds=summary.success_rate_bounds,
        success_rate_interval=(float(low), float(high)),
        attack_failed_rate=summary.failed_rate,
        warnings=[doubt.message for doubt in doubts if doubt.attack.key == run.attack.key],
        notes=[*stored.behaviour.notes, *run.notes, *summary.notes, *summary.failure_notes],
        outcomes=_outcome_rows(finished),
    )


def _checked(schema: Any, prefix: str, settings: Mapping[str, Any]) -> Any:
    plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in settings.items()}
    try:
        return schema(**plain)
    except ValidationError as error:
        raise invalid_setting(error, prefix) from error


def _as_array(values: Any) -> Any:
    try:
        return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError) as error:
        raise HarnessError("The images and labels must each make one array. Give all images one size.") from error


def _outcome_rows(finished: job.Finished) -> "DataFrame":
    import pandas

    outcomes, run = finished.outcomes, finished.evaluation
    repeats = 1 if outcomes.deterministic else run.protocol.repeats
    trials = (outcomes.stored(run.eps, repeats) if run.eps else outcomes.untouched(repeats)).ravel()
    samples, status = np.tile(outcomes.samples, repeats), outcomes.status(run.eps, repeats).ravel()
    causes = np.array([cause.name.lower() if cause else "unrecorded" for cause in Cause], dtype=object)
    return pandas.DataFrame(
        {
            "sample": samples["id"],
            "repeat": np.arange(repeats).repeat(len(outcomes)),
            "label": samples["label"],
            "clean_prediction": samples["prediction"],
            "status": np.array([member.name.lower() for member in Status])[status],
            "prediction": trials["prediction"],
            "distance": trials["distance"],
            "queries": trials["queries"] if run.attack.method.counts_queries else np.nan,
            "cause": np.where(status == Status.FAILED, causes[trials["cause"]], ""),
        }
    )
