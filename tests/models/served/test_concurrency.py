"""Several requests in flight, and no input sent twice, by the server's own count."""

import signal
import threading
import time
from collections import Counter

import numpy as np
import pytest

import harness
from harness.core.errors import HarnessError
from harness.models.served import client, memory
from harness.models.served.memory import Answers, Memory
from harness.protocol.order import sample_order
from harness.runner.metering import MOST_EXCHANGES
from harness.runner.models.served import MODEL_EXCHANGES
from tests.models.served import chat_server
from tests.models.served.test_limits import BLANK, client_of, evaluated
from tests.support import matrix


def post_many(asker, server, count):
    return asker.each(lambda _: asker.post(server.url, BLANK, 1), range(count), count)


def test_a_chat_model_is_kept_busy_and_has_the_same_outcomes(chat):
    serial = chat_server.evaluated(chat, count=60, attack="strongest:queries=6@1")
    assert chat.most_in_flight == 1
    chat.latency = 0.02
    at_once = chat_server.evaluated(chat, {"concurrency": 8}, count=60, attack="strongest:queries=6@1")
    assert 4 < chat.most_in_flight <= 8
    assert at_once.outcomes.equals(serial.outcomes) and at_once.name == serial.name


@pytest.mark.parametrize(
    "attack",
    matrix(["square:queries=5@0.1", "boundary:steps=3@3", "strongest:queries=30@0.1"], ["square:queries=5@0.1"]),
)
def test_attacks_with_one_query_a_step_fill_several_requests_with_the_same_outcomes(server, attack):
    serial = evaluated(server.url, attack, samples=80)
    start, server.latency = len(server.batches), 0.03
    at_once = evaluated(server.url, attack, samples=80, model_settings={"concurrency": 4})
    assert server.most_in_flight <= 4 and max(map(len, server.batches)) <= 32
    for column in ("sample", "status", "queries", "prediction"):
        assert at_once.outcomes[column].equals(serial.outcomes[column])
    assert at_once.name == serial.name
    # Full requests, where each group of 25 samples had its own.
    assert sum(len(batch) == 32 for batch in server.batches[start:]) > sum(len(b) == 32 for b in server.batches[:start])


def test_a_null_fails_the_same_samples_at_any_concurrency(server, scores, digits):
    lost = digits.test.inputs(sample_order(len(digits.test), 0)[27:31]).reshape(4, -1)

    def predict(images):
        distances = abs(np.reshape(images, (len(images), 1, -1)) - lost).max(2).min(1)
        return np.where(((distances > 0.001) & (distances < 0.02))[:, None], None, scores(images))

    server.predict = predict
    serial, at_once = (
        evaluated(server.url, "square:queries=2@0.01", 40, model_settings={"concurrency": n}).outcomes for n in (1, 4)
    )
    assert {"failed", "held"} <= set(serial["status"]) and at_once["status"].equals(serial["status"])


def test_only_the_checks_send_an_input_twice(chat):
    attacks = ["characters:queries=20@1", "characters:queries=20@2", "strongest:queries=20@1"]
    settings = {"protocol": "chat", "id": "a", "prompt": "{text}", "concurrency": 3}
    data = {"classes": chat_server.CLASSES, "encoder": "none"}
    texts, labels = chat_server.messages(20)
    harness.sweep(
        [chat.url], texts * 2, labels * 2, attacks=attacks, model_settings=settings, data_settings=data, repeats=1
    )
    repeated = sum(count - 1 for count in Counter(chat.messages).values())
    # The probes twice, four for the latency, and both fingerprints after each evaluation.
    assert repeated <= 16 + 4 + len(attacks) * (MODEL_EXCHANGES + MOST_EXCHANGES) < chat.queries / 3


def test_a_model_whose_answers_depend_on_the_batch_gets_one_sample_a_request(server, scores):
    expected = evaluated(server.url).outcomes["status"]
    server.predict = lambda images: scores(np.array(images) - np.mean(images, 0) + images[0])
    start = len(server.batches)
    assert evaluated(server.url, model_settings={"concurrency": 4}).outcomes["status"].equals(expected)
    assert {len(batch) for batch in server.batches[start + 20 :]} == {1}


def test_a_model_that_declares_one_row_a_request_gets_several_at_once(server):
    expected = evaluated(server.url, "square:queries=2@0.1").outcomes
    server.metadata = {"inputs": [{"name": "pixels", "datatype": "FP32", "shape": [1, 28, 28, 1]}]}
    start, server.latency = len(server.batches), 0.01
    url, settings = f"{server.root}/v2/models/digits", {"protocol": "kserve", "concurrency": 4}
    assert evaluated(url, "square:queries=2@0.1", model_settings=settings).outcomes.equals(expected)
    assert {len(batch) for batch in server.batches[start:]} == {1} and 1 < server.most_in_flight <= 4


def test_the_memory_is_bounded_and_drops_what_was_longest_unused(monkeypatch):
    monkeypatch.setattr(memory, "MOST_BYTES", 3 * (memory.BYTES_PER_ANSWER + 8))
    kept, sent = Memory(Answers()), []
    kept.is_on = True
    for word in (b"abab", b"ca", b"d", b"abcd"):

        def ask(rows, word=word):
            sent.extend(word[row] for row in rows)
            return np.array([word[row] for row in rows], np.int64)

        assert kept.outputs([bytes([letter]) for letter in word], ask).tolist() == list(word)
    assert bytes(sent) == b"abcdb"


def test_requests_in_flight_keep_to_max_queries(chat):
    chat.latency = 0.005
    with pytest.raises(HarnessError, match=r"would pass max_queries=77.*sent in all: 77\."):
        chat_server.evaluated(chat, {"concurrency": 16}, max_queries=77)
    assert chat.queries == 77


def test_they_keep_to_the_rate_limit_together(server):
    started = time.monotonic()
    post_many(client_of(server, concurrency=8, requests_per_second=50), server, 11)
    assert (np.array(server.times) - started >= np.arange(11) / 50).all()


def test_a_wait_that_the_server_asks_for_holds_for_all(server):
    server.latency = 0.05
    server.fault = lambda number: (429, "slow down", {"Retry-After": "0.5"}) if number == 1 else time.sleep(0.1)
    assert len(post_many(client_of(server, concurrency=3), server, 6)) == 6
    assert server.times[3] - server.times[0] >= 0.5


def test_an_outage_is_outlasted_or_ends_all_requests(server, monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.01)
    asker = client_of(server, concurrency=4, patience=0.3)
    server.fault = lambda number: (503,) if 3 < number < 10 else None
    assert len(post_many(asker, server, 12)) == 12
    server.fault = lambda number: (503,)
    with pytest.raises(HarnessError, match=r"outlasts model\.patience"):
        post_many(asker, server, 1000)
    assert asker.traffic.queries == server.queries < 60


def test_ctrl_c_waits_for_no_reply_and_nothing_is_sent_after_it(server):
    released, asker = threading.Event(), client_of(server, concurrency=4)

    def hang(number):
        if number == 4:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)

    server.fault = hang
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            post_many(asker, server, 100)
    finally:
        signal.signal(signal.SIGINT, previous)
        released.set()
    time.sleep(0.2)
    assert asker.traffic.queries == server.queries == 4
