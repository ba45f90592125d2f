"""A whole evaluation of a chat model with 100 ms of latency, at a concurrency of 16 against 1.

The server is a TF-IDF filter of text/sms_spam.tsv in HARNESS_DATA_DIR. The default size takes about 100 seconds.
"""

import argparse
import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import harness
from benchmarks.scoreboard import Scoreboard, in_turns
from tests.models.served.chat_server import CLASSES, ChatServer, in_spellings

LATENCY = 0.1
CONCURRENCY = 16
SPEED_UP = 12
TRAINED_ON = 4000


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--queries", type=int, default=40, help="for each sample")
    options = parser.parse_args(words)
    table = pandas.read_csv(Path(os.environ["HARNESS_DATA_DIR"], "text", "sms_spam.tsv"), sep="\t", quoting=3)
    train, test = table[:TRAINED_ON], table[TRAINED_ON:]
    vectoriser = TfidfVectorizer()
    regression = LogisticRegression(C=10).fit(vectoriser.fit_transform(train["text"]), train["label"])
    analyse, weights = vectoriser.build_analyzer(), regression.coef_[0]

    def predict(text: str) -> tuple[str, dict[str, float]]:
        """The pipeline's own call takes milliseconds, in which this server would answer no other request."""
        known = [vectoriser.vocabulary_[word] for word in analyse(text) if word in vectoriser.vocabulary_]
        columns, counts = np.unique(np.array(known, int), return_counts=True)
        values = counts * vectoriser.idf_[columns]
        logit = weights[columns] @ values / (np.linalg.norm(values) or 1) + regression.intercept_[0]
        return in_spellings(1 / (1 + np.exp(-logit)))

    def evaluated(concurrency: int, samples: int = options.samples) -> harness.Result:
        settings = {"protocol": "chat", "id": "filter", "prompt": "{text}", "concurrency": concurrency}
        return harness.evaluate(
            server.url,
            list(test["text"]),
            list(test["label"]),
            attack=f"strongest:queries={options.queries}@2",
            samples=samples,
            model_settings=settings,
            data_settings={"classes": CLASSES, "encoder": "none"},
        )

    server = ChatServer()
    server.predict, server.latency = predict, LATENCY
    # In this process, the server would share the harness's interpreter.
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    # The first call of a process imports the harness.
    evaluated(CONCURRENCY, samples=1)
    timed = in_turns({str(count): partial(evaluated, count) for count in (CONCURRENCY, 1)}, rounds=1)
    (fast, at_once), (slow, serial) = timed.values()
    print(f"{serial.queries_sent:,} queries took {slow:.1f} s, and {at_once.queries_sent:,} at once {fast:.1f} s.")
    board = Scoreboard()
    board.at_least(f"speed-up of concurrency {CONCURRENCY}", slow / fast, SPEED_UP)
    is_same = at_once.outcomes.equals(serial.outcomes) and at_once.name == serial.name
    board.add("outcomes and name", "the same" if is_same else "others", "the same", is_same)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
