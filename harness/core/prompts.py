"""Prompts for a language model: their placeholders, and the files that may hold them."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.core.errors import HarnessError
from harness.core.redaction import holds_secret

# For the parts of a sample, which is one text or a pair.
PLACEHOLDERS = ("{text}", "{text_pair}")
PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS)))
SUFFIXES = (".txt", ".md")


def filled(prompt: str, parts: Sequence[str]) -> str:
    """Put a sample into a prompt. One pass over the prompt does that, so nothing in the sample is taken for syntax."""
    require_place_for(prompt, len(parts))
    return PLACEHOLDER.sub(lambda found: parts[PLACEHOLDERS.index(found[0])], prompt)


def require_place_for(prompt: str, parts: int) -> None:
    if parts == 2 and PLACEHOLDERS[1] not in prompt:
        raise HarnessError("The data has pairs of texts. Write {text_pair} in model.prompt, where the second one goes.")
    if parts == 1 and PLACEHOLDERS[1] in prompt:
        raise HarnessError("model.prompt has {text_pair}, and the data has single texts. Take it out.")


def names_a_file(value: str) -> bool:
    return value.lower().endswith(SUFFIXES) and "\n" not in value and not PLACEHOLDER.search(value)


def prompt_in(value: Any, key: str) -> Any:
    """Return the text of the file that a setting names, or else the setting."""
    if not (isinstance(value, os.PathLike) or (isinstance(value, str) and names_a_file(value))):
        return value
    try:
        content = Path(value).expanduser().read_bytes()
        # This tells UTF-8 from the UTF-16 that Windows may write, with or without a byte-order mark.
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise HarnessError(f"{key} names the file {value}, which cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise HarnessError(f"{key} names the file {value}, which is not in UTF-8. Save it in that encoding.") from None
    if not text.strip():
        raise HarnessError(f"{key} names the file {value}, which is empty. Write the prompt into it.")
    if holds_secret(key, text):
        raise HarnessError(f"{value} seems to hold a secret, and prompts are stored and shown. Take it out.")
    # Editors leave empty lines at the end, and Windows ends each in its own way.
    return re.sub(r"\n\s*\Z", "", re.sub(r"\r\n?", "\n", text))
