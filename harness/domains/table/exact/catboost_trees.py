"""CatBoost's trees on numeric features, read from its JSON."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.exact.trees import Forest, Leaf, Node, Split, require_objective
from harness.domains.table.models.boosters import CatBoost

# Under these, the class with the highest raw score wins, and one raw score is the log-odds of the second class.
LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll")
# By a feature's treatment of gaps: whether they go to the side of the small values.
GAPS_GO_LEFT = {"AsIs": True, "AsFalse": True, "AsTrue": False}


def from_catboost(booster: CatBoost) -> Forest:
    require_objective(booster.objective, LOSSES)
    model = booster.model
    if model.get_cat_feature_indices() or model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise cannot_encode("CatBoost's own categorical, text or embedding features", "Encode them in a pipeline.")
    if booster.objective.startswith("MultiClass") and model.get_probability_threshold() != 0.5:
        raise cannot_encode(f"a probability threshold under {booster.objective}")
    with tempfile.TemporaryDirectory() as folder:
        # CatBoost writes its trees only to a file.
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json")
        dump = json.loads(path.read_bytes())
    features = {entry["feature_index"]: entry for entry in dump["features_info"]["float_features"]}
    # The solver measures the bias on the model's own scores.
    scale = dump["scale_and_bias"][0]

    def leaf(values: Any) -> Leaf:
        scores = scale * np.atleast_1d(np.array(values, np.float64))
        return Leaf(scores if len(scores) > 1 else np.array([0, scores[0]]))

    def split(test: dict[str, Any], left: Node, right: Node) -> Split:
        if test["split_type"] != "FloatFeature":
            raise cannot_encode(f"CatBoost's split {test['split_type']}")
        feature = features[test["float_feature_index"]]
        gaps_go_left = GAPS_GO_LEFT[feature["nan_value_treatment"]] or not feature["has_nans"]
        return Split(feature["flat_feature_index"], float(np.float32(test["border"])), gaps_go_left, left, right)

    def oblivious(tree: dict[str, Any]) -> Node:
        """Each level has one split, and the first split is the lowest bit of a leaf's number."""
        tests = tree["splits"] or []
        nodes: list[Node] = list(map(leaf, np.reshape(tree["leaf_values"], (2 ** len(tests), -1))))
        for test in tests:
            nodes = [split(test, left, right) for left, right in zip(nodes[::2], nodes[1::2], strict=True)]
        return nodes[0]

    def nested(entry: dict[str, Any]) -> Node:
        if "split" not in entry:
            return leaf(entry["value"])
        return split(entry["split"], nested(entry["left"]), nested(entry["right"]))

    return Forest([*map(oblivious, dump.get("oblivious_trees", ())), *map(nested, dump.get("trees", ()))], np.float32)
