"""The trees of each library in one form, with each library's own way of comparing."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.domains.table.exact.refusal import cannot_encode
from harness.domains.table.models.boosters import LightGBM, XGBoost

# LightGBM takes anything nearer to zero for zero.
LIGHTGBM_ZERO = float(np.float32(1e-35))
# Under these, the class with the highest raw score wins, and with two classes the boundary is at zero.
XGBOOST_OBJECTIVES = (
    "binary:logistic",
    "binary:logitraw",
    "binary:hinge",
    "reg:logistic",
    "multi:softprob",
    "multi:softmax",
)
LIGHTGBM_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
# Up to this score, a sigmoid in float64 tells apart scores that differ by 1e-6.
SATURATED = 20


@dataclass(frozen=True, eq=False)
class Leaf:
    # What it adds to each class's score.
    scores: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Split:
    """An input goes left if it is at most `threshold`, or for a category if its whole part is among `codes`."""

    column: int
    threshold: float
    gaps_go_left: bool
    left: "Node"
    right: "Node"
    codes: Sequence[int] | None = None
    zero_is_gap: bool = False

    def goes_left(self, inputs: NDArray[Any]) -> NDArray[np.bool_]:
        is_gap = np.isnan(inputs) | (inputs == 0) if self.zero_is_gap else np.isnan(inputs)
        is_left = inputs <= self.threshold if self.codes is None else np.isin(np.trunc(inputs), self.codes)
        return np.where(is_gap, self.gaps_go_left, is_left)


Node = Leaf | Split


@dataclass(frozen=True)
class Forest:
    trees: list[Node]
    # The precision to which it rounds its inputs, and that in which it adds its leaves.
    dtype: type = np.float64
    sum_dtype: type = np.float64
    zero_below: float = 0
    # Whether the class with the most votes wins, and of several the first.
    votes: bool = False

    def as_seen(self, inputs: NDArray[Any]) -> NDArray[Any]:
        rounded: NDArray[Any] = inputs.astype(self.dtype).astype(np.float64)
        # A number that rounds to zero is still no gap in a sparse matrix.
        return np.where(np.abs(rounded) <= self.zero_below, 0 if self.zero_below else inputs, rounded)

    def scores(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """Return the scores, shaped (row, class)."""
        scores = np.zeros((len(inputs), len(self.sizes[0])))
        waiting = [(tree, np.arange(len(inputs))) for tree in self.trees]
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node, Leaf):
                scores[rows] += node.scores
            elif len(rows):
                goes_left = node.goes_left(inputs[rows, node.column])
                waiting += [(node.left, rows[goes_left]), (node.right, rows[~goes_left])]
        return scores

    @cached_property
    def sizes(self) -> NDArray[Any]:
        """Return the largest leaves, shaped (tree, class)."""
        leaves = ([node.scores for node in nodes_of(tree) if isinstance(node, Leaf)] for tree in self.trees)
        return np.array([np.abs(scores).max(0) for scores in leaves])

    def rounding(self, offset: float) -> float:
        """Return the most that the library can lose of a score, as it adds one tree after another to `offset`."""
        sums = np.where(self.sizes > 0, offset + self.sizes.cumsum(0), 0)
        return float(np.finfo(self.sum_dtype).eps) * (offset + float(sums.sum(0).max()))


def nodes_of(tree: Node) -> Iterator[Node]:
    waiting = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, Split):
            waiting += [node.left, node.right]


def from_sklearn_forest(trees: Sequence[Any]) -> Forest:
    """Each leaf holds its shares of the classes, so a score is the sum of the trees' probabilities."""
    return Forest([_sklearn_tree(tree.tree_, tree.tree_.value[:, 0]) for tree in trees], np.float32, votes=True)


def from_gradient_boosting(model: Any) -> Forest:
    if model.init not in (None, "zero"):
        raise cannot_encode("gradient boosting with an init estimator")
    trees = []
    for stage in model.estimators_:
        for index, tree in enumerate(stage):
            scores = model.learning_rate * tree.tree_.value[:, 0] * _unit(index, len(stage))
            trees.append(_sklearn_tree(tree.tree_, scores))
    return Forest(trees, np.float32)


def from_histogram_boosting(model: Any) -> Forest:
    if model.is_categorical_ is not None and model.is_categorical_.any():
        raise cannot_encode(
            "HistGradientBoostingClassifier's own categories",
            "Encode them in the pipeline, and set categorical_features=None.",
        )

    def node(nodes: Any, at: int, unit: NDArray[Any]) -> Node:
        entry = nodes[at]
        if entry["is_leaf"]:
            return Leaf(entry["value"] * unit)
        left, right = node(nodes, entry["left"], unit), node(nodes, entry["right"], unit)
        return Split(int(entry["feature_idx"]), entry["num_threshold"], bool(entry["missing_go_to_left"]), left, right)

    # scikit-learn has no public way to these trees. What is read here is checked against the model's scores.
    stages = model._predictors
    return Forest(
        [node(tree.nodes, 0, _unit(index, len(stage))) for stage in stages for index, tree in enumerate(stage)]
    )


