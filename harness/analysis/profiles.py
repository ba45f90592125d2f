"""What the verdict must know of a model or group beyond its success rates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.analysis.accuracy import Accuracy
from harness.analysis.evidence import Evidence
from harness.stats.figures import Bounds, mean_bounds


@dataclass(frozen=True)
class Profile:
    # Of its models. Two names with the same hashes are one contender.
    hashes: frozenset[str]
    clean_accuracy: Bounds
    # The mean over the threats.
    robust_accuracy: Bounds


def model_profiles(evidence: Evidence, accuracy: Accuracy) -> dict[str, Profile]:
    """By name. Empty if no attack has run."""
    cases = (accuracy.worst_case(column, column.choice.budget) for column in evidence.verdict_columns)
    held = list({case.pool: case.survived for case in cases}.values())
    return {
        model.name: Profile(
            frozenset([model.hash]),
            mean_bounds(accuracy.clean[index]),
            _mean([mean_bounds(scores[index]) for scores in held]),
        )
        for index, model in enumerate(evidence.models if held else ())
    }


def group_profile(members: Sequence[Profile]) -> Profile:
    return Profile(
        frozenset().union(*(member.hashes for member in members)),
        _mean([member.clean_accuracy for member in members]),
        _mean([member.robust_accuracy for member in members]),
    )


def _mean(figures: Sequence[Bounds]) -> Bounds:
    low, high = np.mean(figures, axis=0).tolist()
    return low, high
