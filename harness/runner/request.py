"""What is asked of one evaluation: its attack, data, budgets and model, and the key of its stored units."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.attacks.wrappers.user import UserAttack
from harness.core.budgets import norm_name, parse_budget
from harness.core.dataset import Dataset
from harness.core.errors import HarnessError, Incompatible
from harness.core.fields import flatten, spell
from harness.core.roles import Role
from harness.core.specs import AttackSpec, DataDefaults, Protocol, Spec
from harness.domains.registry import domain_on
from harness.models.classifier import Classifier
from harness.protocol.attack import Attack
from harness.protocol.calls import examples_kept
from harness.protocol.run import runs_once
from harness.protocol.threat import Threat
from harness.runner.models.diagnosis import require_fit
from harness.runner.models.stored import classifier_of
from harness.runner.models.user import UserModel
from harness.runner.workspace import Workspace
from harness.store.base import Store
from harness.store.records.attacks import AttackRecord
from harness.store.records.evaluations import units_key
from harness.store.records.models import StoredModel, model_named
from harness.store.secret_settings import require_no_secrets

EXAMPLE_BUDGETS = {"linf": "8/255", "l2": "0.5"}


@dataclass(frozen=True, kw_only=True)
class Request:
    attack: Attack
    dataset: Dataset
    # That data as it is read, without a corruption or a class to evade.
    whole: Dataset
    eps: float
    eps_is_default: bool = False
    curve: tuple[float, ...] = ()
    stop_early: bool = True
    protocol: Protocol
    force: bool = False
    # For a transfer attack.
    source: StoredModel | None = None
    # For a user's own attack.
    config_dir: str | None = None
    # See `Spec.positions`.
    positions: int = 0

    @property
    def budgets(self) -> list[float]:
        """The budgets at which samples are attacked, ascending."""
        return sorted({self.eps, *self.curve} - {0})

    @property
    def examples_kept(self) -> int:
        return examples_kept(domain_on(self.dataset), self.attack, self.dataset.test)


@dataclass(frozen=True, eq=False)
class Case:
    """One stored model under one request."""

    workspace: Workspace
    model: StoredModel
    request: Request
    # The user's model, if it is at hand. Otherwise the store's copy is loaded.
    user_model: UserModel | None = None

    @property
    def title(self) -> str:
        return f"{self.model.name} {self.request.attack.label}"

    @cached_property
    def attack(self) -> AttackRecord:
        return describe_attack(self.request, self.model)

    @property
    def key(self) -> str:
        return key_of(self.request, self.model, self.attack)

    @cached_property
    def classifier(self) -> Classifier:
        """The loaded model. On other data than its own, it is first checked to fit."""
        model, source = self.model, self.request.dataset.source
        dataset = self.request.dataset if source.corruption else self.request.whole
        if dataset.name != model.spec.dataset and self.request.attack.traits.role.has_labels:
            classifier = classifier_of(self.workspace, model, dataset, self.user_model)
            # A corruption may rightly take the model down to chance.
            least = 0 if dataset.source.corruption else self.workspace.min_accuracy
            self.workspace.session.fits.once(
                (model.hash, dataset.name, dataset.class_names, least),
                lambda: require_fit(model.name, classifier, model.behaviour, dataset, least),
            )
            if dataset is self.request.dataset:
                return classifier
        return classifier_of(self.workspace, model, self.request.dataset, self.user_model)

    @cached_property
    def source(self) -> Classifier:
        """The loaded source of a transfer attack."""
        assert self.request.source is not None
        return classifier_of(self.workspace, self.request.source, self.request.dataset, slot="source")


def request_for(spec: Spec, attack: Attack, dataset: Dataset, whole: Dataset, store: Store) -> Request:
    """Return a spec's request, given its built attack and its opened data."""
    asked = spec.attack
    assert asked is not None
    # As built, since a user's object brings settings of its own.
    require_no_secrets({"attack": attack.model_dump(mode="json")})
    _require_the_asked_threat_model(attack, asked.threat)
    if dataset.source.multi_label:
        _require_use_on_labels(attack, dataset)
    budgets = _budgets_for(attack, asked, dataset, spec.defaults or DataDefaults.of(dataset.source))
    return Request(
        attack=attack.for_budgets([budgets.eps, *budgets.curve]),
        dataset=dataset,
        whole=whole,
        eps=budgets.eps,
        eps_is_default=budgets.eps_is_default,
        curve=budgets.curve,
        stop_early=asked.stop_early,
        protocol=spec.protocol,
        force=spec.force,
        source=_source_model(attack, dataset, store),
        config_dir=asked.config_dir,
        positions=spec.positions,
    )


def _require_the_asked_threat_model(attack: Attack, asked: Mapping[str, Any]) -> None:
    traits = attack.traits
    if not traits.role.is_adversarial:
        return
    if asked.get("norm", traits.norm) != traits.norm:
        raise Incompatible(f"{attack.label} does not work in {spell(asked['norm'])}, only in {traits.norm}.")
    if asked.get("targeted", False) is not False:
        raise Incompatible(f"{attack.label} has no targeted form.")
    limits = [key for key in asked if key not in ("norm", "targeted")]
    if limits and traits.access in ("gradients", "scores"):
        raise Incompatible(f"{attack.label} needs {traits.access}, which an API with attack.{limits[0]} does not give.")


