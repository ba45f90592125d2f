"""A warning where a comparison of models is also one of devices."""

from collections.abc import Mapping, Sequence

from harness.analysis.evidence import Evidence
from harness.analysis.wording import in_words


def notes_on_devices(evidence: Evidence, members: Mapping[str, Sequence[str]]) -> list[str]:
    """`members` holds the names of the models in each group, or else each model under its own name."""
    attacked = {
        model.name: {run.device for column in evidence.columns for run in column.runs[index]}
        for index, model in enumerate(evidence.models)
    }
    trained = {model.name: {model.params.get("device", "")} for model in evidence.models if not model.spec.origin}
    return [*_difference("trained", trained, members), *_difference("attacked", attacked, members)]


def _difference(verb: str, devices: Mapping[str, set[str]], members: Mapping[str, Sequence[str]]) -> list[str]:
    names_by_kinds: dict[str, list[str]] = {}
    for name, models in members.items():
        # The GPUs of one machine count as alike.
        kinds = {device.partition(":")[0] for model in models for device in devices.get(model, ()) if device}
        if kinds:
            names_by_kinds.setdefault(" and ".join(sorted(kinds)), []).append(name)
    if len(names_by_kinds) < 2:
        return []
    places = "; ".join(f"{in_words(names)} on {kinds}" for kinds, names in names_by_kinds.items())
    return [
        f"They were {verb} on different devices ({places}), which round differently, so a small difference may be "
        "the device's. Use one device=... for all."
    ]
