"""What counts as a word, and the English words that attacks on words leave alone."""

import re
from difflib import SequenceMatcher

from harness.domains.text.batches import Text

# In a group, so that splitting by it gives separators and words in turn.
WORD = re.compile(r"(\w+(?:['’-]\w+)*)")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


NEGATIONS = word_set(
    "no not n't never neither nor none nobody nothing nowhere without cannot hardly barely scarcely seldom rarely "
    "non nary nay naught nought nil zero"
)
# Articles, pronouns, auxiliaries, prepositions, conjunctions, and what a tokeniser leaves of contractions.
STOP_WORDS = word_set(
    "a an the this that these those some any each all both few more most other own same such "
    "i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers "
    "herself it its itself they them their theirs themselves what which who whom when where why how "
    "am is are was were be been being have has had having do does did doing can will should "
    "about above after against at before below between by down during for from in into of off on out over through to "
    "under until up with and as because but if or so than while again further here just now once only then there too "
    "very no nor not s t d ll m re ve"
)


def count_words(text: Text) -> int:
    return sum(len(WORD.findall(part)) for part in text)


def words_changed(clean: Text, changed: Text) -> int:
    """How many words of `clean` are no longer there as they were. What stands between spaces counts as one."""
    count = 0
    for before, after in zip(clean, changed, strict=True):
        matcher = SequenceMatcher(None, before.split(), after.split(), autojunk=False)
        for kind, start, end, _, _ in matcher.get_opcodes():
            if kind != "equal":
                count += max(1, end - start)
    return count
