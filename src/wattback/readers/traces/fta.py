"""The Failure Trace Archive's `event_trace.tab`: intervals in which a node was up or down."""

import re
from collections.abc import Sequence

from wattback.readers import lines
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source

_HEADER = r"(?im)^[#\s]*event_id\s+component_id\s+node_id\s+platform_id\s+node_name\s+event_type"
_PARSE = rf"""
SELECT {lines.LINE_COLUMNS}, coalesce(nullif(trim(v[5], '"'), 'NULL'), v[3]) AS node,
       v[4] || '_' || v[3] AS id, v[6] = '1' AS is_up,
       TRY_CAST(start_s * 1e6 AS BIGINT) AS start_us, TRY_CAST(end_s * 1e6 AS BIGINT) AS end_us,
       nullif(trim(v[9], '"'), 'NULL') AS code
FROM (SELECT *, regexp_extract_all(text, '"[^"]*"|\S+') AS v,
             TRY_CAST(v[7] AS DOUBLE) AS start_s, TRY_CAST(v[8] AS DOUBLE) AS end_s,
             coalesce(len(v) = 9 AND v[6] IN ('0', '1') AND start_s BETWEEN 0 AND {lines.LAST_S}
                      AND end_s BETWEEN 0 AND {lines.LAST_S}, false) AS is_valid
      FROM block WHERE text NOT ILIKE 'event_id%' OFFSET 0)"""
# Names are not unique: in LANL's trace, nodes 19.1, 19.10 and 19.100 are all spelt `19.100`.
_TELL_APART = """
UPDATE fta SET node = node || '_' || id
WHERE node IN (SELECT node FROM fta GROUP BY node HAVING count(DISTINCT id) > 1)"""
# A failure's cause is the reason for which the interval before it ended.
_OUTAGES = """
SELECT file, line, node, start_us, end_us, 'failure' AS kind,
       coalesce(lag(CASE WHEN is_up THEN code END) OVER (
           PARTITION BY node ORDER BY start_us, end_us, line), code) AS reason
FROM fta QUALIFY NOT is_up"""


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a file that has the archive's header for events."""
    return CERTAIN if re.search(_HEADER, source.head[:4096]) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add each node, and a failure for each interval in which it was down."""
    lines.load(sources, intake, "fta", _PARSE, "an interval of nine values, of type 0 or 1")
    intake.reject("fta", "it ends before it starts", "end_us < start_us")
    intake.db.execute(_TELL_APART)
    intake.add("outage_rows", _OUTAGES)
    intake.add(
        "node_rows",
        "SELECT node, min(start_us) AS joined_us, max(end_us) AS left_us FROM fta GROUP BY node",
    )
    intake.db.execute("DROP TABLE fta")
    intake.assumptions.append(
        "A node of the Failure Trace Archive is there from its first interval to its last. Nodes "
        "with no interval, such as those that never failed, are missing."
    )


FORMAT = Format("fta", recognise, read)
