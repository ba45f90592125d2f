"""Requests to one served model: counted, kept to their limits, and tried again when the server is away or busy."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
from urllib3.exceptions import InvalidHeader, NewConnectionError
from urllib3.util import Retry

from harness.core.errors import HarnessError
from harness.core.serving import TOKEN_ADVICE, Served
from harness.models.failures import ModelFailure
from harness.models.served.traffic import Traffic

logger = logging.getLogger(__name__)

BUSY = (408, 429, 502, 503, 504)
FIRST_WAIT = 0.25
LONGEST_WAIT = 30
# Before the first answer, a failure more likely means a wrong address or input than an outage.
PATIENCE_AT_FIRST = 1
# Shorter waits pass in silence.
NOTABLE_WAIT = 2
MOST_QUOTED = 300


@dataclass(frozen=True)
class _Failure:
    """One that another try may not have."""

    cause: str
    # None if no reply came.
    status: int | None = None
    retry_after: float = 0
    was_sent: bool = True


class Client:
    def __init__(self, served: Served, traffic: Traffic, max_queries: int | None) -> None:
        self._served = served
        self.traffic = traffic
        self._max_queries = max_queries
        self._token = _token_in(served.token_env)
        self._session = requests.Session()
        # A proxy from the environment could read a plain request. Through one, https is only tunnelled.
        self._session.trust_env = served.url.lower().startswith("https:")
        # This also keeps requests from sending a password that it finds in .netrc.
        self._session.auth = self._authorised
        self._next_turn = 0.0
        self._has_answered = False
        self._ending: str | None = None
        self.how_to_resume = "The same command goes on from here."

    def post(self, url: str, body: Any, queries: int) -> Any:
        """The JSON of the reply."""
        reply = self._reply("POST", url, body, queries)
        if reply.status_code != HTTPStatus.OK:
            raise self._refusal(reply, queries)
        self._has_answered = True
        try:
            return reply.json()
        except ValueError:
            raise HarnessError(f"{url} replies with no JSON: {self.quoted(reply.text)} Check model.url.") from None

    def get(self, url: str) -> Any:
        """The JSON of the reply, or None where the server does not offer it."""
        reply = self._reply("GET", url, None, 0)
        with suppress(ValueError):
            return reply.json() if reply.status_code == HTTPStatus.OK else None
        return None

    def end(self, message: str) -> HarnessError:
        """The error that every later request gets too, so that the rest of a sweep neither waits nor pays."""
        self._ending = f"{message} {self.traffic.text}"
        return HarnessError(self._ending)

    def quoted(self, text: str) -> str:
        """A server's words in one short line. It may echo the token, and tends to put the cause last."""
        if self._token:
            text = text.replace(self._token, "***")
        text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
        if len(text) > MOST_QUOTED:
            text = f"{text[: MOST_QUOTED // 3]} ... {text[-2 * MOST_QUOTED // 3 :]}"
        return f"'{text}'."

    def _reply(self, method: str, url: str, body: Any, queries: int) -> requests.Response:
        first_failure = None
        back_off = FIRST_WAIT
        while True:
            self._await_turn(queries)
            outcome = self._try_once(method, url, body)
            if not isinstance(outcome, _Failure) or outcome.was_sent:
                self._count(queries, is_retry=first_failure is not None)
            if not isinstance(outcome, _Failure):
                return outcome
            first_failure = first_failure or time.monotonic()
            patience = self._served.patience
            if not (self._has_answered or outcome.status in BUSY):
                patience = min(patience, PATIENCE_AT_FIRST)
            time_left = first_failure + patience - time.monotonic()
            if time_left <= outcome.retry_after:
                raise self._given_up(outcome, queries)
            wait = max(outcome.retry_after, min(back_off, time_left))
            if wait >= NOTABLE_WAIT:
                logger.info(f"{url} {outcome.cause} Trying again in {wait:.0f} s.")
            time.sleep(wait)
            back_off = min(2 * back_off, LONGEST_WAIT)

    def _await_turn(self, queries: int) -> None:
        if self._ending:
            raise HarnessError(self._ending)
        if self._max_queries is not None and self.traffic.queries + queries > self._max_queries:
            raise self.end(
                f"The next request would pass max_queries={self._max_queries}. Raise it, or lower protocol.samples, "
                f"protocol.repeats or attack.queries; dry_run=true says how many are needed. {self.how_to_resume}"
            )
        if rate := self._served.requests_per_second:
            time.sleep(max(0, self._next_turn - time.monotonic()))
            self._next_turn = time.monotonic() + 1 / rate

    def _try_once(self, method: str, url: str, body: Any) -> requests.Response | _Failure:
        timeout = self._served.timeout
        try:
            # A redirect would take the samples, and perhaps the token, to an address that the user has not named.
            reply = self._session.request(method, url, json=body, timeout=timeout, allow_redirects=False)
        except requests.exceptions.InvalidJSONError:
            raise HarnessError("A sample holds NaN or an infinite value, which JSON cannot carry.") from None
        except requests.exceptions.SSLError:
            return _Failure("fails the TLS handshake; REQUESTS_CA_BUNDLE names a private authority.", was_sent=False)
        except requests.Timeout as error:
            was_sent = not isinstance(error, requests.ConnectTimeout)
            return _Failure(f"does not reply within model.timeout={timeout:g} seconds.", was_sent=was_sent)
        except requests.RequestException as error:
            if error.args and isinstance(getattr(error.args[0], "reason", None), NewConnectionError):
                return _Failure("cannot be reached.", was_sent=False)
            return _Failure("drops the connection.")
        if reply.status_code in (*BUSY, HTTPStatus.INTERNAL_SERVER_ERROR):
            return _Failure(self._described(reply), reply.status_code, _retry_after(reply))
        return reply

    def _count(self, queries: int, *, is_retry: bool) -> None:
        self.traffic.requests += 1
        self.traffic.queries += queries
        if is_retry:
            self.traffic.repeated_queries += queries

    def _authorised(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _described(self, reply: requests.Response) -> str:
        return f"replies with status {reply.status_code}: {self.quoted(reply.text or reply.reason or '')}"

    def _given_up(self, failure: _Failure, queries: int) -> HarnessError:
        problem = f"{self._served.url} {failure.cause}"
        if failure.retry_after:
            problem += f" It asks for a wait of {failure.retry_after:,.0f} s."
        if self._has_answered or failure.status in BUSY:
            return self.end(f"{problem} That outlasts model.patience={self._served.patience:g}. {self.how_to_resume}")
        if failure.status:
            return _unfit(problem, queries)
        return self.end(f"{problem} Check model.url, and that the server runs.")

    def _refusal(self, reply: requests.Response, queries: int) -> HarnessError:
        problem = f"{self._served.url} {self._described(reply)}"
        match reply.status_code:
            case 401 | 403:
                advice = "Check the token in the variable that model.token_env names." if self._token else TOKEN_ADVICE
                return self.end(f"{problem} {advice}")
            case 404 | 405:
                return self.end(f"{problem} Check model.url, and model.protocol, which is {self._served.protocol}.")
            case 413:
                return self.end(f"{problem} The request held {queries} samples. Set batch_size to what it accepts.")
        if reply.is_redirect:
            target = self.quoted(reply.headers["Location"])
            return self.end(f"{self._served.url} redirects to {target} If you trust that, set model.url to it.")
        return _unfit(problem, queries)


def _unfit(problem: str, queries: int) -> ModelFailure:
    """As for a local model, this error lets the domain try another form of input."""
    if queries > 1:
        return ModelFailure(f"{problem} If it accepts fewer than {queries} samples at once, set batch_size.")
    return ModelFailure(f"{problem} Check model.protocol and model.inputs, and that it takes such samples.")


def _token_in(variable: str | None) -> str | None:
    if variable is None:
        return None
    token = os.environ.get(variable, "").strip()
    if not token:
        raise HarnessError(f"The variable that model.token_env names is empty or not set. {TOKEN_ADVICE}")
    if not (token.isascii() and token.isprintable()):
        raise HarnessError(f"The token in {variable} has a line break or a character outside ASCII. Set it again.")
    return token


def _retry_after(reply: requests.Response) -> float:
    """In seconds, whether the header holds those or a date."""
    header = reply.headers.get("Retry-After", "0")
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(header)
    return 0
