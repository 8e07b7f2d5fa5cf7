"""Host lists such as `cn[01-04,07],gpu1`, expanded in SQL: a log can hold a million."""

from ClusterShell.NodeSet import NodeSet, NodeSetException

from wattback.core import limits
from wattback.core.database import Connection, scalar
from wattback.core.errors import InputError

_RANGE = r"\d{1,18}(-\d{1,18})?"
_LETTER, _BRACKET = r"[^\s,;\[\]]", rf"\[{_RANGE}(,{_RANGE})*\]"
# Each bracket of a name takes one more pass to expand.
_HOST = rf"({_LETTER}|{_BRACKET}){_LETTER}*({_BRACKET}{_LETTER}*){{0,{limits.BRACKETS_IN_A_NAME}}}"
VALID = rf"{_HOST}([\s,;]+{_HOST})*[\s,;]*"

_MACROS = r"""
CREATE OR REPLACE MACRO range_first(r) AS CAST(split_part(r, '-', 1) AS BIGINT);
CREATE OR REPLACE MACRO range_last(r) AS CAST(split_part(r, '-', -1) AS BIGINT);
CREATE OR REPLACE MACRO range_size(r) AS
    CASE WHEN range_last(r) >= range_first(r) THEN range_last(r) - range_first(r) + 1e0
         ELSE 0e0 END;
CREATE OR REPLACE MACRO host_count(term) AS coalesce(list_product(list_transform(
    regexp_extract_all(term, '\[([^\]]*)\]', 1),
    lambda b: list_sum(list_transform(string_split(b, ','), lambda r: range_size(r))))), 1);
"""
# Replaces the first bracket of each name with each of its numbers.
_EXPAND = r"""
CREATE OR REPLACE TABLE host_terms AS
WITH ranges AS (
    SELECT list_id, split_part(node, '[', 1) AS head,
           substr(node, instr(node, ']') + 1) AS tail,
           unnest(string_split(split_part(split_part(node, '[', 2), ']', 1), ',')) AS r
    FROM host_terms WHERE contains(node, '[')
), numbers AS (
    SELECT list_id, head, tail, length(split_part(r, '-', 1)) AS width,
           CAST(unnest(generate_series(range_first(r), range_last(r))) AS VARCHAR) AS n
    FROM ranges
)
SELECT list_id, head || repeat('0', width - length(n)) || n || tail AS node FROM numbers
UNION ALL
SELECT list_id, node FROM host_terms WHERE NOT contains(node, '[')
"""


def fold(names: list[str]) -> str:
    """Return names as one host list, such as `cn[01-04]`."""
    try:
        return str(NodeSet.fromlist(names))
    except (NodeSetException, ValueError):  # the latter for a number of thousands of digits
        return ",".join(names)


def expand(db: Connection, lists: str) -> None:
    """Create `hostlists(hostlist, nodes)` from a query of `(hostlist, place)`.

    A malformed list gets no row. `place` says where a list was found, for the refusal of
    one that is too long.
    """
    db.execute(_MACROS)
    db.execute(rf"""
        CREATE OR REPLACE TABLE host_texts AS
        SELECT row_number() OVER () AS list_id, *
        FROM (SELECT hostlist, min(place) AS place FROM ({lists}) GROUP BY hostlist)
        WHERE regexp_full_match(hostlist, '{VALID}');
        CREATE OR REPLACE TABLE host_terms AS
        SELECT list_id, node, host_count(node) AS size
        FROM (SELECT list_id,
                     unnest(regexp_extract_all(hostlist, '([^\s,;\[]|\[[^\]]*\])+')) AS node
              FROM host_texts)
    """)
    too_long = db.execute(f"""
        SELECT place, hostlist FROM host_texts JOIN host_terms USING (list_id)
        GROUP BY ALL HAVING sum(size) > {limits.HOSTS_IN_A_LIST} LIMIT 1
    """).fetchone()
    if too_long:
        place, text = too_long
        where = f"{place['file']}, line {place['line']}" if isinstance(place, dict) else place
        raise InputError(
            f"{where}: the host list {text[:60]!r} names more than "
            f"{limits.HOSTS_IN_A_LIST:,} hosts, which is the limit. Check its ranges."
        )
    while scalar(db, "SELECT bool_or(contains(node, '[')) FROM host_terms"):
        db.execute(_EXPAND)
    db.execute("""
        CREATE OR REPLACE TABLE hostlists AS
        SELECT hostlist, nodes
        FROM (SELECT list_id, list_sort(list_distinct(list(node))) AS nodes
              FROM host_terms GROUP BY list_id) JOIN host_texts USING (list_id);
        DROP TABLE host_terms; DROP TABLE host_texts
    """)
