"""A regression forest, stored as three lists of numbers so that a policy file can hold it.

The model is scikit-learn's extremely randomised trees.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import inner

# Chosen by trial: on the public logs of ThetaGPU and RICC, four times the leaves saved no more.
_MAX_LEAVES = 128
_MAX_SPLIT_ROWS = 25_000  # more predicted no better
# These are judgements.
_TREES = 16
_MIN_LEAF_ROWS = 15
_MIN_TRAINING_ROWS = 50
_FEATURE_SHARE = 0.4  # that is tried at each split
_SPREAD_FLOOR = 0.02  # keeps a nearly constant target from being scaled up to pure noise

# The columns of a tree's node. A leaf has the feature -1, and its row of `leaves` under _LEFT.
FEATURE, _THRESHOLD, _LEFT, _RIGHT = range(4)
NODE_WIDTH = 4


class Forest(NamedTuple):
    """A forest, as the policy file holds it."""

    roots: list[int]  # the node at which each tree begins
    trees: list[float]  # the nodes of all trees, NODE_WIDTH numbers each
    leaves: list[float]  # the predictions of all leaves, one number for each output

    def is_sound(self, features: int, outputs: int) -> bool:
        """Return whether every path ends at a leaf, and reads nothing outside the arrays."""
        if not self.roots or len(self.trees) % NODE_WIDTH or len(self.leaves) % outputs:
            return False
        feature, _, left, right = np.reshape(self.trees, (-1, NODE_WIDTH)).T
        count = len(feature)
        goes_forward = np.arange(count) + 1 <= np.minimum(left, right)
        sound_split = goes_forward & (np.maximum(left, right) < count) & (feature < features)
        sound_leaf = (left >= 0) & (left < len(self.leaves) // outputs)
        sound_roots = 0 <= min(self.roots) <= max(self.roots) < count
        return bool(sound_roots and np.where(feature >= 0, sound_split, sound_leaf).all())


def fit(features: Records, split_by: Records, targets: Records, seed: int) -> Forest | None:
    """Return a forest that predicts `targets`, or None if there are too few rows.

    The splits are chosen to predict `split_by`, on a sample of the rows. All rows fill the leaves.
    """
    if len(features) < _MIN_TRAINING_ROWS:
        return None
    from sklearn.ensemble import ExtraTreesRegressor

    model = ExtraTreesRegressor(
        _TREES,
        max_features=_FEATURE_SHARE,
        max_leaf_nodes=_MAX_LEAVES,
        min_samples_leaf=_MIN_LEAF_ROWS,
        random_state=seed,
        n_jobs=4,
    )
    sample = np.random.default_rng(seed).permutation(len(features))[:_MAX_SPLIT_ROWS]
    model.fit(features[sample], split_by[sample] / (split_by.std(axis=0) + _SPREAD_FLOOR))
    columns = np.ascontiguousarray(targets.T, float)
    roots: list[int] = []
    trees: list[Floats] = []
    leaves: list[Floats] = []
    for fitted in model.estimators_:
        tree, first_node, first_leaf = fitted.tree_, sum(map(len, trees)), sum(map(len, leaves))
        is_leaf = tree.children_left < 0
        leaf_number = is_leaf.cumsum() - 1
        feature = np.where(is_leaf, -1, tree.feature)
        threshold = np.where(is_leaf, 0, tree.threshold)
        left = np.where(is_leaf, first_leaf + leaf_number, first_node + tree.children_left)
        right = np.where(is_leaf, 0, first_node + tree.children_right)
        roots.append(first_node)
        trees.append(np.column_stack([feature, threshold, left, right]))
        leaf_of_row = leaf_number[fitted.apply(features)]
        sums = np.column_stack([np.bincount(leaf_of_row, column) for column in columns])
        leaves.append(sums / np.bincount(leaf_of_row)[:, None])
    return Forest(roots, _rounded(trees, digits=6), _rounded(leaves, digits=3))


def _rounded(parts: list[Floats], digits: int) -> list[float]:
    """Return numbers as the policy file will hold them, so that what is scored is what will run."""
    values = (float(f"{value:.{digits}g}") for value in np.concatenate(parts).ravel().tolist())
    return [int(value) if value.is_integer() else value for value in values]


@inner
def predict(
    roots: Ints, trees: Floats, leaves: Floats, features: Records, positions: Ints, mean: Floats
) -> None:
    """Fill `mean` with the prediction for one row of features.

    `positions` is working space, with a place for each tree. The trees are descended in step and
    without branches, so that no read from memory waits for the one before it.
    """
    for tree in range(len(roots)):
        positions[tree] = roots[tree]
    moved = True
    while moved:
        moved = False
        for tree in range(len(positions)):
            node = np.uint64(positions[tree])
            feature = np.int64(trees[node, FEATURE])
            is_above = features[np.uint64(feature * (feature > 0))] > trees[node, _THRESHOLD]
            child = np.int64(trees[node, np.uint64(_LEFT + is_above)])
            positions[tree] = child if feature >= 0 else positions[tree]
            moved |= bool(feature >= 0)
    for output in range(len(mean)):
        mean[output] = 0
    for tree in range(len(positions)):
        leaf = np.uint64(trees[positions[tree], _LEFT])
        for output in range(len(mean)):
            mean[output] += leaves[leaf, output]
    for output in range(len(mean)):
        mean[output] /= len(roots)
