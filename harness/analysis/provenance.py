"""Where one model's results come from, and the commands that would compute them again."""

from harness.analysis.corruptions import every_kind
from harness.analysis.datasets import Data
from harness.analysis.display import Table
from harness.analysis.evidence import Evidence
from harness.analysis.gaps import filling_commands
from harness.core.commands import commands_for
from harness.core.outcomes import RUN_TO_THE_END
from harness.core.source import MEMORY
from harness.core.specs import AttackSpec, ModelRequest, Spec, Training
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel


def identity_table(evidence: Evidence) -> Table:
    (model,) = evidence.models
    # The evaluations may be newer than the model.
    logged = [model.params, *(run.params for run in evidence.catalogue.store.runs("evaluation", model_hash=model.hash))]
    versions = {
        f"{key.removeprefix('version.')} {value}"
        for params in logged
        for key, value in params.items()
        if key.startswith("version.")
    }
    rows = [
        ["model", " ".join(f"{key}={value}" for key, value in model.spec.flat().items())],
        ["model SHA-256", model.hash],
        ["model run", model.run_id],
        ["data", f"{evidence.data.name}, {evidence.first_run.test_size:,} test samples, protocol seed {evidence.seed}"],
        ["data SHA-256", evidence.first_run.data_hash],
        ["versions", ", ".join(sorted(versions))],
    ]
    return Table("Model and data", ["", ""], rows, text_columns=2)


def notes_on_reproducing(evidence: Evidence) -> list[str]:
    (model,) = evidence.models
    notes = [_note_on_the_model(model)]
    runs = evidence.catalogue.evaluations_of(model)
    if objects := dict.fromkeys(run.title for run in runs if run.attack.from_python):
        notes.append(f"These attacks were Python objects, so no command runs them: {', '.join(objects)}.")
    return notes


def reproducing_commands(evidence: Evidence) -> list[str]:
    """They name no store, since readers have their own."""
    (model,) = evidence.models
    training = []
    if _can_be_trained_by_command(model):
        request = ModelRequest(name=model.name, source=Training.of(model.spec), defence=model.spec.defence)
        training = commands_for([Spec(model=request, data=model.data)])
    runs = evidence.catalogue.evaluations_of(model)
    kinds = {run.attack.method.corruption for run in runs}
    has_every_kind = kinds >= set(evidence.domain.corruptions.kinds)
    gaps = []
    for run in runs:
        if run.attack.from_python:
            continue
        attack = _attack_spec(run, has_every_kind=has_every_kind)
        gaps.append(Data(run.dataset, run.data).gap(model, attack, run.protocol))
    return training + filling_commands(gaps, None)


def _can_be_trained_by_command(model: StoredModel) -> bool:
    """The store does not know the config file of a user's defence."""
    return not model.spec.origin and not model.spec.defence.user


def _note_on_the_model(model: StoredModel) -> str:
    if _can_be_trained_by_command(model):
        return "In an empty store these commands train the model again. On other hardware its weights will differ."
    if (model.spec.origin and model.spec.origin.format == "memory") or model.data.name == MEMORY:
        return "The model was evaluated from memory, so harness.evaluate must be called again with these settings."
    if model.spec.served:
        return f"These commands ask {model.spec.served.url}, and stop if other weights answer there."
    return "These commands use the store's copy of the model. Add force=true to compute everything again."


def _attack_spec(run: Evaluation, *, has_every_kind: bool) -> AttackSpec:
    attack = run.attack
    if not attack.role.has_budget:
        return AttackSpec(name=attack.kind)
    spec = every_kind(attack, run.eps) if attack.method.corruption and has_every_kind else attack.spec(run.eps)
    ran_to_the_end = attack.method.stops_early and run.stored_budgets == (RUN_TO_THE_END,)
    return spec.model_copy(update={"curve": run.curve, "stop_early": not ran_to_the_end})
