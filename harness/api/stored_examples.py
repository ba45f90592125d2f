"""The adversarial examples of stored runs, for `export` and for the pictures of `diff`. This imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from harness.analysis.evidence import Column, Evidence
from harness.analysis.gaps import Gap, filling_commands
from harness.core.budgets import within
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.examples import Example
from harness.core.specs import AttackSpec, Protocol
from harness.domains.registry import domain_on
from harness.runner.examples import Recovered, found_again, verified_again
from harness.runner.job import plan_job
from harness.runner.models.stored import classifier_of
from harness.runner.request import Request, describe_attack
from harness.runner.workspace import Workspace
from harness.store.evaluations import load_examples


@dataclass(frozen=True)
class StoredExamples:
    workspace: Workspace
    evidence: Evidence
    # Completes an attack that the user's config folder defines, if the user has named one.
    from_config: Callable[[AttackSpec], AttackSpec] | None = None

    @property
    def dataset(self) -> Dataset:
        data = self.evidence.data
        dataset = self.workspace.dataset(data.source)
        if dataset.test.hash != self.evidence.first_run.data_hash:
            raise HarnessError(
                f"{data.source.path or data.name} no longer holds the samples that were attacked. Restore it, or "
                "evaluate again on the new data."
            )
        return dataset

    def samples(self, sample_ids: Sequence[int]) -> list[Any]:
        """Clean ones, as examples hold them."""
        dataset = self.dataset
        domain = domain_on(dataset)
        batch = domain.batch(dataset.test, np.array(sample_ids, np.int64), torch.device("cpu"))
        return [domain.sample(batch, row) for row in range(len(sample_ids))]

    def of(self, model_index: int, column: Column, sample_ids: Sequence[int]) -> Recovered:
        """One verified example for each of these samples, which the column shows as broken, in their order."""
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
            request = self._request(gap, column)
            found = found_again(self.workspace, model, request, None, column.outcomes[model_index], missing)
            examples |= {example.sample_id: example for example in found.examples}
            disagreements = found.disagreements
        classifier = classifier_of(self.workspace, model, dataset)
        candidates = [examples[sample_id] for sample_id in sample_ids if sample_id in examples]
        checked = verified_again(domain_on(dataset), classifier, dataset.test, choice.attack, choice.budget, candidates)
        sentences = [f"{model.name} under {choice.selector}: {text}" for text in disagreements + checked.disagreements]
        return Recovered(checked.examples, sentences)

    def _kept(self, model_index: int, column: Column) -> dict[int, Example]:
        """Those that the store holds, by their sample's id."""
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

    def _request(self, gap: Gap, column: Column) -> Request:
        """The request that runs the very attack of the stored outcomes."""
        choice = column.choice
        if choice.attack.from_python:
            raise HarnessError(
                f"{choice.selector} is a Python object, so no command can run it again, and the store keeps only a "
                "few examples. Call examples() on the result of harness.evaluate."
            )
        attack = choice.spec
        if self.from_config:
            attack = self.from_config(attack)
        elif attack.config_dir:
            # A stored folder path does not authorise running its code.
            raise HarnessError(f"{choice.selector} is your own attack. Add --config-dir={attack.config_dir} to run it.")
        request = plan_job(gap.spec.model_copy(update={"attack": attack}), self.workspace).request
        assert request is not None
        if describe_attack(request, gap.model).key != choice.attack.key:
            (command,) = filling_commands([gap], self.workspace.store.location, self.workspace.data_dir)
            raise HarnessError(
                f"{choice.selector} has changed since it ran on {gap.model.name}, so it would not find the same "
                f"examples. Evaluate again:\n  {command}"
            )
        return request
