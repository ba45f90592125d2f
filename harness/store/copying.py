"""Merging runs from one store into another."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness.console import progress
from harness.errors import HarnessError
from harness.hashing import digest
from harness.store.client import NewRun, Run, Store
from harness.store.comparisons import DOCUMENT_FILE
from harness.store.models import MODEL_FOLDER, StoredModel, all_models

KINDS = ("model", "evaluation", "comparison", "card")
SEARCHED_BY = ("name_hash", "spec_hash", "units_key", "model_hash", "document_hash")
RUN_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])")
# Set on a copy, to the id of the run that was first written.
ORIGINAL = "harness.original"


def copy_runs(source: Store, target: Store, models: Sequence[StoredModel], evaluations: set[str]) -> Counter[str]:
    """The models, these of their evaluations, and the comparisons and cards that rest on nothing else.

    Returns how many runs were copied, by kind, and how many were `present` already.
    """
    _require_free_names(models, target)
    present = {key: run.id for kind in KINDS for run in target.runs(kind) for key in _keys(kind, run)}
    runs = [(kind, run) for kind in KINDS for run in source.runs(kind)]
    chosen = {model.run_id for model in models} | evaluations
    source_ids, names = {run.id for _, run in runs}, {model.name for model in models}
    new_ids: dict[str, str] = {}
    counts: Counter[str] = Counter()
    with progress("Copying", len(runs)) as bar:
        for kind, run in runs:
            bar.update()
            if kind == "comparison":
                cited = set(RUN_ID.findall(source.read(run.id, DOCUMENT_FILE).decode()))
                wanted = cited & source_ids <= new_ids.keys()
            else:
                wanted = run.record["model_name"] in names if kind == "card" else run.id in chosen
            if wanted:
                twin = next((present[key] for key in _keys(kind, run) if key in present), None)
                counts["present" if twin else kind] += 1
                new_ids[run.id] = twin or _copy(source, target, kind, run, new_ids)
                present |= dict.fromkeys(_keys(kind, run), new_ids[run.id])
    return counts


def _require_free_names(models: Sequence[StoredModel], target: Store) -> None:
    taken = {model.name: model.hash for model in all_models(target)}
    if clashes := [model.name for model in models if taken.get(model.name, model.hash) != model.hash]:
        raise HarnessError(
            f"In {target.location} the name {clashes[0]} stands for other weights, as happens when one recipe is "
            f"trained on two machines. Nothing was copied. Leave it out with exclude={clashes[0]}."
        )


def _keys(kind: str, run: Run) -> list[str]:
    """Runs that share any of these are the same run, however each came into its store."""
    content: object = [run.record, json.loads(run.tags["harness.checksums"])]
    if kind == "model":
        content = [run.record["name"], run.record["hash"]]
    elif kind == "evaluation":
        # Where the data lay is no part of a result.
        outcomes = json.loads(run.tags["harness.checksums"])["outcomes.npz"]
        content = [run.record | {"data": None}, outcomes]
    return [run.tags.get(ORIGINAL, run.id), digest(kind, content)]


def _copy(source: Store, target: Store, kind: str, run: Run, new_ids: dict[str, str]) -> str:
    """MLflow gives each run a new id, so references between runs are rewritten."""

    def relinked(text: str) -> str:
        text = RUN_ID.sub(lambda found: new_ids.get(found[0], found[0]), text)
        return (
            text.replace(f"#/experiments/{source.experiment_id()}/", f"#/experiments/{target.experiment_id()}/")
            if "#/experiments/" in text
            else text
        )

    with tempfile.TemporaryDirectory() as scratch:
        folder = source.fetch(run.id, "", Path(scratch))
        paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        files: dict[str, bytes | Path] = {
            name: path for name, path in paths.items() if name.startswith(f"{MODEL_FOLDER}/")
        }
        for name in json.loads(run.tags["harness.checksums"]):
            if name not in paths:
                raise source.damaged(run.id, name, FileNotFoundError("it is not there"))
            content = source.checked(run.id, name, paths[name])
            files[name] = relinked(content.decode()).encode() if name == DOCUMENT_FILE else content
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
