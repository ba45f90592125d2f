"""What the checks find in a user's model, and how the full checks replace the findings of the brief ones."""

import logging
from collections.abc import Mapping

from harness.attacks.gradient_probe import brief_gradient_error, gradient_error
from harness.attacks.probe import first_predictions, probe
from harness.core.behaviour import Behaviour
from harness.core.dataset import Dataset
from harness.core.model_spec import ModelSpec
from harness.domains.registry import class_names_of, domain_on
from harness.models.adapt import Adapted
from harness.runner.models.defences import defended_behaviour, with_defence
from harness.runner.models.identity import identity_notes
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.evaluations import find_evaluations
from harness.store.records.models import StoredModel, all_models, model_hash, revise_model

logger = logging.getLogger(__name__)

FACTS_OF_THE_DATA = ("test_accuracy", "test_samples", "nan_output_rate")


def findings(
    workspace: Workspace, adapted: Adapted, spec: ModelSpec, dataset: Dataset
) -> tuple[Behaviour, dict[str, float]]:
    """Return the behaviour and the facts of a user's model behind its defence."""
    assert spec.origin is not None
    domain, plain = domain_on(dataset), adapted.behaviour
    classifier = with_defence(workspace, adapted.classifier, spec.defence, dataset)
    rule = plain.multi_label or plain.operating_point
    decision = (rule.text(dataset.output_names or class_names_of(dataset, plain)),) if rule else ()
    behaviour = plain.model_copy(update={"notes": (*plain.notes, *decision, *identity_notes(spec.origin))})
    behaviour = defended_behaviour(workspace, behaviour, spec.defence, dataset, classifier.device)
    predictions = first_predictions(domain, classifier, dataset)
    if plain.checked_briefly:
        error = brief_gradient_error(domain, classifier, dataset, predictions)
        facts = probe(domain, classifier, dataset, predictions, gradients=False, briefly=True)
        return behaviour, facts | {"gradient_error": error}
    has_gradients = domain.continuous and behaviour.access == "gradients"
    facts = probe(domain, classifier, dataset, predictions, gradients=has_gradients)
    # Without the defence, whose BPDA gradient is not meant to be exact.
    if domain.continuous and plain.access == "gradients" and not plain.random:
        facts["gradient_error"] = gradient_error(domain, adapted.classifier, dataset)
    return behaviour, facts


def stored_as(store: Store, spec: ModelSpec) -> list[StoredModel]:
    """Return the user's model under each name that it has in the store. All of them share their runs."""
    wanted = model_hash(spec)
    return [model for model in all_models(store) if model.hash == wanted]


def replace_brief_findings(
    store: Store, models: list[StoredModel], dataset: Dataset, behaviour: Behaviour, facts: Mapping[str, float]
) -> None:
    """Give those of one model's records that are brief what the full checks have found on `dataset`."""
    for model in (model for model in models if model.behaviour.checked_briefly):
        # First, so that an interruption leaves the model to be checked again.
        if not behaviour.is_run_like(model.behaviour):
            for run in find_evaluations(store, model_hash=model.hash):
                store.delete(run.run_id)
                logger.warning(f"{model.name}: the full checks overturn the brief ones, so {run.title} is deleted.")
        kept = () if dataset.name == model.spec.dataset else FACTS_OF_THE_DATA
        of_its_data = behaviour.model_copy(update={"shape": model.behaviour.shape})
        revise_model(store, model, of_its_data, {**facts, **{key: model.facts[key] for key in kept}})
