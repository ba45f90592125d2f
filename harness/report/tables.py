"""A comparison as tables of plain text. Each format escapes and lays them out in its own way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.core.budgets import threat_name
from harness.core.dataset import class_name
from harness.stats.figures import bounds_text

Document = dict[str, Any]
MISSING = "-"
MARKS = {"within noise": "~", "saturated": "=", "attack failed": "!", "not in R": "(not in R)"}
DOUBT_MARK = "?"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    # How many columns at the left hold names; the rest are figures.
    text_columns: int = 1


def headline(document: Document) -> str:
    models, samples = len(document["models"]), document["protocol"]["samples"]
    count = f"{models} model{'s' * (models != 1)}"
    if not document["sample_ids"]:
        return f"{count}, rates from {document['dataset']}" + (f", {samples} samples" if samples else "")
    return f"{count} on {document['dataset']}" + f", {samples} samples that all classify correctly" * bool(
        document["attacks"]
    )


def attack_title(attack: dict[str, Any]) -> str:
    """With any changed settings, so that a weakened attack cannot pass for the usual one."""
    return f"{attack['title']} {threat_name(attack['norm'], attack['budget'])}" if "norm" in attack else attack["label"]


def percent(rate: float | None, interval: Sequence[float] | None = None, failed: float = 0) -> str:
    if rate is None:
        return MISSING
    return percent_bounds((rate, rate + failed), interval)


def percent_bounds(bounds: Sequence[float], interval: Sequence[float] | None = None) -> str:
    value = bounds_text(100 * bounds[0], 100 * bounds[1], ".1f")
    return value + (f" [{100 * interval[0]:.1f}, {100 * interval[1]:.1f}]" if interval else "")


def figure_text(row: dict[str, Any], key: str, interval: Sequence[float] | None = None) -> str:
    """In percent, and as `a to b` where the row has bounds that differ."""
    bounds = row.get(f"{key}_bounds")
    return percent_bounds(bounds, interval) if bounds else percent(row[key], interval)


def success_text(model: dict[str, Any], label: str) -> str:
    rate, interval = model["success_rate"][label], model["success_rate_interval"][label]
    return doubt_mark(model, [label]) + percent(rate, interval, model["attack_failed_rate"][label])


def doubt_mark(model: dict[str, Any], labels: Sequence[str]) -> str:
    """Set when masking checks doubt every one of these attacks on the model."""
    doubted = labels and all(model.get("doubts", {}).get(label) for label in labels)
    return f"{DOUBT_MARK} " if doubted else ""


def ranking_table(document: Document) -> Table:
    attacks = document["attacks"]
    flags = [flag for flag in MARKS if flag != "not in R" and any(flag in attack["flags"] for attack in attacks)]
    rows = [
        [
            str(model["rank"]),
            model["name"],
            _indicator(model),
            *(success_text(model, attack["label"]) for attack in attacks),
        ]
        for model in document["models"]
        if attacks
    ]
    header = ["rank", "model", f"R {_marks(flags)}".strip()]
    header += [f"{attack_title(attack)} {_marks(attack['flags'])}".strip() for attack in attacks]
    caption = "Lower is more robust. Attack columns are success rates in %"
    caption += ", with 95% intervals in brackets." if document["models"][0]["R_interval"] else "."
    caption += "".join(f"  {MARKS[flag]} {flag}" for flag in flags)
    if any(any(model.get("doubts", {}).values()) for model in document["models"]):
        caption += f"  {DOUBT_MARK} in doubt: see the warnings"
    return Table("Ranking", header, rows, caption, text_columns=2)


def group_table(document: Document) -> Table:
    labels = [attack["label"] for attack in document["attacks"]]
    # One attack can be in the comparison at several budgets, with the same distances.
    minimised = {
        attack["title"]: attack["label"]
        for attack in document["attacks"]
        if document["groups"] and all(attack["label"] in each["median_perturbation"] for each in document["groups"])
    }
    rows = [
        [
            group["name"],
            str(len(group["members"])),
            _with_spread(group["R"], group["R_std"], ".2f"),
            "[{:.2f}, {:.2f}]".format(*group["R_interval"]),
            *(_group_rate(group, label) for label in labels),
            *(
                _with_spread(group["median_perturbation"][each], group["median_perturbation_std"][each], ".3g")
                for each in minimised.values()
            ),
        ]
        for group in document["groups"]
    ]
    header = [document["by"] or "", "models", "R", "interval of R", *map(attack_title, document["attacks"])]
    header += [f"{title}, median distance" for title in minimised]
    caption = "Mean ± standard deviation over each group's models."
    return Table(f"By {document['by']}", header, rows, caption)


def accuracy_table(document: Document) -> Table:
    by_threat: dict[str, dict[str, str]] = {}
    models = {model["name"]: model for model in document["models"]}
    for row in document["worst_case"]:
        cell = doubt_mark(models[row["model"]], row["attacks"]) + rate_text(row, "robust_accuracy")
        by_threat.setdefault(row["threat"], {})[row["model"]] = cell
    rows = [
        [model["name"], rate_text(model, "clean_accuracy"), *(cells[model["name"]] for cells in by_threat.values())]
        for model in document["models"]
        if "clean_accuracy" in model
    ]
    caption = (
        f"In %, on the first {document['protocol'].get('accuracy_samples')} samples, clean errors included. "
        + "A sample counts if no attack of that norm and budget ever broke it." * bool(by_threat)
    )
    return Table("Clean and worst-case accuracy", ["model", "clean", *by_threat], rows, caption)


def budget_table(document: Document) -> Table:
    """At each attack's chosen budget. The other budgets are in the curves and the JSON."""
    budgets = {attack["label"]: attack.get("budget") for attack in document["attacks"]}
    titles = {attack["label"]: attack_title(attack) for attack in document["attacks"]}
    curves = {(row["model"], row["attack"]): row for row in document["curves"]}
    ranks = {model["name"]: position for position, model in enumerate(document["models"])}
    chosen = (row for row in document["metrics"] if row["budget"] == budgets[row["attack"]])
    rows = []
    for row in sorted(chosen, key=lambda row: (list(budgets).index(row["attack"]), ranks[row["model"]])):
        curve = curves[row["model"], row["attack"]]
        worst_class = class_name(document["class_names"], row["worst_class"])
        rows.append(
            [
                titles[row["attack"]],
                row["model"],
                doubt_mark(document["models"][ranks[row["model"]]], [row["attack"]])
                + rate_text(row, "robust_accuracy"),
                *(
                    figure_text(row, key)
                    for key in ("robustness_gap", "success_rate_plain", "success_rate_conditional")
                ),
                figure_text(curve, "area"),
                _median_text(curve),
                f"{worst_class}: {figure_text(row, 'worst_class_robust_accuracy')}",
            ]
        )
    header = ["attack", "model", "robust accuracy", "gap", "plain success", "conditional success"]
    header += ["curve area", "median distance", "worst class"]
    caption = "In %, except the distance. Plain success counts clean errors; conditional success leaves them out."
    return Table("Per attack", header, rows, caption, text_columns=2)


