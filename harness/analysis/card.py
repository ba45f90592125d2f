"""One model's robustness card, from its stored runs alone."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

from harness.analysis.comparison import Query, StoredRanking
from harness.analysis.sections.corruptions import every_kind
from harness.analysis.sections.slices import BY_CLASS, slice_columns
from harness.analysis.sections.worst_case import WorstCaseRow
from harness.analysis.select.attacks import Choice, one_version_each, stored_choices
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.datasets import Data, choose_data
from harness.analysis.select.evidence import Evidence, Scope
from harness.analysis.select.gaps import Gap, printed_location
from harness.analysis.select.gather import gather
from harness.core.commands import audit_command, evade_key
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.core.outcomes import RUN_TO_THE_END
from harness.core.source import ClassNames
from harness.core.specs import AttackSpec, ModelRequest, Spec, Training
from harness.domains.registry import domain_of
from harness.stats.estimates import Estimate
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

# A column with more values, such as an id, makes no useful slices.
MOST_SLICES = 100
# The loss of accuracy beyond which a model is called vulnerable.
ACCURACY_LOST_LIMIT = 0.1


class CardRequest(Settings):
    # A stored model, by name, run id or a glob that matches one.
    name: str
    # A name or glob. None stands for the model's own data.
    dataset: str | None = None
    evade: ClassNames = ()
    # What corruption errors are scaled by: a stored model, or the name of published errors.
    baseline: str | None = None
    # Empty stands for every stored attack and budget.
    attacks: tuple[str, ...] = ()
    protocol: Scope = Scope()


class Loss(Enum):
    """How much of the clean accuracy a threat takes, wherever in its interval the worst case lies."""

    MOST = auto()
    # More than `ACCURACY_LOST_LIMIT`.
    MUCH = auto()
    LITTLE = auto()
    # Too few samples, unknown outcomes or a masking warning leave it open.
    UNCLEAR = auto()


def loss_between(clean: Estimate, robust: Estimate) -> Loss:
    least_clean, most_clean = clean.bounds
    least, most = robust.interval
    if most < least_clean / 2:
        return Loss.MOST
    if most < least_clean - ACCURACY_LOST_LIMIT:
        return Loss.MUCH
    # A recall may be so low that a few points are all of it.
    return Loss.LITTLE if least >= max(most_clean - ACCURACY_LOST_LIMIT, most_clean / 2) else Loss.UNCLEAR


@dataclass(frozen=True)
class CardResult:
    request: CardRequest
    ranking: StoredRanking
    # The versions of the packages that made the model and its runs, such as `torch 2.5`.
    versions: list[str]
    # The requests that would train the model again, where a command can, and evaluate it again.
    training: Spec | None
    evaluations: list[Gap]
    # The titles of the attacks that were Python objects, so that no command runs them.
    python_attacks: list[str]

    @property
    def model(self) -> StoredModel:
        return self.ranking.evidence.models[0]

    @property
    def has_open_warnings(self) -> bool:
        """A warning about one attack says nothing against a figure that the best attack has confirmed."""
        cases = self.ranking.sections.worst_case
        return bool(self.ranking.warnings) and not all(case.has_met_best_attack for case in cases)

    def loss(self, case: WorstCaseRow) -> Loss:
        return loss_between(self.ranking.models[0].clean_accuracy, case.robust_accuracy)

    def is_proved(self, case: WorstCaseRow) -> bool:
        """Whether every sample behind the case's lower figure is proved safe."""
        proofs = [row for row in self.ranking.sections.proofs if row.threat == case.threat]
        return any(row.proved_accuracy.value >= case.robust_accuracy.value for row in proofs)


def card_evidence(catalogue: Catalogue, request: CardRequest) -> Evidence:
    model = catalogue.one_model(request.name)
    if not (catalogue.records_of(model) or request.attacks):
        location = catalogue.store.location
        command = audit_command(
            model.name, domain_of(model.data).display.audit, printed_location(location), location.typed_experiment
        )
        command = f"{command} {evade_key(request.evade)}".rstrip()
        raise HarnessError(f"{model.name} has not been evaluated. Run:\n  {command}")
    attacks = request.attacks or _every_attack(catalogue, model, request)
    return gather(catalogue, [model], attacks, request.protocol, request.dataset, request.evade)


def card_result(evidence: Evidence, request: CardRequest) -> CardResult:
    (model,) = evidence.models
    columns = slice_columns(evidence, model)
    minor = evidence.sample_table.get("minor_slices", ())
    if evidence.evaded:
        del columns[BY_CLASS]
    slices = tuple(name for name, values in columns.items() if name not in minor and len(set(values)) <= MOST_SLICES)
    runs = evidence.catalogue.evaluations_of(model)
    has_every_kind = {run.attack.method.corruption for run in runs} >= set(evidence.domain.corruptions.kinds)
    return CardResult(
        request=request,
        ranking=Query(dataset=request.dataset, slices=slices, baseline=request.baseline).ranking(evidence),
        versions=_versions(evidence.catalogue.store, model),
        training=_training(model),
        evaluations=[
            Data(run.dataset, run.data).gap(model, _attack_spec(run, has_every_kind=has_every_kind), run.protocol)
            for run in runs
            if not run.attack.from_python
        ],
        python_attacks=list(dict.fromkeys(run.title for run in runs if run.attack.from_python)),
    )


def _every_attack(catalogue: Catalogue, model: StoredModel, request: CardRequest) -> list[Choice]:
    """Each stored attack and budget, in one version. The default protocol seed is the commonest."""
    stored = {model: catalogue.evaluations_of(model)}
    data, _ = choose_data(catalogue.store, stored, request.dataset, request.evade)
    runs = [run for run in data.runs_in(stored)[model] if run.attack.role.is_adversarial]
    seed = request.protocol.seed
    if seed is None:
        counts = Counter(run.protocol.seed for run in runs)
        seed = min(counts, key=lambda seed: (-counts[seed], seed), default=0)
    runs = [run for run in runs if run.protocol.seed == seed]
    return [replace(choice, label=choice.selector) for choice in one_version_each(stored_choices(runs), {model: runs})]


def _versions(store: Store, model: StoredModel) -> list[str]:
    """The evaluations may be newer than the model, so their versions count too."""
    logged = [model.params, *(run.params for run in store.runs("evaluation", model_hash=model.hash))]
    versions = {(key, value) for params in logged for key, value in params.items() if key.startswith("version.")}
    return sorted(f"{key.removeprefix('version.')} {value}" for key, value in versions)


def _training(model: StoredModel) -> Spec | None:
    """No command trains a user's model, and the store does not know the config file of a user's defence.

    A threshold depends on `evade`, which only `harness evaluate` has.
    """
    if model.spec.origin or model.spec.reading.has_threshold or not model.spec.defence.is_flat:
        return None
    request = ModelRequest(name=model.name, source=Training.of(model.spec), defence=model.spec.defence)
    return Spec(model=request, data=model.data)


def _attack_spec(run: Evaluation, *, has_every_kind: bool) -> AttackSpec:
    attack = run.attack
    if not attack.role.has_budget:
        return AttackSpec(name=attack.kind)
    spec = every_kind(attack, run.eps) if attack.method.corruption and has_every_kind else attack.spec(run.eps)
    ran_to_the_end = attack.method.stops_early and run.stored_budgets == (RUN_TO_THE_END,)
    return spec.model_copy(update={"curve": run.curve, "stop_early": not ran_to_the_end})
