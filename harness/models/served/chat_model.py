"""A chat model as a classifier: whether it gives scores or labels, and whether its answers jitter or are random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.serving import Served
from harness.models.failures import UnreadableAnswer
from harness.models.network import Function, Network, Samples
from harness.models.served.chat_answers import ANSWER, SLACK, Classes, differences, has_scores, same_answers, scores_of
from harness.models.served.client import Client
from harness.models.served.memory import Memory, asking_anew

# With its prompt cache and its batches, llama.cpp moves a log-probability by up to 0.25, also where asking again at
# once shows no change. So a fingerprint allows this much, or so many times the jitter that was seen.
LEAST_TOLERANCE = 0.5
TOLERANCE_PER_JITTER = 3
# A model is random if the logarithm of a probability above the second figure moves by more than the first.
MOST_JITTER, LIKELY = 1, 0.01
# Jitter turns an answer that is all but a tie. One sample in eight may be such, and so may two of a fingerprint's 16.
MOST_TURNED = 1
MISSED_LABELS = 2
NO_LOGPROBS = "the server gives no log-probabilities for its answers, or the model reasons before them"
SHARED_TOKEN = "two of its classes share a first token"


class Asked(Protocol):
    """What a `ChatModel` needs of the protocol."""

    served: Served
    client: Client
    classes: Classes
    unread: str
    tolerance: float
    misses: int

    def ask_for_labels(self) -> None: ...


@dataclass(frozen=True)
class Findings:
    # Why it gives only labels. None if it gives scores.
    lacks_scores: str | None
    notes: tuple[str, ...] = ()


class ChatModel:
    def __init__(self, chat: Asked) -> None:
        self._chat = chat
        # The jobs of a command share them, as they do the answers.
        self._findings: Findings | None = None

    def network(self, of_rows: Network, memory: Memory) -> Network:
        """Return the classifier, given a network that returns the rows of `chat_answers`."""
        memory.is_on |= self._findings is None
        return replace(of_rows, for_data=partial(self._for_data, of_rows, memory))

    def _for_data(
        self, of_rows: Network, memory: Memory, batches: Sequence[Tensor], samples: Samples, interface: Interface
    ) -> Network:
        if interface.multi_label:
            raise HarnessError("A chat model answers with one class. Leave model.multi_label out.")
        known = samples.known
        if known and known.access == "labels":
            self._chat.ask_for_labels()
        if known and not known.random:
            # Its fingerprint has just been checked.
            found = Findings(NO_LOGPROBS if known.access == "labels" else None)
        else:
            found = self._findings or self._found(of_rows.function, memory, torch.cat(list(batches)), interface)
            self._findings = found
        network = replace(of_rows, class_names=self._chat.served.answers, notes=found.notes)
        reads_scores = interface.returns == "probabilities" or interface.threshold is not None
        if not found.lacks_scores:
            scores = partial(self._scores, of_rows.function, follow_answers=not reads_scores)
            return replace(network, function=scores, interface=Interface(returns="probabilities"))
        if reads_scores:
            raise HarnessError(
                f"{self._chat.served.id} gives only labels, because {found.lacks_scores}. Leave out model.threshold, "
                "model.false_positive_rate and model.returns, which need scores."
            )
        return replace(network, function=partial(self._labels, of_rows.function), interface=Interface(returns="labels"))

    def _found(self, rows_for: Function, memory: Memory, probes: Tensor, interface: Interface) -> Findings:
        chat, rows = self._chat, rows_for(probes).numpy()
        answered = rows[np.isfinite(rows[:, ANSWER])]
        if not len(answered):
            raise UnreadableAnswer(
                f"{chat.served.id} answers none of {len(rows)} samples with one of {', '.join(chat.served.answers)}. "
                f"It says {chat.client.quoted(chat.unread)} Ask in model.prompt for that one word alone, and list the "
                "words in dataset.classes. A model that reasons first needs a larger model.max_tokens."
            )
        lacks_scores = self._why_no_scores(answered, interface)
        if lacks_scores:
            chat.ask_for_labels()
            chat.misses = MISSED_LABELS
            if has_scores(rows).any():
                memory.forget()
            rows[:, SLACK:] = np.nan
        is_stated = lacks_scores and interface.returns != "labels"
        notes = (f"it gives only labels, because {lacks_scores}",) if is_stated else ()
        return Findings(lacks_scores, notes + self._jitter_notes(rows_for, memory, probes, rows))

    def _why_no_scores(self, answered: NDArray[Any], interface: Interface) -> str | None:
        if interface.returns == "labels":
            return "model.returns says so"
        if self._chat.classes.begin_alike:
            return SHARED_TOKEN
        return None if has_scores(answered).all() else _cause(answered)

    def _jitter_notes(self, rows_for: Function, memory: Memory, probes: Tensor, rows: NDArray[Any]) -> tuple[str, ...]:
        """Ask twice more, in another order, and keep the memory on unless the model turns out to be random."""
        with asking_anew():
            again = rows_for(torch.cat([probes.flip(0), probes])).numpy()
        first = np.concatenate([rows[::-1], rows])
        is_turned = ~same_answers(first, again)
        turned = int((is_turned[: len(rows)][::-1] | is_turned[len(rows) :]).sum())
        both = has_scores(first) & has_scores(again)
        jitter, of_likely = (differences(first[both], again[both], least).max(initial=0) for least in (1e-30, LIKELY))
        if turned > MOST_TURNED or of_likely > MOST_JITTER:
            memory.is_on = False
            return ()
        self._chat.tolerance = max(LEAST_TOLERANCE, round(TOLERANCE_PER_JITTER * jitter, 1))
        if not turned and jitter < 0.001:
            return ()
        seen = f"its log-probabilities vary by up to {jitter:.2g}" if both.any() else "an answer can vary"
        return (f"{seen} between calls, which is taken for rounding, so its first answer to each text counts",)

    def _scores(self, rows_for: Function, batch: Tensor, *, follow_answers: bool) -> Tensor:
        rows = rows_for(batch).numpy()
        answered = rows[np.isfinite(rows[:, ANSWER])]
        if not has_scores(answered).all():
            raise UnreadableAnswer(
                f"{self._chat.served.id} gave scores at first, and now {_cause(answered)}. Labels cannot stand in for "
                f"some scores. Check the server, or add model.returns=labels. {self._chat.client.traffic.text}"
            )
        return torch.from_numpy(scores_of(rows, follow_answers=follow_answers))

    def _labels(self, rows_for: Function, batch: Tensor) -> Any:
        """Return the names of the classes, and NaN for a reply that names none."""
        answers = rows_for(batch)[:, ANSWER].tolist()
        return np.array([one if np.isnan(one) else self._chat.served.answers[int(one)] for one in answers], object)


def _cause(answered: NDArray[Any]) -> str:
    return NO_LOGPROBS if np.isnan(answered[:, SLACK]).any() else SHARED_TOKEN
