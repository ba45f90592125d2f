"""A text-classification pipeline of transformers: the settings that it was built with, and its own answers."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.domains.text.batches import Text
from harness.models.alone import differ
from harness.models.loaders.inference_mode import evaluating
from harness.models.loaders.pretrained import MULTI_LABEL, quiet

TEXTS_CHECKED = 8
LENGTH_SETTINGS = ("truncation", "max_length", "padding", "pad_to_multiple_of")


class UsersPipeline:
    """A user's pipeline. It takes one text at a time and has no gradient, so in attacks its model stands in."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline
        given = {name: value for name, value in pipeline._preprocess_params.items() if value is not None}
        # The tokeniser's rule: a length alone means cutting.
        truncation = given.get("truncation", "max_length" in given and not given.get("padding"))
        truncates = truncation not in (False, "do_not_truncate")
        # The most tokens that it gives its model.
        self.limit: int | None = given.get("max_length", pipeline.tokenizer.model_max_length) if truncates else None
        # What else it tells its tokeniser. Padding to the longest text does nothing to one text.
        self.options = {name: value for name, value in given.items() if name not in LENGTH_SETTINGS}
        if truncates and truncation is not True:
            self.options["truncation"] = truncation
        if given.get("padding") == "max_length":
            self.options["padding"] = "max_length"
            if not truncates:
                self.options |= {"truncation": False, "max_length": given.get("max_length")}
        chosen = pipeline._postprocess_params.get("function_to_apply")
        config = pipeline.model.config
        has_one_logit = config.num_labels == 1 and config.problem_type != "regression"
        by_default = has_one_logit or config.problem_type == MULTI_LABEL
        self.applies_sigmoid = chosen.value == "sigmoid" if chosen else by_default
        self._checked = 0
        self._longest = 0

    def require_same_logits(self, texts: Sequence[Text], ours: Callable[[Text], tuple[Tensor, dict[str, Any]]]) -> None:
        """Compare on the first texts, and on each that is longer than any before, since most settings show on those.

        Args:
            texts: What the stand-in is about to be asked.
            ours: Gives its logits for one text, and what the pipeline must be told to take that text at all.
        """
        chosen = list(texts[: max(0, TEXTS_CHECKED - self._checked)])
        longest = max(texts, key=_length)
        if _length(longest) > self._longest:
            chosen.append(longest)
        for text in dict.fromkeys(chosen):
            logits, settings = ours(text)
            if differ(self._logits(text, settings), logits.float().cpu()):
                raise HarnessError(
                    f"The pipeline scores {text[0][:40]!r} otherwise than its model and tokeniser do. Wrap it in a "
                    "function from a list of strings to scores, and give that."
                )
        self._checked += len(chosen)
        self._longest = max(self._longest, _length(longest))

    def _logits(self, text: Text, settings: dict[str, Any]) -> Tensor:
        module = self._pipeline.model
        sample = dict(zip(("text", "text_pair"), text, strict=True)) if len(text) > 1 else text[0]
        with quiet(), evaluating(module):
            answers = self._pipeline(sample, top_k=None, function_to_apply="none", **settings)
        scores = {answer["label"]: answer["score"] for answer in answers}
        return torch.tensor([[scores[name] for _, name in sorted(module.config.id2label.items())]])


def _length(text: Text) -> int:
    return sum(map(len, text))
