"""`disguise` with look-alikes, beside the differential evolution of Boucher et al. 2022, at 3 look-alikes a text.

    python -m benchmarks.disguise [tfidf] [distilbert] [--sentences 20]

The files are sms_spam.tsv and sst2_dev.tsv, in text/ of HARNESS_DATA_DIR. Both searches get the same look-alikes and
only the model's scores. Theirs runs all its generations, as in the paper. To save time it is stopped here at its first
success, and the queries up to then are shown too. Ours spends its whole limit on a text that holds. That limit is a
fifth of their queries on TF-IDF, and 120 on DistilBERT, where most texts fall sooner.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
import torch
from scipy.optimize import differential_evolution
from scipy.stats import qmc
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import harness
from benchmarks.scoreboard import Scoreboard
from benchmarks.text import MODEL, shuffled
from harness.domains.text.language.lookalikes import lookalikes

BUDGET = 3
POPULATION, GENERATIONS = 32, 10
SHARE = 0.2
DISTILBERT_QUERIES = 120
MESSAGES = 100

# Gives each text's log-odds of class 1.
Scores = Callable[[list[str]], np.ndarray]


def evolution(scores: Scores, text: str, label: int, population: int) -> tuple[bool, int]:
    """Return whether the text fell, and the queries until then. Each gene names one look-alike or none."""
    glyphs = [(at, other) for at, letter in enumerate(text) for other in lookalikes(letter)]
    margins: list[float] = []

    def disguised(genes: np.ndarray) -> str:
        chosen = dict(glyphs[gene] for gene in genes.round().astype(int) if gene >= 0)
        return "".join(chosen.get(at, letter) for at, letter in enumerate(text))

    def objective(individuals: np.ndarray) -> np.ndarray:
        values = (2 * label - 1) * scores(list(map(disguised, individuals.T)))
        if min(margins, default=0) >= 0:
            margins.extend(values)
        return values

    # SciPy's `popsize` is a multiple of the number of genes, so the population is handed over instead.
    start = qmc.LatinHypercube(BUDGET, seed=0).random(population) * len(glyphs) - 1
    differential_evolution(
        objective,
        [(-1, len(glyphs) - 1)] * BUDGET,
        init=start,
        maxiter=GENERATIONS,
        tol=0,
        polish=False,
        seed=0,
        vectorized=True,
        updating="deferred",
        callback=lambda intermediate_result: intermediate_result.fun < 0,
    )
    return min(margins) < 0, len(margins)


def ours(model: Any, data: pandas.DataFrame, queries: int, **options: Any) -> Any:
    attack = f"disguise:kinds=[lookalike]:access=scores:queries={queries}@{BUDGET}"
    outcomes = harness.evaluate(model, data["text"].tolist(), data["label"].tolist(), attack=attack, **options).outcomes
    return outcomes[outcomes["status"] != "clean_error"]


def compare(
    board: Scoreboard, name: str, found: Any, scores: Scores, data: pandas.DataFrame, population: int = POPULATION
) -> None:
    rows = data.iloc[found["sample"]].itertuples()
    broken, until_success = np.sum([evolution(scores, row.text, row.label, population) for row in rows], axis=0)
    our_broken, our_queries = (found["status"] == "broken").sum(), found["queries"].mean()
    queries = population * (GENERATIONS + 1)
    print(
        f"{name}: of {len(found)} texts, ours broke {our_broken} with {our_queries:.0f} queries each, and theirs "
        f"{broken} with {queries}, or {until_success / len(found):.0f} if it stopped at a success"
    )
    board.at_least(f"{name}: texts broken, less theirs", our_broken - broken, 0)
    board.at_most(f"{name}: share of their queries", our_queries / queries, SHARE)


def tfidf(board: Scoreboard, _: argparse.Namespace) -> None:
    """The search was tuned on the second 1,000 messages."""
    messages = shuffled("sms_spam.tsv").assign(label=lambda frame: (frame["label"] == "spam").astype(int))
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10))
    model.fit(messages["text"][2000:], messages["label"][2000:])
    test, scores = messages[:1000], model.decision_function
    # Given as SciPy's `popsize`, 32 makes a population of 32 for each gene.
    for name, population in {"TF-IDF": POPULATION, "TF-IDF, against popsize=32": POPULATION * BUDGET}.items():
        found = ours(model, test, int(SHARE * population * (GENERATIONS + 1)), evade=1, samples=MESSAGES)
        compare(board, name, found, scores, test, population)


def distilbert(board: Scoreboard, arguments: argparse.Namespace) -> None:
    """The search was tuned on 22 other sentences."""
    module = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()
    tokeniser = AutoTokenizer.from_pretrained(MODEL)

    @torch.no_grad()
    def scores(texts: list[str]) -> np.ndarray:
        return module(**tokeniser(texts, padding=True, return_tensors="pt")).logits.diff()[:, 0].numpy()

    sentences = shuffled("sst2_dev.tsv")
    found = ours((module, tokeniser), sentences, DISTILBERT_QUERIES, samples=arguments.sentences)
    compare(board, "DistilBERT", found, scores, sentences)


def main(words: list[str]) -> int:
    parts = {"tfidf": tfidf, "distilbert": distilbert}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--sentences", type=int, default=20)
    arguments = parser.parse_args(words)
    board = Scoreboard()
    for name in arguments.parts or parts:
        parts[name](board, arguments)
    return board.finish()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
