"""The built-in defence of texts. The oracle is the text before it was disguised."""

# ruff: noqa: RUF001
import string
import sys
import unicodedata

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessError
from harness.domains.text.batches import decode, encode
from harness.domains.text.language.disguises import insertions
from harness.domains.text.language.lookalikes import lookalikes, reading
from harness.domains.text.language.normalising import normalised
from harness.domains.text.models.defences import behind_normalising
from harness.domains.text.models.transformer import Transformer
from harness.models.classifier import Classifier
from tests.domains.text.support import evaluate, reviews
from tests.support import run

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
PLAIN = string.ascii_letters + string.digits
UNSEEN = "\u200b\u200c\u200d\u2060\xad\ufeff\u034f\ufe0f\u202e\u2066\U000e0041\U000e0100\u3164\x08"
HONEST = [
    "Привет! У нас сор, а у вас ОК? Купите iPhone 15 и HP за 3000 ₽.",
    "Ура",
    "Her letter said: «Я вас люблю, а он нет», and that was all there was to it.",
    "Ο ήλιος και το φεγγάρι, ΤΟ ΝΕΟ ΚΑΙ ΩΡΑΙΟ",
    "你好，世界！二〇二四年（一月）…　买了iPhone。",
    "カタカナとひらがな、力とカ！",
    "안녕하세요 ㅋㅋㅋ ㅠㅠ",
    "น้ำทำงาน ๑๐ บาท",
    "می\u200cخواهم ۱۵ کتاب",
    "שלום וApple",
    "क्\u200dष और १० रुपये",
    "Işık ılık değil",
    "Ça coûte 1½ € pour 10² m, don´t: 3×4",
    "I ❤\ufe0f it 👨\u200d👩\u200d👧 👍🏽 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3 ‼\ufe0f ℹ\ufe0f 🇩🇪",
    "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f wins",
    "⠓⠑⠇⠇⠕\u2800⠽⠕⠥",
    "అందం మంచిది, Tom",
    "Іван має 5О і 2∣4, 5м×3м, 500 ℮",
    "two\tlines\nof 1l0O text",
]


@pytest.mark.parametrize("text", HONEST)
def test_honest_text_keeps_its_spelling(text):
    assert normalised(text) == text


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("ｆｒｅｅ\xa0𝐩𝐫𝐢𝐳𝐞！ ⓦⓘⓝ ﬁve", "free prize! win five"),
        ("fr\u0435\u0435 \u0455\u0435\u0445 s℮x", "free sex sex"),
        ("Бесплатный fr\u0435\u0435 пpив\u200beт", "Бесплатный free привет"),
        ("免\u200b费fr\u0435\u0435，ｗｉｎ", "免费free，win"),
        ("caf\u0435\u0301 pr\u0131ze", "café prize"),
        ("👍\U000e0068\U000e0069 a\u200db", "👍 ab"),
        ("ki\u0406\u0406 \u0406oser \u0406diot K\u01c0LL 1\u041e0 H\U0001d7ceT", "kill loser Idiot KILL 100 HOT"),
        ("idi\u0c02t \u017fool ki\u2800l\ufff9l he\U0001d7cf\uffe8o", "idiot fool kill hello"),
        ("иди\u0c02т и ду\u2374\u237aк", "идиот и дурак"),
        ("Congre\u017fs \u017faid 5ℓ Ｗｉｎ１０", "Congress said 5l Win10"),
        ("新しいWindows１１", "新しいWindows11"),
    ],
)
def test_disguises_are_undone_in_any_script(text, plain):
    assert normalised(text) == plain


def sure_lookalikes(plain):
    """Return the letters and digits that pass for this character before any other."""
    return [other for other in lookalikes(plain) if other.isalnum() and reading(other) == plain and other != "\u017f"]


