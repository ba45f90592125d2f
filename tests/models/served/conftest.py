import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.models.served.chat_server import ChatServer
from tests.models.served.servers import Server


@pytest.fixture(scope="session")
def regression(digits):
    pixels = digits.train.inputs(np.arange(0, len(digits.train), 8))
    return LogisticRegression(C=0.1).fit(pixels.reshape(len(pixels), -1), digits.train.labels[::8])


@pytest.fixture(scope="session")
def scores(regression):
    """The probabilities for a batch of digits, in any layout."""
    return lambda images: regression.predict_proba(np.reshape(images, (len(images), -1)))


@pytest.fixture
def server(scores):
    with Server(scores) as running:
        yield running


@pytest.fixture
def chat():
    with ChatServer() as running:
        yield running
