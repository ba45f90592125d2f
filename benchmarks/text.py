"""The attacks on texts. Arguments choose among two parts, whose files are in text/ of HARNESS_DATA_DIR.

`oracles` sets `strongest` on scikit-learn models beside exact answers, on sms_spam.tsv and reviews_ood.tsv.
`distilbert` attacks 200 sentences of sst2_dev.tsv, beside the bare model and TextAttack. That needs an older
transformers, so it runs in the Python that HARNESS_TEXTATTACK_PYTHON names.
"""

import csv
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas
import torch
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline

import harness
from benchmarks.scoreboard import Scoreboard
from harness.core.dataset import Split
from harness.core.outcomes import Cause, Records, Status
from harness.core.specs import Protocol
from harness.domains.settings import DataSettings, ModelSettings
from harness.domains.text.attacks.characters import Characters
from harness.domains.text.attacks.deepwordbug import DeepWordBug
from harness.domains.text.attacks.synonyms import Synonyms
from harness.domains.text.batches import decode
from harness.domains.text.domain import TEXTS
from harness.domains.text.language.stop_words import STOP_WORDS
from harness.domains.text.models.transformer import Transformer
from harness.models.classifier import Classifier
from harness.models.loaders.bundle import hub_model
from harness.protocol.attack import Attack
from harness.protocol.order import sample_order
from harness.protocol.run import run_protocol
from harness.runner.models.loading import adapt_to
from tests.domains.text.oracles import NaiveBayesOracle, falls_to_one_edit

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = 200
SENTENCES_AS_SHIPPED = 4
BARE_BATCH = 32
# Of the attack's tokens, the bare model is timed on this share.
BARE_SHARE = 0.15
FOLDER = Path(os.environ["HARNESS_DATA_DIR"], "text")
# Brute force is slow on longer ones.
LONGEST_REVIEW = 60


@dataclass(frozen=True)
class Run:
    # Of the sentences that the model gets right and that the attack could change.
    trials: Records
    seconds: float
    # Of the bare model, for as many tokens.
    bare_seconds: float

    @property
    def broken(self) -> Records:
        return self.trials[self.trials["status"] == Status.BROKEN]

    @property
    def success_rate(self) -> float:
        return len(self.broken) / len(self.trials)


class BareModel:
    """Times the plain module between the attack's calls, so that both meet the same drift of the machine."""

    def __init__(self, transformer: Transformer) -> None:
        self._transformer = transformer
        self._generator = random.Random(0)
        # By whether a gradient is taken: the attack's tokens, and the tokens and seconds of the timed batches.
        self._asked = {False: 0, True: 0}
        self._timed = {False: 0, True: 0}
        self._seconds = {False: 0.0, True: 0.0}

    def meet(self, texts: list[str], *, gradient: bool) -> None:
        """Its batches are texts of a like length from the attack's call, tokenised before."""
        tokeniser, module = self._transformer.tokeniser, self._transformer.module
        ids = sorted(tokeniser(texts)["input_ids"], key=len)
        self._asked[gradient] += sum(map(len, ids))
        has_whole_batch = len(ids) >= BARE_BATCH or not self._timed[gradient]
        while has_whole_batch and self._timed[gradient] < BARE_SHARE * self._asked[gradient]:
            first = self._generator.randrange(max(1, len(ids) - BARE_BATCH + 1))
            batch = tokeniser.pad({"input_ids": ids[first : first + BARE_BATCH]}, return_tensors="pt")
            start = time.perf_counter()
            with torch.set_grad_enabled(gradient):
                embeddings = module.get_input_embeddings()(batch["input_ids"]).requires_grad_(gradient)
                logits = module(inputs_embeds=embeddings, attention_mask=batch["attention_mask"]).logits
                if gradient:
                    logits[:, 0].sum().backward()
            self._seconds[gradient] += time.perf_counter() - start
            # Its padding counts as tokens, and ours does not.
            self._timed[gradient] += batch["input_ids"].numel()

    @property
    def seconds_spent(self) -> float:
        return sum(self._seconds.values())

    @property
    def seconds_for_all(self) -> float:
        """What it would take for all the attack's tokens."""
        return sum(self._seconds[kind] * tokens / self._timed[kind] for kind, tokens in self._asked.items() if tokens)


def attacked(model: Classifier, attack: Attack, split: Split, budget: float) -> Run:
    """The whole protocol, with its clean predictions and its verification."""
    assert isinstance(model.reader, Transformer)
    bare = BareModel(model.reader)

    def noting(batch: torch.Tensor) -> torch.Tensor:
        bare.meet([text for (text,) in decode(batch)], gradient=batch.requires_grad)
        return model.function(batch)

    noted = replace(model, function=noting)
    start = time.perf_counter()
    outcomes = run_protocol(TEXTS, lambda: noted, attack, split, Protocol(samples="all", repeats=1), [budget]).outcomes
    seconds = time.perf_counter() - start - bare.seconds_spent
    trials = outcomes.trials[budget][0][outcomes.correct]
    return Run(trials[trials["cause"] != Cause.UNCHANGED], seconds, bare.seconds_for_all)


