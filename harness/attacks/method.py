"""How an attack searches, as far as warnings and reports depend on it. Readable without torch."""

from collections.abc import Mapping
from typing import Any

from harness.core.fields import Settings


class Method(Settings):
    # Follows the gradient for several steps, so that neither one step nor a black box should beat it.
    iterative: bool = False
    # Its loss does not depend on the scale of the logits, or it includes an attack whose loss does not.
    scale_free: bool = False
    # How many draws of a random model go into each gradient.
    draws: int = 1
    # False where only a mean over the samples of a call is known.
    counts_queries: bool = True
    # Begins at a misclassified input, so without a budget it always succeeds.
    starts_adversarial: bool = False
    # Where the query count of a success tells the step at which it came: the steps of one restart.
    steps_per_restart: int | None = None


def method_in_format_1(kind: str, settings: Mapping[str, Any], access: str, *, own: bool) -> Method:
    """Records of format 1 hold no method, so it follows from the attacks that could have written them."""
    gradients = access == "gradients"
    draws = settings.get("eot", 1) if gradients or access == "another model" else 1
    if own:
        return Method(iterative=gradients, draws=draws, counts_queries=False)
    name = settings.get("name", "") if kind == "foolbox" else ""
    one_step = kind == "fgsm" or name in ("FGM", "FGSM") or name.endswith("FastGradientAttack")
    reference = kind in ("autoattack", "apgd_ce", "apgd_dlr", "apgd_t", "fab_t")
    from_foolbox = kind in ("foolbox", "carlini_wagner", "ddn", "deepfool")
    cross_entropy = settings.get("options", {}).get("loss") == "crossentropy"
    return Method(
        iterative=gradients and not one_step,
        scale_free=kind in ("fgsm", "pgd", "fmn", "autoattack", "apgd_dlr", "apgd_t", "fab_t", "deepfool")
        or ("DeepFool" in name and not cross_entropy),
        draws=1 if kind == "fab_t" or settings.get("variant") == "standard" else draws,
        counts_queries=not (reference or from_foolbox),
        starts_adversarial=kind in ("boundary", "hop_skip_jump")
        or name.endswith(("BoundaryAttack", "HopSkipJumpAttack", "PointwiseAttack", "BrendelBethgeAttack")),
        steps_per_restart=settings.get("steps") if kind == "pgd" else None,
    )
