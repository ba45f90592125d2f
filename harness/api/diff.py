"""`harness.diff`: the samples on which two stored models differ, as a list and as pictures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from harness.analysis.diff import SIDES, DiffRequest, Listing, SampleRow, diff_result
from harness.analysis.select.evidence import Evidence
from harness.analysis.select.gather import gather_or_fill
from harness.api.arguments import File, Names, Options, Place, checked, filling, output_paths, store_at, texts
from harness.core.console import default_logging
from harness.core.errors import HarnessError
from harness.core.examples import Example, Gallery
from harness.core.fields import Count
from harness.core.keywords import for_caller
from harness.report.blocks import WarningRow
from harness.report.data import data_frame, diff_csv, diff_json, json_text
from harness.report.files import rendered, write_report
from harness.report.formats.text import as_text
from harness.report.transforms import reworded
from harness.report.wording.diff import MOST_PICTURES, diff_report, listing_title, share_shown
from harness.runner.session import Session
from harness.runner.workspace import Workspace

if TYPE_CHECKING:
    from pandas import DataFrame

    from harness.api.export import StoredExamples

PICTURE_SUFFIXES = (".png", ".html")
DIFF_SUFFIXES = (".csv", ".json", *PICTURE_SUFFIXES)


class _Request(DiffRequest):
    pictures: Annotated[Count, Field(le=MOST_PICTURES)]


@default_logging()
def diff(
    baseline: str,
    candidate: str,
    *,
    out: File | Sequence[File] = (),
    attacks: Names = (),
    dataset: str | None = None,
    pictures: int = 8,
    fill: bool = False,
    store: Place = None,
    mlflow_experiment: str | None = None,
    **options: Any,
) -> "Diff":
    """List the samples that one of two stored models fails on, and the other does not.

    Args:
        baseline: A stored model, by name, run id or a glob that matches one.
        candidate: The other one.
        out: A file to write, or several, as `Diff.write` does. They are checked before any work.
        attacks: As for `compare`.
        dataset: The data to compare on, by a name or glob. The default is what the models share.
        pictures: How many samples of each list a `.png` or `.html` file shows.
        fill: Attack whatever is missing.
        store: A folder or an MLflow tracking URI. The default is that of the commands.
        mlflow_experiment: The store's experiment that `fill` writes to.
        **options: Those of `compare`.

    >>> diff("old", "new", attacks="pgd@0.1").samples  # doctest: +SKIP
    """
    given = Options.of(options, diff)
    keys = {
        "attacks": texts(given.attack_or(attacks)),
        "dataset": dataset,
        "pictures": pictures,
        **given.choice_of_runs,
    }
    request = checked(_Request, {"baseline": baseline, "candidate": candidate, **keys})
    output_paths(out, DIFF_SUFFIXES)
    workspace = given.workspace(store_at(store, mlflow_experiment))
    with filling(workspace, fill) as filler:
        evidence = gather_or_fill(workspace.store, request.evidence, filler, common=False)
    result = Diff(evidence, workspace, request.pictures)
    # Pictures come first, since getting them can fail, or add a warning to every file.
    for path in sorted(
        output_paths(out, DIFF_SUFFIXES, evidence), key=lambda path: path.suffix.lower() not in PICTURE_SUFFIXES
    ):
        result.write(path)
    return result


class Diff:
    """The result of `diff`."""

    def __init__(self, evidence: Evidence, workspace: Workspace, pictures: int) -> None:
        self._evidence, self._pictures = evidence, pictures
        self._result = diff_result(evidence)
        # Where the examples for pictures disagree with the stored outcomes.
        self._warnings: list[WarningRow] = []
        # Without the models that filling has loaded.
        session = Session(user_attacks=workspace.session.user_attacks, counts=workspace.counts)
        self._workspace = replace(workspace, session=session)
        self._galleries: dict[Listing, Gallery] | None = None

    def __repr__(self) -> str:
        traffic = self._workspace.traffic
        return as_text(reworded(diff_report(self._result, self._warnings), for_caller)) + (
            f"\n{traffic.text}" if traffic.requests else ""
        )

    @property
    def samples(self) -> "DataFrame":
        """One row for each sample and attack under which just one model fails."""
        return data_frame(self.to_dict()["samples"])

    @property
    def counts(self) -> "DataFrame":
        """One row for each attack, and one for clean predictions."""
        return data_frame(self.to_dict()["counts"])

    def to_dict(self) -> dict[str, Any]:
        """What a `.json` file holds."""
        return diff_json(self._result, self._warnings)

    @default_logging()
    def write(self, path: File) -> None:
        """Write the diff. For pictures, the attacks may run again.

        Args:
            path: A `.csv` or `.json` file for the list, or a `.png` or `.html` file for pictures.
        """
        (target,) = output_paths(path, DIFF_SUFFIXES, self._evidence)
        write_report(target, self._rendered(target.suffix.lower()))

    def _rendered(self, suffix: str) -> str | bytes:
        if suffix not in PICTURE_SUFFIXES:
            return diff_csv(self._result) if suffix == ".csv" else json_text(self.to_dict())
        if self._galleries is None:
            self._galleries = self._illustrated()
        domain, names, galleries = self._evidence.domain, self._evidence.class_names, self._galleries.items()
        if suffix == ".html":
            examples = {listing: domain.display.shown(gallery, names) for listing, gallery in galleries}
            return rendered(reworded(diff_report(self._result, self._warnings, examples), for_caller), suffix)
        nothing = Gallery(f"{' and '.join(self._evidence.names)} are not known to differ on any sample", [])
        picture = domain.display.picture(list(self._galleries.values()) or [nothing], names)
        if picture is None:
            raise HarnessError(f"A .png file cannot show {domain.name}s. Write out=diff.html instead.")
        return picture

    def _illustrated(self) -> dict[Listing, Gallery]:
        # Only pictures need torch.
        from harness.api.export import StoredExamples
        from harness.api.isolation import isolated

        stored = StoredExamples(self._workspace, self._evidence)
        try:
            with isolated():
                return {listing: self._gallery(stored, listing) for listing in self._result.listings}
        except HarnessError as error:
            raise HarnessError(f"{error}\nOnly pictures need this. out=diff.csv writes the list without.") from error

    def _unchanged(self, row: SampleRow, clean: Any) -> Example:
        example = Example(row.sample_id, row.label, row.prediction, 0, 0, clean, clean)
        if "labels" not in self._evidence.sample_table:
            return example
        return replace(example, labels=(row.label_name,), predicted_labels=(row.prediction_name,))

    def _gallery(self, stored: "StoredExamples", listing: Listing) -> Gallery:
        rows = listing.rows[: self._pictures]
        sample_ids = [row.sample_id for row in rows]
        if listing.column:
            recovered = stored.of(SIDES.index(listing.fails), listing.column, sample_ids)
            self._warnings += [WarningRow(listing.model, "recomputed", text) for text in recovered.disagreements]
            examples, norm = recovered.examples, listing.column.choice.attack.norm
        else:
            pairs = zip(rows, stored.samples(sample_ids), strict=True)
            examples = [self._unchanged(row, clean) for row, clean in pairs]
            norm = None
        title = ". ".join(filter(None, [listing_title(listing, self._evidence), share_shown(len(examples), listing)]))
        return Gallery(title, examples, norm)
