"""Each result as a file, in the format that its suffix names."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.analysis.comparison import Ranking
from harness.core.errors import HarnessError, is_full_disk
from harness.core.writing import replacing
from harness.report.blocks import Report
from harness.report.data import json_text, ranking_csv, ranking_json
from harness.report.formats.latex import as_latex
from harness.report.formats.markdown import as_markdown
from harness.report.transforms import reworded
from harness.report.wording.comparison import comparison_report

RANKING_SUFFIXES = (".json", ".csv", ".md", ".tex", ".html", ".svg", ".png", ".pdf")


def rendered(report: Report, suffix: str) -> str | bytes:
    if suffix == ".md":
        return as_markdown(report)
    if suffix == ".tex":
        return as_latex(report)
    # Only these formats need matplotlib and Jinja.
    from harness.report.formats.html import as_html
    from harness.report.formats.plots import as_figure

    return as_html(report) if suffix == ".html" else as_figure(report, suffix.removeprefix("."))


def ranking_file(ranking: Ranking, suffix: str, reword: Callable[[str], str]) -> str | bytes:
    if suffix == ".json":
        return json_text(ranking_json(ranking))
    if suffix == ".csv":
        return ranking_csv(ranking)
    return rendered(reworded(comparison_report(ranking, with_examples=suffix == ".html"), reword), suffix)


def write_report(target: Path, content: str | bytes) -> None:
    # Without a byte order mark, Excel misreads names beyond ASCII.
    encoding = "utf-8-sig" if target.suffix.lower() == ".csv" and not content.isascii() else "utf-8"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as file:
            file.write(content.encode(encoding) if isinstance(content, str) else content)
    except OSError as error:
        fix = "Free some space, or choose another path." if is_full_disk(error) else "Choose another path."
        raise HarnessError(f"Cannot write {target} ({error.strerror}). {fix}") from error


def checked_report_path(path: str | os.PathLike[str], suffixes: Sequence[str] = RANKING_SUFFIXES) -> Path:
    target = Path(path).expanduser()
    if target.suffix.lower() not in suffixes or target.is_dir():
        raise HarnessError(f"Cannot write a report as {target}. Name a file that ends in {', '.join(suffixes)}.")
    if target.exists() and not os.access(target, os.W_OK):
        raise HarnessError(f"Cannot write {target}: it is read-only. Choose another path.")
    if target.exists() and not target.is_file():
        return target
    # The new file is made beside the old one, so the folder must be writable too.
    folder = next(folder for folder in Path(os.path.realpath(target)).parents if folder.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise HarnessError(f"Cannot write {target}: {folder} is not a writable folder. Choose another path.")
    return target
