"""A server's words in a message, without the token that it may repeat."""

import html
import re
from urllib.parse import unquote

MOST_QUOTED = 300
# Of a longer reply, only this much of each end is searched for the token.
MOST_SEARCHED = 5000
# So many characters in a row that the token also has are taken for a part of it.
SHORTEST_PART = 6


def quoted(text: str, token: str | None) -> str:
    """Quote a server in one short line. Both ends are kept, since servers tend to put the cause last."""
    text = _shortened(" ".join(text.split()), 3 * MOST_SEARCHED)
    if token:
        text = _blanked(_unescaped(text), _unescaped(token))
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return f"'{_shortened(text, MOST_QUOTED)}'."


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 3]} ... {text[-2 * most // 3 :]}"


def _unescaped(text: str) -> str:
    """Undo the escapes of JSON, URLs and HTML, which a chain of gateways may nest."""
    while True:
        plain = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        plain = html.unescape(unquote(re.sub(r"\\+(?=\W)", "", plain)))
        if plain == text:
            return text
        text = plain


def _blanked(text: str, token: str) -> str:
    """A server may repeat only a part of the token, or break it into lines."""
    size = min(SHORTEST_PART, len(token))
    characters = list(text)
    for start in range(len(text) - size + 1):
        if text[start : start + size] in token:
            characters[start : start + size] = "*" * size
    return re.sub(r"\*{3,}", "***", "".join(characters))
