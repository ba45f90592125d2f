"""The default attack on texts."""

from dataclasses import replace

from harness.attacks.strongest import Strongest
from harness.attacks.traits import Traits
from harness.domains.text.attacks.characters import Characters


class StrongestOnTexts(Strongest, Characters):
    """A few edits of single characters.

    Args:
        access, queries, part, targeted, alphabet: See `Characters`.
    """

    @property
    def traits(self) -> Traits:
        traits = super().traits
        return replace(traits, method=traits.method.model_copy(update={"strong": True}))
