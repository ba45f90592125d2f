"""The built-in attacks on texts, by kind. Paths stand for classes, so reading this imports none."""

from harness.attacks.table import GENERAL_ATTACKS

TEXT_ATTACKS = {
    **GENERAL_ATTACKS,
    "characters": "harness.domains.text.attacks.characters.Characters",
    "corruption": "harness.domains.text.attacks.corruption.Corruption",
    "deepwordbug": "harness.domains.text.attacks.deepwordbug.DeepWordBug",
    "paraphrases": "harness.domains.text.attacks.paraphrases.Paraphrases",
    "strongest": "harness.domains.text.attacks.strongest.StrongestOnTexts",
    "synonyms": "harness.domains.text.attacks.synonyms.Synonyms",
}
