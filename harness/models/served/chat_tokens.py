"""How many tokens a query to a chat model takes, known without its tokeniser."""

from harness.core.dataset import Split
from harness.core.prompts import filled
from harness.core.serving import Served

# A token has at least one byte. These leave room for markup, and show that the answer has ended.
SPARE_TOKENS = 4
# English has about four. Attacks write rare words and characters, which have fewer.
BYTES_PER_TOKEN = 3
# The marks around the messages, and the system prompt that many servers add where there is none.
TEMPLATE_TOKENS = 30
SAMPLES_MEASURED = 1000


def most_output_tokens(served: Served) -> int:
    return served.max_tokens or max((len(answer.encode()) for answer in served.answers), default=0) + SPARE_TOKENS


def tokens_per_query(served: Served, split: Split) -> float:
    """Return a generous estimate of the tokens in and out, for a sample of average length."""
    assert served.prompt is not None
    samples = split.inputs(slice(None, None, max(1, len(split) // SAMPLES_MEASURED)))
    messages = [(served.system_prompt or "") + filled(served.prompt, sample) for sample in samples]
    size = sum(len(message.encode(errors="replace")) for message in messages) / len(messages)
    return size / BYTES_PER_TOKEN + TEMPLATE_TOKENS + most_output_tokens(served)
