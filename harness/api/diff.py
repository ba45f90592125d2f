"""Where two stored models differ, as a list and as pictures."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.analysis.diff import SIDES, DiffDocument, Listing, diff_document
from harness.analysis.document import WarningRow
from harness.analysis.evidence import Evidence
from harness.core.errors import HarnessError
from harness.core.examples import Example, Gallery
from harness.report.diff import diff_csv, diff_html, diff_json, diff_text
from harness.report.files import checked_report_path, write_report

if TYPE_CHECKING:
    from harness.api.stored_examples import StoredExamples

PICTURE_SUFFIXES = (".png", ".html")
DIFF_SUFFIXES = (".csv", ".json", *PICTURE_SUFFIXES)


class Diff:
    def __init__(self, evidence: Evidence) -> None:
        self._domain = evidence.domain
        self._document: DiffDocument = diff_document(evidence)
        # By the title of their listing.
        self._galleries: dict[str, Gallery] = {}

    def __repr__(self) -> str:
        return diff_text(self._document)

    def illustrate(self, stored: "StoredExamples", most: int) -> None:
        """Get the pictures of the first `most` samples of each list. This may run the attacks again."""
        warnings = list(self._document.warnings)
        for listing in self._document.listings:
            sample_ids = [row.sample_id for row in listing.rows[:most]]
            if listing.column:
                recovered = stored.of(SIDES.index(listing.fails), listing.column, sample_ids)
                warnings += [WarningRow(listing.model, "recomputed", text, "") for text in recovered.disagreements]
                examples, norm = recovered.examples, listing.column.choice.attack.norm
            else:
                examples, norm = _clean_errors(stored, listing, most), None
            self._galleries[listing.title] = Gallery(f"{len(examples)} of {len(listing.rows)} shown", examples, norm)
        self._document = replace(self._document, warnings=warnings)

    def write(self, path: str | os.PathLike[str]) -> None:
        """For pictures, call `illustrate` first."""
        target = checked_report_path(path, DIFF_SUFFIXES)
        write_report(target, self._rendered(target.suffix.lower()))

    def _rendered(self, suffix: str) -> str | bytes:
        document = self._document
        if suffix == ".csv":
            return diff_csv(document)
        if suffix == ".json":
            return diff_json(document)
        if suffix == ".png":
            nothing = Gallery(f"{document.baseline} and {document.candidate} are not known to differ on any sample", [])
            titled = [replace(shown, title=f"{title}: {shown.title}") for title, shown in self._galleries.items()]
            picture = self._domain.gallery(titled or [nothing], document.class_names)
            if not isinstance(picture, bytes):
                raise HarnessError(f"A .png file cannot show {self._domain.name}s. Write out=diff.html instead.")
            return picture
        pictures = {
            title: self._domain.gallery([gallery], document.class_names) for title, gallery in self._galleries.items()
        }
        return diff_html(document, pictures)


def _clean_errors(stored: "StoredExamples", listing: Listing, most: int) -> list[Example]:
    rows = listing.rows[:most]
    samples = stored.samples([row.sample_id for row in rows])
    return [
        Example(row.sample_id, row.label, row.prediction, 0, 0, sample, sample)
        for row, sample in zip(rows, samples, strict=True)
    ]
