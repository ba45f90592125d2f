"""Where a report may be written, and writing it."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.core.errors import HarnessError, is_full_disk
from harness.core.writing import replacing

SUFFIXES = (".json", ".csv", ".md", ".tex", ".html", ".svg", ".png", ".pdf")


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


def checked_report_path(path: str | os.PathLike[str], suffixes: Sequence[str] = SUFFIXES) -> Path:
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
