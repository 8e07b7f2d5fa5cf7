"""Hides the names in a study of nodes, as in an audit. Nodes are numbered from the worst."""

from dataclasses import replace
from types import MappingProxyType

import pyarrow as pa

from wattback.availability.result import Nodes
from wattback.history import hostlist
from wattback.ledger.anonymise import numbered


def anonymised(result: Nodes) -> Nodes:
    tables, read = numbered(result.tables, result.input)
    nodes, node = tables["nodes"], None
    if result.node is not None:
        node = nodes["node"][result.tables["nodes"]["node"].index(result.node).as_py()].as_py()
        outages = tables["outages"].drop_columns("reason")  # free text may name anything
        tables["outages"] = outages.append_column("reason", pa.nulls(len(outages), pa.string()))
    exclude = hostlist.fold(nodes["node"].filter(nodes["suspect"]).to_pylist())
    return replace(result, tables=MappingProxyType(tables), input=read, node=node, exclude=exclude)
