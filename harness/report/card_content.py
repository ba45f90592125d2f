"""One model's robustness card, from its stored runs alone."""

from collections.abc import Callable
from dataclasses import replace

from harness.analysis.choices import Choice, one_version_each, stored_choices
from harness.analysis.datasets import Data, choose_data
from harness.analysis.document import Document
from harness.analysis.evidence import Evidence
from harness.analysis.selection import Catalogue
from harness.core.budgets import threat_name
from harness.core.commands import card_command, commands_for
from harness.core.fields import flatten
from harness.core.roles import Role
from harness.core.source import MEMORY
from harness.core.specs import AttackSpec, ModelRequest, Spec, Training
from harness.domains.image.corruptions import KINDS
from harness.report import beyond, tables
from harness.report.advice import not_tested, safeguards
from harness.report.card import Card, Section
from harness.report.tables import Table, rate_text
from harness.store.evaluations import Evaluation
from harness.store.models import StoredModel


def every_attack(catalogue: Catalogue, model: StoredModel, dataset: str | None, seed: int | None) -> list[Choice]:
    """Each stored attack and budget, in one version. Unasked, those of the commonest protocol seed."""
    stored = {model: catalogue.evaluations_of(model)}
    runs = [run for run in choose_data(stored, dataset)[0].runs_in(stored)[model] if run.attack.role.is_adversarial]
    seeds = [run.protocol.seed for run in runs]
    seed = min(seeds, key=lambda each: (-seeds.count(each), each), default=0) if seed is None else seed
    runs = [run for run in runs if run.protocol.seed == seed]
    return [replace(choice, label=choice.selector) for choice in one_version_each(stored_choices(runs), {model: runs})]


def card_of(evidence: Evidence, document: Document) -> Card:
    (model,) = evidence.models
    warnings = [
        each["message"] + f" Next, run: {each['command']}" * bool(each["command"]) for each in document["warnings"]
    ]
    checked = ["No masking check fired on the stored attacks. That is no proof of robustness."] * bool(evidence.columns)
    damage = evidence.catalogue.damage_notes([model])
    notes = [note for note in document["notes"] if note not in damage]

    def own(*makers: Callable[[Document], Table]) -> list[Table]:
        made = (make(document) for make in makers)
        return [_without_model(table) for table in made if table.rows]

    sections = [
        Section("Summary", _summary(model, document) + damage),
        Section("Masking warnings", warnings or checked, alarming=bool(warnings)),
        Section("Recommended safeguards", safeguards(model, document)),
        Section("What was not tested", not_tested(evidence, document)),
        Section("Threat models", tables=own(_threat_table)),
        Section(
            "Results under attack",
            tables=own(_result_table, tables.accuracy_table, tables.query_table) * bool(evidence.columns),
        ),
        Section("Robustness curves", tables=own(_curve_table), figure="curves"),
        Section("Corruptions", tables=own(beyond.corruption_summary_table, beyond.corruption_table)),
        Section("Other data", tables=own(beyond.shift_table, beyond.detection_table)),
        Section("Worst slices", tables=own(beyond.worst_slice_table)),
        Section("Calibration", tables=own(beyond.calibration_table), figure="reliability"),
        Section("Certificate", tables=own(beyond.certificate_table), figure="certified"),
        Section("Notes", [note for note in notes if "it is saturated" not in note or "could not run" in note]),
        Section("Model and data", tables=[_identity_table(evidence)]),
        Section("Reproduce", _about_reproducing(model), commands=_commands(evidence, document)),
    ]
    subtitle = f"On {document['dataset']}. Every figure comes from stored runs; brackets are 95% intervals."
    filled = [each for each in sections if each.lines or each.tables or each.commands]
    return Card(f"Robustness card: {model.name}", subtitle, filled)


def _without_model(table: Table) -> Table:
    if "model" not in table.header:
        return table
    column = table.header.index("model")
    header, *rows = (row[:column] + row[column + 1 :] for row in (table.header, *table.rows))
    return replace(table, header=header, rows=rows, text_columns=table.text_columns - 1)


def _summary(model: StoredModel, document: Document) -> list[str]:
    row = document["models"][0]
    lines = [
        f"Clean accuracy: {_in_words(row, 'clean_accuracy')}, on {document['protocol']['accuracy_samples']} samples."
    ]
    for each in document["worst_case"]:
        doubt = " This is in doubt; see the warnings." * bool(tables.doubt_mark(row, each["attacks"]))
        count = f"{len(each['attacks'])} attack{'s' * (len(each['attacks']) != 1)}"
        lines.append(
            f"Accuracy at {each['threat']}, worst case of {count}: {_in_words(each, 'robust_accuracy')}.{doubt}"
        )
    for each in document["corruption_summary"]:
        lines.append(
            f"Error under {each['kinds']} {each['images']} corruptions: {_in_words(each, 'error')}; "
            f"the worst is {each['worst_corruption']}."
        )
    return [*lines, f"Latency: {model.facts['latency_ms']:.3g} ms per image in a batch, on {model.params['device']}."]


