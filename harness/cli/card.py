"""harness card"""

import re

from harness.analysis.card import CardRequest
from harness.api.card import CARD_SUFFIXES, log_card, make_card
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import single
from harness.cli.configs import Job
from harness.core.console import show
from harness.report.files import checked_report_path
from harness.runner.workspace import Opened


class CardConfig(ComparingConfig, CardRequest):
    save: bool


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(CardConfig)
    workspace = config.workspace(Opened())
    paths = [checked_report_path(path, CARD_SUFFIXES) for path in config.out]
    workspace.store.require()
    if config.save:
        workspace.store.require_writable("Add save=false to write the card without logging it.")
    with config.gaps_explained():
        card = make_card(workspace.store, config, config.filler(job, workspace))
    if not paths:
        stem = re.sub(r"[^\w.+-]+", "_", card.name).lstrip(".-")
        paths = [checked_report_path(f"{stem}.card{suffix}", CARD_SUFFIXES) for suffix in CARD_SUFFIXES]
    for path in paths:
        card.write(path)
    show(card)
    show(f"Wrote {', '.join(map(str, paths))}.")
    if config.save:
        show(f"Logged as run {workspace.store.short_name(log_card(workspace.store, card))}.")
