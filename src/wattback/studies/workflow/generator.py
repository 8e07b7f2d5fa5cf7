"""Seeded random graphs, with the paper's parameters: weight, communication, height and width.

The paper (section 4) takes its graphs from a test bench, and gives no task lengths. These graphs,
and the defaults, are our own.
"""

import re

import numpy as np

from wattback.core import units
from wattback.core.errors import InputError
from wattback.studies.workflow.graph import (
    DEFAULT_BYTES_PER_S,
    LONGEST_S,
    Graph,
    check_size,
    quoted,
)

DEFAULTS = {"weight": "1h", "communication": "0.01", "height": "10", "width": "10"}
_MAX_PARENTS = 3
_EXAMPLE = "Write random:weight=1h,communication=0.01,height=10,width=10."


def is_recipe(text: str) -> bool:
    """Return whether the text describes a random graph, and so names no file."""
    return text == "random" or text.startswith("random:")


def from_recipe(text: str, seed: int) -> Graph:
    """Return the graph of a text such as `random:height=20,weight=30m`. Raises `InputError`."""
    given = dict(DEFAULTS)
    for item in filter(str.strip, text.partition(":")[2].split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in DEFAULTS:
            raise InputError(f"{quoted(key)} is no setting of a random graph. {_EXAMPLE}")
        given[key] = value
    weight_s = units.duration_s(given["weight"]) or 0
    valid = {
        "weight": 0 < weight_s <= LONGEST_S,
        "communication": re.fullmatch(r"\d{1,6}(\.\d*)?|\.\d+", given["communication"]),
        **{key: re.fullmatch(r"[1-9]\d{0,17}", given[key]) for key in ("height", "width")},
    }
    for key, good in valid.items():
        if not good:
            raise InputError(f"{quoted(given[key])} is no {key} for a random graph. {_EXAMPLE}")
    shape = int(given["height"]), int(given["width"])
    return generate(weight_s, float(given["communication"]), *shape, seed)


def generate(weight_s: float, communication: float, height: int, width: int, seed: int) -> Graph:
    """Return `height` layers of `width` tasks, each with 1 to 3 parents in the layer before.

    Run times are uniform from 0.5 to 1.5 times `weight_s`. The times to send a task's output are
    drawn likewise, around `communication · weight_s`.
    """
    count = height * width
    check_size("The random graph", count, 0)
    rng = np.random.default_rng(seed)
    run_s, sending_s = rng.uniform(0.5, 1.5, (2, count)) * [[weight_s], [weight_s * communication]]
    child = np.arange(width, count).repeat(rng.integers(1, _MAX_PARENTS + 1, count - width))
    parent = (child // width - 1) * width + rng.integers(width, size=len(child))
    child, parent = np.divmod(np.unique(child * count + parent), count)
    output_bytes = sending_s * DEFAULT_BYTES_PER_S
    name = f"random:weight={weight_s:g}s,communication={communication:g},{height=},{width=}"
    ids = [f"t{i}" for i in range(count)]
    return Graph(
        name, ids, run_s, parent, child, output_bytes[parent], output_bytes, generated=True
    )
