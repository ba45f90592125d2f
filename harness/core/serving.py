"""Where a served model answers, and how it may be asked."""

import re
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ValidationInfo, field_validator, model_validator

from harness.core.dataset import Dataset
from harness.core.errors import HarnessError
from harness.core.fields import Count, NonNegative, Positive, Record, as_list, at_most
from harness.core.prompts import PLACEHOLDER, PLACEHOLDERS, prompt_in, require_place_for

TOKEN_ADVICE = "Put the token in an environment variable, and give that variable's name in model.token_env."
# The `ServingProtocol` for each value of `model.protocol`. Settings are checked without importing it.
PROTOCOLS = {
    "mlflow": "harness.models.served.mlflow_scoring.MlflowScoring",
    "kserve": "harness.models.served.open_inference.OpenInference",
    "chat": "harness.models.served.chat.Chat",
}
# With the URL, these decide what a chat model is.
CHAT_KEYS = ("id", "prompt", "system_prompt", "max_tokens")
MAX_CONCURRENCY = 256


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


class Serving(Record):
    """conf/serving.yaml explains them. Errors do not repeat a value, which might hold a secret by mistake."""

    later_fields: ClassVar[tuple[str, ...]] = ("concurrency", *CHAT_KEYS)
    # Whether a prompt may be the name of a file.
    reads_files: ClassVar[bool] = True

    url: str | None = None
    protocol: str = "mlflow"
    inputs: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    token_env: str | None = None
    requests_per_second: Positive | None = None
    timeout: Positive = 60
    patience: NonNegative = 300
    concurrency: Annotated[Count, at_most(MAX_CONCURRENCY)] = 1
    id: str | None = None
    prompt: str | None = None
    system_prompt: str | None = None
    max_tokens: Count | None = None

    @property
    def is_chat(self) -> bool:
        return self.protocol == "chat"

    @field_validator("url", mode="before")
    @classmethod
    def _has_no_secret(cls, url: Any) -> Any:
        if url is None:
            return None
        if re.search(r"[?#]|//[^/]*@", str(url)):
            raise HarnessError(f"model.url is stored, so it may hold no password and no query. {TOKEN_ADVICE}")
        if not _is_whole(str(url)):
            raise HarnessError("model.url is no address. Write it like http://localhost:5000/invocations.")
        return url.rstrip("/")

    @field_validator("protocol", mode="before")
    @classmethod
    def _is_known(cls, protocol: Any) -> Any:
        if str(protocol) not in PROTOCOLS:
            raise ValueError(f"it should be {' or '.join(map(repr, PROTOCOLS))}")
        return protocol

    @field_validator("token_env", mode="before")
    @classmethod
    def _is_a_name(cls, name: Any) -> Any:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", str(name)):
            raise HarnessError(f"model.token_env is not the name of a variable. {TOKEN_ADVICE}")
        return name

    @field_validator("prompt", "system_prompt", mode="before")
    @classmethod
    def _from_its_file(cls, value: Any, info: ValidationInfo) -> Any:
        return prompt_in(value, f"model.{info.field_name}") if cls.reads_files else value

    @model_validator(mode="after")
    def _has_the_keys_of_its_protocol(self) -> Self:
        if not self.is_chat:
            if given := [key for key in CHAT_KEYS if getattr(self, key) is not None]:
                raise HarnessError(f"model.{given[0]} is for a chat API. Add model.protocol=chat, or leave it out.")
            return self
        if PLACEHOLDERS[0] not in (self.prompt or ""):
            raise HarnessError(
                "model.protocol=chat needs a model.prompt in which {text} stands for the sample, as in "
                "'model.prompt=Answer spam or ham: {text}'. The prompt may also be in a .txt or .md file."
            )
        if not self.id:
            raise HarnessError("model.protocol=chat needs the server's name for the model. Add model.id=NAME.")
        if found := PLACEHOLDER.search(self.system_prompt or ""):
            raise HarnessError(f"model.system_prompt is sent as it is, and has {found[0]}. Move that to model.prompt.")
        if self.inputs:
            raise HarnessError("A chat model has no model.inputs, since model.prompt places the text. Leave it out.")
        return self


class Served(Serving):
    """A server's settings, as they are stored with its model."""

    later_fields = ("answers",)
    # A record that someone else wrote must not have a file of this machine sent anywhere.
    reads_files = False

    url: str
    # The `batch_size` that it was first evaluated with, which may be the most that the server accepts.
    batch_size: Count | None = None
    # What a chat model answers for each class.
    answers: tuple[str, ...] = ()

    @property
    def address(self) -> tuple[object, ...]:
        """The settings that decide which model answers."""
        chat = (*self.chat_settings.values(), self.answers) if self.is_chat else ()
        return self.url, self.protocol, self.inputs, *chat

    @property
    def chat_settings(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in CHAT_KEYS}

    @property
    def connection(self) -> tuple[object, ...]:
        """The settings that decide where and how fast requests go, whatever they hold."""
        limits = self.requests_per_second, self.timeout, self.patience, self.concurrency
        return self.url, self.protocol, self.token_env, *limits

    def on(self, dataset: Dataset) -> Self:
        """Return the settings for this data, whose classes are a new chat model's answers."""
        if self.prompt is None:
            return self
        if dataset.source.domain != "text":
            raise HarnessError(f"A chat model takes texts, and {dataset.name} is not read as such. Add dataset=text.")
        require_place_for(self.prompt, dataset.shape[0])
        answers = self.answers or dataset.class_names or tuple(map(str, range(dataset.classes)))
        return self.model_copy(update={"answers": answers})


def _is_whole(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return is_url(url) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
