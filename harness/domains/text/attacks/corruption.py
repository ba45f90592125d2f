"""Natural noise in texts as an evaluation."""

from harness.attacks.corrupting import Corrupting
from harness.core.dataset import Dataset
from harness.domains.text.corruptions.noise import EDITION
from harness.domains.text.domain import TEXTS


class Corruption(Corrupting):
    """Adds one kind of noise to each text: `typos`, `ocr`, `slang`, `case_punctuation` and `unknown_words`."""

    domain = TEXTS

    def identity(self, dataset: Dataset) -> str:
        # This refuses a folder of published corruptions before any work is done.
        self.domain.corrupted_split(dataset.test, self.name, 1, self.published)
        return f"{self.version}+{EDITION}"
