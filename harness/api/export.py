"""`harness.export`: every adversarial example of a stored model, verified again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from harness.analysis.export import Attacked, ExportRequest
from harness.analysis.select.evidence import Column, Evidence
from harness.analysis.select.gaps import Gap, filling_commands
from harness.analysis.select.gather import gather_or_fill
from harness.api.arguments import File, Names, Options, Place, checked, filling, output_paths, store_at, texts
from harness.api.isolation import isolated
from harness.api.result import Examples, Result
from harness.core.budgets import within
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.specs import Protocol
from harness.domains.registry import DOMAINS, domain_on
from harness.report.files import write_report
from harness.report.formats.text import as_text
from harness.report.wording.listings import export_notes, export_report
from harness.runner.examples import Recovered, found_again, verified_again
from harness.runner.job import plan_job
from harness.runner.models.stored import classifier_of
from harness.runner.request import Case
from harness.runner.workspace import Workspace
from harness.store.records.evaluations import load_examples


@isolated()
def export(
    name: str,
    *,
    out: File | Sequence[File] = (),
    attacks: Names = (),
    dataset: str | None = None,
    fill: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "Export":
    """Get an adversarial example for each sample that a stored model lost. The attack may run again for that.

    Args:
        name: A stored model, by name, run id or a glob that matches one.
        out: A file to write, or several, as `Export.write` does. They are checked before any work.
        attacks: As for `compare`. A sample that several of them broke gets the example of the first.
        dataset: The data that was attacked, by a name or glob. The default is the model's own.
        fill: Attack whatever is missing.
        store: A folder or an MLflow tracking URI. The default is that of the commands.
        mlflow_experiment: The store's experiment that `fill` writes to.
        **options: Those of `compare`.

    >>> export("net", attacks="pgd@0.1").examples.adversarial  # doctest: +SKIP
    """
    if isinstance(name, Result):
        raise HarnessError("export takes the name of a stored model. For a result's examples, call result.examples().")
    given = Options.of(options, export)
    request = checked(
        ExportRequest,
        {"name": name, "attacks": texts(given.attack_or(attacks)), "dataset": dataset, **given.choice_of_runs},
    )
    output_paths(out, list(dict.fromkeys(domain.display.examples_suffix for domain in DOMAINS.values())))
    workspace = given.workspace(store_at(store, mlflow_experiment))
    with filling(workspace, fill) as filler:
        evidence = gather_or_fill(workspace.store, request.evidence, filler, common=False)
    paths = output_paths(out, [evidence.domain.display.examples_suffix], evidence)
    result = Export(StoredExamples(workspace, evidence), evidence.samples_wanted if request.protocol.samples else None)
    for path in paths:
        result.write(path)
    return result


class Export:
    """The result of `export`.

    Attributes:
        examples: One for each broken sample, as `Result.examples` gives them.
        attacks: For each example, the attack that made it.
        parameters: For each example, the parameters of its change by name, such as its `angle`. Most threats have none.
        warnings: Where the examples disagree with the stored outcomes.
        notes: What else the command prints.
    """

    def __init__(self, stored: "StoredExamples", samples: int | None) -> None:
        """Cover the first `samples` of the order, or with None every sample that was attacked."""
        self._evidence = evidence = stored.evidence
        self.warnings: list[str] = []
        exported = {}
        found: dict[int, tuple[Example, str]] = {}
        parameters: dict[int, dict[str, float]] = {}
        for column in evidence.columns:
            selector, attacked = column.choice.selector, Attacked(column, samples)
            recovered = stored.of(0, column, [sample_id for sample_id in attacked.broken if sample_id not in found])
            found |= {example.sample_id: (example, selector) for example in recovered.examples}
            threat = evidence.threat(column)
            parameters |= {each.sample_id: threat.named_parameters(each.parameters) for each in recovered.examples}
            exported[attacked] = len(recovered.examples)
            self.warnings += recovered.disagreements
        self.notes = export_notes(evidence, exported)
        self._report = export_report(evidence, exported, self.warnings)
        self.examples = Examples([found[sample_id][0] for sample_id in sorted(found)])
        self.attacks = [found[sample_id][1] for sample_id in sorted(found)]
        self.parameters = [parameters[sample_id] for sample_id in sorted(found)]
        self._dataset, self._traffic = stored.dataset, stored.workspace.traffic

    def __repr__(self) -> str:
        return as_text(self._report) + (f"\n{self._traffic.text}" if self._traffic.requests else "")

    def write(self, path: File) -> None:
        """Write the examples.

        Args:
            path: An `.npz` file for images, or else a `.jsonl` file.
        """
        domain, names, examples = self._evidence.domain, self._evidence.class_names, list(self.examples)
        (target,) = output_paths(path, [domain.display.examples_suffix], self._evidence)
        columns: dict[str, Sequence[Any]] = {"attack": self.attacks}
        for name in dict.fromkeys(name for each in self.parameters for name in each):
            columns[name] = [each.get(name, np.nan) for each in self.parameters]
        if names:
            columns["label_name"] = [example.label_name(names) for example in examples]
            columns["prediction_name"] = [example.prediction_name(names) for example in examples]
        if paths := self._dataset.test.paths:
            columns["path"] = [paths[example.sample_id] for example in examples]
        write_report(target, domain.display.examples_file(self._dataset, examples, columns))


@dataclass(frozen=True)
class StoredExamples:
    """The adversarial examples behind stored outcomes, for an export and for the pictures of a diff."""

    workspace: Workspace
    evidence: Evidence

    @property
    def dataset(self) -> Dataset:
        data = self.evidence.data
        dataset = self.workspace.dataset(data.source)
        if dataset.test.key != self.evidence.first_run.data_hash:
            raise HarnessError(
                f"{data.source.path or data.name} no longer holds the samples that were attacked. Restore it, or "
                "evaluate again on the new data."
            )
        return dataset

    def samples(self, sample_ids: Sequence[int]) -> list[Any]:
        """Return clean samples, in the form in which examples hold them."""
        dataset = self.dataset
        domain = domain_on(dataset)
        batch = domain.batch(dataset.test, np.array(sample_ids, np.int64), torch.device("cpu"))
        return [domain.sample(batch, row) for row in range(len(sample_ids))]

    def of(self, model_index: int, column: Column, sample_ids: Sequence[int]) -> Recovered:
        """Return a verified example for each of these samples, which the column shows as broken, in their order."""
        if not sample_ids:
            return Recovered([], [])
        choice = column.choice
        evidence = self.evidence
        model = evidence.models[model_index]
        protocol = Protocol(samples=evidence.samples_wanted, repeats=column.repeats_wanted, seed=evidence.seed)
        gap = evidence.data.gap(model, choice.spec, protocol)
        if gap.needs_python:
            raise HarnessError(
                f"{model.name}, its defence or its data was handed over in Python, so no command can verify its "
                "examples. Call examples() on the result of harness.evaluate."
            )
        dataset = self.dataset
        examples = self._kept(model_index, column)
        disagreements = []
        if missing := [sample_id for sample_id in sample_ids if sample_id not in examples]:
            found = found_again(self._case(gap, column), column.outcomes[model_index], missing)
            examples |= {example.sample_id: example for example in found.examples}
            disagreements = found.disagreements
        classifier = classifier_of(self.workspace, model, dataset)
        candidates = [examples[sample_id] for sample_id in sample_ids if sample_id in examples]
        checked = verified_again(domain_on(dataset), classifier, dataset.test, choice.attack, choice.budget, candidates)
        sentences = [f"{model.name} under {choice.selector}: {text}" for text in disagreements + checked.disagreements]
        return Recovered(checked.examples, sentences)

    def _kept(self, model_index: int, column: Column) -> dict[int, Example]:
        """Return the examples that the store holds, by their sample's id."""
        budget = column.choice.budget
        stop = column.outcomes[model_index].sources(budget)[-1]
        latest = [run for run in column.runs[model_index] if stop in run.stored_budgets][-1]
        runs = [latest, *(run for run in column.runs[model_index] if run.lenders)]
        dataset = self.dataset
        return {
            example.sample_id: domain_on(dataset).completed(example, dataset.test)
            for run in runs
            for example in load_examples(self.workspace.store, run.run_id)
            if example.budget == stop and within(np.array(example.distance), budget)
        }

    def _case(self, gap: Gap, column: Column) -> Case:
        """Return the case that runs the very attack of the stored outcomes."""
        choice = column.choice
        if choice.attack.from_python:
            raise HarnessError(
                f"{choice.selector} is a Python object, so no command can run it again, and the store keeps only a "
                "few examples. Call examples() on the result of harness.evaluate."
            )
        case = plan_job(gap.spec, self.workspace).on(gap.model)
        if case.attack.key != choice.attack.key:
            (command,) = filling_commands([gap], self.workspace.store.location, self.workspace.data_dir)
            raise HarnessError(
                f"{choice.selector} has changed since it ran on {gap.model.name}, so it would not find the same "
                f"examples. Evaluate again:\n  {command}"
            )
        return case
