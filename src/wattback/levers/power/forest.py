"""A regression forest as three lists of numbers, which a policy file can hold.

`trees` are rows of a sign, its threshold and two children. A leaf has -1, and its row in `leaves`
as its first child. Each tree begins at its row in `roots`.
"""

from typing import Any

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import inner

_TREES, _LEAVES, _MIN_ROWS = 16, 128, 15
_SPLIT_ROWS = 25_000  # more, or more leaves, predicted no better


def fit(signs: Records, split_by: Records, outcomes: Records, seed: int) -> dict[str, Any] | None:
    """A sample of the rows chooses the splits, and all fill the leaves. None if they are few."""
    if len(signs) < 50:
        return None
    from sklearn.ensemble import ExtraTreesRegressor

    model = ExtraTreesRegressor(
        _TREES,
        max_features=0.4,
        max_leaf_nodes=_LEAVES,
        min_samples_leaf=_MIN_ROWS,
        random_state=seed,
        n_jobs=4,
    )
    sample = np.random.default_rng(seed).permutation(len(signs))[:_SPLIT_ROWS]
    model.fit(signs[sample], split_by[sample] / (split_by.std(axis=0) + 0.02))
    columns = np.ascontiguousarray(outcomes.T, float)
    roots: list[int] = []
    trees: list[Floats] = []
    leaves: list[Floats] = []
    for fitted in model.estimators_:
        tree, first = fitted.tree_, sum(map(len, trees))
        ends = tree.children_left < 0
        leaf = (ends.cumsum() - 1)[fitted.apply(signs)]
        left = np.where(ends, sum(map(len, leaves)) + ends.cumsum() - 1, first + tree.children_left)
        right = np.where(ends, 0, first + tree.children_right)
        split = np.where(ends, -1, tree.feature), np.where(ends, 0, tree.threshold)
        roots.append(first)
        trees.append(np.column_stack([*split, left, right]))
        sums = np.column_stack([np.bincount(leaf, column) for column in columns])
        leaves.append(sums / np.bincount(leaf)[:, None])
    return {"roots": roots, "trees": _short(trees, 6), "leaves": _short(leaves, 3)}


def _short(parts: list[Floats], digits: int) -> list[float]:
    """Numbers as the policy file will hold them, so that what is scored is what will run."""
    values = (float(f"{value:.{digits}g}") for value in np.concatenate(parts).ravel().tolist())
    return [int(value) if value.is_integer() else value for value in values]


def is_sound(
    roots: list[int], trees: list[float], leaves: list[float], signs: int, outputs: int
) -> bool:
    """Whether every walk ends at a leaf, and reads nothing outside the arrays."""
    if not roots or len(trees) % 4 or len(leaves) % outputs:
        return False
    sign, _, left, right = np.reshape(trees, (-1, 4)).T
    place = np.arange(len(sign))
    onward = (place + 1 <= np.minimum(left, right)) & (np.maximum(left, right) < len(sign))
    ends = (left >= 0) & (left < len(leaves) // outputs)
    rooted = 0 <= min(roots) <= max(roots) < len(sign)
    return bool(rooted and np.where(sign >= 0, onward & (sign < signs), ends).all())


@inner
def predict(
    roots: Ints, trees: Floats, leaves: Floats, signs: Records, walks: Ints, mean: Floats
) -> None:
    """Fill `mean`. The trees are walked in step, so that no read waits for the one before it."""
    for t in range(len(roots)):
        walks[t] = roots[t]
    moved = True
    while moved:
        moved = False
        for t in range(len(walks)):
            at = np.uint64(walks[t])
            sign = np.int64(trees[at, 0])
            above = signs[np.uint64(sign * (sign > 0))] > trees[at, 1]
            child = np.int64(trees[at, np.uint64(2 + above)])
            walks[t] = child if sign >= 0 else walks[t]
            moved |= bool(sign >= 0)
    for o in range(len(mean)):
        mean[o] = 0
    for t in range(len(walks)):
        leaf = np.uint64(trees[walks[t], 2])
        for o in range(len(mean)):
            mean[o] += leaves[leaf, o]
    for o in range(len(mean)):
        mean[o] /= len(roots)
