"""The masking checks on evaluations that have just run."""

import logging
from collections.abc import Sequence

from harness.analysis.masking import MaskingWarning
from harness.analysis.selection import Catalogue
from harness.store.base import Store
from harness.store.evaluations import Evaluation, find_evaluations
from harness.store.models import model_named

logger = logging.getLogger(__name__)


def logged(warnings: Sequence[MaskingWarning]) -> list[str]:
    """Their messages. A status line alone would show an overstated figure without its warning."""
    messages = [warning.message for warning in warnings]
    for message in messages:
        logger.warning(f"Warning: {message}")
    return messages


def warnings_about(store: Store, evaluations: Sequence[Evaluation]) -> list[MaskingWarning]:
    """For evaluations of one model, judged against all that the store holds on it, and for those that they beat."""
    attacks = [run for run in evaluations if run.attack.role.is_adversarial]
    model = model_named(store, attacks[0].model_name) if attacks else None
    if model is None:
        return []
    catalogue = Catalogue(store, [model], find_evaluations(store, model_hash=model.hash))
    keys = {run.attack.key for run in attacks}
    warnings = []
    for seed, data_hash in dict.fromkeys((run.protocol.seed, run.data_hash) for run in attacks):
        warnings += catalogue.masking_warnings(model, seed, data_hash)
    return [warning for warning in warnings if keys & {warning.attack.key, warning.rival}]
