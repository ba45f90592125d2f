"""What records of earlier releases lack. A record stays as written, and is upgraded on reading."""

from collections.abc import Mapping
from typing import Any

from harness.core.behaviour import Behaviour
from harness.core.fields import Settings
from harness.protocol.traits import ENOUGH_DRAWS, Method, Smoothing

FROM_AUTOATTACK = ("autoattack", "apgd_ce", "apgd_dlr", "apgd_t", "fab_t")
FROM_FOOLBOX = ("foolbox", "carlini_wagner", "ddn", "deepfool")
SCALE_FREE = ("fgsm", "pgd", "fmn", "autoattack", "apgd_dlr", "apgd_t", "fab_t", "deepfool")
BOUNDARY_WALKS = ("boundary", "hop_skip_jump")
FOOLBOX_WALKS = ("BoundaryAttack", "HopSkipJumpAttack", "PointwiseAttack", "BrendelBethgeAttack")
# Versions of attacks that claimed proofs, some of which were false. What held under them is merely unbroken.
FALSE_PROOFS = {("exact", "1")}
# This was said of every estimator, whatever its library, and although a solver may read it.
ESTIMATORS_CAUSE = "it is a scikit-learn classifier"


class ShortMethod(Settings):
    """All that the first records of format 2 hold of a method. The defaults of `Method` would misstate the rest."""

    iterative: bool
    scale_free: bool
    draws: int
    counts_queries: bool
    starts_adversarial: bool
    steps_per_restart: int | None


def upgraded_behaviour(recorded: Behaviour) -> Behaviour:
    if not (recorded.black_box_cause or "").startswith(ESTIMATORS_CAUSE):
        return recorded
    notes = tuple(note for note in recorded.notes if ESTIMATORS_CAUSE not in note)
    return recorded.model_copy(update={"black_box_cause": None, "notes": notes})


def upgraded_method(
    recorded: Method | ShortMethod | None, kind: str, settings: Mapping[str, Any], access: str, *, is_users: bool
) -> Method:
    if isinstance(recorded, Method):
        return recorded
    return method_in_format_1(kind, settings, access, is_users=is_users).model_copy(update=dict(recorded or {}))


def method_in_format_1(kind: str, settings: Mapping[str, Any], access: str, *, is_users: bool) -> Method:
    """Work out the method that format 1 did not record, from the attacks that could have written such a run."""
    gradients = access == "gradients"
    draws = settings.get("eot", 1) if gradients or access == "another model" else 1
    naive = not settings.get("bpda", True) or settings.get("eot", ENOUGH_DRAWS) < ENOUGH_DRAWS
    if is_users:
        return Method(iterative=gradients, draws=draws, naive=naive, counts_queries=False)
    name = settings.get("name", "") if kind == "foolbox" else ""
    one_step = kind == "fgsm" or name in ("FGM", "FGSM") or name.endswith("FastGradientAttack")
    cross_entropy = settings.get("options", {}).get("loss") == "crossentropy"
    return Method(
        iterative=gradients and not one_step,
        scale_free=kind in SCALE_FREE or ("DeepFool" in name and not cross_entropy),
        draws=1 if kind == "fab_t" or settings.get("variant") == "standard" else draws,
        naive=naive,
        counts_queries=kind not in (*FROM_AUTOATTACK, *FROM_FOOLBOX),
        query_limit=settings.get("queries"),
        starts_adversarial=kind in BOUNDARY_WALKS or name.endswith(FOOLBOX_WALKS),
        stops_early=kind in BOUNDARY_WALKS,
        steps_per_restart=settings.get("steps") if kind == "pgd" else None,
        skips_survivors=settings.get("skip_survived", False),
        largest_budget=1 if kind == "single_pixel" else None,
        is_standard=kind == "autoattack",
        source=settings.get("source"),
        corruption=settings.get("name") if kind == "corruption" else None,
        smoothing=Smoothing(**settings) if kind == "certify" else None,
    )
