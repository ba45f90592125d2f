"""Robustness over training: one run per name, which gains a step with each evaluation.

A series is one attack, at one budget, on one dataset. Each of its figures is the metric `FIGURE/LABEL`, such as
`robust_accuracy/pgd_0.1`, and a tag says which series a label stands for.
"""

import json
import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.hashing import digest
from harness.store.base import Store
from harness.store.locks import locked
from harness.store.records.models import is_users_tag
from harness.store.runs import MetricPoint, NewRun, Run

logger = logging.getLogger(__name__)

KIND = "curve"
# On the model of each step, this tag names the curve.
CURVE_TAG = "curve"
SERIES_TAG_PREFIX = "harness.series."
# A metric's key takes 250 characters, which must hold the figure's name too.
MAX_LABEL_LENGTH = 150


@dataclass(frozen=True)
class CurvePoint:
    """The figures of one evaluation, at one step of training."""

    step: int
    attack_title: str
    dataset: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class _Curve:
    run: Run
    name: str
    # That of its first point. Only the labels of other datasets name theirs.
    dataset: str
    # The label of each series, by its attack's title and its dataset.
    labels: dict[tuple[str, str], str]


def log_point(
    store: Store,
    name: str,
    step: int,
    attack_title: str,
    metrics: Mapping[str, float],
    tags: Mapping[str, str],
    *,
    dataset: str = "",
) -> None:
    """Add a step's finite figures to the curve `name`, in the series of an attack such as `pgd@0.1` on a dataset.

    A step that the series has already keeps its figures, with a warning if they differ.
    """
    finite = {figure: float(value) for figure, value in metrics.items() if math.isfinite(value)}
    _add(store, name, [CurvePoint(int(step), attack_title, dataset, finite)], tags, dataset)


def read_curve(store: Store, name: str) -> list[CurvePoint]:
    """The points of the curve, in the order of their steps. A name without a curve has none."""
    points: dict[tuple[int, str, str], CurvePoint] = {}
    for curve in _curves_named(store, name):
        for series in curve.labels:
            for step, metrics in _figures_by_step(store, curve, series).items():
                points.setdefault((step, *series), CurvePoint(step, *series, metrics))
    return [points[key] for key in sorted(points)]


def curve_names(store: Store) -> list[str]:
    return list(dict.fromkeys(curve.name for curve in store.records(KIND, _parse)))


def copy_curve(source: Store, target: Store, name: str) -> bool:
    """Add the points that the target lacks, and return whether there were any."""
    original = _curves_named(source, name)[0]
    tags = {key: value for key, value in original.run.tags.items() if is_users_tag(key)}
    return _add(target, name, read_curve(source, name), tags, original.dataset)


def _add(store: Store, name: str, points: Sequence[CurvePoint], tags: Mapping[str, str], first_dataset: str) -> bool:
    """Add points to a curve, and return whether any of them was new."""
    with locked(store, digest(KIND, name)):
        curve = _find_or_create(store, name, first_dataset)
        store.set_tags(curve.run.id, {key: value for key, value in tags.items() if curve.run.tags.get(key) != value})
        stored: dict[str, dict[int, dict[str, float]]] = {}
        new = []
        for point in points:
            series = (point.attack_title, point.dataset)
            label = curve.labels.get(series) or _add_series(store, curve, series)
            if label not in stored:
                stored[label] = _figures_by_step(store, curve, series)
            earlier = stored[label].get(point.step)
            if earlier is None:
                new += [MetricPoint(f"{figure}/{label}", point.step, value) for figure, value in point.metrics.items()]
            elif earlier != point.metrics:
                logger.warning(
                    f"Warning: The curve {name} already has other figures for {point.attack_title} at step "
                    f"{point.step}. It keeps those, so the new ones are not on it. Give each training its own name."
                )
        store.add_points(curve.run.id, new)
    return bool(new)


def _curves_named(store: Store, name: str) -> list[_Curve]:
    """Return the curves of a name: one, unless machines that share a server began it at the same moment."""
    return store.records(KIND, _parse, curve_hash=digest(name))


def _find_or_create(store: Store, name: str, dataset: str) -> _Curve:
    if curves := _curves_named(store, name):
        if experiment := store.other_experiment_of(curves[0].run.id):
            logger.info(f"The curve {name} began in the experiment '{experiment}', and goes on there.")
        return curves[0]
    run = NewRun(
        kind=KIND,
        name=name,
        record={"name": name, "dataset": dataset},
        files={},
        started=time.time(),
        hashes={"curve_hash": digest(name)},
        tags={"sweep": "curves", "model_name": name},
    )
    store.write(run)
    return _curves_named(store, name)[0]


def _parse(run: Run) -> _Curve:
    try:
        entries = [json.loads(value) for key, value in run.tags.items() if key.startswith(SERIES_TAG_PREFIX)]
        labels = {(entry["attack"], entry["dataset"]): entry["label"] for entry in entries}
        return _Curve(run, run.record["name"], run.record["dataset"], labels)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("the tags that describe its curve cannot be read") from error


def _add_series(store: Store, curve: _Curve, series: tuple[str, str]) -> str:
    """Give the series a label that MLflow accepts and that no other series of the curve has."""
    attack_title, dataset = series
    text = attack_title if dataset == curve.dataset else f"{attack_title} on {dataset}"
    label = re.sub(r"[^A-Za-z0-9_. -]", "_", text.replace("/", " of ")).strip(". ")
    series_hash = digest(series)[:12]
    # Some databases ignore case.
    taken = {other.lower() for other in curve.labels.values()}
    if label.lower() in taken or not 0 < len(label) <= MAX_LABEL_LENGTH:
        label = f"{label[:MAX_LABEL_LENGTH]}-{series_hash}"
    entry = {"attack": attack_title, "dataset": dataset, "label": label}
    store.set_tags(curve.run.id, {SERIES_TAG_PREFIX + series_hash: json.dumps(entry)})
    curve.labels[series] = label
    return label


def _figures_by_step(store: Store, curve: _Curve, series: tuple[str, str]) -> dict[int, dict[str, float]]:
    suffix = f"/{curve.labels[series]}"
    figures: dict[int, dict[str, float]] = {}
    for point in store.history(curve.run.id, suffix):
        figures.setdefault(point.step, {})[point.key.removesuffix(suffix)] = point.value
    return figures
