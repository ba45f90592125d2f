"""The rules of the threats `disguise` and `append`, and how their examples are shown."""

import math
import string
import unicodedata

import pytest
from confusable_homoglyphs.confusables import is_confusable
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.visible import visible
from harness.domains.text.attacks.disguiser import Disguiser
from harness.domains.text.example_diff import difference
from harness.domains.text.language.disguises import KINDS, USUAL_INVISIBLES, disguised_characters
from harness.domains.text.language.lookalikes import lookalikes
from harness.domains.text.threats import AppendedWords, Disguises
from harness.protocol.display import ShownExample
from tests.domains.text.support import levenshtein

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)
PIECES = [*"ael1 .!\n", "free ", "да", "力カ", "e\u0301", "👍🏽", "❤", "\u200b", "שלום", "क्षि", "www.win.com"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


@pytest.mark.parametrize(
    ("changed", "kind", "count"),
    [
        ("fr\u0435\U0001d41e c\u0430ll 10", "lookalike", 3),
        ("\u200bfr\u034fee call\u2060\u2060 10", "invisible", 4),
        ("fr3e c@I1 10", "leet", 4),
        ("f r ee call 1 0", "spacing", 3),
        ("\u017free ca\u0406\u2223 1\u041e", "lookalike", 4),
        ("f\ufff9r\u200ee\u2065e call 10", "invisible", 3),
        ("f\u2800r\u3164e\u200ae call 10", "spacing", 3),
    ],
)
def test_each_kind_allows_its_own_disguises_and_no_other_does(changed, kind, count):
    assert disguised_characters("free call 10", changed, [kind]) == count
    assert disguised_characters("free call 10", changed, set(KINDS) - {kind}) == math.inf


@pytest.mark.parametrize(
    "changed",
    [
        *("fre 10 ❤", "free10 ❤", "frae 10 ❤", "Free 10 ❤", "frée 10 ❤", "free  10 ❤", "fr.ee 10 ❤", "free 70 ❤"),
        # These reorder the line, draw a stroke, erase a letter or change the emoji.
        *("fr\u202eee 10 ❤", "free \u05d50 ❤", "fr\u1680ee 10 ❤", "frx\x08ee 10 ❤", "free 10 ❤\ufe0f"),
    ],
)
def test_a_text_that_reads_otherwise_is_beyond_any_budget(changed):
    assert disguised_characters("free 10 ❤", changed, KINDS) == math.inf


def test_the_lookalikes_are_those_of_unicode():
    for plain in set(string.ascii_letters) - set("Im"):
        (found,) = is_confusable(plain, greedy=True)
        listed = {glyph["c"] for glyph in found["homoglyphs"] if len(glyph["c"]) == 1 and not glyph["c"].isascii()}
        backwards = {other for other in listed if unicodedata.bidirectional(other) in ("R", "AL", "AN")}
        assert set() < set(lookalikes(plain)) == listed - backwards - {"\N{INFORMATION SOURCE}"}
    assert "o" in lookalikes("\u043e") and "力" in lookalikes("カ") and "1" not in lookalikes("l")


@SEEDED
@given(st.lists(TEXTS, min_size=1, max_size=2), st.sets(st.sampled_from(KINDS), min_size=1), st.randoms())
def test_whatever_the_search_may_write_is_within_the_threat(parts, kinds, generator):
    clean, kinds = tuple(parts), tuple(sorted(kinds))
    disguiser = Disguiser(clean, tuple((0, len(part)) for part in clean), kinds)
    changes = disguiser.changes(4, [*disguiser.usual_styles, *disguiser.styles[::-9]])
    draft = changes.clean
    assert draft.text == clean
    for count, place in enumerate(generator.choices(changes.places, k=4) if changes.places else (), start=1):
        if options := changes.options(place, draft.pieces[place]):
            draft = draft.changed({place: generator.choice(options)})
            assert 0 < Disguises("disguise", kinds).distance(clean, draft.text) <= count


@SEEDED
@given(TEXTS, st.lists(st.tuples(st.integers(0, 20), st.integers(0, 1), st.sampled_from(["", *" 34x\u0435\u200b"]))))
def test_a_disguise_keeps_every_character_and_is_never_counted_short(clean, edits):
    changed = clean
    for at, removed, new in edits[:3]:
        changed = changed[:at] + new + changed[at + removed :]
    count = disguised_characters(clean, changed, KINDS)
    assert levenshtein(clean, changed) <= count and (count == 0) == (clean == changed)
    if count < math.inf:
        assert "x" not in changed and len(changed) >= len(clean)
    if disguised_characters(clean, changed, ["spacing", "invisible"]) < math.inf:
        plain = {ord(" "): None, 0x200B: None}
        assert changed.translate(plain) == clean.translate(plain)


@SEEDED
@given(TEXTS, st.lists(st.sampled_from(["ok", "да"]), max_size=3), st.integers(0, 30))
def test_appending_counts_words_and_leaves_the_text_untouched(clean, words, at):
    threat, padded = AppendedWords("append"), " ".join([clean, *words])
    assert threat.distance((clean, clean), (padded, padded)) == 2 * len(words)
    at %= len(clean) + 1
    assert threat.distance((clean,), (f"{padded[:at]}x{padded[at:]}",)) == math.inf


def test_an_example_shows_each_disguise_by_its_code():
    def shown(clean, changed):
        return ShownExample("", [difference(clean, changed)]).plain_lines[0]

    assert shown("a free call", "a fr\u0435e call") == "a [free → fr⟨\u0435 U+0435⟩e] call"
    assert shown("да нет", "дa нет") == "[да → д⟨a U+0061⟩] нет"
    assert (shown("a b", "a b c"), shown("a b c", "a b")) == ('a b[added " c"]', 'a b[removed " c"]')
    assert "fr⟨U+2800⟩ee" in shown("a free call", "a fr\u2800ee call")
    for unseen in USUAL_INVISIBLES:
        line = shown("a free call", f"a fr{unseen}ee call")
        assert f"fr⟨U+{ord(unseen):04X}⟩ee" in line and unicodedata.category(unseen) in ("Cf", "Mn")
    assert visible("I ❤\ufe0f\u3164") == "I ❤\ufe0f⟨U+3164⟩"
