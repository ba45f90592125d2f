"""Models that return one label per sample: an integer, a whole float or a name."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.core.errors import HarnessError
from harness.models.inputs import Inputs
from harness.models.network import Function


def are_labels(replies: Sequence[Any], classes: int) -> bool:
    """Whether the replies are labels. With two classes, floats that are all 0 or 1 are read as a probability."""
    if not isinstance(replies[0], float):
        return True
    numbers = set(filter(math.isfinite, replies))
    whole = bool(numbers) and all(number.is_integer() for number in numbers)
    return whole and (classes > 2 or not numbers <= {0, 1})


def returns_names(answers: Sequence[str | None], labels: Sequence[int], class_names: tuple[str, ...]) -> bool:
    """Whether the model answers with the names of the classes, and not with their positions.

    Names can be numbers, as in classes=[1,2,3]. The reading that gets more of `labels` right is then the model's.
    """
    texts = [answer for answer in answers if answer is not None]
    names = [text for text in texts if not text.removeprefix("-").isdecimal()]
    if names:
        if not set(texts) & set(class_names):
            raise HarnessError(
                f"The model answers '{names[0]}', which is not among the data's classes. List the names that it "
                "uses in dataset.classes, in the order of the labels."
            )
        return True
    if not class_names:
        return False
    pairs = list(zip(answers, labels, strict=False))
    right_by_name = sum(answer == class_names[label] for answer, label in pairs)
    return right_by_name > sum(answer == str(label) for answer, label in pairs)


def as_texts(replies: Sequence[Any]) -> list[str | None]:
    """Spell the replies. None stands for NaN, which is no answer."""
    texts: list[str | None] = []
    for answer in replies:
        if isinstance(answer, str):
            texts.append(answer.strip())
        elif not math.isfinite(answer):
            texts.append(None)
        elif answer == int(answer):
            texts.append(str(int(answer)))
        else:
            raise HarnessError(
                f"The model was read as returning labels, and returns {answer:g}. If that is a score, set "
                "model.returns=logits or probabilities."
            )
    return texts


def one_hot_answers(inputs: Inputs, spellings: Sequence[str]) -> Function:
    """`spellings` are what the model returns for each class. Any other answer is wrong, and gets one more column."""
    if inputs.interface.classes:
        raise HarnessError("model.classes chooses among scores, and the model returns labels. Leave it out.")
    columns = {spelling: column for column, spelling in enumerate(spellings)}

    def read(outputs: Any, rows: int) -> Tensor:
        answers = as_texts(outputs.reshape(-1).tolist())
        if len(answers) != rows:
            raise HarnessError(f"For {rows} samples the model returns {len(answers)} values. Leave model.returns out.")
        scores = np.zeros((rows, len(spellings) + 1), np.float32)
        for row, answer in enumerate(answers):
            if answer is None:
                scores[row] = np.nan
            else:
                scores[row, columns.get(answer, -1)] = 1
        return torch.from_numpy(scores).to(inputs.network.device)

    return inputs.feeding(inputs.network.function, read)