def _require_use_on_labels(attack: Attack, dataset: Dataset) -> None:
    traits = attack.traits
    if traits.targeted:
        raise Incompatible("A multi-label model has no class to aim at. Leave targeted out; evade=LABEL hides a label.")
    if any(getattr(stage, "top_k", None) for stage in getattr(attack, "stages", [attack])):
        raise Incompatible("attack.top_k ranks classes, and a multi-label model scores each label alone. Leave it out.")
    if not traits.role.has_labels:
        raise Incompatible(f"{attack.label} needs the confidence of one answer, which a multi-label model lacks.")
    if dataset.test.asks_any_flip and traits.role in (Role.CERTIFICATE, Role.PARAPHRASE):
        raise Incompatible(f"On a multi-label model, {attack.label} takes one label at a time. Add evade=LABEL.")


def _source_model(attack: Attack, dataset: Dataset, store: Store) -> StoredModel | None:
    name = attack.traits.method.source
    if name is None:
        return None
    source = model_named(store, name)
    if source is None or (not source.spec.origin and source.behaviour.shape != dataset.shape):
        samples = f"{domain_on(dataset).sample_name}s"
        raise Incompatible(f"{name} is no model for the {samples} of {dataset.name}. Choose another source.")
    if len(dataset.test.label_names) != (source.behaviour.outputs - 1 if source.behaviour.multi_label else 0):
        raise Incompatible(f"{name} does not have the labels of {dataset.name}. Choose another source.")
    return source


def describe_attack(request: Request, model: StoredModel) -> AttackRecord:
    attack, traits = request.attack, request.attack.traits
    is_own = isinstance(attack, UserAttack)
    return AttackRecord(
        label=attack.label,
        kind=attack.label if is_own else attack.kind,
        target=attack.target,
        # A name can pass to other weights once its run is deleted.
        version=attack.identity(request.dataset) + (f"+{request.source.hash[:16]}" if request.source else ""),
        settings=attack.model_dump(mode="json"),
        changed=changed_settings(attack),
        norm=traits.norm,
        access=traits.access_to(model.behaviour.access),
        minimises=traits.minimises,
        targeted=traits.targeted,
        deterministic=runs_once(attack, model.behaviour.random),
        role=traits.role,
        runs_to_the_end=traits.runs_to_the_end,
        config_dir=request.config_dir if is_own else None,
        recorded_method=traits.method,
    )


def changed_settings(attack: Attack) -> dict[str, str]:
    """The defaults of a user's attack are in a file that may change, so all its settings are spelt out."""
    is_own = isinstance(attack, UserAttack)
    return flatten(attack.model_dump(mode="json", exclude_defaults=not is_own, exclude_unset=is_own))


def key_of(request: Request, model: StoredModel, attack: AttackRecord) -> str:
    return units_key(model.hash, request.dataset.test.key, attack, request.protocol.seed)


@dataclass(frozen=True)
class Budgets:
    eps: float
    eps_is_default: bool
    curve: tuple[float, ...]


def default_budget(attack: Attack, dataset: Dataset, defaults: DataDefaults) -> float | None:
    """Return the dataset's budget for the attack or its norm, or else the threat's for samples of this shape."""
    norm = attack.traits.norm
    usual = domain_on(dataset).threat(norm).usual_budget(dataset.shape)
    return defaults.budgets.get(attack.label, defaults.budgets.get(norm, usual))


def _budgets_for(attack: Attack, spec: AttackSpec, dataset: Dataset, defaults: DataDefaults) -> Budgets:
    domain, norm = domain_on(dataset), attack.traits.norm
    threat = domain.threat(norm)
    eps, curve = spec.eps, spec.curve
    default = default_budget(attack, dataset, defaults)
    if attack.default_budgets:
        default, default_curve = attack.default_budgets
        if spec.shares_budgets:
            eps, curve = None, ()
        if curve in ((), "grid"):
            curve = default_curve
    if eps is None:
        eps = default
    if eps is None:
        example = EXAMPLE_BUDGETS.get(norm, "10")
        raise HarnessError(
            f"Your own data has no default budget for {attack.label}. Give one in {norm_name(norm)}, "
            f"for {threat.units or domain.display.units}, as in attack.eps={example} or {attack.label}@{example}."
        )
    eps = attack.checked_budget(eps, threat, dataset.shape)
    if curve == "grid":
        curve = _grid(attack, eps, defaults, threat, dataset)
    checked_curve = {attack.checked_budget(budget, threat, dataset.shape) for budget in curve}
    return Budgets(eps, eps == default, tuple(sorted(checked_curve)))


def multiple_of(budget: float, factor: float) -> float:
    """Multiply in 255ths, so that 8 × 1/255 is the same budget as 8/255 despite rounding."""
    return parse_budget(f"{budget * 255 * factor:.10g}/255")


def _grid(attack: Attack, eps: float, defaults: DataDefaults, threat: Threat, dataset: Dataset) -> tuple[float, ...]:
    """The threat's own grid, or else the dataset's multiples of the budget, as far as the attack can use them."""
    budgets = []
    for budget in threat.grid(eps) or [multiple_of(eps, multiple) for multiple in defaults.grid]:
        with suppress(HarnessError):
            budgets.append(attack.checked_budget(budget, threat, dataset.shape))
    return tuple(budgets)
