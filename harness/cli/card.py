"""harness card"""

import re

from harness.analysis.evidence import Evidence
from harness.analysis.gaps import printed_location
from harness.analysis.gathering import gather
from harness.analysis.query import Query
from harness.analysis.selection import Catalogue
from harness.analysis.slices import slice_columns
from harness.api.comparison import checked_report_path, write_report
from harness.cli.comparing import ComparingConfig
from harness.cli.composing import Job, single
from harness.core.commands import audit_command
from harness.core.errors import HarnessError
from harness.report.card import card_markdown
from harness.report.card_content import card_of, every_attack
from harness.report.page import card_html
from harness.runner.workspace import Opened
from harness.store.comparisons import save_card

# A column with more values, such as an id, makes no useful slices.
MOST_SLICES = 100


class CardConfig(ComparingConfig):
    name: str
    dataset: str | None
    baseline: str | None
    save: bool


def run(sweep: list[Job]) -> None:
    job = single(sweep)
    config = job.settings(CardConfig)
    workspace = config.workspace(Opened())
    paths = [checked_report_path(path, (".md", ".html")) for path in config.out]
    workspace.store.require()
    if config.save:
        workspace.store.require_writable("Add save=false to write the card without logging it.")

    def on_the_model(catalogue: Catalogue) -> Evidence:
        model = catalogue.one_model(config.name)
        if not (catalogue.records_of(model) or config.attacks):
            command = audit_command(model.name, printed_location(catalogue.store.location))
            raise HarnessError(f"{model.name} has not been evaluated. Run:\n  {command}")
        attacks = config.attacks or every_attack(catalogue, model, config.dataset, config.protocol.seed)
        return gather(catalogue, [model], attacks, config.protocol, config.dataset)

    evidence = config.gathered(job, workspace, on_the_model, common=True)
    slices = tuple(column for column, values in slice_columns(evidence).items() if len(set(values)) <= MOST_SLICES)
    document = Query(dataset=config.dataset, slices=slices, baseline=config.baseline).document(evidence)
    card, name = card_of(evidence, document), evidence.models[0].name
    contents = {".md": card_markdown(card), ".html": card_html(card, document)}
    stem = re.sub(r"[^\w.+-]+", "_", name).lstrip(".-")
    paths = paths or [checked_report_path(f"{stem}.card{suffix}", [suffix]) for suffix in contents]
    for path in paths:
        write_report(path, contents[path.suffix.lower()])
    print(card.title, *(f"  {line}" for line in card.sections[0].lines), sep="\n")
    print(f"Wrote {', '.join(map(str, paths))}.")
    if config.save:
        files = {f"card{suffix}": content.encode() for suffix, content in contents.items()}
        print(f"Logged as run {save_card(workspace.store, name, files)[:8]}.")
