"""What a reader must know of an audit: what is unknown, where its budgets come from, and what to do next."""

from harness.analysis.audit_scope import AuditScope
from harness.analysis.comparison import StoredRanking
from harness.analysis.select.gaps import printed_location
from harness.core.commands import export_command
from harness.core.specs import Protocol
from harness.report.blocks import Commands
from harness.report.wording.accuracy import contenders


def notes_on_limit(audit: AuditScope | None) -> list[str]:
    """Say that a limit ended the audit, what that leaves unknown, and how to go on."""
    if not (audit and audit.ended_by):
        return []
    limit = f"minutes={audit.minutes:g}" if audit.ended_by == "minutes" else "The limit on queries"
    unknown = f" Unknown, and in no figure here: {'; '.join(audit.unfinished)}." if audit.unfinished else ""
    again = "Run it again to go on from here" if audit.is_stored else "Pass a store to go on in a second call"
    return [f"{limit} ended the audit early.{unknown} {again}, or raise {audit.ended_by}."]


def notes_on_left_out(audit: AuditScope | None) -> list[str]:
    left_out = audit.left_out if audit else {}
    return [f"Unknown, since it could not run: {title}. {cause}" for title, cause in left_out.items()]


def notes_on_choices(audit: AuditScope | None) -> list[str]:
    if audit is None:
        return []
    notes = notes_on_left_out(audit)
    if audit.samples_set_aside:
        customary = f" These are the customary budgets: {'; '.join(audit.customary)}." if audit.customary else ""
        notes.append(
            f"Budgets were sought where the models begin to break, on {audit.samples_set_aside} samples that no figure "
            f"uses.{customary}"
        )
    return notes


def step_after_audit(ranking: StoredRanking) -> list[Commands]:
    """Give the command that shows what fools the best model most often, if the audit is over and a command can."""
    audit, evidence = ranking.audit, ranking.evidence
    if not (audit and audit.is_stored) or audit.ended_by:
        return []
    best = ranking.model_by_name[contenders(ranking)[0].name]
    choice = max((column.choice for column in evidence.columns), key=lambda each: best.success_rate[each.label])
    gap = evidence.data.gap(evidence.models[evidence.names.index(best.name)], choice.spec, Protocol())
    if gap.needs_python or choice.attack.from_python or not best.success_rate[choice.label]:
        return []
    command = export_command(
        best.name,
        choice.selector,
        f"examples{evidence.domain.display.examples_suffix}",
        evidence.data.name if gap.spec.data else None,
        gap.spec.evade,
        evidence.seed,
        printed_location(evidence.catalogue.store.location),
    )
    return [Commands([command], f"Next, write out the inputs that fool {best.name}:")]
