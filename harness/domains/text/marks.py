"""Examples as marked differences."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from harness.core.dataset import class_name
from harness.core.examples import Example
from harness.core.illustrations import MarkedExample, Span
from harness.domains.text.batches import as_text

# Of a long stretch without changes, this many characters are shown at each end.
CONTEXT = 100
# Whole words are marked, since a marked letter is easy to miss.
PIECE = re.compile(r"\w{1,30}|.", re.DOTALL)


def marked(example: Example, class_names: Sequence[str]) -> MarkedExample:
    label = class_name(class_names, example.label)
    caption = f"Sample {example.sample_id}: {label}, seen as {class_name(class_names, example.prediction)}"
    if "similarity" in example.measures:
        caption += f", similarity {example.measures['similarity']:.2f}"
    parts = zip(as_text(example.clean), as_text(example.adversarial), strict=True)
    return MarkedExample(caption, [difference(before, after) for before, after in parts])


def difference(before: str, after: str) -> list[Span]:
    old = PIECE.findall(before)
    new = PIECE.findall(after)
    spans = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        removed = "".join(old[old_start:old_end])
        if kind == "equal":
            spans.append(Span("kept", _shortened(removed)))
        else:
            spans += [Span("removed", removed), Span("added", "".join(new[new_start:new_end]))]
    return [span for span in spans if span.text]


def _shortened(text: str) -> str:
    return text if len(text) <= 3 * CONTEXT else f"{text[:CONTEXT]} … {text[-CONTEXT:]}"
