"""The evaluations of texts that reports suggest."""

from harness.core.behaviour import Access
from harness.core.roles import Role
from harness.protocol.suggested_attacks import Purpose, SuggestedAttack

SUGGESTED_ATTACKS = {
    Purpose.STRONGEST: SuggestedAttack("strongest", ("characters", "words", "disguise", "append")),
    Purpose.CORRUPTION: SuggestedAttack("corruption", role=Role.CORRUPTION, example="corruption.typos@3"),
    Purpose.PARAPHRASE: SuggestedAttack("paraphrases", role=Role.PARAPHRASE, settings={"path": "FILE"}),
    Purpose.SHIFT: SuggestedAttack("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: SuggestedAttack("ood", role=Role.OUT_OF_DISTRIBUTION),
}
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {
    "scores": ("characters", "deepwordbug", "synonyms"),
    "labels": ("characters", "synonyms"),
}