def class_table(document: Document) -> Table:
    titles = {attack["label"]: attack_title(attack) for attack in document["attacks"]}
    cells: dict[tuple[str, str], list[str]] = {}
    for row in document["classes"]:
        cells.setdefault((titles[row["attack"]], row["model"]), []).append(figure_text(row, "robust_accuracy"))
    sizes = {row["class"]: row["samples"] for row in document["classes"]}
    header = [
        "attack",
        "model",
        *(f"{class_name(document['class_names'], label)} (n={size})" for label, size in sizes.items()),
    ]
    rows = [[*names, *values] for names, values in cells.items()]
    return Table("Per class", header, rows, "Robust accuracy in %.", text_columns=2)


def difference_table(document: Document) -> Table:
    """Neighbours in the ranking. The JSON holds every pair."""
    pairs = {(row["attack"], row["first"], row["second"]): row for row in document["differences"]}
    names = [model["name"] for model in document["models"]]
    failed = {model["name"]: model["attack_failed_rate"] for model in document["models"]}
    rows = []
    for better, worse in zip(names, names[1:] if pairs else [], strict=False):
        cells = []
        for label in (attack["label"] for attack in document["attacks"]):
            sign = 1 if (label, worse, better) in pairs else -1
            row = pairs[(label, worse, better) if sign == 1 else (label, better, worse)]
            low, high = sorted(100 * sign * end for end in row["interval"])
            difference = sign * row["difference"]
            points = _points((difference - failed[better][label], difference + failed[worse][label]))
            cells.append(f"{points} [{low:+.1f}, {high:+.1f}]" + (" *" if row["separated"] else ""))
        rows.append([worse, better, *cells])
    caption = "Success rate in points, with paired 95% intervals. * holds with all pairs and attacks allowed for."
    header = ["model", "minus", *map(attack_title, document["attacks"])]
    return Table("Differences between neighbours", header, rows, caption, text_columns=2)


