"""A server of OpenAI's chat API on loopback, written from its specification, and a spam filter for it to be."""

import json
import math
import random

import numpy as np

import harness
from tests.models.served.servers import Handler, Server

PROMPT = "Spam or ham? {text}"
WEIGHTS = {"win": 1.3, "cash": 1.1, "prize": 0.9, "lunch": -1.2, "mum": -0.8, "later": -0.7}
CLASSES = ["ham", "spam"]


def messages(count):
    """Texts and their labels. One edit breaks some of them."""
    generator = random.Random(0)
    labels = [number % 2 for number in range(count)]
    words = [list(WEIGHTS)[3:], list(WEIGHTS)[:3]]
    texts = [
        " ".join([*generator.choices(words[label], k=generator.randint(1, 3)), generator.choice(words[1 - label])])
        for label in labels
    ]
    return [f"{text} n{number}" for number, text in enumerate(texts)], labels


def spam_probability(text):
    words = text.split()
    return 1 / (1 + math.exp(-sum(WEIGHTS.get(word, 0) for word in words) - sum(map(ord, text)) % 17 / 100))


def in_python(texts):
    spam = np.array([spam_probability(PROMPT.replace("{text}", text)) for text in texts])
    return np.stack([1 - spam, spam], 1)


def in_spellings(spam):
    """The words that a model writes, and the likeliest first tokens. Each class has several spellings."""
    tokens = {"sp": 0.6 * spam, " Spam": 0.3 * spam, "ham": 0.7 * (1 - spam), "HAM": 0.2 * (1 - spam)}
    return "spam" if spam > 0.5 else "ham.", tokens | {"I": 0.06, "The": 0.03}


class ChatServer(Server):
    def __init__(self):
        super().__init__(lambda message: in_spellings(spam_probability(message)), ChatHandler)
        self.url = f"{self.root}/v1"
        self.requests = []
        self.input_tokens = self.output_tokens = 0
        # Given a request: a status and a body to reply with instead, or None.
        self.refuses = lambda request: None

    @property
    def messages(self):
        return [message for (message,) in self.batches]


class ChatHandler(Handler):
    # As real servers do, it keeps connections open.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self.reply(404, "no such route")
        server.requests.append(request)
        message = request["messages"][-1]["content"]
        if fault := server.received([message], self.headers["Authorization"]) or server.refuses(request):
            return self.reply(*fault)
        content, tokens = server.predict(message)
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        choice["logprobs"] = None
        if tokens and request.get("logprobs"):
            listed = [{"token": token, "logprob": math.log(tokens[token])} for token in tokens]
            listed.sort(key=lambda entry: -entry["logprob"])
            own = next((entry for entry in listed if content.startswith(entry["token"])), listed[0])
            choice["logprobs"] = {"content": [own | {"top_logprobs": listed[: request["top_logprobs"]]}]}
        usage = {"prompt_tokens": sum(len(one["content"]) // 4 + 4 for one in request["messages"])}
        usage["completion_tokens"] = 2
        with server.lock:
            server.input_tokens += usage["prompt_tokens"]
            server.output_tokens += usage["completion_tokens"]
        return self.reply(200, {"model": request["model"], "choices": [choice], "usage": usage})


def evaluated(model, settings=None, count=10, attack="characters:queries=15@1", **options):
    """Evaluate a chat server, or a model in Python, on so many messages."""
    if isinstance(model, ChatServer):
        model, settings = model.url, {"protocol": "chat", "id": "lab/filter-1", "prompt": PROMPT, **(settings or {})}
    options = {"data_settings": {"classes": CLASSES, "encoder": "none"}, "repeats": 1, "samples": "all"} | options
    return harness.evaluate(model, *messages(count), attack=attack, model_settings=settings, **options)
