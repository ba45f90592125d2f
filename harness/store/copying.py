"""Merging runs from one store into another."""

import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from harness.core.console import progress
from harness.core.errors import HarnessError
from harness.core.hashing import digest
from harness.store.base import Store
from harness.store.damage import Damaged
from harness.store.records.comparisons import DOCUMENT_FILE
from harness.store.records.curves import CURVE_TAG, copy_curve, curve_names
from harness.store.records.evaluations import OUTCOMES_FILE, find_evaluations, usable
from harness.store.records.models import MODEL_FOLDER, StoredModel, all_models, user_files
from harness.store.runs import NewRun, Run
from harness.store.secret_settings import require_no_secrets

# Curves are apart from these: they grow, so they are merged point by point.
KINDS = ("model", "evaluation", "comparison", "card")
SEARCHED_BY = ("name_hash", "spec_hash", "units_key", "model_hash", "document_hash")
RUN_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
RUN_LINK = re.compile(r"(?<!/)#/experiments/\w+/runs/([0-9a-f]{32})")
# A Markdown link to a page of the same store's UI.
PAGE_LINK = re.compile(r"\[([^\[\]]*)\]\((#/[^)]*)\)")
# Set on a copy, to the id of the run that was first written.
ORIGINAL = "harness.original"


def copy_runs(source: Store, target: Store, models: Sequence[StoredModel], evaluations: set[str]) -> Counter[str]:
    """Copy the models with their curves, the evaluations of these ids, and the comparisons and cards that rest on them.

    Return how many runs were copied, by kind, and under `present` how many the target had already.
    """
    _require_free_names(models, target)
    present = _present(target)
    runs = [(kind, run) for kind in KINDS for run in source.runs(kind)]
    _require_no_stored_secrets(models, [run for _, run in runs if run.id in evaluations])
    models_by_run = {model.run_id: model for model in models}
    source_ids = {run.id for _, run in runs} | source.damage.unreadable.keys()
    names = {model.name for model in models}
    new_ids: dict[str, str] = {}

    def is_selected(kind: str, run: Run) -> bool:
        if kind in ("model", "evaluation"):
            return run.id in models_by_run or run.id in evaluations
        if kind == "card":
            return run.record.get("model_name") in names and source.has_whole(run.id, run.checksums)
        if not source.has_whole(run.id, [DOCUMENT_FILE]):
            return False
        cited = set(RUN_ID.findall(source.read(run.id, DOCUMENT_FILE).decode()))
        return cited & source_ids <= new_ids.keys()

    counts: Counter[str] = Counter()
    with progress("Copying", len(runs)) as bar:
        for kind, run in runs:
            bar.update()
            if is_selected(kind, run):
                twin = next((present[key] for key in _keys(kind, run) if key in present), None)
                counts["present" if twin else kind] += 1
                new_ids[run.id] = twin or _copy(source, target, kind, run, models_by_run.get(run.id), new_ids)
                present |= dict.fromkeys(_keys(kind, run), new_ids[run.id])
    for name in _selected_curves(source, models):
        counts["curve" if copy_curve(source, target, name) else "present"] += 1
    return counts


def _selected_curves(source: Store, models: Sequence[StoredModel]) -> list[str]:
    """Return the curves that any of the models is a step of. A copy of every model takes every curve."""
    names = curve_names(source)
    if set(models) >= set(all_models(source)):
        return names
    return [name for name in names if any(model.tags.get(CURVE_TAG) == name for model in models)]


def _present(target: Store) -> dict[str, str]:
    """The ids of the target's runs, by their keys. A damaged evaluation does not count, so a backup restores it."""
    readable = {model.run_id for model in all_models(target)}
    readable |= {evaluation.run_id for evaluation in usable(target, find_evaluations(target))}
    return {
        key: run.id
        for kind in KINDS
        for run in target.runs(kind)
        if run.id in readable or kind in ("comparison", "card")
        for key in _keys(kind, run)
    }


