"""Made-up reviews, and models of them."""

import csv
import random
import string
from pathlib import Path

import numpy as np
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import harness

OPINIONS = (
    ("awful", "terrible", "dull", "boring", "stupid", "sad", "ugly", "dreadful"),
    ("wonderful", "marvelous", "funny", "amusing", "smart", "bright", "great", "fantastic"),
)
THINGS = ("movie", "film", "story", "tale", "picture", "actor", "player", "ending")


def reviews(count, seed=0):
    """Most of a review's three opinions decide its label."""
    generator = random.Random(seed)
    texts, labels = [], []
    for _ in range(count):
        sides = generator.choices((0, 1), k=3)
        first, second, third = (generator.choice(OPINIONS[side]) for side in sides)
        texts.append(f"the {generator.choice(THINGS)} is {first} , {second} and {third}")
        labels.append(int(sum(sides) > 1))
    return texts, labels


def bag_of_words(labels=None):
    texts, numbers = reviews(300, seed=1)
    targets = numbers if labels is None else [labels[number] for number in numbers]
    return make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, targets)


def save_tiny_transformer(folder):
    import transformers

    words = [*OPINIONS[0], *OPINIONS[1], *THINGS, "the", "is", "and", ","]
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    vocabulary = {token: index for index, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words, *letters])}
    tokeniser = transformers.BertTokenizer(vocab=vocabulary, model_max_length=40)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=40,
        id2label={0: "NEGATIVE", 1: "POSITIVE"},
    )
    model = transformers.BertForSequenceClassification(config).eval()
    texts, labels = reviews(200, seed=1)
    inputs = tokeniser(texts, return_tensors="pt")
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        optimiser.zero_grad()
        model(**inputs, labels=torch.tensor(labels)).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokeniser.save_pretrained(folder)


def write_reviews(name, count=40, seed=0, names=(0, 1)):
    texts, labels = reviews(count, seed)
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "shop"])
        writer.writerows(
            [text, names[label], "ab"[row % 2]] for row, (text, label) in enumerate(zip(texts, labels, strict=True))
        )
    return texts, labels


def evaluate(model, texts, labels, attack, **settings):
    options = {"repeats": 1, "min_accuracy": 0}
    return harness.evaluate(model, texts, labels, attack=attack, **options | settings)


def statuses(result):
    return result.outcomes.sort_values("sample")["status"].to_numpy()


def levenshtein(first, second):
    row = np.arange(len(second) + 1).tolist()
    for at, letter in enumerate(first, start=1):
        above, row = row, [at]
        for column, other in enumerate(second, start=1):
            row.append(min(above[column] + 1, row[-1] + 1, above[column - 1] + (letter != other)))
    return row[-1]
