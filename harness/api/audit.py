"""`harness.audit`: from models and data to the verdict, a report and a card for each model, within a time limit."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.analysis.audit_scope import AuditScope
from harness.analysis.card import CardRequest, card_evidence, card_result
from harness.analysis.comparison import StoredRanking
from harness.analysis.select.catalogue import Catalogue
from harness.analysis.select.evidence import Scope
from harness.api.arguments import File, Place, RunOptions, checked, listed, output_paths, store_or_memory
from harness.api.card import card_stem, made_card
from harness.api.compare import Comparison, logged_ranking
from harness.core.console import default_logging
from harness.core.deadline import TimeIsUp, time_limit
from harness.core.errors import HarnessError
from harness.core.fields import Settings
from harness.models.served.traffic import OutOfQueries
from harness.report.files import RANKING_SUFFIXES
from harness.runner.session import Session, sweep_label
from harness.store.base import Store

logger = logging.getLogger(__name__)

REPORT_FILE = "audit.html"
# The work ends this long before the limit: a share of it for a pass that cannot be stopped, and seconds for the ranking
# and for each page.
SPARE_SHARE = 0.04
RANKING_SECONDS = 1
PAGE_SECONDS = 4


@dataclass(frozen=True)
class AuditOptions(RunOptions):
    # For the command: `time.monotonic()` at its start.
    started: float | None = None


class _Limit(Settings):
    minutes: Annotated[float, Field(gt=0)]


@default_logging()
def audit(
    models: Mapping[str, Any] | Sequence[Any] | Any,
    x: Any = None,
    y: Any = None,
    *,
    minutes: float = 10,
    out: File | Sequence[File] = (),
    attacks: Any = None,
    save: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> Comparison:
    """Say which model is more robust, under the threats and corruptions that suit them. This is `harness audit`.

    Args:
        models: One model as `evaluate` takes it, a list of those, or a mapping from names to models.
        x: The data, as for `evaluate`. Whether it holds images, texts or a table is found out.
        y: The labels, where `x` holds only samples.
        minutes: The limit on the whole call. With a store, the same call goes on from where this one ended.
        out: Reports to write, or a folder for `audit.html`. Each model's card is written beside the first.
        attacks: In place of the usual threats and corruptions, as for `sweep`.
        save: Log the comparison and the cards to the store.
        store: A folder or an MLflow tracking URI. Without one, no run is saved.
        mlflow_experiment: The store's experiment to write to, as for `evaluate`.
        **options: Those of `sweep`. `eps` is the first threat's budget, which is otherwise found. `samples` is how
            many every threat gets before the verdict may end the audit.

    >>> audit({"old": old, "new": new}, x, y, out="audit.html").verdict  # doctest: +SKIP
    """
    now, given = time.monotonic(), AuditOptions.of(options, audit)
    minutes = checked(_Limit, {"minutes": minutes}).minutes
    paths = _report_paths(out, x)
    opened = store_or_memory(
        store, mlflow_experiment, list(models.values()) if isinstance(models, Mapping) else listed(models)
    )
    if save and not opened.persistent:
        raise HarnessError("save=True logs the results to a store. Pass store too.")

    # Only running needs torch, whose import counts against the limit.
    from harness.api.audit_request import audit_plan, audit_specs
    from harness.api.audit_steps import Steps
    from harness.api.isolation import isolated

    session = Session(sweep=sweep_label(), user_attacks=given.user_attacks, in_steps=True)
    workspace, scope = replace(given.workspace(opened), session=session), AuditScope(minutes, opened.persistent)
    with isolated():
        specs = audit_specs(opened, models, x, y, given)
        steps = Steps(workspace, specs, audit_plan(specs[0], workspace, attacks, given), given.scope, scope)
        limit = (given.started or now) + 60 * minutes
        for_reports = 60 * minutes * SPARE_SHARE + RANKING_SECONDS + PAGE_SECONDS * len(paths)
        for_cards = PAGE_SECONDS * len(specs) * bool(paths or save)
        try:
            # A first result is worth more than the cards, so it may take their time.
            with time_limit(limit - for_reports - time.monotonic()):
                steps.begin()
            is_late = time.monotonic() > limit - for_reports - for_cards
            with time_limit(limit - for_reports - for_cards - time.monotonic()):
                steps.go_on()
        except TimeIsUp:
            scope.ended_by = "minutes"
        except OutOfQueries:
            if not steps.has_result:
                raise
            scope.ended_by = "max_queries"
    if workspace.traffic.queries:
        logger.info(workspace.traffic.text)
    if not steps.has_result:
        kept = " The same command then goes on from here." if opened.persistent else ""
        raise HarnessError(
            f"minutes={minutes:g} ended before one attack had run on every model, so their robustness is unknown. "
            f"Of the {60 * minutes:.0f} s, {for_reports:.0f} are kept for the report. Raise minutes.{kept}"
        )
    ranking = steps.ranking()
    comparison = Comparison(logged_ranking(opened, ranking) if save else ranking, has_fill=False)
    for path in paths:
        comparison.write(path)
    written = list(paths)
    if for_cards and is_late and limit - time.monotonic() < for_cards:
        logger.info("No time was left for the cards. Raise minutes.")
    else:
        written += _cards(opened, ranking, paths[0].parent if paths else None, save=save)
    if written:
        logger.info(f"Wrote {', '.join(map(str, written))}.")
    return comparison


def _report_paths(out: File | Sequence[File], x: Any) -> list[Path]:
    named = [Path(path).expanduser() for path in listed(() if out is None else out)]
    files = [path / REPORT_FILE if path.is_dir() or not path.suffix else path for path in named]
    data = getattr(x, "path", x)
    for path in files:
        if isinstance(data, str | os.PathLike) and path.resolve() == Path(data).expanduser().resolve():
            raise HarnessError(f"out={path} would overwrite test data. Choose another name.")
    return output_paths(files, RANKING_SUFFIXES)


def _cards(store: Store, ranking: StoredRanking, folder: Path | None, *, save: bool) -> list[Path]:
    """Make each model's card, and return the files that were written.

    The cards are on the comparison's samples, although an attack that was cut short has had more of some model.
    """
    evidence, files = ranking.evidence, []
    protocol = Scope(samples=evidence.samples_asked, seed=evidence.seed)
    for model in evidence.models if folder or save else ():
        request = CardRequest(name=model.name, dataset=evidence.data.name, protocol=protocol)
        content = card_result(card_evidence(Catalogue.of(store), request), request, ranking.audit)
        made = made_card(content, store if save else None)
        if folder:
            files.append(folder / f"{card_stem(model.name)}.card.html")
            made.write(files[-1])
    return files
