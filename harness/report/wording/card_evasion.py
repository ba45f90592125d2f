"""What a card under `evade` says before its figures, and what it assumes."""

from harness.analysis.card import CardResult
from harness.core.budgets import frozen_text
from harness.report.wording.figures import counted, estimate_in_words, in_words, rate_text
from harness.report.wording.operating_points import decision_sentence

SEES = {
    "structure": "has the model itself",
    "gradients": "has the model itself",
    "scores": "can ask the model for its scores",
    "labels": "can ask the model for its answers",
    "another model": "has a similar model",
}


def evasion_opening(card: CardResult) -> list[str]:
    evidence, (point,) = card.ranking.evidence, card.ranking.sections.operating_points
    words, sample = evidence.words, evidence.domain.sample_name
    recall = estimate_in_words(card.ranking.models[0].clean_accuracy)
    rate = rate_text(point.false_positive_rate, "%")
    flagged = f"It flags {rate} of {point.samples:,} harmless {sample}s (its false-positive rate)."
    if not point.samples:
        flagged = f"The data has no harmless {sample}s, so its false-positive rate is unknown."
    aim = "no longer gives them that class."
    if card.model.behaviour.multi_label and evidence.evaded and len(evidence.evaded.classes) > 1:
        aim = (
            f"gives them none of those labels. Only {sample}s that have them all are tested, and any one label catches "
            f"them. A {sample} with just one may be far easier to hide, so evade each label alone too."
        )
    return [
        decision_sentence(card.model, evidence),
        f"Direction: the attacker changes {sample}s{words.of_class} so that the model {aim}",
        f"Without an attack, it catches {recall} of {counted(evidence.prefix, sample)}{words.of_class} (its recall).",
        flagged,
    ]


def evasion_assumptions(card: CardResult) -> list[str]:
    evidence = card.ranking.evidence
    sample, runs = evidence.domain.sample_name, (run for column in evidence.columns for run in column.runs[0])
    if not (seen := list(dict.fromkeys(SEES[run.attack.access] for run in runs))):
        return []
    # The figures' own sentences name the features that a budget freezes.
    latest = [column.runs[0][-1] for column in evidence.columns]
    return [
        f"Assumed: the attacker {in_words(seen)}, and a changed {sample} still serves their purpose. Harmless "
        f"{sample}s are not attacked, and the test data is new to the model and like that in use.",
        *evidence.sample_table.get("rules", ()),
        *dict.fromkeys(note for run in latest for note in run.notes if note != frozen_text(run.frozen_at(run.eps))),
    ]
