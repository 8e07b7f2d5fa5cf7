"""Los Alamos's table of failures, LA-UR-05-7318. A node is `system.node`, as in `2.007`."""

from collections.abc import Sequence
from dataclasses import replace

from wattback.core import limits
from wattback.core.database import literal
from wattback.core.units import GIB
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

_CAUSES = ("Facilities", "Hardware", "Human Error", "Network", "Undetermined", "Software")
_NEEDED = (
    *(Column(name, "number", vital=True) for name in ("System", "nodenumz")),
    *(Column(name, "time", vital=True) for name in ("Prob Started", "Prob Fixed")),
)
COLUMNS = (
    *_NEEDED,
    *(Column(name, "number") for name in ("nodes", "procsinnode", "mem")),
    *map(Column, ("node prod", "node decom", *_CAUSES)),
)
_REASON = ", ".join(f"""'{cause}: ' || "{cause}\"""" for cause in _CAUSES)
_NAME = "printf('%d.%03d', system, number)"

# A spreadsheet has turned April 2005 into `5-Apr`, and November 1996 into `Nov-96`.
_MONTH = r"""try_strptime(regexp_extract({0}, '[A-Za-z]+')
                          || lpad(regexp_extract({0}, '\d\d?$|^\d\d?'), 2, '0'), '%b%y')"""
# A node's life is widened to hold its failures. Those that never failed take the lowest free
# numbers, and their system's usual size and life.
_NODES = f"""
WITH failed AS (
    SELECT system, number, max(nodes) AS fleet, mode(cpus) AS cpus, mode(mem) AS mem,
           min(first_us) AS first_us, CASE WHEN count(last_us) = count(*) THEN max(last_us) END
               AS last_us, min(start_us) AS failed_us, max(end_us) AS fixed_us
    FROM lanl GROUP BY ALL
), systems AS (
    SELECT system, max(fleet) AS size, size - count(*) AS unseen, mode(cpus) AS cpus,
           mode(mem) AS mem, mode(first_us) AS first_us,
           nullif(mode(coalesce(last_us, 0)), 0) AS last_us, min(number) // size * size AS base
    FROM failed GROUP BY system
), unfailed AS (
    FROM (SELECT *, unnest(range(base, base + size)) AS number FROM systems WHERE unseen > 0)
    ANTI JOIN failed USING (system, number)
    QUALIFY row_number() OVER (PARTITION BY system ORDER BY number) <= unseen
)
SELECT {_NAME} AS node, 'system ' || system AS kind, cpus, mem * {GIB} AS memory_bytes,
       CASE WHEN first_us NOTNULL THEN least(first_us, failed_us) END AS joined_us,
       CASE WHEN last_us NOTNULL THEN greatest(last_us, fixed_us) END AS left_us
FROM (FROM failed UNION ALL BY NAME FROM unfailed)"""


def recognise(source: Source, options: ReadOptions) -> int:
    """Claim a table that has the columns System and Prob Started."""
    layout = find_layout(source, COLUMNS, options)
    return CERTAIN if layout and {"System", "Prob Started"} <= set(layout.kept) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the failures and the nodes. Dates are month first, unless --dates says otherwise."""
    options = intake.options
    intake.options = replace(options, dates=options.dates or "mdy")
    zone = literal(options.timezone.key)
    first, last = _MONTH.format('"node prod"'), _MONTH.format('"node decom"')
    rows = f"""
        SELECT file, line, TRY_CAST(System AS INTEGER) AS system,
               TRY_CAST(nodenumz AS INTEGER) AS number, procsinnode AS cpus, mem,
               CASE WHEN nodes BETWEEN 1 AND {limits.HOSTS_IN_A_LIST} THEN nodes::BIGINT END
                   AS nodes,
               "Prob Started" AS start_us, "Prob Fixed" AS end_us,
               epoch_us(timezone({zone}, {first})) AS first_us,
               epoch_us(timezone({zone}, {last} + INTERVAL 1 MONTH)) AS last_us,
               nullif(concat_ws('; ', {_REASON}), '') AS reason
        FROM typed"""
    for source in sources:
        layout = typed.layout_of(source, COLUMNS, intake.options)
        needs = ((column.name,) for column in _NEEDED)
        typed.require(
            source, set(layout.kept), *needs, remedy="Use the table as LANL published it."
        )
        typed.load(source, layout, COLUMNS, intake)
        verb = "CREATE TABLE lanl AS" if source is sources[0] else "INSERT INTO lanl"
        intake.db.execute(f"{verb} {rows}")
    intake.options = options
    intake.reject("lanl", "it names no node", "system IS NULL OR number IS NULL")
    intake.add(
        "outage_rows",
        f"""SELECT file, line, {_NAME} AS node, start_us, end_us, 'failure' AS kind, reason
            FROM lanl""",
    )
    intake.add("node_rows", _NODES)
    intake.db.execute("DROP TABLE lanl")
    intake.assumptions.append(
        "LANL's nodes serve from their month of production to that of decommissioning. Those that "
        "never failed are counted from each system's size, and are like its usual node."
    )


FORMAT = Format("lanl", recognise, read)
