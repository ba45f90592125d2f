"""The verdict in words: who is ahead, by how much, at what cost in clean accuracy, and what is still open."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.analysis.comparison import Ranking, StoredRanking
from harness.analysis.rank.pairwise import PairwiseTests
from harness.analysis.rank.verdict import Lead
from harness.analysis.select.groups import short_key
from harness.core.words import capitalised
from harness.protocol.suggested_attacks import Purpose
from harness.report.wording.false_positives import withheld_headline
from harness.report.wording.figures import at_most, counted, in_words, percent
from harness.report.wording.notes import worst_case_advice
from harness.report.wording.verdict_figures import (
    OPEN,
    clean_sentence,
    lead_sentence,
    open_clause,
    proof_clause,
    proof_remark,
    side_name,
)
from harness.report.wording.verdict_open import next_steps, open_points, remarks_on_r, reservations

MOST_NAMES_IN_HEADLINE = 3


@dataclass(frozen=True)
class VerdictText:
    headline: str
    # At most three.
    sentences: Sequence[str] = ()
    # What else speaks against taking the verdict at face value, and findings that can wait for the full report.
    reservations: Sequence[str] = ()
    remarks: Sequence[str] = ()
    # The most useful comes first.
    next_steps: Sequence[str] = ()
    # Where R contradicts the verdict.
    on_r: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *self.sentences])


def verdict_text(ranking: Ranking) -> VerdictText:
    pairwise, grouping = ranking.verdict.pairwise, ranking.grouping
    if pairwise is None:
        return _without_a_test(ranking)
    if grouping:
        pairwise = replace(pairwise, names=[grouping.spoken_names[name] for name in pairwise.names])
    doubts, others = reservations(ranking, pairwise), open_points(ranking, pairwise)
    first = (doubts or others or [""]).pop(0)
    last = "; ".join(filter(None, [proof_clause(ranking, pairwise), open_clause(ranking, pairwise), first]))
    return VerdictText(
        _headline(ranking, pairwise),
        [
            _sentence(each)
            for each in (lead_sentence(ranking, pairwise), clean_sentence(ranking, pairwise), last)
            if each
        ],
        list(map(_sentence, doubts)),
        list(map(_sentence, filter(None, [*others, proof_remark(ranking, pairwise)]))),
        next_steps(ranking, pairwise),
        list(map(_sentence, remarks_on_r(ranking, pairwise))),
    )


def _sentence(clause: str) -> str:
    return f"{capitalised(clause)}."


def _headline(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Say who is ahead in a few words, and no bolder than the sentences do."""
    verdict, grouping, lead = ranking.verdict, ranking.grouping, ranking.verdict.lead
    if pairwise.withheld_pairs:
        return withheld_headline(pairwise)
    if lead is None:
        return f"No clear winner: {_without_a_winner(ranking, pairwise)}"
    headline = f"{side_name(ranking, pairwise, lead.ahead)} is the most robust"
    if lead.key:
        rivals = [verdict.contrasts[lead.key].values[rival[0]] for rival in lead.rivals]
        headline = f"{side_name(ranking, pairwise, lead.ahead)} is more robust than {in_words(rivals)}"
    if grouping and len(pairwise.names) < len(grouping.groups):
        headline += ", among the groups with several seeds"
    if any(model.in_doubt for model in ranking.models):
        return f"{headline}, but some figures are in doubt"
    if verdict.more_accurate_rival is not None:
        return f"{headline}, but it is less accurate"
    return f"Adversarial training wins: {headline}" if _is_won_by_training(ranking, lead) else headline


def _without_a_winner(ranking: Ranking, pairwise: PairwiseTests) -> str:
    """Leaders do not tie if each wins under some threat, or if proofs put them in order on these samples."""
    leaders = pairwise.leader_names
    share = "all" if len(leaders) == len(pairwise.names) else f"{len(leaders)} of the"
    names = f"{share} {len(pairwise.names)} {'groups' if ranking.grouping else 'models'}"
    if len(leaders) <= MOST_NAMES_IN_HEADLINE:
        names = in_words(leaders)
    if pairwise.leaders_trade_offs:
        return f"there is a trade-off {'between' if len(leaders) == 2 else 'among'} {names}"
    is_ordered = any(set(pair) <= set(pairwise.leaders) for pair in ranking.verdict.proved_pairs)
    return f"{names} {'are within noise of each other' if is_ordered else 'tie for first'}"


def _is_won_by_training(ranking: Ranking, lead: Lead) -> bool:
    """Say whether the groups are those of recipes, of which only the winner's trains on attacked inputs."""
    keys = [lead.key] if lead.key else ranking.grouping.keys if ranking.grouping else []
    if not (keys and all(key == "recipe" or key.startswith("train.pgd") for key in keys)):
        return False
    trained = [profile.adversarially_trained for profile in ranking.verdict.profiles]
    behind = [index for rival in lead.rivals for index in rival]
    return all(trained[index] == {True} for index in lead.ahead) and all(trained[index] == {False} for index in behind)


def _without_a_test(ranking: Ranking) -> VerdictText:
    if not isinstance(ranking, StoredRanking):
        if len(ranking.models) == 1:
            return VerdictText("R compares models, and one model alone has R = 0", next_steps=["Add another."])
        headline = "Whether this ranking is real cannot be told without the sample size"
        return VerdictText(headline, next_steps=["Add protocol.samples=N."])
    if not ranking.attacks:
        corruption = ranking.evidence.domain.suggested_attacks.get(Purpose.CORRUPTION)
        advice = [f"Corruptions enter it when named, as in attacks=[{corruption.example}]."] if corruption else []
        return VerdictText("No attack has run, so there is no ranking", advice)
    if not ranking.grouping:
        return _on_one_model(ranking)
    key = " and ".join(map(short_key, ranking.grouping.keys))
    if len(ranking.grouping.groups) == 1:
        return VerdictText(f"All these models have the same {key}, so there are no groups to compare")
    advice = ["Train two or more, or leave out by= to compare these trained models."]
    return VerdictText(f"One seed per {key} supports no claim about it", next_steps=advice)


def _on_one_model(ranking: StoredRanking) -> VerdictText:
    (model,), words = ranking.models, ranking.words
    weakest = min(ranking.sections.worst_case, key=lambda case: case.robust_accuracy.value)
    left = f"{at_most(weakest.is_worst_case)}{percent(weakest.robust_accuracy.bounds)}%"
    doubt = ", but some figures are in doubt" if model.in_doubt else ""
    still_open = [row.unknown for row in ranking.sections.proofs if row.threat == weakest.threat and row.unknown]
    return VerdictText(
        f"{model.name} keeps {left} {words.subject} with {ranking.threat_title(weakest.threat)}{doubt}",
        [
            f"Without an attack it has {percent(model.clean_accuracy.bounds)}%.",
            *(f"The solver leaves {counted(count, 'sample')} open: {OPEN}." for count in still_open),
            "One model alone has no rank, and its R is 0.",
        ],
        next_steps=list(filter(None, [worst_case_advice(ranking.pools)])),
    )
