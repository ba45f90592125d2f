"""Requests to one served model: counted, kept to their limits, and tried again when the server is away or busy."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import requests
from urllib3.exceptions import HTTPError, InvalidHeader, NewConnectionError
from urllib3.util import Retry

from harness.core.deadline import require_time, seconds_left
from harness.core.errors import HarnessError
from harness.core.serving import TOKEN_ADVICE, Served
from harness.models.failures import ModelFailure
from harness.models.served.parallel import Stopped, in_parallel
from harness.models.served.quoting import quoted
from harness.models.served.traffic import OutOfQueries, Traffic
from harness.models.served.transport import MOST_REPLY_BYTES, Reply, ReplyTooLarge, Session, send

logger = logging.getLogger(__name__)

BUSY = (408, 429, 502, 503, 504)
FIRST_WAIT = 0.25
LONGEST_WAIT = 30
# Before the first answer, a failure more likely means a wrong address or input than an outage.
PATIENCE_AT_FIRST = 1
# How long a reply is awaited beyond a time limit.
LAST_WAIT = 0.1
# Shorter waits pass in silence.
NOTABLE_WAIT = 2
# Some servers reply 500 where the model refuses an input. That is told from an outage once a request has failed so
# many times in a row while the server answered another.
REFUSALS = 3
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Failure:
    """A failure that another try may not have."""

    cause: str
    # None if no reply came.
    status: int | None = None
    retry_after: float = 0
    was_sent: bool = True


@dataclass(frozen=True)
class _Request:
    url: str
    body: bytes | None = None
    queries: int = 0


class Client:
    """`post` may be called from the threads of `each`. `lock` guards `traffic` and the turns of the rate limit."""

    def __init__(self, served: Served, traffic: Traffic, max_queries: int | None) -> None:
        self._served = served
        self.traffic = traffic
        self._max_queries = max_queries
        self._token = _token_in(served.token_env)
        self._session = Session(served.concurrency)
        # A proxy from the environment could read a plain request. Through one, https is only tunnelled.
        self._session.trust_env = served.url.lower().startswith("https:")
        # This also keeps requests from sending a password that it finds in .netrc.
        self._session.auth = self._authorised
        self.lock = threading.Lock()
        self._stop = threading.Event()
        self._next_turn = 0.0
        # The end of the latest wait that was announced, so that the threads do not all announce one outage.
        self._announced_until = 0.0
        # The smallest request that the model has answered.
        self._answered: _Request | None = None
        self._ending: HarnessError | None = None
        self.how_to_resume = "The same command goes on from here."

    def each(self, ask: Callable[[Item], Result], items: Iterable[Item], count: int) -> list[Result]:
        """Return what `ask` makes of each of `count` items, with at most `model.concurrency` of them in flight."""
        return in_parallel(ask, items, min(count, self._served.concurrency), self._stop)

    def post(self, url: str, body: Any, queries: int, read_error: Callable[[str], Any] = lambda text: None) -> Any:
        """Return the JSON of the reply. `read_error` may return something for a lasting error, instead of None."""
        try:
            request = _Request(url, json.dumps(body, allow_nan=False).encode(), queries)
        except ValueError:
            raise HarnessError("A sample holds NaN or an infinite value, which JSON cannot carry.") from None
        reply = self._reply(request)
        if reply.status != HTTPStatus.OK:
            if (meaning := read_error(reply.text)) is not None:
                return meaning
            raise self._refusal(reply, queries)
        if not self._answered or queries < self._answered.queries:
            self._answered = request
        try:
            return json.loads(reply.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            raise HarnessError(f"{url} replies with no JSON: {self.quoted(reply.text)} Check model.url.") from None

    def get(self, url: str) -> Any:
        """The JSON of the reply, or None where the server does not offer it."""
        reply = self._reply(_Request(url))
        with suppress(ValueError, RecursionError):
            return json.loads(reply.content) if reply.status == HTTPStatus.OK else None
        return None

    def end(self, message: str, kind: type[HarnessError] = HarnessError) -> HarnessError:
        """The error that every later request gets too, so that the rest of a sweep neither waits nor pays."""
        with self.lock:
            self._ending = self._ending or kind(f"{message} {self.traffic.text}")
        return copy(self._ending)

    def quoted(self, text: str) -> str:
        return quoted(text, self._token)

    def _reply(self, request: _Request) -> Reply:
        first_failure = None
        back_off = FIRST_WAIT
        last_status, refusals = None, 0
        while True:
            outcome = self._counted_try(request, is_retry=first_failure is not None)
            if isinstance(outcome, Reply):
                return outcome
            first_failure = first_failure or time.monotonic()
            patience = self._served.patience
            if not (self._answered or outcome.status in BUSY):
                patience = min(patience, PATIENCE_AT_FIRST)
            time_left = first_failure + patience - time.monotonic()
            is_last = time_left <= outcome.retry_after
            may_be_refused = outcome.status == HTTPStatus.INTERNAL_SERVER_ERROR and not outcome.retry_after
            is_suspect = may_be_refused and (is_last or last_status == outcome.status)
            refusals = refusals + 1 if is_suspect and self._answers_another(request) else 0
            if refusals == REFUSALS or (refusals and is_last):
                raise self._unfit(
                    f"{self._served.url} answers other samples, and to these it {outcome.cause}", request.queries
                )
            if is_last:
                raise self._given_up(outcome, request.queries)
            self._back_off(outcome, max(outcome.retry_after, min(back_off, time_left)))
            back_off = min(2 * back_off, LONGEST_WAIT)
            last_status = outcome.status

    def _back_off(self, failure: _Failure, wait: float) -> None:
        with self.lock:
            now = time.monotonic()
            # A wait that the server asks for holds for all requests.
            self._next_turn = max(self._next_turn, now + failure.retry_after)
            if wait >= NOTABLE_WAIT and now >= self._announced_until:
                logger.info(f"{self._served.url} {failure.cause} Trying again in {wait:.0f} s.")
                self._announced_until = now + wait
        self._sleep(wait)

    def _sleep(self, seconds: float) -> None:
        require_time(seconds)
        if self._stop.wait(seconds):
            raise Stopped

    def _answers_another(self, request: _Request) -> bool:
        if self._answered is None or self._answered == request:
            return False
        outcome = self._counted_try(self._answered, is_retry=True)
        return outcome.status == HTTPStatus.OK

    def _counted_try(self, request: _Request, *, is_retry: bool) -> Reply | _Failure:
        self._take_turn(request.queries, is_retry=is_retry)
        try:
            outcome = self._try_once(request)
        except ReplyTooLarge:
            raise self.end(
                f"The reply of {request.url} is larger than the limit of {MOST_REPLY_BYTES // 10**6} MB. Check that "
                "it holds only scores or labels, or lower batch_size."
            ) from None
        if isinstance(outcome, _Failure) and not outcome.was_sent:
            with self.lock:
                self.traffic.count(request.queries, is_retry=is_retry, requests=-1)
        return outcome

    def _take_turn(self, queries: int, *, is_retry: bool) -> None:
        """Wait for the rate limit, and count the request before it leaves, so that those in flight keep to the cap."""
        wait = 0.0
        while not self._ending:
            self._sleep(wait)
            with self.lock:
                if refusal := self.traffic.refusal(queries, self._max_queries):
                    break
                now, rate = time.monotonic(), self._served.requests_per_second
                if (wait := self._next_turn - now) <= 0:
                    self._next_turn = now + (1 / rate if rate else 0)
                    self.traffic.count(queries, is_retry=is_retry)
                    return
        raise copy(self._ending) if self._ending else self.end(f"{refusal} {self.how_to_resume}", OutOfQueries)

    def _try_once(self, request: _Request) -> Reply | _Failure:
        timeout = self._served.timeout
        try:
            reply = send(self._session, request.url, request.body, min(timeout, seconds_left() + LAST_WAIT))
        except requests.exceptions.SSLError:
            return _Failure("fails the TLS handshake; REQUESTS_CA_BUNDLE names a private authority.", was_sent=False)
        except (requests.Timeout, TimeoutError) as error:
            require_time()
            was_sent = not isinstance(error, requests.ConnectTimeout)
            return _Failure(f"does not reply within model.timeout={timeout:g} seconds.", was_sent=was_sent)
        except (requests.RequestException, HTTPError) as error:
            if error.args and isinstance(getattr(error.args[0], "reason", None), NewConnectionError):
                return _Failure("cannot be reached.", was_sent=False)
            return _Failure("drops the connection.")
        if reply.status in (*BUSY, HTTPStatus.INTERNAL_SERVER_ERROR):
            return _Failure(self._described(reply), reply.status, _retry_after(reply))
        return reply

    def _authorised(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _described(self, reply: Reply) -> str:
        return f"replies with status {reply.status}: {self.quoted(reply.text or reply.reason)}"

    def _given_up(self, failure: _Failure, queries: int) -> HarnessError:
        problem = f"{self._served.url} {failure.cause}"
        if failure.retry_after:
            problem += f" It asks for a wait of {failure.retry_after:,.0f} s."
        if self._answered or failure.status in BUSY:
            return self.end(f"{problem} That outlasts model.patience={self._served.patience:g}. {self.how_to_resume}")
        if failure.status:
            return self._unfit(problem, queries)
        return self.end(f"{problem} Check model.url, and that the server runs.")

    def _refusal(self, reply: Reply, queries: int) -> HarnessError:
        problem = f"{self._served.url} {self._described(reply)}"
        match reply.status:
            case 401 | 403:
                advice = "Check the token in the variable that model.token_env names." if self._token else TOKEN_ADVICE
                return self.end(f"{problem} {advice}")
            case 404 | 413 if self._served.is_chat:
                # Another model or prompt of the sweep may still work.
                return self._unfit(problem, queries)
            case 404 | 405:
                return self.end(f"{problem} Check model.url, and model.protocol, which is {self._served.protocol}.")
            case 413:
                return self.end(f"{problem} The request held {queries} samples. Set batch_size to what it accepts.")
        if "Location" in reply.headers and HTTPStatus.MULTIPLE_CHOICES <= reply.status < HTTPStatus.BAD_REQUEST:
            target = self.quoted(reply.headers["Location"])
            return self.end(f"{self._served.url} redirects to {target} If you trust that, set model.url to it.")
        return self._unfit(problem, queries)

    def _unfit(self, problem: str, queries: int) -> ModelFailure:
        """Return the error that lets the domain try another form of input, as for a local model."""
        if self._served.is_chat:
            return ModelFailure(
                f"{problem} Check model.url and model.id, and that the model takes texts of this length. "
                "model.returns=labels asks it for no log-probabilities."
            )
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


def _retry_after(reply: Reply) -> float:
    """Return the wait in seconds, whether the header holds those or a date."""
    header = reply.headers.get("Retry-After", "0")
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(InvalidHeader):
        return Retry().parse_retry_after(header)
    return 0
