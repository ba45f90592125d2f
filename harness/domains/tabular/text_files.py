"""A user's bytes as text. Problems raise ValueError."""

import gzip
import logging
import math
import zlib
from pathlib import Path

logger = logging.getLogger(__name__)


MAX_BYTES = 5_000_000
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def file_text(path: Path, encoding: str | None, key: str, max_bytes: int = MAX_BYTES) -> str:
    """Read a text file, which gzip may have packed. `key` is the setting that `encoding` comes from."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # A pipe has no size, and a packed file grows, so what was read is checked as well.
            content = file.read(max_bytes + 1) if path.stat().st_size <= max_bytes else None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is damaged, or not packed by gzip ({error}). Pack it again.") from error
    if content is None or len(content) > max_bytes:
        raise ValueError(f"it is over {max_bytes // 10**6} MB. Keep only the table.")
    # DOS ends a file with Ctrl-Z.
    return as_text(content, encoding, key, str(path)).rstrip("\x1a")


def as_text(content: bytes, encoding: str | None, key: str, title: str) -> str:
    """Decode `content`. Messages call it `title`, and name `key` as the setting that `encoding` comes from."""
    from charset_normalizer import from_bytes

    # The library's score of plausibility suits prose: in a table it takes a UTF-8 ε for Îµ, and refuses a lone é.
    # Without a sample to score, an encoding counts if all bytes are valid in it, and UTF-8 comes first.
    allowed = [encoding] if encoding else ENCODINGS
    match = from_bytes(content, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=allowed).best()
    if match is None or "\0" in str(match):
        raise ValueError(
            f"it is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Save it as CSV or text in UTF-8, "
            f"or name its encoding, as in {key}=shift_jis."
        )
    if match.encoding == "cp1252" and not encoding:
        logger.warning(f"Read {title} as Windows-1252. If its names look wrong, name its encoding, as in {key}=cp1251.")
    return str(match)