def _require_free_names(models: Sequence[StoredModel], target: Store) -> None:
    present = all_models(target)
    taken = {model.name: model.hash for model in present}
    if clashes := [model.name for model in models if taken.get(model.name, model.hash) != model.hash]:
        raise HarnessError(
            f"In {target.location} the name {clashes[0]} stands for other weights, as happens when one recipe is "
            f"trained on two machines. Nothing was copied. Leave it out with exclude={clashes[0]}."
        )
    # The full checks delete the runs that took a random model for deterministic, and a copy must not bring them back.
    for model, twin in product(models, present):
        first, second = model.behaviour, twin.behaviour
        if (
            model.hash == twin.hash
            and first.checked_briefly != second.checked_briefly
            and not first.is_run_like(second)
        ):
            raise HarnessError(
                f"The full checks have found more in {model.name} than the brief ones that it had in one of these "
                "stores. Nothing was copied. Run them there with `harness train` or any attack but fgsm, or leave "
                f"it out with exclude={model.name}."
            )
    # Each store tells such twins apart as they arrive, but two stores may each have received another one first.
    objects = {model.hash: model.spec.origin for model in present if model.spec.origin}
    for model in models:
        if model.spec.origin and model.hash in objects and model.spec.origin.differs_in_code(objects[model.hash]):
            raise HarnessError(
                f"{target.location} holds a model with the weights of {model.name} and other code, and their results "
                f"would be pooled. Nothing was copied. Leave it out with exclude={model.name}, and evaluate it there."
            )


def _require_no_stored_secrets(models: Sequence[StoredModel], evaluations: Sequence[Run]) -> None:
    """Refuse to spread a secret. Earlier releases stored any setting."""
    settings = [(run.record["model_name"], {"attack": run.record["attack"]["settings"]}) for run in evaluations]
    for model in models:
        options = model.spec.origin.options if model.spec.origin else {}
        settings.append((model.name, {"model.options": options, "defence": model.spec.defence.settings}))
    for name, stored in settings:
        require_no_secrets(
            stored, f"Nothing was copied. Revoke the secret, and leave its runs out with exclude={name}."
        )


def _keys(kind: str, run: Run) -> list[str]:
    """Return a run's keys. Runs that share any of them are the same run, however each came into its store."""
    content: object = [run.record, run.checksums]
    if kind == "model":
        content = [run.record["name"], run.record["hash"]]
    elif kind == "evaluation":
        # Where the data lay is no part of a result.
        content = [run.record | {"data": None}, run.checksums[OUTCOMES_FILE]]
    return [run.tags.get(ORIGINAL, run.id), digest(kind, content)]


def _copy(source: Store, target: Store, kind: str, run: Run, model: StoredModel | None, new_ids: dict[str, str]) -> str:
    """MLflow gives each run a new id, so references between runs are rewritten."""

    def without_dead_link(link: re.Match[str]) -> str:
        """In the target, a link to what stays behind would show another model or nothing."""
        label, page = link.groups()
        if any(run_id in new_ids for run_id in RUN_LINK.findall(page)):
            return link[0]
        return f"[{label}]({source.location.address}/{page})" if source.location.address else label

    def relinked(text: str) -> str:
        text = PAGE_LINK.sub(without_dead_link, text)
        text = RUN_LINK.sub(lambda link: target.run_link(new_ids[link[1]]) if link[1] in new_ids else link[0], text)
        return RUN_ID.sub(lambda found: new_ids.get(found[0], found[0]), text)

    with tempfile.TemporaryDirectory() as scratch:
        files = _whole_files(source, run, model, Path(scratch))
        document = files.get(DOCUMENT_FILE)
        if isinstance(document, bytes):
            files[DOCUMENT_FILE] = relinked(document.decode()).encode()
        return target.write(
            NewRun(
                kind=kind,
                name=run.name,
                record=run.record,
                files=files,
                started=run.started,
                ended=run.ended,
                hashes={key: run.tags[f"harness.{key}"] for key in SEARCHED_BY if f"harness.{key}" in run.tags},
                tags={key: relinked(tag) for key, tag in run.tags.items()} | {ORIGINAL: _keys(kind, run)[0]},
                params={key: relinked(value) for key, value in run.params.items()},
                metrics=source.metrics(run.id),
            )
        )


def _whole_files(source: Store, run: Run, model: StoredModel | None, scratch: Path) -> dict[str, bytes | Path]:
    """A damaged picture or model file is named and left behind. The results are of use without it."""
    files: dict[str, bytes | Path] = {}
    for name in run.checksums:
        if source.has_whole(run.id, [name]):
            files[name] = source.read(run.id, name)
    if model and model.spec.origin:
        try:
            files |= {f"{MODEL_FOLDER}/{place}": path for place, path in user_files(source, model, scratch).items()}
        except Damaged as damage:
            source.damage.warn(damage)
    return files
