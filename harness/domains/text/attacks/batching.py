"""Runs the searches on many texts side by side, and puts their questions to the model together."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from harness.attacks.gradients import margin_loss
from harness.domains.text.attacks.attempt import Finished, Question, Search
from harness.domains.text.batches import Text, encode
from harness.models.classifier import Classifier
from harness.protocol.batch import Report
from harness.protocol.goal import Goal

SEARCHES_AT_ONCE = 128
# The most characters in one call, padding included. A gradient holds its activations, so its calls are smaller.
CHARACTERS_PER_CALL = 2_000_000
CHARACTERS_PER_GRADIENT = 8000


class Batcher:
    """It remembers the answers, so that other budgets and repeats do not compute them again."""

    def __init__(self, model: Classifier, goal: Goal) -> None:
        self._model = model
        # Rows with the same goal share their answers, so a row's goal goes by its position among the distinct ones.
        self._distinct, self._positions = goal.distinct()
        self._losses: dict[int, float] = {}

    def run(self, searches: Sequence[Search[None]], report: Report) -> list[int]:
        """Run a search for each row, and return the rows for which a metered model left a question unanswered."""
        unanswered: set[int] = set()
        waiting = iter(range(len(searches)))
        answers: dict[int, Any] = {}
        finished = 0
        while finished < len(searches):
            answers |= dict.fromkeys(islice(waiting, SEARCHES_AT_ONCE - len(answers)))
            questions = {}
            for row, answer in answers.items():
                try:
                    questions[row] = searches[row].send(answer)
                except (StopIteration, Finished):
                    finished += 1
            answers = self._answer_losses(questions)
            if self._model.metered:
                unanswered.update(row for row, losses in answers.items() if any(map(math.isnan, losses)))
            answers |= self._answer_gradients(questions)
            report(finished / len(searches))
        return list(unanswered)

    def _answer_losses(self, questions: dict[int, Question]) -> dict[int, Any]:
        asked = {
            row: [(text, self._positions[row]) for text in question.texts]
            for row, question in questions.items()
            if not question.gradient
        }
        anew = {row: asked.pop(row) for row in list(asked) if questions[row].anew}
        new = list(dict.fromkeys(pair for pairs in asked.values() for pair in pairs if hash(pair) not in self._losses))
        losses = iter(self._computed(new + [pair for pairs in anew.values() for pair in pairs]))
        self._losses.update({hash(pair): next(losses) for pair in new})
        answers = {row: list(islice(losses, len(pairs))) for row, pairs in anew.items()}
        return answers | {row: [self._losses[hash(pair)] for pair in pairs] for row, pairs in asked.items()}

    def _computed(self, pairs: list[tuple[Text, int]]) -> list[float]:
        """Return the loss of each text for its goal."""
        computed = torch.empty(len(pairs), dtype=torch.float64)
        for indices in _by_length([text for text, _ in pairs], CHARACTERS_PER_CALL):
            inputs, goal = self._tensors([pairs[index] for index in indices])
            logits = self._model.logits(inputs)
            margins = goal.margin(logits)
            # A tie is a success only if the prediction says so.
            losses = margins.clamp_min(torch.finfo().tiny).where(goal.reached(logits), margins.clamp_max(0))
            computed[indices] = losses.where(logits.isfinite().all(1), torch.nan).cpu().double()
        return computed.tolist()

    def _answer_gradients(self, questions: dict[int, Question]) -> dict[int, Any]:
        rows = [row for row, question in questions.items() if question.gradient]
        texts = [questions[row].texts[0] for row in rows]
        answers: dict[int, Any] = {}
        for indices in _by_length(texts, CHARACTERS_PER_GRADIENT):
            inputs, goal = self._tensors([(texts[index], self._positions[rows[index]]) for index in indices])
            gradients = self._model.gradient(inputs, goal, margin_loss).nan_to_num(0, 0, 0).cpu().numpy()
            answers.update(zip((rows[index] for index in indices), gradients, strict=True))
        return answers

    def _tensors(self, pairs: list[tuple[Text, int]]) -> tuple[Tensor, Goal]:
        texts, positions = zip(*pairs, strict=True)
        return encode(texts).to(self._model.device), self._distinct[torch.tensor(positions, device=self._model.device)]


def _by_length(texts: Sequence[Text], most_characters: int) -> Iterator[list[int]]:
    """Yield the indices of the texts of each call."""
    lengths = [sum(map(len, text)) for text in texts]
    call: list[int] = []
    for index in sorted(range(len(texts)), key=lengths.__getitem__):
        if call and lengths[index] * (len(call) + 1) > most_characters:
            yield call
            call = []
        call.append(index)
    if call:
        yield call
