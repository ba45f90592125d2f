"""A comparison in the format that a file's suffix asks for."""

from harness.analysis.document import Document, StoredDocument
from harness.core.examples import EXAMPLES_SHOWN, examples_at
from harness.core.illustrations import Illustration
from harness.report.data_files import as_json, spreadsheet
from harness.report.latex import latex
from harness.report.markdown import markdown
from harness.store.base import Store
from harness.store.evaluations import load_examples

TEXT_FORMATS = {".json": as_json, ".csv": spreadsheet, ".md": markdown, ".tex": latex}


def rendered(document: Document, suffix: str, store: Store | None) -> str | bytes:
    """`store` holds the adversarial examples that the HTML page shows."""
    if suffix in TEXT_FORMATS:
        return TEXT_FORMATS[suffix](document)
    # Only these formats need matplotlib and Jinja.
    from harness.report import page, plots

    if suffix != ".html":
        return plots.main_figure(document, suffix)
    pictures = _pictures(document, store) if store and isinstance(document, StoredDocument) else {}
    return page.html(document, pictures)


def _pictures(document: StoredDocument, store: Store) -> dict[str, Illustration]:
    """Per attack, the examples of the most robust model that has any."""
    pictures = {}
    for attack in document.attacks:
        runs = [(model.name, run_id) for model in document.models for run_id in model.runs[attack.label]]
        for name, run_id in runs:
            examples = examples_at(load_examples(store, run_id), attack.budget, minimises=attack.record.minimises)
            if examples:
                caption = f"{attack.heading} on {name}"
                pictures[caption] = document.domain.picture(
                    examples[:EXAMPLES_SHOWN], attack.record.norm, document.class_names
                )
                break
    return pictures
