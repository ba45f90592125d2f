import pytest

from harness.core.errors import HarnessError
from harness.domains.text.language.wordnet import open_wordnet
from tests.domains.text.support import bag_of_words, save_tiny_transformer


@pytest.fixture(scope="session")
def pipeline():
    return bag_of_words()


@pytest.fixture(scope="session")
def tiny(built_once):
    """The folder of a small BERT that has learnt the made-up reviews."""
    return built_once("tiny", save_tiny_transformer)


@pytest.fixture(scope="session")
def transformer(tiny):
    import transformers

    module = transformers.AutoModelForSequenceClassification.from_pretrained(tiny)
    return module, transformers.AutoTokenizer.from_pretrained(tiny)


@pytest.fixture(scope="session")
def wordnet():
    try:
        return open_wordnet()
    except HarnessError:
        pytest.skip("WordNet is not installed")
