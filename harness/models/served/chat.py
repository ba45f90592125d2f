"""The chat API of OpenAI, which most servers of language models offer.

https://platform.openai.com/docs/api-reference/chat/create
"""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from harness.core.errors import HarnessError
from harness.core.origin import Interface
from harness.core.prompts import filled
from harness.core.serving import Served
from harness.models.network import Network
from harness.models.served.chat_answers import Classes, differences, plain
from harness.models.served.chat_model import ChatModel
from harness.models.served.chat_tokens import most_output_tokens
from harness.models.served.client import Client
from harness.models.served.memory import Memory
from harness.models.served.protocol import BadReply, Batch, ServingProtocol

PATH = "/chat/completions"
# The most that OpenAI lists, and the most that some other servers do.
TOP_LOGPROBS = (20, 5)
# In the error with which a filter in front of the model refuses a text.
FILTERED = re.compile(r'"(content_filter|content_policy_violation|invalid_prompt)"')
# Calls of so many samples for each request in flight keep them all busy, and an outage then loses little.
BATCH_SIZE = 8


class _Alternative(BaseModel):
    token: str
    # Null stands for −inf.
    logprob: float | None = None


class _Token(_Alternative):
    top_logprobs: list[_Alternative] | None = None


class _Logprobs(BaseModel):
    content: list[_Token] | None = None


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Reply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: _Usage | None = None


class Chat(ServingProtocol):
    """A request holds one sample. Its output is a row of `chat_answers`, from which `ChatModel` predicts."""

    has_batches = False

    def __init__(self, served: Served, client: Client, interface: Interface) -> None:
        super().__init__(served, client, interface)
        if interface.output is not None or interface.returns == "logits":
            key = "output" if interface.output is not None else "returns=logits"
            raise HarnessError(f"A chat model gives one label, or probabilities. Leave model.{key} out.")
        if not self.url.endswith(PATH):
            self.url += PATH if urlsplit(self.url).path else f"/v1{PATH}"
        self.served = served
        self.classes = Classes(served.answers)
        # What a request holds beside the model and the messages. It is cut down to what the server accepts.
        self._options: dict[str, Any] = {"temperature": 0, "max_tokens": most_output_tokens(served)}
        if interface.returns != "labels" and not self.classes.begin_alike:
            self._options |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS[0]}
        self._has_answered = False
        # The latest reply that named no class, for an error to quote.
        self.unread = ""
        self._model = ChatModel(self)

    def request(self, batch: Batch) -> dict[str, Any]:
        (sample,) = batch
        assert self.served.prompt is not None
        parts = [sample] if isinstance(sample, str) else sample
        texts = {"system": self.served.system_prompt, "user": filled(self.served.prompt, parts)}
        messages = [{"role": role, "content": text} for role, text in texts.items() if text]
        return {"model": self.served.id, "messages": messages}

    def reply(self, request: dict[str, Any], rows: int) -> Any:
        options = self._options

        def read_error(text: str) -> Any:
            if FILTERED.search(text):
                return {"choices": [{"message": {"refusal": text}}], "usage": {"prompt_tokens": 0}}
            fewer = None if self._has_answered else _without_refused(options, text)
            return None if fewer is None else _AskAgain(fewer)

        reply = self.client.post(self.url, request | options, rows, read_error)
        if isinstance(reply, _AskAgain):
            self._options = dict(reply)
            return self.reply(request, rows)
        return reply

    def outputs(self, reply: Any) -> dict[str, NDArray[Any]]:
        try:
            read = _Reply.model_validate(reply)
        except ValidationError:
            raise BadReply("has no 'choices' with a message") from None
        choice = read.choices[0]
        is_refused = choice.message.refusal or choice.finish_reason == "content_filter"
        answer = None if is_refused else self.classes.named_in(choice.message.content or "")
        self._has_answered |= not is_refused
        if answer is None:
            self.unread = choice.message.refusal or choice.message.content or ""
        self._count(read.usage or _Usage(), has_class=answer is not None)
        return {"answers": self._row(answer, choice.logprobs or _Logprobs())[None]}

    def version(self, reply: Any) -> str | None:
        """A server names the model that stands behind an alias. Its `system_fingerprint` varies among replicas."""
        return reply.get("model") or None

    def completed(self, network: Network, memory: Memory) -> Network:
        return self._model.network(replace(network, batch_size=BATCH_SIZE), memory)

    def difference(self, then: NDArray[Any], now: NDArray[Any]) -> float:
        return float(differences(then, now)[0])

    def ask_for_labels(self) -> None:
        self._options = _without_logprobs(self._options)

    def _row(self, answer: int | None, logprobs: _Logprobs) -> NDArray[Any]:
        # The answer may follow a space, a quote or Markdown's asterisks.
        first = next((token for token in logprobs.content or () if plain(token.token)), None)
        if first is None or not first.top_logprobs or "top_logprobs" not in self._options:
            return self.classes.row(answer)
        is_own_listed = any(other.token == first.token for other in first.top_logprobs)
        tokens = [*first.top_logprobs, *([] if is_own_listed else [first])]
        listed = [(token.token, -9999 if token.logprob is None else token.logprob) for token in tokens]
        return self.classes.row(answer, first.token, listed, is_full=len(listed) >= min(TOP_LOGPROBS))

    def _count(self, usage: _Usage, *, has_class: bool) -> None:
        with self.client.lock:
            traffic = self.client.traffic
            traffic.input_tokens += usage.prompt_tokens or 0
            traffic.output_tokens += usage.completion_tokens or 0
            traffic.replies_without_usage += usage.prompt_tokens is None
            traffic.replies_without_class += not has_class


class _AskAgain(dict[str, Any]):
    """The options for another try."""


def _without_refused(options: dict[str, Any], error: str) -> dict[str, Any] | None:
    """Return the options without the one that a server's error names, or None if it names none of them."""
    if "logprobs" in options and re.search(r"log.?prob", error, re.IGNORECASE):
        is_most = options["top_logprobs"] == TOP_LOGPROBS[0]
        return options | {"top_logprobs": TOP_LOGPROBS[1]} if is_most else _without_logprobs(options)
    if "max_tokens" in options and "max_completion_tokens" in error:
        return {key.replace("max_tokens", "max_completion_tokens"): value for key, value in options.items()}
    if "temperature" in options and "temperature" in error:
        return {key: value for key, value in options.items() if key != "temperature"}
    return None


def _without_logprobs(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if "logprobs" not in key}
