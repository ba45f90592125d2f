"""How an attack is called: on its view of the model, and once for each set of labels if it knows only classes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.batch import AttackBatch, Certificates, Proposal, part_of
from harness.protocol.goal import Flip, Misclassify
from harness.protocol.rows import ActiveRows

FLAGS = ("no_gradient", "no_start", "claimed", "settled")


def proposals(
    attack: Attack, model: Classifier, batch: AttackBatch, budgets: Sequence[float]
) -> Iterator[Proposal | Certificates]:
    """Yield the attack's proposal for each budget."""
    if not (attack.knows_only_classes and isinstance(batch.goal, Flip)):
        return attack.propose(attack.view(model), batch, budgets)
    goal = batch.goal
    return (_by_label_set(attack, model, batch, goal, budget) for budget in budgets)


def _by_label_set(attack: Attack, model: Classifier, batch: AttackBatch, goal: Flip, budget: float) -> Proposal:
    """For rows with the same labels, a multi-label model is an ordinary classifier whose class 0 is right."""
    distinct, positions = goal.distinct()
    groups = torch.tensor(positions, device=batch.inputs.device)
    change = batch.threat.no_change(batch.inputs)
    queries, causes = torch.zeros(len(batch), dtype=torch.long), np.zeros(len(batch), np.int8)
    flags = {name: torch.zeros(len(batch), dtype=torch.bool) for name in FLAGS}
    for index, shared in enumerate(distinct.split(1)):

        def as_classes(logits: Tensor, shared: Flip = shared) -> Tensor:
            return shared.as_classes(model.postprocess(logits))

        rows = ActiveRows(groups == index)
        part = batch.only(rows)
        part = replace(part, goal=Misclassify(part.labels), report=part_of(batch.report, index, len(distinct)))
        (found,) = attack.propose(attack.view(replace(model, postprocess=as_classes, multi_label=None)), part, [budget])
        assert isinstance(found, Proposal)
        change = batch.domain.with_rows(change, rows.indices, found.change)
        places = rows.indices.cpu()
        for name, column in (*flags.items(), ("queries", queries)):
            column[places] = torch.as_tensor(getattr(found, name)).to(column)
        if found.causes is not None:
            causes[places.numpy()] = found.causes
    return Proposal(change, queries, causes=causes, **flags)
