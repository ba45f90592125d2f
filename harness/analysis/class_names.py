"""What the classes of the compared data are called."""

from harness.analysis.evidence import Evidence


def known_class_names(evidence: Evidence) -> list[str]:
    """A named dataset's, or else those that the runs or the models recorded. Empty where classes have only numbers."""
    return list(evidence.domain.class_names(evidence.data.source)) or evidence.class_names
