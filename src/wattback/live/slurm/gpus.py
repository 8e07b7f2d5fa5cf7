"""GPUs in `Gres=` and TRES lists, counted in whole cards by the rules of the Slurm readers."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from wattback.core import database
from wattback.readers.slurm import tres

_GPU_ITEM = re.compile(r"gres/(?:gpu|shard|mps)(?::[^=,]+)?=[^,]+")
_NODE_SQL = """
    SELECT coalesce(whole_cards(cards), 0), gres_gpu_model(gres), gres_slices(gres),
           coalesce(total_cards(cards) / nullif(total_count(cards), 0), 1)
    FROM (SELECT gres, gres_items(gres, ['gpu']) AS cards FROM (SELECT ?::VARCHAR AS gres))"""
_JOB_SQL = """
    SELECT tres_gpus(list), tres_gpu_model(list), coalesce(tres_slices(list), 0)
    FROM (SELECT ?::VARCHAR AS list)"""


class NodeGpus(NamedTuple):
    """The GPUs of one node."""

    cards: float = 0.0
    model: str | None = None
    slices: float | None = None  # shards or MPS shares, over all its cards
    cards_per_gpu: float = 1.0  # below 1 if what Slurm calls a GPU is a MIG instance


@lru_cache(1_024)
def of_node(gres: str) -> NodeGpus:
    """Return the GPUs in a node's list, such as `gpu:a100:2(S:0),shard:8`."""
    return NodeGpus(*_row(_NODE_SQL, gres)) if "gpu" in gres.lower() else NodeGpus()


def items(tres_list: str) -> str:
    """Return the part of a list such as `cpu=4,gres/gpu=1` that names GPUs or slices of them."""
    return ",".join(_GPU_ITEM.findall(tres_list))


def cards_held(gpu_items: str, node: NodeGpus) -> float:
    """Return how many cards these `items` take on such a node."""
    if not gpu_items:
        return 0.0
    gpus, model, slices = _requested(gpu_items)
    cards = gpus if model else gpus * node.cards_per_gpu
    return cards + (node.cards * slices / node.slices if node.slices else 0.0)


@lru_cache(16_384)
def _requested(gpu_items: str) -> tuple[float, str | None, float]:
    """Return the GPUs, their model and the slices that these `items` ask for."""
    return _row(_JOB_SQL, gpu_items)  # type: ignore[no-any-return]


def _row(sql: str, text: str) -> Any:
    with _connection().cursor() as cursor:
        return cursor.execute(sql, [text]).fetchone()


@cache
def _connection() -> database.Connection:
    db = database.connect()
    tres.define(db)
    return db
