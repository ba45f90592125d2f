"""The evaluations of texts that reports suggest."""

from harness.attacks.follow_ups import FollowUp, Purpose
from harness.core.behaviour import Access
from harness.core.roles import Role

FOLLOW_UPS = {
    Purpose.STRONGEST: FollowUp("strongest", ("characters", "words")),
    Purpose.CORRUPTION: FollowUp("corruption", role=Role.CORRUPTION, example="corruption.typos@3"),
    Purpose.PARAPHRASE: FollowUp("paraphrases", role=Role.PARAPHRASE, settings={"path": "FILE"}),
    Purpose.SHIFT: FollowUp("clean", role=Role.CLEAN),
    Purpose.OUT_OF_DISTRIBUTION: FollowUp("ood", role=Role.OUT_OF_DISTRIBUTION),
}
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {
    "scores": ("characters", "deepwordbug", "synonyms"),
    "labels": ("characters", "synonyms"),
}
