"""Natural noise in texts as an evaluation."""

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.domains.text.corruptions.noise import EDITION
from harness.domains.text.domain import TEXTS


class Corruption(Corrupting):
    """Adds natural noise to each text, at five severities. These change 5, 10, 20, 35 and 50% of the places where the
    noise can apply.

    Kinds:
        typos: Hits a neighbouring QWERTY key, or drops, doubles or swaps a character.
        ocr: Misreads a letter as a scanner does, such as `rn` for `m`.
        slang: Writes English short forms, such as `u` or `gonna`, for 20 to 100% of the phrases that have one.
        case_punctuation: Changes a word's case, or drops, triples or adds a punctuation mark.
        unknown_words: Adds made-up words.
    """

    domain = TEXTS

    def identity(self, dataset: Dataset) -> str:
        # This refuses a folder of published corruptions before any work is done.
        self.domain.corrupted_split(dataset.test, self.name, 1, self.published)
        return f"{self.version}+{EDITION}"