def textattack(folder: Path, split: Split, *, padding: str) -> dict[str, float]:
    request = {
        "folder": str(folder),
        "texts": split.samples[:, 0].tolist(),
        "labels": split.labels.tolist(),
        "stop_words": sorted(STOP_WORDS),
        "padding": padding,
    }
    command = [os.environ["HARNESS_TEXTATTACK_PYTHON"], str(Path(__file__).with_name("plain_textattack.py"))]
    done = subprocess.run(command, input=json.dumps(request), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def distilbert(board: Scoreboard) -> None:
    path = FOLDER / "sst2_dev.tsv"
    dataset = TEXTS.data.open(DataSettings(name="text", domain="text", path=str(path)), None)
    folder = hub_model(MODEL).path("model")
    model = adapt_to(dataset, TEXTS.adapter.load_hugging_face(folder, "cpu"), ModelSettings(), None).classifier

    def first(count: int) -> Split:
        ids = sample_order(len(dataset.test), 0)[:count]
        return Split(dataset.test.samples[ids], dataset.test.labels[ids], str(count))

    runs = {}
    for attack, budget in ((Characters(), 10), (Synonyms(), 0.25), (DeepWordBug(), 30)):
        run = runs[attack.kind] = attacked(model, attack, first(SENTENCES), budget)
        print(
            f"{attack.kind}@{budget}: broke {len(run.broken)} of {len(run.trials)} at a mean distance of "
            f"{run.broken['distance'].mean():.2f}, with {run.trials['queries'].mean():.0f} passes each, "
            f"in {run.seconds:.0f} s",
            flush=True,
        )
        board.at_least(
            f"{attack.kind}: share of the bare model's tokens per second", run.bare_seconds / run.seconds, 0.85
        )

    characters = runs["characters"]
    board.at_least("characters: success within 10 edits", characters.success_rate, 0.95)
    board.at_most("characters: mean edits", characters.broken["distance"].mean(), 3)
    board.at_most("characters: mean passes", characters.trials["queries"].mean(), 100)

    ours = runs["deepwordbug"]
    theirs = textattack(folder, first(SENTENCES), padding="longest")
    print(f"TextAttack, padded to the longest: {theirs}", flush=True)
    # Both draw their edits at random, so they may differ by two standard errors.
    noise = 2 * (2 * ours.success_rate * (1 - ours.success_rate) / len(ours.trials)) ** 0.5
    board.at_least("deepwordbug: success less TextAttack's", ours.success_rate - theirs["success_rate"], -noise)
    board.at_least("deepwordbug: speed against TextAttack", theirs["seconds"] / ours.seconds, 1.3)
    few = first(SENTENCES_AS_SHIPPED)
    shipped = textattack(folder, few, padding="as shipped")
    print(
        f"On {len(few)} sentences: ours {attacked(model, DeepWordBug(), few, 30).seconds:.1f} s; as shipped {shipped}"
    )


def beside_oracle(
    board: Scoreboard, name: str, model: Pipeline, test: pandas.DataFrame, edits: int, falls: Callable[[str, int], bool]
) -> None:
    def rounded(texts: list[str]) -> np.ndarray:
        """To the middle of each hundredth, so that no answer changes."""
        return (np.floor(100 * model.predict_proba(texts)[:, 1]).clip(0, 99) + 0.5) / 100

    forms = {
        "the pipeline": model,
        "exact scores": lambda texts: model.predict_proba(texts),
        "rounded scores": rounded,
        "labels": lambda texts: model.predict(texts),
    }
    texts, labels = test["text"].tolist(), test["label"].tolist()
    oracle = cache(falls)
    for shown, form in forms.items():
        start = time.perf_counter()
        outcomes = harness.evaluate(form, texts, labels, attack=f"strongest@{edits}", samples=100).outcomes
        seconds = time.perf_counter() - start
        outcomes = outcomes[outcomes["status"] != "clean_error"]
        broken = (outcomes["status"] == "broken").sum()
        truth = sum(oracle(texts[sample], labels[sample]) for sample in outcomes["sample"])
        print(f"{name}, {shown}: broke {broken} of {len(outcomes)} in {seconds:.0f} s; the oracle {truth}", flush=True)
        board.at_most(f"{name}, {shown}: success below the oracle's", (truth - broken) / len(outcomes), 0.1)


def shuffled(name: str) -> pandas.DataFrame:
    frame = pandas.read_csv(FOLDER / name, sep="\t", quoting=csv.QUOTE_NONE)
    return frame.rename(columns={"sentence": "text"}).sample(frac=1, random_state=0)


def oracles(board: Scoreboard) -> None:
    """The search was tuned on the second 1,000 messages and the first 600 reviews."""
    messages = shuffled("sms_spam.tsv").assign(label=lambda frame: (frame["label"] == "spam").astype(int))
    bayes = make_pipeline(CountVectorizer(), MultinomialNB()).fit(messages["text"][2000:], messages["label"][2000:])
    beside_oracle(board, "naive Bayes", bayes, messages[:1000], 3, partial(NaiveBayesOracle(bayes).falls, edits=3))
    reviews = shuffled("reviews_ood.tsv")
    test, training = reviews[-1000:], reviews[:-1000]
    test = test[test["text"].str.len() <= LONGEST_REVIEW]
    vectorisers = {"words": TfidfVectorizer(), "n-grams": TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4))}
    for name, vectoriser in vectorisers.items():
        model = make_pipeline(vectoriser, LogisticRegression(C=10)).fit(training["text"], training["label"])
        beside_oracle(board, f"TF-IDF of {name}", model, test, 1, partial(falls_to_one_edit, model))


def main(names: list[str]) -> int:
    board = Scoreboard()
    parts = {"oracles": oracles, "distilbert": distilbert}
    for name in names or parts:
        parts[name](board)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