def test_every_lookalike_of_an_ascii_character_is_undone_in_a_word_and_alone():
    pairs = [(plain, other) for plain in PLAIN for other in lookalikes(plain)]
    assert len(pairs) > 1000 and {plain for plain, _ in pairs} == set(PLAIN)
    for plain, other in pairs:
        word = "so 7{}7" if plain.isdigit() else "so X{}X" if plain.isupper() else "so x{}x"
        # Among digits, a symbol is mathematics.
        if other.isalnum() or plain.isalpha():
            assert normalised(word.format(other)) == word.format(plain) or (plain, other) == ("1", "ℓ")
    assert all(normalised(f"so {other}") == f"so {plain}" for plain in PLAIN for other in sure_lookalikes(plain))


def test_every_invisible_character_of_the_threat_is_removed():
    assert normalised(f"fr{insertions('invisible', 'r', 'e')}ee") == "free"


def test_every_format_character_without_a_glyph_is_removed():
    points = map(chr, range(sys.maxunicode))
    unseen = [each for each in points if unicodedata.category(each) == "Cf" and unicodedata.bidirectional(each) == "BN"]
    assert len(unseen) > 100 and normalised(f"fr{''.join(unseen)}ee") == "free"


@SEEDED
@given(st.text(PLAIN + " .!'", max_size=12), st.randoms())
def test_any_mix_of_lookalikes_and_invisibles_in_english_is_undone(text, generator):
    letters = [generator.choice([each, *sure_lookalikes(each)]) + generator.choice(["", *UNSEEN]) for each in text]
    # Their word decides among these, and a random one may be spelt in any way.
    alike = str.maketrans("I1O", "ll0")
    assert normalised(f"so {''.join(letters)}").translate(alike) == f"so {text}".translate(alike)


@SEEDED
@given(st.text(max_size=20))
def test_no_text_keeps_a_zero_width_space_or_a_mark_of_direction(text):
    assert not set("\u200b\u202e") & set(normalised("\u200b\u202e".join(text)))


def test_the_model_gets_the_plain_text_and_its_gradient_reaches_the_disguised_one(transformer):
    reader = Transformer(*transformer, limit=6)
    plain = Classifier(reader, reader=reader, padded=False)
    defended = behind_normalising(plain)
    text, disguised = "the film is dull and sad", "\u200bthe ﬁlm\u200b\u200b is d\u200bul\U0001d425 and sad"
    assert torch.equal(defended.logits(encode([disguised])), plain.logits(encode([text])))

    def gradient(model, text):
        return model.gradient(encode([text]), torch.zeros(1), lambda logits, _: logits[:, 0])[0, 0]

    expected, found = gradient(plain, text), gradient(defended, disguised)
    assert torch.equal(found[found != 0], expected[expected != 0])
    # Each token's last character has its gradient.
    assert "".join(disguised[at] for at in found.nonzero().flatten()) == "ems\U0001d425"
    (((start, end),),) = defended.reader.spans(decode(encode([disguised])))
    assert disguised[start:end] == disguised.removesuffix(" and sad")


def test_characters_is_guided_as_well_behind_it(transformer):
    plain, defended = (
        evaluate(transformer, *reviews(6), "characters:queries=40@2", defence=defence)
        for defence in (None, "normalise")
    )
    assert defended.name.endswith("-with-normalise") and plain.success_rate > 0
    assert defended.outcomes[["status", "queries"]].equals(plain.outcomes[["status", "queries"]])


def test_it_chains_with_a_users_defence_in_the_given_order(pipeline):
    def censored(texts):
        return [text.replace("great", "awful") for text in texts]

    texts = ["gr\u0435at gr\u0435at", "dull"]
    for chain, accuracy in ((["normalise", censored], 0.5), ([censored, "normalise"], 1)):
        assert evaluate(pipeline, texts, [1, 0], "characters@0", defence=chain).clean_accuracy == accuracy


def test_other_domains_refuse_it_before_any_training(blank):
    assert "defence.normalise is for texts" in run("train", "defence=normalise").err
    with pytest.raises(HarnessError, match=r"defence\.normalise"):
        evaluate(len, ["a"], [0], "characters", defence={"normalise": "yes"})
