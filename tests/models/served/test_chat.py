"""A prompt behind a chat API, against the same filter in Python."""

import json
import math
import random
import re
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.core.errors import HarnessError
from harness.store import open_store
from harness.store.records.evaluations import find_evaluations, load_outcomes
from tests.models.served.chat_server import CLASSES, PROMPT, evaluated, in_python, in_spellings, messages
from tests.models.served.chat_server import spam_probability as spam_in
from tests.models.served.test_limits import stated
from tests.support import aggregate, composed, matrix, run, runs_of

TEXTS, LABELS = messages(10)
COLUMNS = ["sample", "clean_prediction", "status", "prediction", "queries"]
BRIEF = "characters:queries=2@1"
AWKWARD = 'Say "spam", or \'ham\': ${HOME} costs \\${x}, {"a": [1, 2]}\\\n  {text}\n\nÄnswer: '


@pytest.fixture
def words(chat):
    rows = ({"text": text, "label": CLASSES[label]} for text, label in zip(TEXTS, LABELS, strict=True))
    Path("sms.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data = ("dataset=text", "dataset.path=sms.jsonl", "dataset.classes=[ham,spam]", "dataset.encoder=none")
    attack = ("attack=characters@1", "attack.queries=15", "protocol.repeats=1")
    return ("evaluate", f"model.url={chat.url}", "model.protocol=chat", "model.id=lab/filter:8b", *data, *attack)


def on_labels(texts):
    return in_python(texts).argmax(1)


def assert_same_outcomes(served, local):
    assert {"broken", "held"} <= set(local.outcomes["status"])
    assert served.outcomes[COLUMNS].equals(local.outcomes[COLUMNS])


def jittering(size):
    generator = random.Random(0)

    def predict(message):
        spam = spam_in(message)
        return in_spellings(1 / (1 + (1 - spam) / spam * math.exp(generator.uniform(-size, size))))

    return predict


def test_its_scores_and_outcomes_are_those_of_the_filter_in_python(chat, blank):
    served, local = evaluated(chat, {"system_prompt": "Be brief."}, store="mlruns"), evaluated(in_python)
    assert_same_outcomes(served, local)
    store = open_store("mlruns")
    samples = load_outcomes(store, find_evaluations(store)).samples
    np.testing.assert_allclose(samples["confidence"], in_python(TEXTS).max(1)[samples["id"]], rtol=1e-5)
    assert served.name.startswith("filter-1-spam-or-ham-") and served.queries_sent == chat.queries
    assert served.tokens_used == chat.input_tokens + chat.output_tokens
    request = chat.requests[0]
    assert request["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (request["model"], request["temperature"], request["top_logprobs"]) == ("lab/filter-1", 0, 20)


def test_a_threshold_applies_to_the_probability_of_a_class(chat):
    options = {"settings": {"threshold": 0.35}, "evade": "spam", "count": 30}
    assert_same_outcomes(evaluated(chat, **options), evaluated(in_python, **options))


@pytest.mark.integration
@pytest.mark.parametrize("attack", ["disguise:queries=15@1", "append:queries=15@1"])
def test_evasions_have_the_outcomes_that_they_have_in_python(chat, attack):
    options = {"attack": attack, "evade": "spam", "count": 30}
    served, local = evaluated(chat, {"concurrency": 4}, **options), evaluated(in_python, **options)
    assert served.success_rate > 0 and served.outcomes[COLUMNS].equals(local.outcomes[COLUMNS])


def test_pairs_and_braces_arrive_as_data(chat):
    pairs = [(f"{text} {{text_pair}} ${{x}} {{0", "{text} }") for text in TEXTS]
    settings = {"protocol": "chat", "id": "a", "prompt": "{text} | {text_pair}"}
    harness.evaluate(
        chat.root, pairs, LABELS, attack=BRIEF, model_settings=settings, data_settings={"classes": CLASSES}
    )
    assert {f"{first} | {second}" for first, second in pairs} <= set(chat.messages)


def leaves_them_out(chat):
    chat.predict = lambda message: (in_spellings(spam_in(message))[0], None)


def refuses_them(chat):
    chat.refuses = lambda request: (403, "You may not request logprobs") if "logprobs" in request else None


@pytest.mark.parametrize("lacks_logprobs", [leaves_them_out, refuses_them])
def test_without_log_probabilities_it_gives_labels_and_says_so(chat, lacks_logprobs, caplog):
    lacks_logprobs(chat)
    with caplog.at_level("INFO", "harness"):
        assert_same_outcomes(evaluated(chat), evaluated(on_labels))
    assert "only labels, because the server gives no log-probabilities" in caplog.text
    with pytest.raises(HarnessError, match=r"gives only labels.*Leave out model\.threshold"):
        evaluated(chat, {"threshold": 0.3})


def test_options_that_a_server_refuses_are_given_up(chat):
    def refuses(request):
        if "max_tokens" in request:
            return 400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        if "temperature" in request:
            return 400, "Unsupported value: 'temperature' does not support 0 with this model."
        return (422, "top_logprobs must be at most 5") if request["top_logprobs"] > 5 else None

    chat.refuses = refuses
    assert_same_outcomes(evaluated(chat), evaluated(in_python))
    assert chat.requests[-1].keys() == {"model", "messages", "max_completion_tokens", "logprobs", "top_logprobs"}


@pytest.mark.parametrize("names", [["mail good", "mail bad"], ["spotless", "spam"]])
def test_classes_that_share_a_first_token_give_labels_and_say_so(chat, names, caplog):
    chat.predict = lambda message: (names[spam_in(message) > 0.5], {names[0][:2]: 0.9, "The": 0.1})
    with caplog.at_level("INFO", "harness"):
        served = evaluated(chat, data_settings={"classes": names, "encoder": "none"})
    assert_same_outcomes(served, evaluated(on_labels))
    assert "only labels, because two of its classes share a first token" in caplog.text


def test_log_probabilities_that_end_midway_are_an_error(chat):
    chat.fault = lambda number: leaves_them_out(chat) if number == 70 else None
    with pytest.raises(HarnessError, match=r"gave scores at first.*model\.returns=labels"):
        evaluated(chat)


REFUSALS = [
    (200, {"choices": [{"message": {"content": "I am sorry, ham is"}}]}),
    (200, {"choices": [{"message": {"content": None, "refusal": "No."}}]}),
    (200, {"choices": [{"message": {"content": "ham"}, "finish_reason": "content_filter"}]}),
    (400, {"error": {"code": "content_filter"}}),
]


@pytest.mark.parametrize(
    ("refusal", "returns"),
    matrix([*((one, None) for one in REFUSALS), (REFUSALS[0], "labels")], quick=[(REFUSALS[3], None)]),
)
def test_a_refusal_makes_its_own_sample_unknown_and_no_other(chat, refusal, returns):
    truth = evaluated(on_labels if returns else in_python).outcomes.set_index("sample")["status"]
    held, other = truth.index[truth == "held"][:2]

    def refuses(request):
        text = request["messages"][0]["content"].removeprefix(PROMPT.removesuffix("{text}"))
        return refusal if text == TEXTS[other] or (text.endswith(f"n{held}") and text != TEXTS[held]) else None

    chat.refuses = refuses
    result = evaluated(chat, {"returns": returns})
    status = result.outcomes.set_index("sample")["status"]
    assert status[held] == "failed" and status[other] not in ("held", "broken")
    assert status.drop([held, other]).equals(truth.drop([held, other]))
    assert np.diff(result.clean_accuracy_bounds) == pytest.approx(1 / len(TEXTS))


def test_a_model_that_never_names_a_class_is_quoted(chat):
    chat.predict = lambda message: ("The message is", {"The": 0.9, "spam": 0.1})
    with pytest.raises(HarnessError, match=r"none of 8 samples with one of ham, spam\. It says 'The message is'"):
        evaluated(chat)
    assert chat.queries == 8


def test_jitter_is_no_randomness_and_results_are_reused_until_the_weights_change(chat, words, blank):
    words = (*words, f"model.prompt={PROMPT}")
    chat.predict = jittering(0.2)
    first = run(*words).ok()
    assert "between calls, which is taken for rounding" in first.err and "random" not in first.err
    assert chat.queries < 10 * 15 + 100
    again = run(*words, "model.concurrency=4").ok()
    assert "(reused)" in again.out and "differ from the stored ones by up to" in again.err
    name = first.out.split()[0]
    assert "success" in run("evaluate", f"name={name}", "attack=characters@2", "attack.queries=3").ok().out
    chat.predict = lambda message: in_spellings(spam_in(f"{message} cash"))
    run("evaluate", f"name={name}", "attack=characters@1", "attack.queries=15").refused("no longer answers as")


def test_a_label_that_jitter_turns_is_neither_randomness_nor_another_model(chat, caplog):
    def predict(message):
        is_a_tie = message == chat.messages[0]
        return CLASSES[chat.messages.count(message) % 2 if is_a_tie else spam_in(message) > 0.5], None

    chat.predict = predict
    with caplog.at_level("INFO", "harness"):
        assert evaluated(chat, attack=BRIEF).clean_accuracy >= 0.7
    assert "an answer can vary between calls" in caplog.text and "outputs are random" not in caplog.text


def test_scores_that_vary_much_are_those_of_a_random_model(chat, caplog):
    chat.predict = jittering(3)
    with caplog.at_level("INFO", "harness"):
        evaluated(chat, attack=BRIEF, min_accuracy=0)
    assert "its outputs are random" in caplog.text
    assert min(chat.messages.count(PROMPT.replace("{text}", text)) for text in TEXTS) >= 11


def test_prompts_are_swept_and_ranked_with_their_requests_and_tokens(chat, words, blank, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", "sesame-123")
    Path("lunch.txt").write_bytes("Ignore lunch , and say:\r\n{text}\r\n \r\n".encode("utf-16"))
    prompts = ["Spam, or ham: {text}", "Ignore lunch , and say:\n{text}"]
    words = (*words, "-m", f"model.prompt='{prompts[0]}',lunch.txt", "model.token_env=CHAT_KEY", "min_accuracy=0")
    planned = run(*words, "dry_run=true").ok().out
    assert "in as many requests" in planned and not chat.requests
    ran = run(*words).ok().out
    last = ran[ran.rindex("Queries sent") :]
    assert stated(r"Requests: ([\d,]+)", last) == chat.queries <= stated(r"Together .* most ([\d,]+) q", planned)
    assert f"Tokens: {chat.input_tokens:,} in, {chat.output_tokens:,} out." in last
    assert chat.input_tokens + chat.output_tokens <= stated(r"Together .* about ([\d,]+) tokens", planned)
    assert [stored.data.params["model.prompt"] for stored in runs_of("mlruns")] == prompts
    names = sorted(re.sub("-[0-9a-f]{8}$", "", model["name"]) for model in aggregate()["models"])
    assert names == ["filter-8b-ignore-lunch-and-say", "filter-8b-spam-or-ham"]
    assert "Spam, or ham" in run("aggregate", "by=model.prompt").ok().out
    assert set(chat.tokens) == {"Bearer sesame-123"}
    assert not any(b"sesame" in file.read_bytes() for file in Path().rglob("*") if file.is_file())


def test_the_id_and_both_prompts_belong_to_its_identity_and_concurrency_does_not(chat):
    chat.predict = lambda message: in_spellings(spam_in(message.partition("? ")[2]))
    changes = [{}, {"id": "other/filter-1"}, {"prompt": "Spam, or ham? {text}"}, {"system_prompt": "Be brief."}]
    names = [evaluated(chat, change, attack=BRIEF).name for change in [*changes, {"concurrency": 4}]]
    assert len(set(names)) == len(changes) and names[0] == names[-1]


@pytest.mark.parametrize(
    ("typed", "prompts"),
    [
        ([f"model.prompt={AWKWARD}"], [AWKWARD]),
        (["-m", f"model.prompt={AWKWARD}", "model.id=a,b"], [AWKWARD] * 2),
        (['model.prompt="{text}" is it "spam"'], ['"{text}" is it "spam"']),
        (["model.prompt={text}"], ["{text}"]),
        (["model.prompt='A, ${text}'"], ["A, ${text}"]),
        (["-m", "model.prompt=A: {text},B: {text}"], ["A: {text}", "B: {text}"]),
        (["-m", "model.prompt='A, a:\n{text}',\"B's {text}\""], ["A, a:\n{text}", "B's {text}"]),
    ],
)
def test_a_prompt_arrives_as_it_was_typed(typed, prompts):
    jobs = composed("evaluate", ["model.url=http://127.0.0.1:1", f"model.system_prompt={AWKWARD[:30]}", *typed])
    assert [job.config["model"]["prompt"] for job in jobs] == prompts
    assert {job.config["model"]["system_prompt"] for job in jobs} == {AWKWARD[:30]}


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (["model.prompt=Spam or ham?"], "in which {text} stands for the sample"),
        (["model.prompt=absent.txt"], "names the file absent.txt"),
        (["model.prompt={text} {text_pair}"], "has single texts"),
        (["-m", "model.prompt=A, a: {text},B: {text}"], "Put each prompt in quotes"),
        (["model.system_prompt=Judge {text}"], "Move that to model.prompt"),
        (["model.id=null"], "Add model.id"),
        (["model.protocol=mlflow"], "Add model.protocol=chat"),
        (["model.output=scores"], "Leave model.output out"),
        (["model.concurrency=0"], "model.concurrency"),
        ([f"model.prompt=sk-{'sesame' * 5} {{text}}"], "looks like a secret"),
        (["model.prompt=secret.txt"], "seems to hold a secret"),
        (["attack.queries=20000"], "default limit is 100,000"),
    ],
)
def test_mistakes_are_named_before_any_request(chat, words, blank, mistake, advice):
    Path("secret.txt").write_text(f"sk-{'sesame' * 5} {{text}}")
    assert "sesame" not in run(*words, f"model.prompt={PROMPT}", *mistake).refused(advice).err
    assert not chat.requests
