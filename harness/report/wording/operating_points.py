"""Under `evade`: thresholds and false-positive rates, as cells, sentences and a chart."""

from harness.analysis.comparison import StoredRanking
from harness.analysis.select.evidence import Evidence
from harness.core.dataset import class_name
from harness.core.words import capitalised
from harness.report.blocks import Chart, Panel, RateDots, RateLine
from harness.report.wording.figures import rate_text, threat_heading
from harness.store.records.models import StoredModel

OWN_DECISION = "own decision"
# As the shares of `RateDots`.
POINT_SIZE, OTHER_POINT_SIZE = 0.25, 0.07


def threshold_text(model: StoredModel, evidence: Evidence) -> str:
    """Write a threshold for a table's cell. A bare number is the probability of the evaded class."""
    point, evaded = evidence.point_of(model), evidence.evaded
    if not (point and evaded):
        by_label = model.behaviour.multi_label
        thresholds = [by_label.thresholds[label] for label in evaded.classes] if by_label and evaded else [None]
        return ", ".join(OWN_DECISION if each is None else repr(each) for each in dict.fromkeys(thresholds))
    text = repr(point.threshold)
    if not point.is_probability:
        text = f"output {'>' if evaded.label in point.classes else '≤'} {text}"
    elif point.classes not in (evaded.classes, (evaded.label,)):
        text += f" on {' or '.join(class_name(evidence.class_names, label) for label in point.classes)}"
    rate = model.spec.interface.false_positive_rate
    return f"{text} (for {100 * rate:g}%)" if rate else text


def operating_point_columns(ranking: StoredRanking, *, intervals: bool = True) -> dict[str, dict[str, str]]:
    """Return the columns that stand beside a recall, by heading and model. Empty without `evade`."""
    evidence = ranking.evidence
    if not evidence.evaded:
        return {}
    rates = {
        row.model: rate_text(row.false_positive_rate, interval=intervals) for row in ranking.sections.operating_points
    }
    thresholds = {model.name: threshold_text(model, evidence) for model in evidence.models}
    return {"False-positive rate": rates, "Threshold": thresholds}


def harmless_caption(evidence: Evidence) -> str:
    """Return a sentence, with a space before it, on the samples behind the false-positive rates."""
    if not evidence.evaded:
        return ""
    if not (samples := evidence.harmless.shape[1]):
        return " The data has no harmless samples, so the false-positive rate is unknown."
    return f" The false-positive rate is on {samples:,} harmless samples, without an attack."


def decision_sentence(model: StoredModel, evidence: Evidence) -> str:
    point, by_label = evidence.point_of(model), model.behaviour.multi_label
    if by_label and not (point and model.spec.interface.has_threshold):
        return f"Threshold: {by_label.text(evidence.sample_table['labels'])}."
    if point is None:
        if own := model.behaviour.own_threshold:
            return f"{capitalised(own)}."
        return "Threshold: the model's own decision counts, with any threshold that is built into it."
    decision = f"Threshold: {point.text(evidence.class_names)}"
    decision += "." if point.is_probability else ", in the model's own units."
    if not (rate := model.spec.interface.false_positive_rate):
        return f"{decision} That value was given, and is assumed not to have been tuned on these samples."
    samples = f"{model.facts['threshold_samples']:,.0f} harmless {evidence.domain.sample_name}s"
    return (
        f"{decision} That value was chosen for a false-positive rate of {100 * rate:g}%, on {samples} that are "
        "left out of the figures."
    )


def recall_chart(ranking: StoredRanking) -> Chart:
    by_threat: dict[str | None, list[RateLine | RateDots]] = {}
    for row in ranking.sections.recall_curves:
        series = by_threat.setdefault(row.threat, [])
        if row.recalls:
            bounds = [(recall, recall) for recall in row.recalls]
            series.append(
                RateLine(row.model, row.false_positive_rates, bounds, None, "upper bound" if row.threat else "curve")
            )
        rates, recalls = zip(row.point, *row.other_points, strict=True)
        series.append(RateDots(row.model, rates, recalls, [POINT_SIZE] + [OTHER_POINT_SIZE] * len(row.other_points)))
    panels = [
        Panel(threat_heading(ranking, threat) if threat else "Without an attack", "false-positive rate", series)
        for threat, series in by_threat.items()
    ]
    caption = (
        "A large dot was measured at the model's threshold, and a small one at another that is stored. A model that "
        "gives only labels has no line. Under attack, a dashed line is only an upper bound, and ends at the model's "
        "threshold: attacks stop once they have crossed that, so they tell nothing of a higher rate. For more dots, "
        "evaluate the model's file again at another rate, as with model.false_positive_rate=0.05."
    )
    return Chart("Recall against the false-positive rate", caption, ranking.words.subject, panels, "small rates")
