"""The attacks on texts: DistilBERT on 200 sentences of SST-2, beside the bare model and TextAttack.

HARNESS_DATA_DIR holds text/sst2_dev.tsv. TextAttack needs an older transformers, so it runs in the Python that
HARNESS_TEXTATTACK_PYTHON names.
"""

import json
import os
import random
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from benchmarks.scoreboard import Scoreboard
from harness.attacks.base import Attack
from harness.core.dataset import Split
from harness.core.origin import Interface
from harness.core.outcomes import Records, Status
from harness.core.source import DataSource
from harness.core.specs import Protocol
from harness.domains.text.attacks.characters import Characters
from harness.domains.text.attacks.deepwordbug import DeepWordBug
from harness.domains.text.attacks.synonyms import Synonyms
from harness.domains.text.batches import decode
from harness.domains.text.domain import TEXTS
from harness.domains.text.transformer import Transformer
from harness.domains.text.words import STOP_WORDS
from harness.models.classifier import Classifier
from harness.models.loaders.bundle import hub_model
from harness.protocol.order import sample_order
from harness.protocol.run import run_protocol
from harness.runner.samples import adapt_to

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = 200
SENTENCES_AS_SHIPPED = 4
BARE_BATCH = 32
BARE_SAMPLE = 640


@dataclass(frozen=True)
class Run:
    # Of the sentences that the model gets right.
    trials: Records
    seconds: float
    # What the model was asked, and what it was asked for a gradient of.
    forward: list[str]
    backward: list[str]

    @property
    def broken(self) -> Records:
        return self.trials[self.trials["status"] == Status.BROKEN]

    @property
    def success_rate(self) -> float:
        return len(self.broken) / len(self.trials)


def attacked(model: Classifier, attack: Attack, split: Split, budget: float) -> Run:
    """The whole protocol, with its clean predictions and its verification."""
    forward: list[str] = []
    backward: list[str] = []

    def noting(batch: torch.Tensor) -> torch.Tensor:
        (backward if batch.requires_grad else forward).extend(text for (text,) in decode(batch))
        return model.function(batch)

    noted = replace(model, function=noting)
    start = time.perf_counter()
    outcomes = run_protocol(TEXTS, lambda: noted, attack, split, Protocol(samples="all", repeats=1), [budget]).outcomes
    return Run(outcomes.trials[budget][0][outcomes.correct], time.perf_counter() - start, forward, backward)


def bare_seconds(transformer: Transformer, texts: list[str], *, gradient: bool) -> float:
    """For as many tokens as these texts have: from a sample of them, tokenised before and sorted by length."""
    if not texts:
        return 0
    tokeniser, module = transformer.tokeniser, transformer.module
    sample = sorted(tokeniser(random.Random(0).sample(texts, min(len(texts), BARE_SAMPLE)))["input_ids"], key=len)
    parts = (sample[start : start + BARE_BATCH] for start in range(0, len(sample), BARE_BATCH))
    batches = [tokeniser.pad({"input_ids": part}, return_tensors="pt") for part in parts]
    start = time.perf_counter()
    with torch.set_grad_enabled(gradient):
        for batch in batches:
            embeddings = module.get_input_embeddings()(batch["input_ids"]).requires_grad_(gradient)
            logits = module(inputs_embeds=embeddings, attention_mask=batch["attention_mask"]).logits
            if gradient:
                logits[:, 0].sum().backward()
    seconds_per_token = (time.perf_counter() - start) / sum(map(len, sample))
    return seconds_per_token * sum(map(len, tokeniser(texts)["input_ids"]))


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


def at_least(board: Scoreboard, case: str, measured: float, target: float) -> None:
    board.add(case, f"{measured:.3f}", f"at least {target:.3g}", measured >= target)


def at_most(board: Scoreboard, case: str, measured: float, target: float) -> None:
    board.add(case, f"{measured:.3f}", f"at most {target:.3g}", measured <= target)


def main() -> int:
    path = Path(os.environ["HARNESS_DATA_DIR"], "text", "sst2_dev.tsv")
    dataset = TEXTS.open(DataSource(name="text", domain="text", path=str(path)), None)
    folder = hub_model(MODEL).path("model")
    model = adapt_to(dataset, TEXTS.adapter.load_hugging_face(folder, "cpu"), Interface(), None).classifier
    assert isinstance(model.reader, Transformer)

    def first(count: int) -> Split:
        ids = sample_order(len(dataset.test), 0)[:count]
        return Split(dataset.test.samples[ids], dataset.test.labels[ids], str(count))

    board = Scoreboard()
    runs = {}
    for attack, budget in ((Characters(), 10), (Synonyms(), 0.25), (DeepWordBug(), 30)):
        run = runs[attack.kind] = attacked(model, attack, first(SENTENCES), budget)
        bare = bare_seconds(model.reader, run.forward, gradient=False)
        bare += bare_seconds(model.reader, run.backward, gradient=True)
        print(
            f"{attack.kind}@{budget}: broke {len(run.broken)} of {len(run.trials)} at a mean distance of "
            f"{run.broken['distance'].mean():.2f}, with {run.trials['queries'].mean():.0f} passes each, "
            f"in {run.seconds:.0f} s",
            flush=True,
        )
        at_least(board, f"{attack.kind}: share of the bare model's tokens per second", bare / run.seconds, 0.85)

    characters = runs["characters"]
    at_least(board, "characters: success within 10 edits", characters.success_rate, 0.95)
    at_most(board, "characters: mean edits", characters.broken["distance"].mean(), 3)
    at_most(board, "characters: mean passes", characters.trials["queries"].mean(), 100)

    ours = runs["deepwordbug"]
    theirs = textattack(folder, first(SENTENCES), padding="longest")
    print(f"TextAttack, padded to the longest: {theirs}", flush=True)
    # Both draw their edits at random, so they may differ by two standard errors.
    noise = 2 * (2 * ours.success_rate * (1 - ours.success_rate) / len(ours.trials)) ** 0.5
    at_least(board, "deepwordbug: success less TextAttack's", ours.success_rate - theirs["success_rate"], -noise)
    at_least(board, "deepwordbug: speed against TextAttack", theirs["seconds"] / ours.seconds, 1.3)
    few = first(SENTENCES_AS_SHIPPED)
    shipped = textattack(folder, few, padding="as shipped")
    print(
        f"On {len(few)} sentences: ours {attacked(model, DeepWordBug(), few, 30).seconds:.1f} s; as shipped {shipped}"
    )
    return board.finish()


if __name__ == "__main__":
    sys.exit(main())
