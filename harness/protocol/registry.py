"""The version of every built-in attack, readable without torch.

A version is raised whenever a change alters outcomes, so that old and new results are never pooled. It is raised only
for the settings that the change affects, because stored runs of an older version are not reused.
"""

import importlib.metadata
from collections.abc import Mapping
from functools import cache
from typing import Any

from harness.core.specs import AttackSpec

# Per kind: the revision of our code, and the library that it wraps.
REVISIONS: dict[str, tuple[int, str | None]] = {
    "adaptive_square": (1, None),
    "apgd_ce": (2, "pyautoattack"),
    "apgd_dlr": (2, "pyautoattack"),
    "apgd_t": (2, "pyautoattack"),
    "autoattack": (1, "pyautoattack"),
    "boundary": (1, None),
    "caa": (2, None),
    "capgd": (2, None),
    "carlini_wagner": (2, "foolbox"),
    "cascade": (1, None),
    "certify": (1, None),
    "characters": (2, None),
    "clean": (1, None),
    "corruption": (2, None),
    "ddn": (2, "foolbox"),
    "deepfool": (2, "foolbox"),
    "deepwordbug": (2, None),
    "exact": (2, None),
    "fab_t": (2, "pyautoattack"),
    "fgsm": (1, None),
    "fmn": (1, None),
    "foolbox": (1, "foolbox"),
    "hop_skip_jump": (1, None),
    "ood": (1, None),
    "own": (3, None),
    "paraphrases": (1, None),
    "pgd": (1, None),
    "race": (2, None),
    "search": (2, None),
    "single_pixel": (1, None),
    "spsa": (2, None),
    "square": (1, "pyautoattack"),
    "strongest": (1, None),
    "synonyms": (2, "lemminflect"),
    "transfer": (1, None),
}
# Per kind: a setting, and the values of it that have a later revision than the rest of the kind.
LATER_REVISIONS: dict[str, tuple[str, dict[str, int]]] = {
    "autoattack": ("variant", {"rand": 2}),
    "foolbox": (
        "name",
        {
            "DDNAttack": 2,
            "DatasetAttack": 2,
            "EADAttack": 2,
            "L0BrendelBethgeAttack": 2,
            "L0FMNAttack": 2,
            "L1BrendelBethgeAttack": 2,
            "L1FMNAttack": 2,
            "L2BrendelBethgeAttack": 2,
            "L2CarliniWagnerAttack": 2,
            "L2DeepFoolAttack": 2,
            "L2FMNAttack": 2,
            "LInfFMNAttack": 2,
            "LinearSearchBlendedUniformNoiseAttack": 2,
            "LinfDeepFoolAttack": 2,
            "LinfinityBrendelBethgeAttack": 2,
            "NewtonFoolAttack": 2,
            "SpatialAttack": 2,
        },
    ),
    "square": ("norm", {"linf": 2, "l2": 2}),
}
# Versions of attacks that claimed proofs, some of which were false. What held under them is merely unbroken.
FALSE_PROOFS = {("exact", "1")}
# How the text of a cascade's stage begins if the stage is a user's.
OWN_STAGE = "own."
# The target by which stores know a user's attack. Its module is hashed too, in `attacks.wrappers.user`.
USER_TARGET = "harness.attacks.own.OwnAttack"


def present_version(kind: str, settings: Mapping[str, Any]) -> str | None:
    """The part of a recorded version that our code and the wrapped library decide. None for an unknown kind.

    A record adds `+` and a hash where something else decides the outcomes too: a user's code, a source model,
    corrupted samples, or the settings of a cascade's stages.
    """
    if kind not in REVISIONS:
        return None
    revision, library = REVISIONS[kind]
    if kind in LATER_REVISIONS:
        setting, revisions = LATER_REVISIONS[kind]
        revision = revisions.get(settings.get(setting, ""), revision)
    if kind == "cascade":
        return f"{revision}({','.join(_stage_version(stage) for stage in settings['stages'])})"
    return f"{revision}+{library}{_installed(library)}" if library else str(revision)


def _stage_version(text: str) -> str:
    if text.startswith(OWN_STAGE):
        # The hash in the cascade's record covers it.
        return "own"
    stage = AttackSpec.parse(text)
    return present_version(stage.name, stage.settings) or "unknown"


@cache
def _installed(library: str) -> str:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        # Results can be compared without the extra that computed them.
        return "absent"
