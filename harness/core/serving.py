"""Where a served model answers, and how it may be asked."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BeforeValidator, field_validator

from harness.core.errors import HarnessError
from harness.core.fields import Count, NonNegative, Positive, Settings, as_list

TOKEN_ADVICE = "Put the token in an environment variable, and give that variable's name in model.token_env."
# The `ServingProtocol` for each value of `model.protocol`. Settings are checked without importing it.
PROTOCOLS = {
    "mlflow": "harness.models.served.mlflow_scoring.MlflowScoring",
    "kserve": "harness.models.served.open_inference.OpenInference",
}


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


class Serving(Settings):
    """conf/serving.yaml explains them. Errors do not repeat a value, which might hold a secret by mistake."""

    url: str | None = None
    protocol: str = "mlflow"
    inputs: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    token_env: str | None = None
    requests_per_second: Positive | None = None
    timeout: Positive = 60
    patience: NonNegative = 300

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


class Served(Serving):
    """A server's settings, as they are stored with its model."""

    url: str
    # The `batch_size` that it was first evaluated with, which may be the most that the server accepts.
    batch_size: Count | None = None

    @property
    def address(self) -> tuple[object, ...]:
        """The settings that decide which model answers."""
        return self.url, self.protocol, self.inputs


def _is_whole(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return is_url(url) and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
