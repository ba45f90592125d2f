"""The Markdown that the MLflow UI shows in the overview of a comparison or a card."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from harness.core.visible import visible
from harness.store.runs import MAX_TAG_LENGTH

# Of the lines. The rest of the tag is for the closing sentences, and for a copy's longer links.
MAX_LENGTH = MAX_TAG_LENGTH - 800
# Markup, and what starts a list, an emoji, a mention or a link. An underscore inside a word is none of them.
MARKUP = re.compile(r"[\\`*\[\]<>&|~#@\n\r]|(?<![^\W_])_|_(?![^\W_])|:(?! )|^[^a-zA-Z]|(?i:(?<=www))\.|\.(?=\.)")


def describe_comparison(document: Mapping[str, Any], run_link: Callable[[str], str]) -> str:
    """The verdict, and a line for each model. Links give way where they would crowd out a model."""
    is_ranked = bool(document["attacks"])
    plain, linked, with_sources = [], [], []
    for model in document["models"]:
        name = _text(model["name"])
        rank, indicator = (f"Rank {model['rank']}: ", f", R = {_indicator(model)}") if is_ranked else ("", "")
        plain.append(f"- {rank}{name}{indicator}")
        linked.append(f"- {rank}[{name}]({run_link(model['run_id'])}){indicator}")
        sources = [f"[{_text(label)}]({run_link(run_id)})" for label, ids in model["runs"].items() for run_id in ids]
        with_sources.append(" · ".join([linked[-1], *sources]))
    opening = [_text(document["verdict"]), ""]
    lines = next((lines for lines in (with_sources, linked) if _fits(opening + lines)), plain)
    legend = "Lower R is more robust; brackets are 95% intervals. " if is_ranked else ""
    return _joined(opening + lines, f"{legend}Under Artifacts, comparison.md has the whole report.")


def describe_card(summary: Sequence[str]) -> str:
    closing = "Brackets are 95% intervals. Under Artifacts, card.html has the whole card."
    return _joined([f"- {_text(line)}" for line in summary], closing)


def _indicator(model: Mapping[str, Any]) -> str:
    """The rank goes by the R that failed tries would give, so that is shown where it differs."""
    text = f"{model['R']:.2f}"
    if interval := model["R_interval"]:
        text += f" [{interval[0]:.2f}, {interval[1]:.2f}]"
    pessimistic = model["R_if_failures_succeed"]
    return text if pessimistic == model["R"] else f"{text}, or {pessimistic:.2f} if failed tries count as successes"


def _fits(lines: Sequence[str]) -> bool:
    return len("\n".join(lines)) <= MAX_LENGTH


def _joined(lines: list[str], closing: str) -> str:
    if not _fits(lines):
        closing = f"The rest does not fit here. {closing}"
    while not _fits(lines):
        lines = lines[:-1]
    return "\n".join([*lines, "", closing])


def _text(text: str) -> str:
    """MLflow's Markdown honours a backslash before some characters only, but a character reference for all."""
    return MARKUP.sub(lambda found: f"&#{ord(found[0])};", visible(text))
