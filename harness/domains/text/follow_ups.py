"""The evaluations of texts that reports suggest, each list in the order of preference."""

from harness.attacks.follow_ups import FollowUp, Purpose
from harness.core.behaviour import Access
from harness.core.roles import Role

CHARACTERS = FollowUp("characters", norms=("characters",))
SYNONYMS = FollowUp("synonyms", norms=("words",))
ON_LABELS = {"access": "labels"}

FOLLOW_UPS = {
    Purpose.STRONGER: (CHARACTERS, SYNONYMS),
    Purpose.ON_SCORES: (FollowUp("deepwordbug", "scores", ("characters",)),),
    Purpose.ON_LABELS: (
        FollowUp("characters", norms=("characters",), settings=ON_LABELS, variant=ON_LABELS),
        FollowUp("synonyms", norms=("words",), settings=ON_LABELS, variant=ON_LABELS),
    ),
    Purpose.CORRUPTION: (FollowUp("corruption", role=Role.CORRUPTION, example="corruption.typos@3"),),
    Purpose.PARAPHRASE: (FollowUp("paraphrases", role=Role.PARAPHRASE, settings={"path": "FILE"}),),
    Purpose.SHIFT: (FollowUp("clean", role=Role.CLEAN),),
    Purpose.OUT_OF_DISTRIBUTION: (FollowUp("ood", role=Role.OUT_OF_DISTRIBUTION),),
}
BLACK_BOX_ATTACKS: dict[Access, tuple[str, ...]] = {
    "scores": ("characters", "deepwordbug", "synonyms"),
    "labels": ("characters", "synonyms"),
}
