"""The English words that attacks on words leave alone."""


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