def from_xgboost(booster: XGBoost, *, is_sparse: bool) -> Forest:
    """In a sparse matrix, XGBoost takes a zero for a gap."""
    learner = json.loads(booster.model.save_raw("json"))["learner"]
    if learner["gradient_booster"]["name"] != "gbtree":
        raise cannot_encode(f"XGBoost's booster {learner['gradient_booster']['name']}")
    require_objective(booster.objective, XGBOOST_OBJECTIVES)
    if int(learner["learner_model_param"]["num_target"]) > 1:
        raise cannot_encode("XGBoost with several labels")
    model = learner["gradient_booster"]["model"]
    groups = max(1, int(learner["learner_model_param"]["num_class"]))

    def node(tree: dict[str, Any], at: int, unit: NDArray[Any]) -> Node:
        value = np.float32(tree["split_conditions"][at])
        if tree["left_children"][at] < 0:
            return Leaf(float(value) * unit)
        left, right = node(tree, tree["left_children"][at], unit), node(tree, tree["right_children"][at], unit)
        column, gaps_go_left = tree["split_indices"][at], bool(tree["default_left"][at])
        if at in tree["categories_nodes"]:
            index = tree["categories_nodes"].index(at)
            start = tree["categories_segments"][index]
            codes = tree["categories"][start : start + tree["categories_sizes"][index]]
            # XGBoost sends the listed categories to the right.
            return Split(column, np.nan, not gaps_go_left, right, left, codes)
        # It compares with <, which holds of all that rounds to a smaller float32.
        below = float(np.nextafter(value, np.float32(-np.inf)))
        threshold = math.nextafter((below + float(value)) / 2, -math.inf)
        return Split(column, threshold, gaps_go_left, left, right, zero_is_gap=is_sparse)

    count = model["iteration_indptr"][booster.rounds]
    trees = list(zip(model["trees"], model["tree_info"], strict=True))[:count]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree, _ in trees):
        raise cannot_encode("XGBoost's multi_output_tree")
    return Forest([node(tree, 0, _unit(group, groups)) for tree, group in trees], np.float32, np.float32)


def from_lightgbm(booster: LightGBM, dtype: type) -> Forest:
    dump = booster.model.dump_model()
    objective = booster.objective
    require_objective(objective, LIGHTGBM_OBJECTIVES)
    groups = dump["num_tree_per_iteration"]

    def node(entry: dict[str, Any], unit: NDArray[Any]) -> Node:
        if "leaf_coeff" in entry:
            raise cannot_encode("LightGBM's linear_tree")
        if "leaf_value" in entry:
            return Leaf(entry["leaf_value"] * unit)
        left, right = node(entry["left_child"], unit), node(entry["right_child"], unit)
        column, threshold = entry["split_feature"], entry["threshold"]
        if entry["decision_type"] == "==":
            return Split(column, np.nan, False, left, right, list(map(int, str(threshold).split("||"))))
        # A split that met no gap in training takes one for zero.
        gaps_go_left = threshold >= 0 if entry["missing_type"] == "None" else entry["default_left"]
        return Split(column, threshold, gaps_go_left, left, right, zero_is_gap=entry["missing_type"] == "Zero")

    trees = [
        node(tree["tree_structure"], _unit(index % groups, groups)) for index, tree in enumerate(dump["tree_info"])
    ]
    forest = Forest(trees, dtype, zero_below=LIGHTGBM_ZERO)
    if objective == "multiclassova" and booster.slope * forest.sizes.sum(0).max() > SATURATED:
        raise cannot_encode(
            "LightGBM's multiclassova with scores so large that two classes may tie at a probability of 1"
        )
    return forest


def require_objective(objective: str, understood: Sequence[str]) -> None:
    if objective not in understood:
        raise cannot_encode(f"the objective {objective}", f"It takes {', '.join(understood)}.")


def _sklearn_tree(tree: Any, scores: NDArray[Any]) -> Node:
    nodes: dict[int, Node] = {}
    lefts, rights = tree.children_left.tolist(), tree.children_right.tolist()
    tests = list(zip(tree.feature.tolist(), tree.threshold.tolist(), map(bool, tree.missing_go_to_left), strict=True))
    # A child comes after its parent, and a tree may be too deep for recursion.
    for at in reversed(range(tree.node_count)):
        nodes[at] = Leaf(scores[at]) if lefts[at] < 0 else Split(*tests[at], nodes[lefts[at]], nodes[rights[at]])
    return nodes[0]


def _unit(group: int, groups: int) -> NDArray[Any]:
    """Return which class a tree scores. With two classes, every tree scores the second."""
    return np.eye(2)[1] if groups == 1 else np.eye(groups)[group]
