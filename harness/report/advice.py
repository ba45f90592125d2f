"""What a card concludes from its figures: what is missing, and which safeguards follow."""

from collections.abc import Iterator

from harness.analysis.document import Document
from harness.analysis.evidence import Evidence
from harness.core.budgets import NORM_NAMES
from harness.domains.image.corruptions import KINDS
from harness.stats.figures import Bounds, bounds_text
from harness.store.models import StoredModel

# A finding counts when its whole interval is past the limit.
ACCURACY_LOST, SUCCESS_WITH_QUERIES, CORRUPTION_RISE, SHIFT_GAP, ECE, AUROC = 0.1, 0.1, 0.1, 0.05, 0.05, 0.9
KINDS_NAMED = 3


def not_tested(evidence: Evidence, document: Document) -> list[str]:
    # An attack whose every try failed has tested nothing.
    failed = document["models"][0]["attack_failed_rate"]
    attacks = [column["attack"] for column in document["attacks"] if failed[column["label"]] < 1]
    norms = [NORM_NAMES[norm] for norm in ("linf", "l2", "l1", "l0") if all(each["norm"] != norm for each in attacks)]
    kinds = [kind for kind in KINDS if all(row["corruption"] != kind for row in document["corruptions"])]
    accesses, conditions = {each["access"] for each in attacks}, [row["condition"] for row in document["calibration"]]
    missing = {
        f"Attacks bounded in {', '.join(norms)}.": norms,
        "Attacks with gradients, so the accuracies above are likely too high.": "gradients" not in accesses,
        "AutoAttack, the usual standard (attack=autoattack).": all(each["kind"] != "autoattack" for each in attacks),
        "Attacks on scores alone (attack=square).": "scores" not in accesses,
        "Attacks on labels alone (attack=hop_skip_jump).": "labels" not in accesses,
        "Transfer from other models (attack=transfer).": "another model" not in accesses,
        "Targeted attacks (attack.targeted=true).": not any(each["targeted"] for each in attacks),
        f"Common corruptions{': ' + ', '.join(kinds) if document['corruptions'] else ''} (attack=corruption).": kinds,
        "Another dataset with the same classes (attack=clean dataset=...).": not document["shift"],
        "Data from outside the classes (attack=ood dataset=...).": not document["detection"],
        "Slices other than the class, since the data has no such columns.": not evidence.sample_table["slices"],
        "Calibration under attack (attack=pgd attack.stop_early=false).": not any("@" in each for each in conditions),
        "Certification (attack=certify).": not document["certificates"],
    }
    return [
        *(line for line, is_missing in missing.items() if is_missing),
        "Patch, semantic and physical attacks, poisoning, backdoors, model extraction and privacy, none of which the "
        "harness can test.",
    ]


def safeguards(model: StoredModel, document: Document) -> list[str]:
    found = [*_against_attacks(model, document), *_against_other_data(document)]
    return found or ["None follows from these results. That says nothing of what was not tested."]


def _rounded(bounds: Bounds) -> str:
    """Worded so that it reads well after "from" and "to"."""
    low, high = (f"{end:.0%}" for end in bounds)
    return low if low == high else f"between {low} and {high}"


def _against_attacks(model: StoredModel, document: Document) -> Iterator[str]:
    clean, clean_bounds = (document["models"][0][key] for key in ("clean_accuracy", "clean_accuracy_bounds"))
    if clean_bounds[1] > clean:
        yield "Find out why the model's outputs are NaN on some clean samples, and reject such outputs in use."
    if document["warnings"]:
        yield "Settle the masking warnings before relying on any robust accuracy here."
    hardened = model.spec.train and model.spec.train.pgd_eps
    for row in document["worst_case"]:
        if row["robust_accuracy_interval"][1] < clean - ACCURACY_LOST:
            remedy = "Train against a budget at least that large" if hardened else "Train adversarially"
            yield (
                f"At {row['threat']} accuracy falls from {_rounded(clean_bounds)} to "
                f"{_rounded(row['robust_accuracy_bounds'])}. {remedy}, "
                "or keep the model away from inputs that an adversary can shape."
            )
    attacks = {each["label"]: each["attack"] for each in document["attacks"]}
    for row in document["queries"]:
        if row["success_rate_intervals"][-1][0] > SUCCESS_WITH_QUERIES:
            hide = ", and return labels without scores" * (attacks[row["attack"]]["access"] == "scores")
            yield (
                f"{attacks[row['attack']]['label']} breaks {_rounded(row['success_rate_bounds'][-1])} of samples "
                f"from outside, with a median of {row['median_queries']:,.0f} queries. "
                f"Limit and monitor queries per user{hide}."
            )
    for row in document["certificates"]:
        if row["certified_accuracy_intervals"][0][1] < clean - ACCURACY_LOST:
            yield (
                f"Smoothing at sigma {row['sigma']:g} leaves {_rounded(row['certified_accuracy_bounds'][0])} "
                "accuracy. Train with that noise before deploying the smoothed classifier."
            )


def _against_other_data(document: Document) -> Iterator[str]:
    for summary in document["corruption_summary"]:
        rows = (row for row in document["corruptions"] if row["images"] == summary["images"])
        harmful = [row for row in rows if row["error_interval"][0] > summary["clean_error"] + CORRUPTION_RISE]
        if worst := sorted(harmful, key=lambda row: -row["error"])[:KINDS_NAMED]:
            named = ", ".join(f"{row['corruption']} ({row['error']:.0%})" for row in worst)
            yield f"Error is highest under {named}. Augment training with such images, or check inputs for them."
    for row in document["shift"]:
        if row["gap_interval"][0] > SHIFT_GAP:
            low, high = (100 * end for end in row["gap_bounds"])
            finding = f"Accuracy is {bounds_text(low, high, '.0f')} points lower on {row['dataset']}"
            yield f"{finding}. Train on such data, and watch for drift."
    for row in document["detection"]:
        if row["auroc_interval"][1] < AUROC:
            finding = f"Confidence tells {row['dataset']} apart poorly (AUROC {_rounded(row['auroc_bounds'])})"
            yield f"{finding}. Add a detector for foreign inputs."
    weak = dict.fromkeys(f"{row['column']} {row['slice']}" for row in document["slices"] if row["beyond_noise"])
    if weak:
        yield f"These slices trail the rest beyond noise: {', '.join(weak)}. Gather more of them, and track them."
    if off := [row for row in document["calibration"] if row["ece_interval"][0] > ECE]:
        named = ", ".join(f"{row['condition']} (ECE {_rounded(row['ece_bounds'])})" for row in off)
        remedy = "Recalibrate it" if off[0]["condition"] == "clean" else "Do not use it to screen such inputs"
        yield f"Confidence misleads on: {named}. {remedy}."
