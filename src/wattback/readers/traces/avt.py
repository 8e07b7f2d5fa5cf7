"""Availability traces: a node, its number of sessions, and each one's start and end in seconds."""

import re
from collections.abc import Sequence

from wattback.readers import lines
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source

_PARSE = rf"""
SELECT {lines.LINE_COLUMNS}, v[1] AS node, times_s
FROM (SELECT *, regexp_extract_all(text, '\S+') AS v, TRY_CAST(v[3:] AS DOUBLE[]) AS times_s,
             coalesce(len(times_s) = 2 * TRY_CAST(v[2] AS DOUBLE) AND len(times_s) % 2 = 0
                      AND len(times_s) = len(list_filter(
                          times_s, lambda t: t BETWEEN 0 AND {lines.LAST_S})), false)
                 AS is_valid
      FROM block OFFSET 0)"""
_GAPS = """
SELECT file, line, node, gap[1] * 1e6 AS start_us, gap[2] * 1e6 AS end_us, 'failure' AS kind
FROM (SELECT file, line, node,
             unnest(list_transform(range(2, len(times_s), 2), lambda i: times_s[i:i + 1])) AS gap
      FROM avt)
WHERE gap[2] > gap[1]"""


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a file in which most of the first lines have as many sessions as they announce."""
    rows = lines.first_lines(source)
    return CERTAIN if 2 * sum(map(_has_sessions, rows)) > len(rows) else 0


def _has_sessions(row: str) -> bool:
    found = re.fullmatch(r"[^\s,;|]+\s+(\d{1,9})((?:\s+\d+(?:\.\d*)?)*)", row)
    return bool(found and len(found[2].split()) == 2 * int(found[1]))


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add each node, and a failure for each gap between two of its sessions."""
    lines.load(sources, intake, "avt", _PARSE, "a node, a count and that many starts and ends")
    intake.reject("avt", "the node was never up", "len(times_s) = 0", "node")
    intake.reject("avt", "its sessions are out of order", "times_s <> list_sort(times_s)", "node")
    intake.add("outage_rows", _GAPS)
    intake.add(
        "node_rows",
        """SELECT node, min(times_s[1]) * 1e6 AS joined_us, max(times_s[-1]) * 1e6 AS left_us
           FROM avt GROUP BY node""",
    )
    intake.db.execute("DROP TABLE avt")
    intake.assumptions.append(
        "Each gap between a node's sessions is a failure. Before its first session and after its "
        "last, the node is absent, and not failed. Sessions are dated from 1970."
    )


FORMAT = Format("avt", recognise, read)
