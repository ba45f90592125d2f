"""From the arguments of `harness.audit` to its models' specs and its attacks."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.api.arguments import RunOptions, listed, matching_models
from harness.api.specs import attack_spec
from harness.api.sweep import GridModel, grid_models, model_specs, settings_by_attack
from harness.core.errors import HarnessError
from harness.core.source import DataSource
from harness.core.specs import DEFAULT_ATTACK, AttackSpec, Spec, dataset_files
from harness.domains.catalogue import build_attack
from harness.domains.recognition import recognised_domain
from harness.models.loaders.bundle import saved_model
from harness.models.loaders.formats import TOKENISER_FILES
from harness.runner.audit_plan import CORRUPTION, AuditPlan, audited_attacks
from harness.runner.job import domain_for
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.models import model_named

# The formats that hold only models of tables.
BOOSTERS = ("xgboost", "lightgbm", "catboost")


def audit_specs(store: Store, models: Any, x: Any, y: Any, options: RunOptions) -> list[Spec]:
    """Return a spec without an attack for each model, on the data as its domain reads it."""
    entries = [each for entry in grid_models(models) for each in _matched(entry, store)]
    settings, data_settings = options.model_settings, options.data_settings or {}
    is_named = isinstance(x, DataSource) or (isinstance(x, str) and x in dataset_files())
    if x is not None and not is_named and "domain" not in data_settings:
        shown = (_domain_of_model(entry.model, store, settings or {}) for entry in entries)
        domain = recognised_domain(x, data_settings, next(filter(None, shown), None))
        options = replace(options, data_settings={**data_settings, "domain": domain.name})
    specs = model_specs(store, entries, x, y, options)
    return [
        spec.model_copy(update={"model": spec.model.model_copy(update={"stem": stem})})
        for spec, stem in zip(specs, _telling_stems([entry.model for entry in entries]), strict=True)
    ]


def audit_plan(spec: Spec, workspace: Workspace, attacks: Any, options: RunOptions) -> AuditPlan:
    """Return what the audit is to run. `eps` and the setting `norm` are those of the first threat."""
    domain = domain_for(spec, workspace)
    settings = dict(options.attack_settings or {})
    of_first = {key: settings.pop(key) for key in ("norm", "eps") if key in settings}
    attacks = options.attack_or(attacks)
    is_usual = attacks is None
    if is_usual:
        usual = audited_attacks(domain)
        if norm := of_first.get("norm"):
            others = (
                each for each in usual if each.name == CORRUPTION or build_attack(each, domain).traits.norm != norm
            )
            usual = [AttackSpec(name=DEFAULT_ATTACK), *others]
        attacks = [each.word for each in usual]
    attacks = listed(attacks)
    threats: list[AttackSpec] = []
    corruptions: list[AttackSpec] = []
    for attack, own in zip(
        attacks, settings_by_attack(attacks, replace(options, attack_settings=settings), domain), strict=True
    ):
        if (plain := attack_spec(attack, None, None, domain)).name == CORRUPTION:
            corruptions.append(plain)
        elif threats:
            threats.append(attack_spec(attack, None, own, domain))
        else:
            threats.append(attack_spec(attack, options.eps, own | of_first, domain))
    for threat in threats:
        if not build_attack(threat, domain).traits.role.is_adversarial:
            raise HarnessError(f"An audit takes attacks and corruptions. Run {threat.name} with `harness evaluate`.")
    if not threats:
        raise HarnessError(f"attacks names no attack. Add one, such as {DEFAULT_ATTACK}.")
    return AuditPlan(threats, corruptions, proves=is_usual)


def _matched(entry: GridModel, store: Store) -> list[GridModel]:
    is_pattern = isinstance(entry.model, str) and not entry.name
    return [GridModel(model) for model in matching_models(entry.model, store)] if is_pattern else [entry]


def _domain_of_model(model: Any, store: Store, settings: Mapping[str, Any]) -> str | None:
    """Return the model's domain, where that shows without loading it."""
    if not isinstance(model, str | os.PathLike):
        return None
    if settings.get("protocol") == "chat":
        return "text"
    if stored := model_named(store, os.fspath(model)):
        return stored.data.domain
    with suppress(HarnessError, OSError):
        bundle = saved_model(Path(model).expanduser())
        if any(Path(place).match(name) for place in bundle.files for name in TOKENISER_FILES):
            return "text"
        return "table" if bundle.format in BOOSTERS else None
    return None


def _is_file(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and os.path.exists(model)  # noqa: PTH110 (never raises)


def _telling_stems(models: Sequence[Any]) -> list[str | None]:
    """Name a file after its folder too, where another has its name, as in `old/model.pt2` and `new/model.pt2`."""
    paths = [Path(model).absolute() if _is_file(model) else None for model in models]
    counts = Counter(path.stem for path in set(paths) if path)
    return [f"{path.parent.name}-{path.stem}" if path and counts[path.stem] > 1 else None for path in paths]
