"""One HTTP request, whose reply is limited in time and in size."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ReadTimeoutError

MOST_REPLY_BYTES = 100 * 10**6
CHUNK_BYTES = 2**20
# Lets the library's own timeout come first, since that tells whether the request was sent.
GRACE_SECONDS = 0.2


class ReplyTooLarge(Exception):
    pass


@dataclass(frozen=True)
class Reply:
    status: int
    reason: str
    headers: Mapping[str, str]
    content: bytes

    @property
    def text(self) -> str:
        return self.content.decode(errors="replace")


def send(session: requests.Session, url: str, body: bytes | None, timeout: float) -> Reply:
    """A POST of this JSON, or a GET without one. Raises TimeoutError unless the reply is whole in time."""
    deadline = time.monotonic() + timeout
    reply: Future[Reply] = Future()

    def ask() -> None:
        try:
            with session.request(
                "GET" if body is None else "POST",
                url,
                data=body,
                headers={} if body is None else {"Content-Type": "application/json"},
                timeout=timeout,
                stream=True,
            ) as response:
                content = _content(response, deadline)
            reply.set_result(Reply(response.status_code, response.reason or "", response.headers, content))
        except Exception as error:
            reply.set_exception(error)

    # The library's timeout is for each read, so only another thread can stop waiting for a reply that trickles.
    threading.Thread(target=ask, daemon=True).start()
    return reply.result(timeout + GRACE_SECONDS)


class Session(requests.Session):
    def __init__(self, connections: int) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(pool_maxsize=connections))

    def get_redirect_target(self, response: requests.Response) -> None:
        """A redirect would take the samples, and perhaps the token, to an address that the user has not named.

        With `allow_redirects=False`, the library would still read a redirect's body, whatever its size.
        """


def _content(response: requests.Response, deadline: float) -> bytes:
    content = bytearray()
    try:
        while chunk := response.raw.read1(CHUNK_BYTES, decode_content=True):
            content += chunk
            if len(content) > MOST_REPLY_BYTES:
                raise ReplyTooLarge
            if time.monotonic() > deadline:
                raise TimeoutError
    except ReadTimeoutError:
        raise TimeoutError from None
    return bytes(content)
