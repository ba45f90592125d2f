"""One model's robustness card, from its stored runs alone."""

from collections import Counter
from dataclasses import dataclass, fields, replace
from functools import cached_property

from harness.analysis.audit_scope import PROOFS, AuditScope
from harness.analysis.card_cases import Findings, findings_of
from harness.analysis.comparison import Query, StoredRanking
from harness.analysis.sections.corruptions import every_kind
from harness.analysis.sections.registry import Sections
from harness.analysis.sections.slices import BY_CLASS, slice_columns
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
from harness.protocol.order import sample_limit
from harness.store.base import Store
from harness.store.records.evaluations import Evaluation
from harness.store.records.models import StoredModel

# A column with more values, such as an id, makes no useful slices.
MOST_SLICES = 100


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


@dataclass(frozen=True)
class CardResult:
    request: CardRequest
    evidence: Evidence
    findings: Findings
    # The versions of the packages that made the model and its runs, such as `torch 2.5`.
    versions: list[str]
    # The requests that would train the model again, where a command can, and evaluate it again.
    training: Spec | None
    evaluations: list[Gap]
    # The titles of the attacks that were Python objects, so that no command runs them.
    python_attacks: list[str]
    # The audit that has made the card, if one has.
    audit: AuditScope | None = None

    @property
    def ranking(self) -> StoredRanking:
        """The ranking on the most samples, which holds all that is no attack too."""
        return self.findings.rankings[0]

    @cached_property
    def sections(self) -> Sections:
        """The rows of all the rankings."""
        parts = [ranking.sections for ranking in self.findings.rankings]
        names = (section.name for section in fields(Sections))
        return Sections(**{name: [row for part in parts for row in getattr(part, name)] for name in names})

    @property
    def model(self) -> StoredModel:
        return self.evidence.models[0]

    @property
    def unknown_threats(self) -> list[str]:
        return self.audit.unknown_threats if self.audit else []

    @property
    def has_open_warnings(self) -> bool:
        """A warning about one attack says nothing against a figure that the best attack has confirmed."""
        cases = (finding.deciding for finding in self.findings.threats)
        return bool(self.findings.shared.warnings) and not all(case.has_met_best_attack for case in cases)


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


def card_result(evidence: Evidence, request: CardRequest, audit: AuditScope | None = None) -> CardResult:
    (model,) = evidence.models
    columns = slice_columns(evidence, model)
    minor = evidence.sample_table.get("minor_slices", ())
    if evidence.evaded:
        del columns[BY_CLASS]
    slices = tuple(name for name, values in columns.items() if name not in minor and len(set(values)) <= MOST_SLICES)
    runs = evidence.catalogue.evaluations_of(model)
    has_every_kind = {run.attack.method.corruption for run in runs} >= set(evidence.domain.corruptions.kinds)
    query = Query(dataset=request.dataset, slices=slices, baseline=request.baseline)
    findings = findings_of(evidence, query, _clean_samples(evidence, request))
    return CardResult(
        request=request,
        evidence=evidence,
        findings=findings,
        versions=_versions(evidence.catalogue.store, model),
        training=_training(model),
        evaluations=[
            Data(run.dataset, run.data).gap(model, _attack_spec(run, has_every_kind=has_every_kind), run.protocol)
            for run in runs
            if not run.attack.from_python
        ],
        python_attacks=list(dict.fromkeys(run.title for run in runs if run.attack.from_python)),
        audit=audit and _without_what_ran(audit, findings),
    )


def _without_what_ran(audit: AuditScope, findings: Findings) -> AuditScope:
    """What the comparison lacks of some model may have run on this one."""
    cases = [case for finding in findings.threats for case in finding.cases]
    known = {case.pool.title for case in cases} | {PROOFS for case in cases if case.proved}
    return replace(
        audit,
        unfinished=[title for title in audit.unfinished if title not in known],
        left_out={title: cause for title, cause in audit.left_out.items() if title not in known},
    )


def _clean_samples(evidence: Evidence, request: CardRequest) -> int:
    """Return the most samples that any run was asked for, within what the request asks."""
    runs = evidence.runs[evidence.models[0]]
    most = max(min(sample_limit(run.protocol.samples, run.test_size), run.positions) for run in runs)
    return min(most, evidence.samples_wanted) if request.protocol.samples else most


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