def _in_words(row: Document, key: str) -> str:
    return rate_text(row, key).replace(" [", "% [")


def _threat_table(document: Document) -> Table:
    rows = [
        [
            each["attack"]["label"],
            threat_name(each["norm"], each["budget"]) + ", targeted" * each["attack"]["targeted"],
            each["attack"]["access"],
            " ".join(f"{key}={value}" for key, value in flatten(each["attack"]["settings"]).items()),
            each["attack"]["version"],
            "deterministic" if each["deterministic"] else str(each["repeats"]),
        ]
        for each in document["attacks"]
    ]
    caption = "Budgets are for pixels in [0, 1]. Every success was verified by a fresh forward pass."
    return Table("Threat models", ["attack", "budget", "sees", "settings", "version", "repeats"], rows, caption, 5)


def _result_table(document: Document) -> Table:
    model, chosen = document["models"][0], {each["label"]: each["budget"] for each in document["attacks"]}
    rows = [
        [row["attack"], tables.success_text(model, row["attack"]), rate_text(row, "robust_accuracy")]
        for row in document["metrics"]
        if row["budget"] == chosen[row["attack"]]
    ]
    caption = f"In %. The success rate is over {document['protocol']['samples']} correctly classified samples."
    return Table("Results", ["attack", "success rate", "robust accuracy"], rows, caption)


def _curve_table(document: Document) -> Table:
    points: dict[str, dict[float, str]] = {}
    norms = {each["label"]: each["norm"] for each in document["attacks"]}
    spanned = {row["attack"] for row in document["curves"] if row["area"] is not None}
    for row in document["metrics"]:
        if row["attack"] in spanned and row["budget"]:
            text = rate_text(row, "worst_case_accuracy")
            points.setdefault(norms[row["attack"]], {})[row["budget"]] = text
    rows = [[threat_name(norm, budget), text] for norm, own in points.items() for budget, text in sorted(own.items())]
    caption = "In %. A sample counts if no attack broke it at that budget or below."
    return Table("Curves", ["budget", "worst-case accuracy"], rows, caption)


def _identity_table(evidence: Evidence) -> Table:
    (model,) = evidence.models
    # Of the evaluations, which may be newer than the model.
    logged = [run.params for run in evidence.catalogue.store.runs("evaluation", model_hash=model.hash)]
    versions = {
        f"{key.removeprefix('version.')} {value}"
        for each in (model.params, *logged)
        for key, value in each.items()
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


def _about_reproducing(model: StoredModel) -> list[str]:
    if not model.spec.origin:
        return ["In an empty store these commands train the model again. On other hardware its weights will differ."]
    if model.spec.origin.format == "memory" or model.data.name == MEMORY:
        return ["The model was evaluated from memory, so harness.evaluate must be called again with these settings."]
    return ["These commands use the store's copy of the model. Add force=true to compute everything again."]


def _commands(evidence: Evidence, document: Document) -> list[str]:
    (model,) = evidence.models
    specs = []
    if not model.spec.origin:
        request = ModelRequest(name=model.name, source=Training.of(model.spec), defence=model.spec.defence)
        specs.append(Spec(model=request, data=model.data))
    runs = evidence.catalogue.evaluations_of(model)
    kinds = {run.attack.label for run in runs if run.attack.role is Role.CORRUPTION}
    for run in runs:
        attack = _attack_spec(run, all_kinds=len(kinds) == len(KINDS))
        specs.append(Data(run.dataset, run.data).gap(model, attack, run.protocol).spec)
    # Without the store, since readers have their own.
    commands = dict.fromkeys(command for spec in specs for command in commands_for([spec]))
    return [*commands, card_command(model.name, document["query"]["dataset"], document["query"]["baseline"])]


def _attack_spec(run: Evaluation, *, all_kinds: bool) -> AttackSpec:
    attack = run.attack
    if not attack.role.has_budget:
        return AttackSpec(name=attack.kind)
    spec = attack.spec(run.eps, name="all") if attack.method.corruption and all_kinds else attack.spec(run.eps)
    ran_to_the_end = attack.method.stops_early and run.stored_budgets == (0,)
    return spec.model_copy(update={"curve": run.curve, "stop_early": not ran_to_the_end})
