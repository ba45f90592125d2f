"""The configs that belong to texts and tables, and the words that give each some data."""

from pathlib import Path

from harness.domains.registry import DOMAINS
from harness.protocol.registry import attack_names

# By the kind of each attack that images do not have, and of `exact`, whose class for images is another.
DOMAIN_OF = {"exact": "table"} | {
    kind: name
    for name, domain in DOMAINS.items()
    for kind in attack_names(domain)
    if kind not in attack_names(DOMAINS["image"])
}
WORDS = {
    "text": "dataset=text dataset.path=texts.csv model.factory=lengths.py:predict",
    "table": "dataset=table dataset.path=rows.csv model.factory=lengths.py:predict",
}


def write_files():
    Path("texts.csv").write_text("id,text,label\n0,a fine film,1\n1,dull,0\n")
    Path("rows.csv").write_text("size,kind,label\n1,a,0\n2.5,b,1\n")
    Path("lengths.py").write_text("def predict(batch):\n    return [[0.0, 2.0]] * len(batch)\n")
