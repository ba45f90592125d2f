"""What a reader must know of an audit: what is unknown, and where its budgets come from."""

from harness.analysis.audit_scope import AuditScope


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
        customary = f" Customary: {'; '.join(audit.customary)}." if audit.customary else ""
        notes.append(
            f"Budgets were sought where the models begin to break, on {audit.samples_set_aside} samples that no figure "
            f"uses.{customary}"
        )
    return notes
