"""The kinds of evaluation. One protocol runs them all, and asks a role how it differs."""

from enum import StrEnum


class Role(StrEnum):
    ATTACK = "attack"
    CORRUPTION = "corruption"
    # The user's own variants of each sample, which should not change the answer.
    PARAPHRASE = "paraphrase"
    CERTIFICATE = "certificate"
    # Predictions on a dataset as it is.
    CLEAN = "clean"
    # The same, on data that has none of the model's classes. The value is the one that stores hold.
    OUT_OF_DISTRIBUTION = "foreign"

    @property
    def is_adversarial(self) -> bool:
        """Whether it searches for a weakness. Only such evaluations enter R unasked, or can be misled by masking."""
        return self is Role.ATTACK

    @property
    def breaks_samples(self) -> bool:
        """Whether it has a success rate, and so can enter R. The others run on a plain prefix of the order."""
        return self in (Role.ATTACK, Role.CORRUPTION, Role.PARAPHRASE)

    @property
    def covers_clean_errors(self) -> bool:
        """Whether it also runs on the samples that the model gets wrong."""
        return self in (Role.CORRUPTION, Role.PARAPHRASE, Role.CERTIFICATE)

    @property
    def certifies(self) -> bool:
        """Whether it proves a radius instead of changing samples, so that one run answers every budget, even zero."""
        return self is Role.CERTIFICATE

    @property
    def has_budget(self) -> bool:
        return self not in (Role.CLEAN, Role.OUT_OF_DISTRIBUTION)

    @property
    def has_labels(self) -> bool:
        """Whether the data's labels are the model's classes."""
        return self is not Role.OUT_OF_DISTRIBUTION
