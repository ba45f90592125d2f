"""One model's robustness card, from its stored runs alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.analysis.card_answer import CardAnswer, card_answer, has_open_warnings
from harness.analysis.choices import Choice, one_version_each, stored_choices
from harness.analysis.datasets import choose_data
from harness.analysis.display import CardPart, Chart, Table
from harness.analysis.document import StoredDocument
from harness.analysis.equal_access import LEVELS
from harness.analysis.evidence import Evidence, Scope
from harness.analysis.gaps import printed_location
from harness.analysis.gathering import gather
from harness.analysis.next_attack import suggested_words, untested
from harness.analysis.provenance import identity_table, notes_on_reproducing, reproducing_commands
from harness.analysis.query import Query
from harness.analysis.sections.metrics import MetricSection, robust_accuracy_text
from harness.analysis.sections.proofs import ProofSection
from harness.analysis.sections.slices import slice_columns
from harness.analysis.sections.worst_case import WorstCaseSection
from harness.analysis.selection import Catalogue
from harness.analysis.wording import OVER_REPEATS, estimate_in_words, success_text
from harness.attacks.follow_ups import Purpose
from harness.core.budgets import NORM_NAMES
from harness.core.commands import audit_command, card_command
from harness.core.errors import HarnessError
from harness.core.fields import Settings, flatten
from harness.domains.registry import domain_of
from harness.store.models import StoredModel

# A column with more values, such as an id, makes no useful slices.
MOST_SLICES = 100


class CardRequest(Settings):
    # A stored model, by name, run id or a glob that matches one.
    name: str
    # A name or glob. None stands for the model's own data.
    dataset: str | None = None
    # What corruption errors are scaled by: a stored model, or the name of published errors.
    baseline: str | None = None
    # Empty stands for every stored attack and budget.
    attacks: tuple[str, ...] = ()
    protocol: Scope = Scope()


@dataclass(frozen=True)
class CardSection:
    title: str
    lines: Sequence[str] = ()
    tables: Sequence[Table] = ()
    # Only HTML shows it. The tables hold the same figures.
    chart: Chart | None = None
    commands: Sequence[str] = ()
    # Whether its lines are warnings.
    alarming: bool = False

    @property
    def shown(self) -> list[str | Table]:
        """Its text in every format."""
        return [self.title, *self.lines, *self.tables]


@dataclass(frozen=True)
class CardContent:
    document: StoredDocument
    answer: CardAnswer
    subtitle: str
    summary: list[str]
    # The summary is the first of them.
    sections: list[CardSection]

    @property
    def model(self) -> str:
        return self.document.models[0].name

    @property
    def title(self) -> str:
        return f"Robustness card: {self.model}"


def card_evidence(catalogue: Catalogue, request: CardRequest) -> Evidence:
    model = catalogue.one_model(request.name)
    if not (catalogue.records_of(model) or request.attacks):
        location = catalogue.store.location
        command = audit_command(
            model.name, domain_of(model.data).audit, printed_location(location), location.typed_experiment
        )
        raise HarnessError(f"{model.name} has not been evaluated. Run:\n  {command}")
    attacks = request.attacks or _every_attack(catalogue, model, request)
    return gather(catalogue, [model], attacks, request.protocol, request.dataset)


def card_content(evidence: Evidence, request: CardRequest) -> CardContent:
    (model,) = evidence.models
    columns = slice_columns(evidence, model)
    minor = evidence.sample_table.get("minor_slices", ())
    slices = tuple(name for name, values in columns.items() if name not in minor and len(set(values)) <= MOST_SLICES)
    document = Query(dataset=request.dataset, slices=slices, baseline=request.baseline).document(evidence)
    parts = [section.card_part(document) for section in document.sections]
    summary = _summary(model, document, parts) + evidence.damage_notes
    under_attack = [_result_table(document), *(table for part in parts if not part.title for table in part.tables)]
    sections = [
        CardSection("Summary", summary),
        CardSection("Masking warnings", _warnings(document), alarming=bool(document.warnings)),
        CardSection("Recommended safeguards", _safeguards(document, parts)),
        CardSection("What was not tested", _not_tested(model, document, parts)),
        CardSection("Threat models", evidence.sample_table.get("rules", ()), tables=_shown([_threat_table(document)])),
        CardSection("Results under attack", tables=_shown(under_attack)),
        *(CardSection(part.title, tables=_shown(part.tables), chart=part.chart) for part in parts if part.title),
        CardSection("Notes", [note.text for note in document.notes if note.on_card]),
        CardSection("Model and data", tables=[identity_table(evidence)]),
        CardSection(
            "Reproduce",
            notes_on_reproducing(evidence),
            commands=[*reproducing_commands(evidence), card_command(model.name, request.dataset, request.baseline)],
        ),
    ]
    subtitle = f"On {document.dataset}. Every figure comes from stored runs; brackets are 95% intervals."
    filled = [section for section in sections if section.lines or section.tables]
    return CardContent(document, card_answer(document), subtitle, summary, filled)


def _every_attack(catalogue: Catalogue, model: StoredModel, request: CardRequest) -> list[Choice]:
    """Each stored attack and budget, in one version. By default, those of the commonest protocol seed."""
    stored = {model: catalogue.evaluations_of(model)}
    data, _ = choose_data(stored, request.dataset)
    runs = [run for run in data.runs_in(stored)[model] if run.attack.role.is_adversarial]
    seed = request.protocol.seed
    if seed is None:
        counts = Counter(run.protocol.seed for run in runs)
        seed = min(counts, key=lambda seed: (-counts[seed], seed), default=0)
    runs = [run for run in runs if run.protocol.seed == seed]
    return [replace(choice, label=choice.selector) for choice in one_version_each(stored_choices(runs), {model: runs})]


def _shown(tables: Sequence[Table]) -> list[Table]:
    return [table.without_model() for table in tables if table.rows]


def _summary(model: StoredModel, document: StoredDocument, parts: Sequence[CardPart]) -> list[str]:
    accuracy = estimate_in_words(document.models[0].clean_accuracy)
    latency = model.facts["latency_ms"]
    place = "over the network" if model.spec.served else f"on {model.params['device']}"
    return [
        f"Clean accuracy: {accuracy}, on {document.protocol.accuracy_samples} samples.",
        *(line for part in parts for line in part.summary),
        f"Latency: {latency:.3g} ms per {document.domain.sample_name} in a batch, {place}.",
    ]


def _warnings(document: StoredDocument) -> list[str]:
    if document.attacks and not document.warnings:
        return ["No masking check fired on the stored attacks. That is no proof of robustness."]
    return [warning.with_command for warning in document.warnings]


def _safeguards(document: StoredDocument, parts: Sequence[CardPart]) -> list[str]:
    lines = []
    low, high = document.models[0].clean_accuracy.bounds
    if high > low:
        lines.append("Find out why the model's outputs are NaN on some clean samples, and reject such outputs in use.")
    if has_open_warnings(document):
        lines.append("Settle the masking warnings before relying on any robust accuracy here.")
    lines += [line for part in parts for line in part.safeguards]
    return lines or ["None follows from these results. That says nothing of what was not tested."]


def _not_tested(model: StoredModel, document: StoredDocument, parts: Sequence[CardPart]) -> list[str]:
    domain = document.domain
    # An attack whose every try failed has tested nothing.
    failed = document.models[0].attack_failed_rate
    attacks = [attack.record for attack in document.attacks if failed[attack.label] < 1]
    accesses = {attack.access for attack in attacks}
    tested_norms = {attack.norm for attack in attacks}
    norms = domain.follow_ups[Purpose.STRONGEST].norms
    advice = document.section(WorstCaseSection).advice
    lines = [f"A strong attack at every budget. {advice}"] if advice else []
    if missing_norms := [NORM_NAMES[norm] for norm in norms if norm not in tested_norms]:
        lines.append(f"Attacks bounded in {', '.join(missing_norms)}.")
    # No other attack could do more than one that settles each sample.
    is_settled = bool(document.section(ProofSection).proofs)
    has_gradients = document.domain.continuous or model.behaviour.access == "gradients"
    if "gradients" not in accesses and has_gradients and not is_settled:
        lines.append("Attacks with gradients, so the accuracies above are likely too high.")
    if not any(attack.method.is_standard for attack in attacks):
        lines += untested(domain, Purpose.STANDARD, "The standard ensemble of attacks")
    for access in ("scores", "labels"):
        if access not in accesses and not is_settled and LEVELS[access] <= LEVELS[model.behaviour.access]:
            lines.append(f"Attacks on {access} alone ({suggested_words(domain, Purpose.STRONGEST, access=access)}).")
    if "another model" not in accesses:
        lines += untested(domain, Purpose.TRANSFER, "Transfer from other models")
    if not any(attack.targeted for attack in attacks):
        lines.append("Targeted attacks (attack.targeted=true).")
    lines += [line for part in parts for line in part.not_tested]
    lines.append(
        f"{domain.out_of_scope}, poisoning, backdoors, model extraction and privacy, none of which the "
        "harness can test."
    )
    return lines


def _threat_table(document: StoredDocument) -> Table:
    rows = []
    for attack in document.attacks:
        record = attack.record
        threat = f"{attack.threat_name}, targeted" if record.targeted else attack.threat_name
        settings = " ".join(f"{key}={value}" for key, value in flatten(record.settings).items())
        repeats = "deterministic" if attack.deterministic else str(attack.repeats)
        rows.append([record.label, threat, record.access, settings, record.version, repeats])
    header = ["attack", "budget", "sees", "settings", "version", "repeats"]
    caption = f"Budgets are for {document.domain.units}. Every success was verified by a fresh forward pass."
    return Table("Threat models", header, rows, caption, text_columns=5)


def _result_table(document: StoredDocument) -> Table:
    rows = [
        [row.attack, success_text(document.models[0], row.attack), robust_accuracy_text(row)]
        for row in document.section(MetricSection).at_chosen_budgets(document)
    ]
    caption = f"In %. The success rate is over {document.protocol.samples} correctly classified samples. {OVER_REPEATS}"
    return Table("Each attack alone", ["attack", "success rate", "robust accuracy"], rows, caption)
