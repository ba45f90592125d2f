"""TextAttack's DeepWordBug, for `benchmarks.text`. It runs in TextAttack's own environment, and talks in JSON."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean


def keep_offline(folder: Path, stop_words: list[str]) -> None:
    """On import TextAttack fetches NLTK's data, unless a file says that it has. Of that it needs only stop words."""
    corpus = folder / "corpora" / "stopwords"
    corpus.mkdir(parents=True)
    (corpus / "english").write_text("\n".join(stop_words))
    (folder / "post_install_check_3").touch()
    os.environ.update(NLTK_DATA=str(folder), TA_CACHE_DIR=str(folder), HF_HUB_OFFLINE="1")


def attack_all(request: dict) -> dict[str, float]:
    import textattack
    import transformers
    from rapidfuzz.distance import Levenshtein

    model = transformers.AutoModelForSequenceClassification.from_pretrained(request["folder"])
    tokeniser = transformers.AutoTokenizer.from_pretrained(request["folder"])
    wrapper = textattack.models.wrappers.HuggingFaceModelWrapper(model, tokeniser)
    if request["padding"] == "longest":
        wrapper.tokenizer = PaddingToTheLongest(tokeniser)
    attack = textattack.attack_recipes.DeepWordBugGao2018.build(wrapper)
    textattack.shared.utils.set_seed(0)
    start = time.perf_counter()
    results = [attack.attack(text, label) for text, label in zip(request["texts"], request["labels"], strict=True)]
    seconds = time.perf_counter() - start
    tried = [result for result in results if not isinstance(result, textattack.attack_results.SkippedAttackResult)]
    broken = [result for result in tried if isinstance(result, textattack.attack_results.SuccessfulAttackResult)]
    return {
        "seconds": seconds,
        "success_rate": len(broken) / len(tried),
        "edits": mean([Levenshtein.distance(result.original_text(), result.perturbed_text()) for result in broken]),
        "queries": mean(result.num_queries for result in tried),
    }


class PaddingToTheLongest:
    """As shipped, TextAttack pads every query to 512 tokens."""

    def __init__(self, tokeniser) -> None:
        self._tokeniser = tokeniser

    def __call__(self, texts, **options):
        return self._tokeniser(texts, **options | {"padding": "longest"})

    def __getattr__(self, name: str):
        return getattr(self._tokeniser, name)


if __name__ == "__main__":
    given = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as scratch:
        keep_offline(Path(scratch), given["stop_words"])
        print(json.dumps(attack_all(given)))
