"""Replies that are slow, large, or repeat the token."""

import base64
import gzip
import html
import json
import random
import socket
import threading
from contextlib import contextmanager, suppress
from itertools import chain, repeat
from urllib.parse import quote

import pytest

from harness.core.errors import HarnessError
from harness.core.serving import Served
from harness.models.failures import ModelFailure
from harness.models.served import client, transport
from harness.models.served.quoting import quoted
from harness.models.served.traffic import Traffic
from tests.models.served.test_limits import BLANK, client_of

OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def streaming(pieces, pause=0):
    """A client of a server that writes these pieces to the first request, for as long as they are read."""
    ended = threading.Event()

    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.recv(2**16)
            for piece in pieces:
                connection.sendall(piece)
                if ended.wait(pause):
                    return
            ended.wait()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        served = Served(url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.3 if pause else 60, patience=0)
        try:
            yield lambda: client.Client(served, Traffic(), None).post(served.url, [], 1)
        finally:
            ended.set()


@pytest.mark.parametrize("start", [OK + b"\r\n", OK + b"X-Slow: "], ids=["body", "header"])
def test_the_timeout_is_for_the_whole_of_a_reply_that_never_ends(start):
    with streaming(chain([start], repeat(b" ")), 0.02) as post, pytest.raises(HarnessError, match=r"timeout=0\.3"):
        post()


@pytest.mark.parametrize(
    "pieces",
    [
        chain([OK + b"\r\n"], repeat(b" " * 2**16)),
        chain([b"HTTP/1.1 307 Moved\r\nLocation: /other\r\n\r\n"], repeat(b" " * 2**16)),
        [OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(b" " * 10**7)],
    ],
    ids=["endless", "redirect", "packed"],
)
def test_a_reply_is_read_no_further_than_the_limit(pieces, monkeypatch):
    monkeypatch.setattr(transport, "MOST_REPLY_BYTES", 2 * 10**6)
    with streaming(pieces) as post, pytest.raises(HarnessError, match=r"larger than the limit .* lower batch_size"):
        post()


def test_a_packed_reply_in_chunks_is_read_whole():
    expected = {"predictions": list(range(300_000))}
    packed = gzip.compress(json.dumps(expected).encode(), 1)
    chunks = [b"%x\r\n%s\r\n" % (len(part), part) for part in (packed[:5], packed[5:], b"")]
    with streaming([OK + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n", *chunks]) as post:
        assert post() == expected


@pytest.mark.parametrize(
    "spelt",
    [
        lambda token: token.replace("/", "\\/"),
        lambda token: json.dumps(json.dumps(token).replace("+", "\\u002B").replace("/", "\\/")),
        lambda token: "".join(f"\\u{ord(char):04x}" for char in token),
        lambda token: quote(quote(token, safe="")),
        lambda token: html.escape(token).replace("/", "&#x2F;").replace("+", "&#43;"),
        lambda token: f"{token[:20]}...",
        lambda token: f"{token[:19]}\n{token[19:]}",
        lambda token: f"{'x' * 80}{token}{'y' * 400}",
    ],
)
def test_no_spelling_of_a_token_is_quoted(spelt):
    generator = random.Random(0)
    for _ in range(50):
        token = base64.b64encode(generator.randbytes(20)).decode() + "/a+b&"
        text = quoted(f"invalid {spelt(token)} has expired", token)
        assert text.startswith("'invalid ") and text.endswith(" has expired'.")
        assert "***" in text and not any(token[start : start + 5] in text for start in range(len(token) - 4))


def test_status_500_is_a_refusal_only_while_other_samples_are_answered(server, monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    asker, two = client_of(server), {"inputs": BLANK["inputs"] * 2}
    asker.post(server.url, BLANK, 1)
    server.fault = lambda number: (500, "restarting") if number < 12 else None
    assert len(asker.post(server.url, two, 2)["predictions"]) == 2

    server.fault = lambda number: (500, "too long") if len(server.batches[-1]) == 2 else None
    with pytest.raises(ModelFailure, match=r"answers other samples, .*'too long'"):
        asker.post(server.url, two, 2)
    assert asker.post(server.url, BLANK, 1) and asker.traffic.queries == server.queries