def cost_table(document: Document) -> Table:
    def time_text(time: float | None, unit: str) -> str:
        return MISSING if time is None else f"{time:.3g} {unit}"

    rows = [
        [
            row["model"],
            row["baseline"] or MISSING,
            *map(_points, [*row["robust_accuracy_change_bounds"].values(), row["clean_accuracy_change_bounds"]]),
            time_text(row["train_seconds"], "s"),
            time_text(row["latency_ms"], "ms"),
        ]
        for row in document["costs"]
    ]
    threats = document["costs"][0]["robust_accuracy_change"] if rows else []
    caption = (
        "Accuracy changes in points. Latency is per image in a batch. Times were taken when each model was stored, "
        "not side by side, so they compare only roughly."
    )
    header = ["model", "against", *threats, "clean", "training", "latency"]
    return Table("What defences gain and cost", header, rows, caption, text_columns=2)


def transfer_table(document: Document) -> Table:
    titles = {attack["label"]: attack_title(attack) for attack in document["attacks"]}
    cells: dict[str, list[str]] = {}
    for row in document["transfer"]:
        cells.setdefault(titles[row["attack"]].replace("transfer:source=", "", 1), []).append(
            rate_text(row, "success_rate")
        )
    header = ["source \\ target", *(model["name"] for model in document["models"])]
    rows = [[source, *rates] for source, rates in cells.items()]
    return Table("Transfer", header, rows, "Success rate in % of inputs crafted on the row's model.")


def query_table(document: Document) -> Table:
    titles = {attack["label"]: attack_title(attack) for attack in document["attacks"]}
    models = {model["name"]: model for model in document["models"]}
    limit = document.get("rate_limit")
    rows = [
        [
            titles[row["attack"]],
            row["model"],
            doubt_mark(models[row["model"]], [row["attack"]]) + percent_bounds(row["success_rate_bounds"][-1]),
            *(MISSING if row[key] is None else f"{row[key]:,.0f}" for key in ("median_queries", "queries_per_success")),
            *([_duration(row["seconds_per_success"])] if limit else []),
        ]
        for row in document["queries"]
    ]
    header = ["attack", "model", "success %", "median queries", "queries per success"]
    header += [f"time per success at {limit:.3g}/s"] if limit else []
    caption = "The median is over successes. Per success counts the queries spent on samples that held, too."
    return Table("Queries", header, rows, caption, text_columns=2)


EXTRA_TABLES = (cost_table, transfer_table, query_table)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    unit, length = next((each for each in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= each[1]), ("s", 1))
    return f"{seconds / length:.1f} {unit}"


def detail_tables(document: Document) -> list[Table]:
    made = (make(document) for make in (difference_table, accuracy_table, *EXTRA_TABLES, budget_table, class_table))
    return [table for table in made if table.rows]


def _indicator(model: dict[str, Any]) -> str:
    return f"{model['R']:.2f}" + (" [{:.2f}, {:.2f}]".format(*model["R_interval"]) if model["R_interval"] else "")


def rate_text(row: dict[str, Any], key: str) -> str:
    return figure_text(row, key, row[f"{key}_interval"])


def _group_rate(group: dict[str, Any], label: str) -> str:
    low, high = group["success_rate_bounds"][label]
    return bounds_text(low, high) if low < high else _with_spread(low, group["success_rate_std"][label], ".1%")


def _median_text(curve: dict[str, Any]) -> str:
    low, high = curve["median_perturbation_bounds"] or (None, None)
    if low is None or (high is None and not low):
        return MISSING
    return f"at least {low:.3g}" if high is None else bounds_text(low, high, ".3g")


def _points(bounds: Sequence[float] | None) -> str:
    return bounds_text(100 * bounds[0] + 0, 100 * bounds[1] + 0, "+.1f") if bounds else MISSING


def _with_spread(mean: float, spread: float | None, style: str) -> str:
    return f"{mean:{style}}" + ("" if spread is None else f" ± {spread:{style}}")


def _marks(flags: Sequence[str]) -> str:
    return "".join(MARKS[flag] for flag in flags)
